"""Unified diffs for people to read. One that is cut short says so, on a line that starts with `…`.

`difflib.unified_diff` has no bound on its time, git would cost a process for each edit, and unidiff only parses.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from orchestrate.text import plural, well_formed

_CONTEXT = 3
_MOST_COMPARISONS = 4_000_000  # difflib takes quadratic time. Beyond this, a stretch counts as replaced whole.

_Step = tuple[str, int, int, int, int]


@dataclass(frozen=True)
class Diff:
    lines: Sequence[str] = ()
    """Hunks, with no file header."""

    def count(self, sign: str) -> int:
        return sum(line.startswith(sign) for line in self.lines)

    def text(self, most_lines: int, width: int, most_characters: int) -> str:
        shown: list[str] = []
        for line in self.lines[:most_lines]:
            hidden = len(line) - width
            cut = f"{line[:width]}… [{plural(hidden, 'more character')} not shown]" if hidden > 0 else line
            if (most_characters := most_characters - len(cut)) < 0:
                break
            shown.append(cut)
        if (rest := Diff(self.lines[len(shown) :])).lines:
            counts = f"{rest.count('+'):,} added, {rest.count('-'):,} removed"
            shown.append(f"… {plural(len(rest.lines), 'more line')} not shown ({counts})")
        return well_formed("\n".join(shown))


def diff_of(before: str, after: str) -> Diff:
    old, new = _lines(before), _lines(after)
    lines = [line for steps in _groups(old, new) for line in _hunk(steps, old, new)]
    if old and new and ("\r\n" in before) != ("\r\n" in after):
        lines.append("\\ The line endings become " + ("CRLF" if "\r\n" in after else "LF"))
    elif not lines and before != after:
        lines.append("\\ Only line endings change")
    return Diff(lines)


def _lines(text: str) -> list[str]:
    *ended, last = text.replace("\r\n", "\n").split("\n")
    return [*(f"{line}\n" for line in ended), *filter(None, [last])]


def _groups(old: list[str], new: list[str]) -> Iterator[list[_Step]]:
    """The ends that both share are set aside first, so a small edit of a long file is cheap."""
    start = max(shared_length(old, new) - _CONTEXT, 0)
    tail = max(shared_length(old[start:][::-1], new[start:][::-1]) - _CONTEXT, 0)
    old_part, new_part = old[start : len(old) - tail], new[start : len(new) - tail]
    if old == new:
        return
    if len(old_part) * len(new_part) > _MOST_COMPARISONS:
        yield [("replace", start, start + len(old_part), start, start + len(new_part))]
        return
    for group in SequenceMatcher(None, old_part, new_part).get_grouped_opcodes(_CONTEXT):
        yield [(kind, a + start, b + start, c + start, d + start) for kind, a, b, c, d in group]


def _hunk(steps: list[_Step], old: list[str], new: list[str]) -> Iterator[str]:
    yield f"@@ -{_span(steps[0][1], steps[-1][2])} +{_span(steps[0][3], steps[-1][4])} @@"
    for kind, old_start, old_end, new_start, new_end in steps:
        sides = {"-": old[old_start:old_end], "+": new[new_start:new_end]}
        for sign, lines in ({" ": sides["-"]} if kind == "equal" else sides).items():
            for line in lines:
                yield sign + line.removesuffix("\n")
                if not line.endswith("\n"):
                    yield "\\ No newline at end of file"


def _span(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"


def shared_length(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(old), len(new)))
