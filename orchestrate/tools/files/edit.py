"""The Edit tool."""

import re
from functools import partial
from typing import Annotated

from msgspec import Meta

from orchestrate.text import line_at, listing, packaged_text, plural, well_formed
from orchestrate.tools.contract import Arguments, Call, Tool, ToolError
from orchestrate.tools.diffs import Diff
from orchestrate.tools.files.paths import as_judged, label, locate, writing
from orchestrate.tools.files.revision import edit_existing, foresee
from orchestrate.tools.files.splice import as_shown, keep_untouched, splice
from orchestrate.tools.workspace import Workspace

_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_LINE_NUMBER = re.compile(r"^ *\d+\t", re.MULTILINE)
_PLACES_NAMED = 10


class EditArguments(Arguments, kw_only=True):
    file_path: str
    old_string: str
    new_string: str
    replace_all: Annotated[bool, Meta(description="Replace every occurrence")] = False


async def _run(arguments: EditArguments, call: Call) -> str:
    path = as_judged(locate(arguments.file_path, call.workspace), call)
    old, _ = _texts(arguments)  # What is wrong with the call itself is said first.
    places = await edit_existing(path, call, partial(_edited, arguments), old)
    return f"Edited {label(path, call.workspace)}: replaced {places}"


def _preview(arguments: EditArguments, workspace: Workspace) -> Diff:
    given = (arguments.old_string, arguments.new_string)
    diff = foresee(arguments.file_path, workspace, lambda text: _edited(arguments, text)[0], given)
    return Diff(["\\ Every occurrence is replaced", *diff.lines]) if arguments.replace_all else diff


def _texts(arguments: EditArguments) -> tuple[str, str]:
    old, new = as_shown(arguments.old_string), well_formed(arguments.new_string).replace("\r\n", "\n")
    if not old:
        raise ToolError("old_string is empty. Give the text to replace, or use Write for a new or empty file.")
    if old == new:
        raise ToolError("old_string and new_string are the same, so there is nothing to change.")
    return old, new


def _edited(arguments: EditArguments, text: str) -> tuple[str, str]:
    """The new text, and where it differs, in words."""
    (old, new), shown = _texts(arguments), as_shown(text)
    starts = _find(shown, old, every=arguments.replace_all)
    spans = ((start, start + len(old)) for start in starts)
    changed = splice(text, ((start, end, _requote(old, new, shown[start:end])) for start, end in spans))
    if changed == text:
        raise ToolError("That would change nothing. To change quotes, copy them into old_string exactly.")
    return changed, f"{_describe(shown, starts)}."


def _find(text: str, old: str, *, every: bool) -> list[int]:
    if old not in text:
        text, old = text.translate(_STRAIGHT_QUOTES), old.translate(_STRAIGHT_QUOTES)
    starts = []
    start = text.find(old)
    while start >= 0:
        starts.append(start)
        start = text.find(old, start + (len(old) if every else 1))  # Matches that overlap are ambiguous too.
    if not starts:
        raise ToolError(f"old_string is not in the file. {_advice(text, old)}")
    if len(starts) > 1 and not every:
        raise ToolError(
            f"old_string has {_describe(text, starts)}. Add neighbouring text to single one out, or set replace_all."
        )
    return starts


def _advice(text: str, old: str) -> str:
    if (unnumbered := _LINE_NUMBER.sub("", old)) and unnumbered in text:
        return "Leave out the line numbers and tabs that Read puts before each line."
    if old.strip() and "".join(old.split()) in "".join(text.split()):
        return "It differs only in whitespace: copy the tabs, spaces and line breaks exactly."
    first_line = old.strip().partition("\n")[0]
    if first_line and text.count(first_line) == 1:
        return f"Its first line is at line {line_at(text, text.index(first_line))}: read from there and copy the rest."
    return "Read the file again and copy the text exactly."


def _requote(old: str, new: str, found: str) -> str:
    """Give `new` the file's quotes, where `old` matched in spite of its own."""
    if found != old and found == found.translate(_STRAIGHT_QUOTES):
        return new.translate(_STRAIGHT_QUOTES)
    return keep_untouched(old, new, found)


def _describe(text: str, starts: list[int]) -> str:
    lines = dict.fromkeys(str(line_at(text, start)) for start in starts[:_PLACES_NAMED])
    more = ", …" if len(starts) > _PLACES_NAMED else ""
    return f"{plural(len(starts), 'occurrence')} (line{'s' if len(lines) > 1 else ''} {listing(lines)}{more})"


EDIT = Tool(
    name="Edit",
    description=packaged_text(__package__, "edit.md"),
    arguments=EditArguments,
    run=_run,
    access=lambda arguments, workspace: writing(arguments.file_path, workspace),
    summary=lambda arguments: arguments.file_path,
    preview=_preview,
)
