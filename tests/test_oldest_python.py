"""What would go wrong only on the oldest Pythons that we support."""

import re
from pathlib import Path

import orchestrate

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(?P<open>\((?:\?>)?)|\)(?P<possessive>[*+?]\+|\{[\w,{}]*\}\+)?")


def unsafe_groups(line):
    """Where each group starts that is repeated possessively and is not atomic."""
    opened = []
    for token in _TOKEN.finditer(line):
        if token["open"]:
            opened.append(token)
        elif token[0].startswith(")"):
            start = opened.pop() if opened else token
            if token["possessive"] and start[0] != "(?>" and start.end() != token.start():
                yield start.start()


def test_groups_that_repeat_possessively_are_atomic():
    """Before Python 3.11.5, `(?:ab)*+` keeps what a failed repeat has read. `(?>ab)*+` does not."""
    assert [list(unsafe_groups(each)) for each in ("(?:a[)]b)*+", "(?>ab)*+", "(?:ab)*")] == [[0], [], []]
    found = [
        f"{path}:{number}"
        for path in Path(orchestrate.__file__).parent.rglob("*.py")
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if "+" in line and any(True for _ in unsafe_groups(line))
    ]
    assert found == []
