"""The chat's screen, as the trio half sees it: a scrollback to add to, menus to wait for, and a frame to keep fresh."""

import math
from collections.abc import Callable, Sequence

import trio
from rich.console import RenderableType
from rich.text import Text

from orchestrate.cli.chat.bridge import Bridge
from orchestrate.cli.chat.frame import Chose, Frame, Menu
from orchestrate.cli.chat.menu import rows_of
from orchestrate.cli.chat.page import Hanging, Page
from orchestrate.cli.chat.prompt import MARK, ROWS_TO_TYPE_IN_MENU
from orchestrate.cli.output.terminal import plain
from orchestrate.text import plural

_FRAME_SECONDS = 0.04
_SPINNER_SECONDS = 0.1
_ROWS_AROUND_MENU = ROWS_TO_TYPE_IN_MENU + 3


def users_words(text: str, style: str = "bold") -> Hanging:
    return Hanging(f"{MARK} ", plain(text, style), "cyan")


class View:
    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        self.page = Page()
        self.draw_frame: Callable[[], Frame] = Frame
        self._is_stale = trio.Event()
        self._painted = Frame()
        self._one_menu_at_a_time = trio.Lock()
        self._menu: Menu | None = None
        self._subject: Sequence[RenderableType] = ()
        self._tell_choice, self._choices = trio.open_memory_channel[Chose](math.inf)

    def add(self, *parts: RenderableType) -> None:
        self.page.add(*parts)
        self.refresh()

    def tell(self, *parts: RenderableType, style: str = "dim") -> None:
        """The chat's own words, as opposed to the model's."""
        self.add(Text(), *(Hanging("  ", plain(part, style) if isinstance(part, str) else part) for part in parts))

    def refresh(self) -> None:
        self._is_stale.set()

    async def choose(self, menu: Menu, subject: Sequence[RenderableType] = ()) -> Chose:
        """`subject` stands above the menu. If it is too tall for that it goes to the scrollback, so none is hidden."""
        async with self._one_menu_at_a_time:
            self._menu, self._subject = menu, subject
            self.refresh()
            try:
                choice = await self._choices.receive()
                while choice.menu is not menu:  # That one was withdrawn just as it was answered.
                    choice = await self._choices.receive()
                return choice
            finally:
                self._menu, self._subject = None, ()
                self.refresh()

    def note_choice(self, choice: Chose) -> None:
        self._tell_choice.send_nowait(choice)

    async def keep_painting(self) -> None:
        while True:
            self._is_stale = trio.Event()
            self.paint()
            await trio.sleep(_FRAME_SECONDS)
            with trio.move_on_after(_SPINNER_SECONDS if self._painted.unfinished and not self._menu else math.inf):
                await self._is_stale.wait()

    def paint(self) -> None:
        frame = self.draw_frame()
        if self._menu:
            frame = Frame(self._draw_subject(self._menu), frame.status, self._menu, frame.is_busy)
        if (finished := self.page.take_finished()) or frame != self._painted:
            self._painted = frame
            self.bridge.paint(finished, frame)

    def _draw_subject(self, menu: Menu) -> tuple[str, ...]:
        lines = self.page.draw(Text(), *self._subject) if self._subject else []
        if lines and len(lines) > self.page.rows - rows_of(menu, self.page.columns) - _ROWS_AROUND_MENU:
            self.page.add_apart(*self._subject)
            self.page.add(plain(f"That is {plural(len(lines) - 1, 'line')}. Scroll up to read it all.", "yellow"))
            self._subject, lines = (), []
        return tuple(lines)
