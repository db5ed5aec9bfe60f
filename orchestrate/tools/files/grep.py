"""The Grep tool."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TextIO

import trio
from msgspec import Meta, field

from orchestrate.text import MB, listing, packaged_text, well_formed
from orchestrate.tools.contract import WORKING_AGENTS, Arguments, Call, Tool, ToolError
from orchestrate.tools.files.finder import files_that_may_match, find_files
from orchestrate.tools.files.paths import as_judged, label, locate, reading, require_existing
from orchestrate.tools.files.patterns import Pattern, anchored, compile_globs, compile_regex, portable
from orchestrate.tools.files.textfile import MAX_LOADED_BYTES, NotTextError, open_text_file

MAX_ROWS = 100_000

Count = Annotated[int, Meta(ge=0)]
LINE_WIDTH = 500
_BLOCK_CHARACTERS = 16_000


class Line(NamedTuple):
    number: int
    text: str
    match_at: int | None

    @property
    def matches(self) -> bool:
        return self.match_at is not None

    def excerpt(self) -> str:
        """The line, or of a long one the part around the match."""
        if len(self.text) <= LINE_WIDTH:
            return self.text
        start = max((self.match_at or 0) - LINE_WIDTH // 5, 0)
        part = self.text[start : start + LINE_WIDTH]
        return f"{part} [line cut: characters {start + 1}-{start + len(part)} of {len(self.text)}]"


def match_each_line(text: TextIO, pattern: Pattern, *, every_line: bool) -> Iterator[Line]:
    """Without `every_line`, stretches that hold no match may be left out."""
    first = 1
    while block := text.readlines(_BLOCK_CHARACTERS):
        promising = pattern.may_match_a_line_of("".join(block))
        if promising or every_line:
            for number, ended in enumerate(block, first):
                line = ended.removesuffix("\n")
                yield Line(number, line, pattern.position_in(line) if promising else None)
        first += len(block)


def match_across_lines(text: str, pattern: Pattern) -> Iterator[Line]:
    """A line matches if any match covers a part of it."""
    spans = deque(pattern.spans(text))
    if not spans:
        return
    start = 0
    for number, line in enumerate(text.removesuffix("\n").split("\n") if text else [], 1):
        while spans and spans[0][0] < start and spans[0][1] <= start:
            spans.popleft()
        end = start + len(line)
        yield Line(number, line, max(spans[0][0] - start, 0) if spans and spans[0][0] <= end else None)
        start = end + 1


def with_context(lines: Iterable[Line], before: int, after: int) -> Iterator[Line]:
    recent: deque[Line] = deque(maxlen=before)
    shown_until = 0
    for line in lines:
        if line.matches:
            yield from recent
            recent.clear()
            shown_until = line.number + after
        if line.number <= shown_until:
            yield line
        else:
            recent.append(line)


class GrepArguments(Arguments, kw_only=True):
    pattern: Annotated[str, Meta(min_length=1, max_length=10_000)]
    path: Annotated[str, Meta(description="File or folder to search")] = "."
    glob: Annotated[str, Meta(max_length=2000, description="Only these files: *.{ts,tsx}, src/**, !*.md")] = ""
    output_mode: Literal["files_with_matches", "content", "count"] = "files_with_matches"
    head_limit: Annotated[Count, Meta(description="Most output lines; 0 for all")] = 250
    offset: Annotated[Count, Meta(description="Output lines to skip")] = 0
    ignore_case: Annotated[bool, Meta(description="Ignore case")] = field(name="-i", default=False)
    numbered: Annotated[bool, Meta(description="Line numbers")] = field(name="-n", default=True)
    after: Annotated[Count, Meta(description="Lines after")] = field(name="-A", default=0)
    before: Annotated[Count, Meta(description="Lines before")] = field(name="-B", default=0)
    around: Annotated[Count, Meta(description="Lines around")] = field(name="-C", default=0)
    multiline: Annotated[bool, Meta(description="Match across lines; . matches a newline")] = False


class _Search:
    """Reads files in order, and only until the page is full."""

    def __init__(self, arguments: GrepArguments, call: Call) -> None:
        self._arguments = arguments
        self._workspace = call.workspace
        self._target = as_judged(locate(arguments.path, call.workspace), call)
        expression = portable(arguments.pattern)
        modes = {"ignore_case": arguments.ignore_case, "multiline": arguments.multiline}
        self._pattern = compile_regex(expression, **modes)
        self._shortlist = files_that_may_match(expression, **modes)
        self._too_large: list[str] = []
        self._not_utf8: dict[str, str] = {}

    def page(self) -> str:
        offset, limit = min(self._arguments.offset, 2**31), min(self._arguments.head_limit or MAX_ROWS, MAX_ROWS)
        with closing(self._rows()) as all_rows:
            rows = list(islice(all_rows, offset, offset + limit + 1)) or [self._nothing_found()]
        if len(rows) > limit:
            rows[limit] = f"\n[Cut at {limit:,} lines. Narrow the search, or continue with offset={offset + limit}.]"
        if self._not_utf8 and self._arguments.output_mode == "content":
            rows.append(f"\n[Not UTF-8: {listing(f'{name} (read as {how})' for name, how in self._not_utf8.items())}]")
        if self._too_large:
            rows.append(f"\n[Over {MAX_LOADED_BYTES // MB} MB, so skipped by multiline: {listing(self._too_large)}]")
        return well_formed("\n".join(rows))

    def _nothing_found(self) -> str:
        if self._arguments.offset:
            return f"No matches past offset {self._arguments.offset}."
        names_break = any(each in self._arguments.pattern for each in ("\n", r"\n"))
        needs_multiline = names_break and not self._arguments.multiline
        return "No matches." + (" To match a line break, set multiline." if needs_multiline else "")

    def _files(self) -> list[Path]:
        require_existing(self._target, self._workspace)
        wanted = _name_filter(self._arguments.glob)
        if self._target.is_dir():
            files = find_files(self._target, wanted, self._workspace.helper_environment, self._shortlist)
            return list(filter(self._workspace.may_list, files))
        return [self._target] if wanted(self._target.name) or wanted(self._workspace.display(self._target)) else []

    def _rows(self) -> Generator[str]:
        has_context = any((self._arguments.before, self._arguments.after, self._arguments.around))
        for path in self._files():
            trio.from_thread.check_cancelled()
            name = label(path, self._workspace)
            try:
                with open_text_file(path, name) as file, file.as_text() as text:
                    if not self._arguments.multiline:
                        lines = match_each_line(text, self._pattern, every_line=has_context)
                    elif file.is_huge:
                        self._too_large.append(name)
                        continue
                    else:
                        lines = match_across_lines(text.read(), self._pattern)
                    for row in self._report(name, lines):
                        if file.encoding.codec != "utf-8":
                            self._not_utf8[name] = file.encoding.name
                        yield row
            except (NotTextError, OSError):
                if path == self._target:
                    raise

    def _report(self, name: str, lines: Iterable[Line]) -> Iterator[str]:
        match self._arguments.output_mode:
            case "files_with_matches" if any(line.matches for line in lines):
                yield name
            case "count" if count := sum(line.matches for line in lines):
                yield f"{name}:{count}"
            case "content":
                yield from _content_rows(name, lines, self._arguments)


def _content_rows(name: str, lines: Iterable[Line], arguments: GrepArguments) -> Iterator[str]:
    before, after = min(arguments.before or arguments.around, MAX_ROWS), arguments.after or arguments.around
    previous = 0
    for line in with_context(lines, before, after):
        if (before or after) and 0 < previous < line.number - 1:
            yield "--"
        previous = line.number
        fields = [name, str(line.number), line.excerpt()] if arguments.numbered else [name, line.excerpt()]
        yield (":" if line.matches else "-").join(fields)


def _name_filter(glob: str) -> Callable[[str], bool]:
    if not glob:
        return lambda _name: True
    if ".." in glob.split("/"):
        raise ToolError("glob only filters the files below path. Put the folder in path.")
    excludes = glob.startswith("!")
    names = anchored(glob.removeprefix("!").removesuffix("/")).removeprefix("./")
    pattern = compile_globs([names, f"{names}/**"] if excludes or glob.endswith("/") else [names])
    return lambda name: pattern.matches(name) != excludes


async def _run(arguments: GrepArguments, call: Call) -> str:
    # An abandoned search changes nothing, and stops at its next line or when its slow match times out.
    return await trio.to_thread.run_sync(lambda: _Search(arguments, call).page(), abandon_on_cancel=True)


GREP = Tool(
    name="Grep",
    description=packaged_text(__package__, "grep.md"),
    arguments=GrepArguments,
    run=_run,
    access=lambda arguments, workspace: reading(arguments.path, workspace),
    summary=lambda arguments: arguments.pattern,
    read_only=True,
    offered_to=(*WORKING_AGENTS, "lead"),
)
