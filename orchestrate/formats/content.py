"""What the readers of all three formats share: values as they were spelled, limits and errors."""

import math
import re
from dataclasses import dataclass

from orchestrate.text import line_at, one_line

MAX_DEPTH = 64
MAX_DIGITS = 400
MAX_VALUES = 2_500_000
"""Keys count too. Reading takes time for each, and a file within its size could hold many more."""

TOO_DEEP = f"the nesting is deeper than the limit of {MAX_DEPTH} levels. Flatten it."
_PASTING_FIXES = (
    (r"^\s*```", "Remove the Markdown fence (```) around the content."),
    (r"(?m)^(?:<{7}|={7}$|>{7})", "Resolve git's conflict there."),
    ("\xa0", "Replace each no-break space (U+00A0) with an ordinary one."),
    ("[\u201c\u201d]", "Replace curly quotes around text with straight ones."),
)
_TITLE = re.compile(r"\s*+(?P<title>[^\W\d][^\n:=\[{]*+)$", re.MULTILINE)
_DECIMAL = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
_INTEGER = re.compile(r"[-+]?[0-9]+|(?P<prefixed>0x[0-9a-fA-F]+|0o[0-7]+)")


@dataclass(frozen=True, slots=True)
class Spelled:
    """A number or boolean whose value would not give back what was written, such as `1.10`, `007` or `True`."""

    text: str
    value: bool | int | float


class ContentError(Exception):
    """A cause and its fix, raised where the name of the file is not known."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        self.problem = problem
        self.line = line


def as_written(value: object) -> str | None:
    """The text of a string, number or boolean; None for anything else."""
    if isinstance(value, str):
        return value
    if isinstance(value, Spelled):
        return value.text
    return str(value).lower() if isinstance(value, int | float) else None


def check_value_count(count: int) -> None:
    if count > MAX_VALUES:
        raise ContentError(f"it has more keys and values than the limit of {MAX_VALUES:,}. Split the file.")


def repeated_key(key: str) -> str:
    return f"the key {one_line(key)!r} appears twice. Remove or rename one."


def number_from(text: str) -> object:
    """The number that `text` spells, or `text` itself if it spells none that JSON can carry."""
    value: int | float
    if len(text) > MAX_DIGITS or text[:1].isalpha():
        return text
    if integer := _INTEGER.fullmatch(text):
        value = int(text, 0 if integer["prefixed"] else 10)
    elif not _DECIMAL.fullmatch(text) or math.isinf(value := float(text)):
        return text
    return value if str(value) == text else Spelled(text, value)


def syntax_error(text: str, line: int, cause: str, usual_fix: str) -> ContentError:
    """Parsers describe the marks of pasted text badly, so look for those where the parser stopped."""
    if found := _TITLE.match(text):
        problem = f"{one_line(found['title'], 40)!r} reads as a title, which this format does not have. Remove it."
        return ContentError(f"{one_line(cause, 200)}. {problem}", line_at(text, found.start("title")))
    nearby = "\n".join(text.split("\n", line)[max(line - 2, 0) : line])
    fixes = [fix for mark, fix in _PASTING_FIXES if re.search(mark, nearby)]
    return ContentError(f"{one_line(cause, 200)}. {' '.join([*fixes, usual_fix])}", line)
