"""Which lines of a text match, and which are shown around them."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TextIO

from orchestrate.tools.files.patterns import Pattern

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
