"""A unified diff as the terminal shows it: numbered and coloured."""

import re
from collections.abc import Iterator

from rich.text import Text

from orchestrate.cli.output.terminal import plain
from orchestrate.text import printable

_HUNK = re.compile(r"@@ -(\d+),(\d+) \+(\d+),(\d+) @@")
_STYLES = {"+": "green", "-": "red", " ": "", "…": "yellow"}
COLOURS = {"meta": "bold", "frag": "cyan", "old": "red", "new": "green"}
"""For each kind of line, by its name in git's `color.diff`. git and rich both know these words."""
_KINDS = {"@": "frag", "-": "old", "+": "new"}


def patch_lines(patch: bytes) -> Iterator[tuple[str, str]]:
    """Each line of git's output with its kind, and with control characters spelt out."""
    is_header = False
    for line in printable(patch.decode(errors="replace")).removesuffix("\n").split("\n") if patch else ():
        is_header = line.startswith("diff ") or (is_header and not line.startswith("@@"))
        yield "meta" if is_header else _KINDS.get(line[:1], "context"), line


def coloured_patch(patch: bytes) -> list[Text]:
    return [Text(line, COLOURS.get(kind, "")) for kind, line in patch_lines(patch)]


def diff_lines(diff: str) -> list[Text]:
    """A removed line has its old number, and any other its new one. The signs stay, for terminals with no colour."""
    lines = diff.split("\n") if diff else []
    hunks = [[*map(int, found.groups())] for line in lines if (found := _HUNK.fullmatch(line))]
    width = len(str(max((max(a + b, c + d) - 1 for a, b, c, d in hunks), default=0)))
    shown: list[Text] = []
    old = new = None
    for line in lines:
        sign = line[:1]
        if found := _HUNK.fullmatch(line):
            shown += [] if old is None else [plain(f"{'⋮':>{width}}", "dim")]
            old, new = int(found[1]), int(found[3])
        elif old is None or new is None or sign not in ("+", "-", " "):
            shown.append(plain(line, _STYLES.get(sign, "dim")))
        else:
            number = f"{old if sign == '-' else new:>{width}} "
            shown.append(Text.assemble((number, "dim"), plain(f"{sign} {line[1:]}", _STYLES[sign])))
            old, new = old + (sign != "+"), new + (sign != "-")
    return shown
