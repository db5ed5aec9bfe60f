"""The Read tool."""

from collections.abc import Iterator
from typing import Annotated, TextIO

import trio
from msgspec import Meta

from orchestrate.text import MB, packaged_text, plural, well_formed
from orchestrate.tools.contract import Arguments, Call, Tool, ToolError
from orchestrate.tools.files.paths import as_judged, label, locate, reading, require_existing
from orchestrate.tools.files.textfile import open_text_file
from orchestrate.tools.workspace import SeenFile

PAGE_LINES = 2000
PAGE_CHARACTERS = 48_000  # With its note, a page stays below the size at which results move to a file.
LINE_WIDTH = 2000


class ReadArguments(Arguments, kw_only=True):
    file_path: str
    offset: Annotated[int, Meta(ge=0, description="First line to show, from 1")] = 1
    limit: Annotated[int, Meta(ge=1, description="Most lines to show")] = PAGE_LINES


async def _run(arguments: ReadArguments, call: Call) -> str:
    path = as_judged(locate(arguments.file_path, call.workspace), call)
    name = label(path, call.workspace)
    wanted = (max(arguments.offset, 1), arguments.limit)
    seen = call.workspace.seen.get(path)
    visible = seen if seen and seen.lines == wanted and seen.shown_by and call.in_context(seen.shown_by) else None

    def read() -> tuple[str, SeenFile]:
        require_existing(path, call.workspace)
        with open_text_file(path, name) as file:
            digest = file.digest()  # Taken first, so that a write during the read counts as a change.
            if visible and visible.digest == digest:
                return f"{name} is unchanged since you read these lines. Use that result.", visible
            with file.as_text() as text:
                return _page(text, name, *wanted), SeenFile(digest, call.id, wanted)

    page, call.workspace.seen[path] = await trio.to_thread.run_sync(read)
    return page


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
)
