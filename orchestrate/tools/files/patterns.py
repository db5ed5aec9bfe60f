"""Regular expressions and globs that cannot hang the process. Use them in a trio worker thread."""

import math
import re
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import regex
import trio
from wcmatch import glob
from wcmatch._wcparse import PatternLimitException

from orchestrate.text import printable
from orchestrate.tools.contract import ToolError

T = TypeVar("T")

QUICK_MATCH_SECONDS = 0.02
SLOW_MATCH_SECONDS = 3.0
SEARCH_SECONDS = 120.0
_MAX_REPETITIONS = 100_000
_ESCAPE_OR_PLAIN_BRACE = re.compile(r"\\[pPNx]\{[^}]*\}|\\.|\{(?!\d+(?:,\d*)?\})", re.DOTALL)
_REPETITION = re.compile(r"(\)?)\{(\d{1,99})")
_SEES_PAST_A_LINE = re.compile(r"\\[AZzGKXR]|\(\?(?!:|i\)|P?<\w)|\(\*|[*+?}]\+")


class Pattern:
    """Serves one search: the time allowed runs from its creation."""

    def __init__(self, source: str, flags: int = 0) -> None:
        try:
            self._compiled = regex.compile(source, flags)
        except (regex.error, ValueError, KeyError, OverflowError, RecursionError) as error:
            raise ToolError(
                f"The pattern is not valid: {printable(str(error))}. Put a backslash before a symbol meant literally."
            ) from error
        self._screens_lines = not _SEES_PAST_A_LINE.search(source)
        self._deadline = time.monotonic() + SEARCH_SECONDS

    def position_in(self, text: str) -> int | None:
        found = self._bounded(self._compiled.search, text)
        return found.start() if found else None

    def matches(self, text: str) -> bool:
        return self.position_in(text) is not None

    def may_match_a_line_of(self, text: str) -> bool:
        """False only if no line matches on its own. One look at many lines is far quicker than one at each."""
        self._checkpoint()
        try:
            return not self._screens_lines or bool(
                self._compiled.search(text, concurrent=False, timeout=QUICK_MATCH_SECONDS)
            )
        except TimeoutError:
            return True

    def spans(self, text: str) -> list[tuple[int, int]]:
        return self._bounded(lambda text, **how: [found.span() for found in self._compiled.finditer(text, **how)], text)

    def _checkpoint(self) -> None:
        trio.from_thread.check_cancelled()
        if time.monotonic() > self._deadline:
            raise ToolError(f"The search took over {SEARCH_SECONDS:.0f} s. Narrow the path or simplify the pattern.")

    def _bounded(self, match: Callable[..., T], text: str) -> T:
        self._checkpoint()
        try:
            try:  # Letting go of the interpreter lock costs more than most matches do, so only slow ones do it.
                return match(text, concurrent=False, timeout=QUICK_MATCH_SECONDS)
            except TimeoutError:
                return match(text, concurrent=True, timeout=SLOW_MATCH_SECONDS)
        except (TimeoutError, MemoryError) as error:
            raise ToolError("The pattern is too slow to match. Avoid nested or repeated wildcards.") from error


def portable(expression: str) -> str:
    """Respell the few things that ripgrep and the regex module would read differently."""

    def respell(found: re.Match[str]) -> str:
        if found[0].startswith(r"\x{"):
            return rf"\U{found[0][3:-1]:0>8}"
        return {"{": r"\{", r"\<": "<", r"\>": ">"}.get(found[0], found[0])

    return _ESCAPE_OR_PLAIN_BRACE.sub(respell, expression)


def compile_regex(expression: str, *, ignore_case: bool, multiline: bool) -> Pattern:
    # Compiling unrolls counted repetitions, and no timeout covers that.
    repetitions = _REPETITION.findall(expression)
    of_groups = math.prod(max(int(count), 1) for group, count in repetitions if group)
    if of_groups * (sum(int(count) for group, count in repetitions if not group) or 1) > _MAX_REPETITIONS:
        raise ToolError(f"The pattern repeats more than {_MAX_REPETITIONS:,} times. Use smaller counts, or + or *.")
    flags = regex.V1 | regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0) | (regex.DOTALL if multiline else 0)
    may_fold = ignore_case or "(?i" in expression
    return Pattern(f"(?-f){expression}" if may_fold else expression, flags)  # As in ripgrep, ß is not ss.


def compile_globs(globs: Sequence[str]) -> Pattern:
    """Matches the relative paths that any of `globs` does."""
    try:
        expressions, _ = glob.translate(globs, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.CASE)
    except (PatternLimitException, RecursionError) as error:
        raise ToolError("The glob has too many alternatives. Use fewer braces.") from error
    return Pattern("|".join(expressions) or "(?!)")


def anchored(glob_pattern: str) -> str:
    """Spell out git's convention: without a slash, a pattern matches names at any depth."""
    return glob_pattern.removeprefix("/") if "/" in glob_pattern else f"**/{glob_pattern}"
