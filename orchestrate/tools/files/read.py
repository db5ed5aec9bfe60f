"""The Read tool."""

from collections.abc import Iterator
from typing import Annotated, BinaryIO, TextIO

import trio
from msgspec import Meta

from orchestrate.models.messages import Content, Text
from orchestrate.text import MB, packaged_text, plural, well_formed
from orchestrate.tools.contract import WORKING_AGENTS, Arguments, Call, Tool, ToolError
from orchestrate.tools.files.notebook import NotANotebookError, Notebook, is_notebook, page_of
from orchestrate.tools.files.paths import as_judged, label, locate, reading, require_existing
from orchestrate.tools.files.textfile import MAX_LOADED_BYTES, TextFile, as_text_file, digest_of, open_regular_file
from orchestrate.tools.pdf import excerpt_of, is_pdf
from orchestrate.tools.pictures import is_picture, picture_of
from orchestrate.tools.workspace import SeenFile

PAGE_LINES = 2000
PAGE_CHARACTERS = 48_000  # With its note, a page stays below the size at which results move to a file.
LINE_WIDTH = 2000
_HEAD_BYTES = 16
_MOST_SECONDS = 120


class ReadArguments(Arguments, kw_only=True):
    file_path: str
    offset: Annotated[int, Meta(ge=0, description="First line to show, from 1")] = 1
    limit: Annotated[int, Meta(ge=1, description="Most lines to show")] = PAGE_LINES
    pages: Annotated[str | int | None, Meta(description='Of a PDF, like "1-5"')] = None


async def _run(arguments: ReadArguments, call: Call) -> Content:
    path = as_judged(locate(arguments.file_path, call.workspace), call)
    name = label(path, call.workspace)
    wanted = (max(arguments.offset, 1), arguments.limit)
    seen = call.workspace.seen.get(path)
    visible = seen if seen and seen.lines == wanted and seen.shown_by and call.in_context(seen.shown_by) else None

    def read() -> tuple[Content, SeenFile]:
        require_existing(path, call.workspace)
        with open_regular_file(path, name) as raw:
            if is_picture(head := raw.read(_HEAD_BYTES)) or is_pdf(head):
                data = _whole(raw, name)
                return _media(data, name, arguments), SeenFile(digest_of(data), call.id)
            file, remark = as_text_file(raw, path, name), ""
            digest = file.digest()  # Taken first, so that a write during the read counts as a change.
            if is_notebook(path):
                try:
                    return page_of(_notebook(file), name, *wanted, PAGE_CHARACTERS), SeenFile(digest, call.id)
                except NotANotebookError as error:
                    remark = f"[Shown as plain text. {error}]\n"
            if visible and visible.digest == digest:
                return f"{name} is unchanged since you read these lines. Use that result.", visible
            with file.as_text() as text:
                return remark + _page(text, name, *wanted) + file.encoding.remark, SeenFile(digest, call.id, wanted)

    with trio.move_on_after(_MOST_SECONDS):  # A crafted PDF can keep its parser busy for much longer.
        content, seen_now = await trio.to_thread.run_sync(read, abandon_on_cancel=True)
        call.workspace.note_seen({path: seen_now})
        return content
    raise ToolError(f"Reading {name} took over {_MOST_SECONDS} s. Ask for less, or use a shell command.")


def _whole(raw: BinaryIO, name: str) -> bytes:
    raw.seek(0)
    if len(data := raw.read(MAX_LOADED_BYTES + 1)) > MAX_LOADED_BYTES:
        raise ToolError(f"{name} is over the limit of {MAX_LOADED_BYTES // MB} MB. Make a smaller copy and read that.")
    return data


def _media(data: bytes, name: str, arguments: ReadArguments) -> Content:
    if is_pdf(data):
        return excerpt_of(data, name, None if arguments.pages is None else str(arguments.pages))
    image, description = picture_of(data, name)
    return Text(f"{name}: {description}."), image


def _notebook(file: TextFile) -> Notebook:
    if file.is_huge:
        raise NotANotebookError(f"It is over the limit of {MAX_LOADED_BYTES // MB} MB for notebooks.")
    file.raw.seek(len(file.encoding.mark))
    return Notebook.parse(file.raw.read().decode(file.encoding.codec, "replace"))


def _page(text: TextIO, name: str, first: int, limit: int) -> str:
    rows: list[str] = []
    size = number = 0
    for number, line in enumerate(_cut_lines(text), 1):
        if number < first:
            continue
        row = f"{number}\t{line}"
        size += len(row) + 1
        if len(rows) == limit or size > PAGE_CHARACTERS:
            rows.append(f"\n[Lines {first}-{number - 1} shown. For more, use offset={number}.]")
            break
        rows.append(row)
    if number == 0:
        return f"{name} is empty."
    if not rows:
        raise ToolError(f"{name} has only {plural(number, 'line')}. Use an offset of at most {number}.")
    return well_formed("\n".join(rows))


def _cut_lines(text: TextIO) -> Iterator[str]:
    while line := text.readline(LINE_WIDTH + 1):
        trio.from_thread.check_cancelled()
        if len(line) <= LINE_WIDTH or line.endswith("\n"):
            yield line.removesuffix("\n")
            continue
        yield f"{line[:LINE_WIDTH]}… [line cut at {LINE_WIDTH:,} characters]"
        while (rest := text.readline(MB)) and not rest.endswith("\n"):
            trio.from_thread.check_cancelled()


READ = Tool(
    name="Read",
    description=packaged_text(__package__, "read.md"),
    arguments=ReadArguments,
    run=_run,
    access=lambda arguments, workspace: reading(arguments.file_path, workspace),
    summary=lambda arguments: arguments.file_path,
    read_only=True,
    offered_to=(*WORKING_AGENTS, "lead"),
)
