"""A unified diff as the terminal shows it: numbered and coloured."""

import re

from rich.text import Text

from orchestrate.cli.output.terminal import plain

_HUNK = re.compile(r"@@ -(\d+),(\d+) \+(\d+),(\d+) @@")
_STYLES = {"+": "green", "-": "red", " ": "", "…": "yellow"}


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
