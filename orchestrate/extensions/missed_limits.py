"""Finds what an agent definition's author meant as a limit, and wrote so that it would not be one."""

import re
from collections.abc import Collection, Iterator

from orchestrate.errors import UsageError
from orchestrate.extensions.front_matter import Page, folded, resembles
from orchestrate.text import one_line

LIMITS = ("tools", "disallowedTools", "permissionMode")

_LIMIT_KEY = r"(?P<key>(?:(?:dis)?allow(?:ed)?|den(?:y|ied))?[ _-]?tools?|permission[ _-]?mode)"
_LIMIT_LINE = re.compile(rf"^[^\w\n#]*+{_LIMIT_KEY}[^\w\n:=\uff1a]*+[:=\uff1a].*", re.I | re.M)
_LIKE_A_LIMIT = re.compile(r"tool(?!chain|ing|kit)|^(?:(?:dis)?allow(?:ed)?|den(?:y|ied)|permissions?|readonly)$")
_LIKE_A_DENIAL = re.compile(r"dis|den[yi]|block|exclu|forbid|ban")
_FENCED_CODE = re.compile(r"^```.*?^```", re.M | re.S)


def refuse_missed_limits(page: Page, keys: Collection[str], tool_names: Collection[str]) -> None:
    """Text that looks like a limit but was not read as one would leave the agent wider than its author meant."""
    for key in page.fields:
        is_lookalike = key not in keys and (_LIKE_A_LIMIT.search(folded(key)) or resembles(key, LIMITS))
        if is_lookalike and ((meant := _limit_meant(key)) != "tools" or meant not in page.fields):
            raise UsageError(f"{one_line(key)!r} looks like a limit but is none. Use '{meant}:', or remove it.")
    header = re.sub(r"(?m)^[ \t]*+#.*", "", f"{page.above}\n{page.header}")
    if sum(_limit_meant(line["key"]) == "disallowedTools" for line in _LIMIT_LINE.finditer(header)) > 1:
        raise UsageError("disallowedTools appears twice. Put all of its tools in one field.")
    for suspect in _limit_like_text(header, page.body, tool_names):
        if (meant := _limit_meant(suspect["key"])) not in page.fields:
            raise UsageError(
                f"{one_line(suspect[0], 40)!r} looks like a limit but is not a field. "
                f"Start a line between the '---' lines with '{meant}:', unindented and outside any example."
            )


def _limit_meant(key: str) -> str:
    if folded(key).startswith("per"):
        return "permissionMode"
    return "disallowedTools" if _LIKE_A_DENIAL.search(folded(key)) else "tools"


def _limit_like_text(header: str, body: str, tool_names: Collection[str]) -> Iterator[re.Match[str]]:
    a_tool = rf"\b(?:{'|'.join(map(re.escape, [*tool_names, 'Task']))})\b"
    yield from _LIMIT_LINE.finditer(header)
    # A key that has lost its colon, or its own line.
    yield from re.finditer(rf"(?im)(?:^[ \t]*+|(?=[\w-]{{1,20}}:)){_LIMIT_KEY}[\s:\[\"'-]++(?-i:{a_tool})", header)
    for index, paragraph in enumerate(re.split(r"\n[ \t]*+\n", _FENCED_CODE.sub("", body))):
        # A field that fell out lies next to a '---'. Elsewhere in a prompt, "Tools:" is an ordinary heading.
        fell_out = (index == 0 or "---" in paragraph.split()) and re.search(a_tool, paragraph)
        yield from (line for line in _LIMIT_LINE.finditer(paragraph) if fell_out or line[0][0].islower())
