"""Matchers: nothing, a list of names, or a regular expression as JavaScript writes them."""

import math
import re
from pathlib import PurePath
from typing import TYPE_CHECKING

from orchestrate.policy.hooks.events import HookEvent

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
