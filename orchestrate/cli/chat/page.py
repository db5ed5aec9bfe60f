"""Turns what rich can draw into lines for the terminal, and collects those that are bound for the scrollback."""

import os

from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.text import Text
from rich.theme import Theme

from orchestrate.cli.chat.bridge import window_size
from orchestrate.text import printable

_THEME = Theme({"markdown.code": "cyan", "markdown.item.bullet": "none", "markdown.item.number": "none"})


class Hanging:
    """Something with a mark before its first line, and the rest indented to match."""

    def __init__(self, mark: str, body: RenderableType, style: str = "") -> None:
        self._mark, self._body, self._style = mark, body, style

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        inside = options.update(width=max(2, options.max_width - len(self._mark)))
        lines = console.render_lines(self._body, inside, pad=False)
        while lines and not "".join(segment.text for segment in lines[0]).strip():  # rich opens a list with one.
            del lines[0]
        for number, line in enumerate(lines):
            yield (
                Segment(" " * len(self._mark))
                if number
                else Segment(self._mark, console.get_style(self._style or "none"))
            )
            yield from line
            yield Segment.line()


class Page:
    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False, theme=_THEME)
        self._has_colour = not os.environ.get("NO_COLOR")
        self._finished: list[str] = []

    @property
    def rows(self) -> int:
        return window_size().rows

    @property
    def columns(self) -> int:
        return window_size().columns

    def add(self, *parts: RenderableType) -> None:
        self._finished += self.draw(*parts)

    def add_apart(self, *parts: RenderableType) -> None:
        self.add(Text(), *parts)

    def take_finished(self) -> str:
        lines, self._finished = self._finished, []
        return "".join(f"{line}\n" for line in lines)

    def draw(self, *parts: RenderableType) -> list[str]:
        """The last column stays free, because terminals disagree on what writing there does."""
        options = self._console.options.update(width=max(4, self.columns - 1))
        return [self._coded(line) for part in parts for line in self._console.render_lines(part, options, pad=False)]

    def _coded(self, line: list[Segment]) -> str:
        """All output passes here, so no escape code but our colours gets out, whoever forgot to clean a text."""
        while line and not line[-1].text.strip(" "):
            line.pop()
        coded = []
        for number, (text, style, _) in enumerate(line, 1):
            text = printable(text.rstrip(" ") if number == len(line) else text)
            if style:
                style = (style if self._has_colour else style.without_color).update_link(None)
            coded.append(style.render(text, color_system=ColorSystem.STANDARD) if style else text)
        return "".join(coded)
