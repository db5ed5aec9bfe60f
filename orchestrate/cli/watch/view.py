"""The full-screen view at work: it draws when the run changes or a key is pressed, and otherwise sleeps."""

import signal
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial

import trio
from rich.console import Console

from orchestrate.cli.output.terminal import progress_line, someone_is_there
from orchestrate.cli.watch.controls import Action, Controls
from orchestrate.cli.watch.scene import Viewer, rest_after
from orchestrate.cli.watch.screen import Press, Screen
from orchestrate.concurrency import in_background, race
from orchestrate.errors import OrchestrateError
from orchestrate.runs.store import RunStore
from orchestrate.runs.store_failure import with_advice
from orchestrate.store.damage import DamagedError

_BACKGROUND_SECONDS = 0.5  # A job that is already running is told nothing when it comes to the foreground.


class View:
    def __init__(
        self,
        store: RunStore,
        console: Console,
        *,
        is_inside: bool,
        label: str = "",
        can_detach: bool = False,
        controls: Callable[..., Controls] = Controls,
    ) -> None:
        self.screen = Screen(console)
        self._store, self._viewer = store, Viewer(store)
        self._is_inside, self._label = is_inside, label
        self._can_detach = can_detach
        self._make_controls = controls
        self._is_lent = False
        self._damage = self._announced = ""
        self._woken = trio.Event()
        self._waiting = trio.CancelScope()

    def lend(self) -> None:
        """Leave the terminal to someone else, until `take_back`."""
        self._is_lent = True
        self._waiting.cancel()
        if self.screen.is_taken:
            trio.lowlevel.notify_closing(sys.stdin)  # Only one task may wait for the keyboard.
        self.screen.give_back()

    def take_back(self) -> None:
        self._is_lent = False
        self._woken.set()

    def announce(self, text: str) -> None:
        """Of an outage. While the store is away nothing can be drawn, so the terminal is given back meanwhile."""
        was_lent = self._is_lent
        self.lend()
        with suppress(OSError):
            self.screen.console.print(progress_line("note", "yellow", text), soft_wrap=True)
        self._announced = text
        if not was_lent:
            self.take_back()

    def tell_of(self, damage: DamagedError) -> None:
        """For `read_past_damage`, since a warning on stderr would be drawn over."""
        self._damage = with_advice(damage, self._store.id)

    async def show(self) -> bool:
        """Until the user leaves (True) or the terminal goes. However this ends, the terminal is as it was."""
        with trio.open_signal_receiver(signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT) as signals:
            try:
                async with in_background(partial(self._heed, signals)) as nursery:

                    def start(action: Action) -> None:
                        nursery.start_soon(self._carry_out, action, controls)

                    scene = await self._viewer.look()
                    controls = self._make_controls(self._store, scene, start, is_inside=self._is_inside)
                    controls.can_detach = self._can_detach
                    with suppress(EOFError, OSError):
                        while not controls.wants_to_leave:
                            await self._turn(controls)
            finally:
                self.screen.give_back()
        return controls.wants_to_leave

    async def _turn(self, controls: Controls) -> None:
        self._woken = trio.Event()
        if self._is_lent or not someone_is_there():
            with trio.move_on_after(_BACKGROUND_SECONDS):
                await self._woken.wait()
            return
        await controls.update(await self._viewer.look())
        if self._is_lent:
            return
        controls.notice, self._announced = self._announced or controls.notice or self._damage, ""
        if not self.screen.is_taken:
            self.screen.take()
        started, drawn_at, size = time.thread_time(), trio.current_time(), self.screen.size()
        changes = self.screen.changes(controls.lines(self.screen.console, *size, self._label), size)
        rest = rest_after(time.thread_time() - started)
        self._waiting = trio.CancelScope()
        await self.screen.paint(changes)
        controls.note_painted()
        if controls.deaf_until > drawn_at:
            self._waiting.deadline = controls.deaf_until
        presses: list[Press] = []
        with self._waiting:
            await race(partial(self._read_keys, presses), partial(self._run_changes, rest), self._woken.wait)
        for key, text in presses:
            await controls.press(key, text)

    async def _read_keys(self, presses: list[Press]) -> None:
        """Into a list, so that none is lost if something else wins the race."""
        with suppress(trio.ClosedResourceError):
            while self.screen.is_taken and not presses:
                presses += await self.screen.presses()

    async def _run_changes(self, rest: float) -> None:
        await trio.sleep(rest)
        await self._viewer.changed()

    async def _heed(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            if number == signal.SIGTSTP:
                self._waiting.cancel()
                self.screen.suspend()
            self.screen.forget()
            self._woken.set()

    async def _carry_out(self, action: Action, controls: Controls) -> None:
        try:
            controls.notice = await action()
        except OrchestrateError as error:
            controls.notice = str(error)
        self._woken.set()
