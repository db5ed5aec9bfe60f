"""Progress on stderr: a line per notable event and, on a terminal, the live view or a strip of it below the lines."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import trio
from rich.console import Group
from rich.live import Live
from rich.text import Text

from orchestrate import events
from orchestrate.analysis.notable import describe
from orchestrate.cli.output.terminal import console, progress_line, reader_may_leave
from orchestrate.cli.watch.layout import strip
from orchestrate.cli.watch.scene import Viewer, rest_after
from orchestrate.runs.store import RunStore

if TYPE_CHECKING:
    from orchestrate.cli.watch.view import View


class Progress:
    def __init__(self) -> None:
        self.console = console(stderr=True)
        self.is_animated = self.console.file.isatty() and not self.console.is_dumb_terminal
        self._live = self._new_live()
        self._view: View | None = None
        self._is_paused = False
        self._held_back: list[Text] = []

    async def note(self, event: events.Event) -> None:
        if described := describe(event):
            self._held_back.append(progress_line(*described))
            if not (self._is_paused or (self._view and self._view.screen.is_taken)):
                self._print_held_back()

    def announce(self, text: str) -> None:
        """At once, even under the live view."""
        if self._view and self._view.screen.is_taken:
            self._view.announce(text)
            return
        self._held_back.append(progress_line("note", "yellow", text))
        if not self._is_paused:
            with suppress(OSError):
                self._print_held_back()

    async def show_view(self, store: RunStore, label: str, *, can_detach: bool) -> bool:
        """The lines wait meanwhile, and then go to the scrollback. Returns whether the user has detached."""
        from orchestrate.cli.watch.view import View

        self._view = View(store, self.console, is_inside=True, label=label, can_detach=can_detach)
        if self._is_paused:
            self._view.lend()
        return await self._view.show()

    async def show_strip(self, store: RunStore) -> None:
        viewer = Viewer(store)
        while True:
            scene, started = await viewer.look(), time.thread_time()
            if not self._is_paused:
                self._live.update(Group(*strip(scene, self.console.width, max(2, self.console.height // 3))))
                self._live.start()
                self._live.refresh()
            await trio.sleep(rest_after(time.thread_time() - started))
            await viewer.changed()

    def close(self) -> None:
        with reader_may_leave(self.console.file):
            self._live.stop()
        self._print_held_back()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the terminal to a question. Lines that come meanwhile are shown afterwards."""
        if self._view:
            self._view.lend()
        self.close()
        self._live = self._new_live()  # The old one would erase as many lines as it last drew.
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False
            if self._view:
                self._view.take_back()
            self._print_held_back()

    def _print_held_back(self) -> None:
        lines, self._held_back = self._held_back, []
        if lines and self.console.is_terminal:
            self.console.print(Text("\n").join(lines), soft_wrap=True)
        elif lines:  # There is nothing to lay out, and that would cost a tenth of a turn.
            with reader_may_leave(self.console.file):
                print("\n".join(line.plain for line in lines), file=self.console.file, flush=True)

    def _new_live(self) -> Live:
        return Live(
            console=self.console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
