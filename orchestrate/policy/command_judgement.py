"""Whether a shell command may run. Every part of it, and every file that it names, has to pass."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrate.policy.access import ReadsPath, RunsCommand, WritesPath
from orchestrate.policy.agent_paths import AgentPaths, holds_keys
from orchestrate.policy.commands import Analysis, Part, analyse, outline
from orchestrate.policy.decision import Decision, by_rule, strictest
from orchestrate.policy.permissions import PLANNING, Permissions
from orchestrate.policy.rules import EDITORS, READERS, Rule, command_match
from orchestrate.store.files import real_path
from orchestrate.text import listing, one_line

# With these the second word says what is done, so "always" may cover any further arguments.
_WITH_SUBCOMMANDS = re.compile(
    r"(git|npm|pnpm|yarn|cargo|go|make|mvn|gradle|dotnet) (?!run|exec|config)[a-z][\w-]*(?= |$)"
)


def runs_in_sandbox(permissions: Permissions, access: RunsCommand) -> bool:
    """A command leaves it only if all of it is excluded, so that nothing else rides along.

    This is asked again as the command starts, so the answer depends on the text alone.
    """
    if access.leaves_sandbox:
        return False
    if not (permissions.is_sandboxed and permissions.excluded_commands):
        return permissions.is_sandboxed
    patterns = [form for each in permissions.excluded_commands for form in (each, f"{each} *")]
    commands = outline(access.command)
    return not (commands and all(any(command_match(pattern, each) for pattern in patterns) for each in commands))


def judge_command(permissions: Permissions, access: RunsCommand) -> Decision:
    """It may look at the disk, so it blocks."""
    command = access.command
    if command.strip() in map(str.strip, permissions.own_commands):
        return Decision("allow", "it is the user's own check or set-up.")
    analysis = _analyse(permissions, access)
    is_sandboxed = runs_in_sandbox(permissions, access)
    findings = [*_rules_against(permissions, command, analysis), *_paths_against(permissions, analysis, is_sandboxed)]
    if (patterns := permissions.only_commands) and not _stays_within(patterns, analysis):
        why = f"your definition gives you only these commands, with no redirect to a file: {listing(patterns, 20)}."
        findings.append(Decision("deny", why))
    if permissions.mode == "plan" and not analysis.read_only:
        findings.append(Decision("deny", f"{PLANNING} This command is not known to be read-only."))
    if access.leaves_sandbox and command.startswith("git add "):  # Whoever may commit may choose what to commit.
        may_commit = permissions.first("allow", lambda rule: rule.matches_command("git commit -m message"))
        findings += [by_rule(may_commit, command, "`git commit`")] if may_commit else []
    decision = strictest(
        findings or _grounds(permissions, analysis, is_sandboxed), Decision("allow", "it does nothing.")
    )
    return replace(decision, subject=command)


def _analyse(permissions: Permissions, access: RunsCommand) -> Analysis:
    agent_paths = permissions.agent_paths
    return analyse(access.command, access.cwd, agent_paths.home, root=agent_paths.worktree or agent_paths.project)


def _stays_within(patterns: Sequence[str], analysis: Analysis) -> bool:
    fits = (part.plain and any(command_match(each, part.plain) for each in patterns) for part in analysis.parts)
    return not (analysis.doubt or analysis.writes) and all(fits)


def _rules_against(permissions: Permissions, command: str, analysis: Analysis) -> Iterator[Decision]:
    whole = " ".join(command.split())
    if rule := permissions.restriction(lambda rule: rule.matches_whole("Bash") or rule.matches_command(whole)):
        yield by_rule(rule, command, _quoted(whole))
    for part in analysis.parts:
        if rule := permissions.restriction(partial(_matches, part)):
            yield by_rule(rule, command, _quoted(part.text))
        elif rule := permissions.restriction(partial(_might_match, part)):
            yield Decision(
                "ask", f"{_quoted(part.text)} has words that are not known yet, and may match {rule}.", is_firm=True
            )
    if analysis.may_hide_parts and (rule := permissions.restriction(lambda rule: rule.is_about("Bash"))):
        yield Decision(
            "ask", f"it is not understood ({analysis.doubt}), so it may hide what matches {rule}.", is_firm=True
        )


def _matches(part: Part, rule: Rule) -> bool:
    return any(map(rule.matches_command, part.spellings))


def _might_match(part: Part, rule: Rule) -> bool:
    """Whether the rule fits the command as far as that is known."""
    if not (rule.is_about("Bash") and rule.specifier):
        return False
    pattern = re.sub(r"""["']""", "", " ".join(re.sub(r":\*$", " *", rule.specifier).split()))
    fixed, wildcard, _ = pattern.partition("*")
    # An unknown word may be empty, hence the space after a pattern without a wildcard.
    return any(f"{fixed} ".startswith(start) or (wildcard and start.startswith(fixed)) for start in part.known_starts)


def _paths_against(permissions: Permissions, analysis: Analysis, is_sandboxed: bool) -> Iterator[Decision]:
    agent_paths = permissions.agent_paths
    for path in map(real_path, analysis.wipes):
        if real_path(agent_paths.home).is_relative_to(path):
            yield Decision("deny", f"it would delete {path}, which no mode allows.")
    changed = analysis.writes + analysis.wipes + analysis.mentions
    accesses: list[ReadsPath | WritesPath] = [
        WritesPath(real_path(path), path) for path in analysis.writes + analysis.wipes
    ]
    accesses += [ReadsPath(real_path(path), path) for path in (*analysis.reads, *analysis.searches, *analysis.mentions)]
    for access in accesses:
        if rule := permissions.path_restriction(access):
            yield by_rule(rule, str(access.written))
    for family, paths in ((EDITORS, analysis.writes), (READERS, analysis.reads + analysis.searches)):
        if paths and (rule := permissions.restriction(partial(Rule.matches_whole, tool=family[0]))):
            yield by_rule(rule, str(paths[0]))
    if permissions.bounds.no_outside_reads:
        yield from _outside_reads(agent_paths, analysis, is_sandboxed)
    if not is_sandboxed:  # Otherwise the sandbox sees to all of this, and without guessing.
        yield from _unguarded_paths_against(permissions, analysis, changed)


def _outside_reads(agent_paths: AgentPaths, analysis: Analysis, is_sandboxed: bool) -> Iterator[Decision]:
    setting = "the setting blockReadsOutsideWorkingDirectories is on"
    for path in map(real_path, analysis.reads + analysis.searches):
        if agent_paths.folder_of(path, writes=False) is None:
            yield Decision("ask", f"it reads {path}, and {setting}.", is_firm=True)
    if analysis.doubt and not is_sandboxed:
        yield Decision("ask", f"it is not understood ({analysis.doubt}), and {setting}.", is_firm=True)


def _unguarded_paths_against(
    permissions: Permissions, analysis: Analysis, changed: tuple[Path, ...]
) -> Iterator[Decision]:
    agent_paths = permissions.agent_paths
    for path in filter(holds_keys, analysis.reads + analysis.mentions):
        yield Decision("deny", f"{path} may hold keys or tokens, so no agent can use it.")
    for path in map(real_path, analysis.writes + analysis.wipes):
        if agent_paths.worktree and agent_paths.is_others(path):
            yield Decision("deny", f"{path} is outside the files of your worktree, {agent_paths.root}.")
    if analysis.doubt and (rule := permissions.restriction(lambda rule: bool(rule.globs))):
        yield Decision(
            "ask", f"it is not understood ({analysis.doubt}), so it may touch what matches {rule}.", is_firm=True
        )
    for folder in analysis.searches:
        if rule := permissions.restriction_below(real_path(folder)):
            yield Decision("ask", f"it reads all of {folder}, some of which matches {rule}. Use Grep.", is_firm=True)
    for path in map(real_path, changed) if permissions.mode != "bypassPermissions" else ():
        rule = permissions.path_restriction(WritesPath(path))
        if rule or (agent_paths.is_protected(path) and not path.is_relative_to(agent_paths.outputs)):
            why = f"matches {rule}" if rule else "is protected"
            yield Decision("ask", f"it may change {path}, which {why}.", is_firm=True)


def _grounds(permissions: Permissions, analysis: Analysis, is_sandboxed: bool) -> Iterator[Decision]:
    """For a command against which nothing speaks: what lets each piece of it pass, or why that needs asking."""
    if permissions.mode == "bypassPermissions":
        yield Decision("allow", "the mode is bypassPermissions.")
    elif rule := permissions.first("allow", lambda rule: rule.matches_whole("Bash")):
        yield by_rule(rule, "Bash")
    elif is_sandboxed and permissions.trusts_sandbox:
        yield Decision("allow", "it runs in the sandbox.")
    elif analysis.doubt:
        yield Decision("ask", f"it is not understood: {analysis.doubt}.")
    else:
        yield from (_judge_part(permissions, part) for part in analysis.parts)
        yield from (
            _as_question(permissions.judge_path("Edit", WritesPath(real_path(each), each))) for each in analysis.writes
        )
        for path in analysis.reads + analysis.searches:
            yield _as_question(permissions.judge_path("Read", ReadsPath(real_path(path), path)), path)


def _judge_part(permissions: Permissions, part: Part) -> Decision:
    plain = part.plain
    if plain is not None and (rule := permissions.first("allow", lambda rule: rule.matches_command(plain))):
        return by_rule(rule, _quoted(part.text))
    if part.read_only:
        return Decision("allow", f"{_quoted(part.text)} is read-only.")
    if part.is_local_git and _may_edit_all_of_worktree(permissions):
        return Decision("allow", f"{_quoted(part.text)} changes only your own worktree.")
    prefix = _WITH_SUBCOMMANDS.match(plain or "")
    is_exact = plain and "*" not in plain and not part.has_unknown_words
    suggestions = (f"Bash({prefix[0]} *)",) if prefix else (f"Bash({plain})",) if is_exact else ()
    return Decision("ask", f"no rule allows {_quoted(part.text)}, and it is not read-only.", suggestions=suggestions)


def _may_edit_all_of_worktree(permissions: Permissions) -> bool:
    """git moves and restores whole folders, so any rule about a path takes this away."""
    if not (worktree := permissions.agent_paths.worktree) or permissions.restriction(lambda rule: bool(rule.globs)):
        return False
    return (
        not permissions.hides("Edit")
        and permissions.judge_path("Edit", WritesPath(worktree / "x")).behaviour == "allow"
    )


def _as_question(decision: Decision, read: Path | None = None) -> Decision:
    """File tools never leave a worktree, but the user may let a command do so."""
    if decision.behaviour != "deny":
        return decision
    return Decision("ask", f"it reads {read}, outside your worktree." if read else decision.reason)


def _quoted(command: str) -> str:
    return f"`{one_line(command, 200)}`"
