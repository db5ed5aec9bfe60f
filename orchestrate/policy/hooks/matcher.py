"""Which events a hook runs for.

Its matcher is empty, a list of names, or a regular expression as JavaScript writes them. Its condition, `if`, is a
permission rule that a tool call must match.
"""

import math
import re
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from orchestrate.errors import UsageError
from orchestrate.policy.access import Access, Attempt, ReachesDomain, ReadsPath, RunsCommand, StartsAgent, WritesPath
from orchestrate.policy.agent_paths import AgentPaths
from orchestrate.policy.hooks.events import HookEvent
from orchestrate.policy.path_patterns import Anchors
from orchestrate.policy.rules import Rule, parse_rule

if TYPE_CHECKING:
    import regex

_SECONDS = 0.25
_MAX_REPEATS = 10_000
_NAMES = re.compile(r"[\w\s,|-]*", re.ASCII)
_FORMER_NAMES = {"task": "agent"}


def check_matcher(event: HookEvent, matcher: str) -> str | None:
    """What is wrong with it, if anything."""
    if _is_a_list(event, matcher):
        return None
    # The compiler unrolls counted repeats, and has no timeout.
    if math.prod(max(int(count[:9]), 1) for count in re.findall(r"\{0*(\d+)", matcher)) > _MAX_REPEATS:
        return "it repeats too much. Use * or + in place of large counts."
    import regex

    try:
        _compile(matcher)
    except (regex.error, RecursionError, OverflowError) as error:
        return f"it is not a regular expression ({error}). Write names such as Edit|Write, or a pattern such as mcp__.*"
    return None


def matches(event: HookEvent, matcher: str, subject: str) -> bool:
    """Raises TimeoutError rather than backtrack without end."""
    if not matcher:
        return True
    if not _is_a_list(event, matcher):
        return bool(_compile(matcher).search(subject, timeout=_SECONDS))
    if event == "FileChanged":
        return any(subject.endswith(f"/{PurePath(name)}".replace("//", "/")) for name in names_in(matcher))
    return subject.casefold() in {_FORMER_NAMES.get(name, name) for name in names_in(matcher.casefold())}


def names_in(matcher: str) -> list[str]:
    return [name for part in re.split(r"[|,]", matcher) if (name := part.strip())]


def _is_a_list(event: HookEvent, matcher: str) -> bool:
    return event == "FileChanged" or bool(_NAMES.fullmatch(matcher))


def _compile(matcher: str) -> "regex.Pattern[str]":
    import regex  # Late: every command that reads a run's policy comes by this module.

    return regex.compile(matcher.replace(r"\k<", r"\g<").replace("[^]", r"[\s\S]"), regex.ASCII)


class Fit(IntEnum):
    NONE = 0
    PERHAPS = 1
    """Some of the call matches, or may. The hook runs, but cannot allow the rest."""
    WHOLE = 2


def check_condition(condition: str) -> str | None:
    """What is wrong with it, if anything."""
    try:
        parse_rule(condition, "deny", "if", Anchors(*[Path("/")] * 4))
    except UsageError as error:
        return str(error)
    return None


def fit_of(condition: str, attempt: Attempt, agent_paths: AgentPaths) -> Fit:
    """It may look at the disk, so it blocks."""
    anchors = Anchors(
        agent_paths.project, agent_paths.as_users(agent_paths.root), agent_paths.project, agent_paths.home
    )
    rule = parse_rule(condition, "deny", "if", anchors)  # Which is read as widely as it could be meant.
    if rule.matches_whole(attempt.tool) or rule.matches_input(attempt.tool, attempt.input):
        return Fit.WHOLE
    fits = [fit for access in attempt.accesses for fit in _fits(rule, attempt.tool, access, agent_paths)]
    return Fit.NONE if not any(fits) else max(min(fits), Fit.PERHAPS)


def _fits(rule: Rule, tool: str, access: Access, agent_paths: AgentPaths) -> Iterator[Fit]:
    match access:
        case RunsCommand() if rule.is_about("Bash"):
            yield from _command_fits(rule, access, agent_paths.home)
        case ReadsPath() | WritesPath() if rule.is_about(tool):
            for path in (access.path, access.written or access.path):
                yield _whole_if(rule.matches_path(path) or rule.matches_path(agent_paths.as_users(path)))
        case StartsAgent():
            yield _whole_if(rule.matches_agent(access.definition))
        case ReachesDomain():
            yield _whole_if(rule.matches_domain(access.endpoint))
        case _:
            yield Fit.NONE


def _command_fits(rule: Rule, access: RunsCommand, home: Path) -> Iterator[Fit]:
    from orchestrate.policy.commands import analyse  # Late: commands that only look at runs come by this module.

    analysis = analyse(access.command, access.cwd, home)
    if analysis.doubt:
        yield Fit.PERHAPS
    if rule.matches_command(" ".join(access.command.split())):
        yield Fit.WHOLE
    if analysis.writes:
        yield Fit.NONE
    program = (rule.specifier or "").replace(":*", " ").partition(" ")[0]
    for part in analysis.parts:
        if part.plain is not None and rule.matches_command(part.plain):
            yield Fit.WHOLE
        elif any(map(rule.matches_command, part.spellings)):
            yield Fit.PERHAPS
        else:
            is_same_program = any(each.partition(" ")[0] == program for each in part.spellings)
            yield Fit.PERHAPS if part.has_unknown_words and is_same_program else Fit.NONE


def _whole_if(matches: bool) -> Fit:
    return Fit.WHOLE if matches else Fit.NONE
