"""Seeing a run through from the command line: its progress, its questions, and the signals that stop it."""

import os
import signal
import stat
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import trio

from orchestrate.cli.foreground.asking import ask_about_no_sandbox, ask_about_trust, ask_at_terminal, at_terminal
from orchestrate.cli.foreground.progress import Progress
from orchestrate.cli.output.terminal import someone_is_there, stop_signals
from orchestrate.concurrency import in_background
from orchestrate.config.names import USER
from orchestrate.mailbox.mail import PermissionRequest
from orchestrate.runs.approvals import Answer
from orchestrate.runs.store import RunStore
from orchestrate.runs.store_failure import StoppedByStoreError, with_advice
from orchestrate.runtime.lifecycle.launch import Launch, Launcher
from orchestrate.store.files import StoreError
from orchestrate.store.following import following
from orchestrate.store.outages import OutageError

_LINES_SECONDS = 0.1
_EXIT_CODES = {"completed": 0, "failed": 1, "stopped": 3}


class Attendant:
    def __init__(self, directory: Path, environment: Mapping[str, str], *, label: str = "") -> None:
        """The live view shows `label` beside the run's name."""
        self._label = label
        self._has_view = False
        self._view_ended = trio.Event()
        self._progress = Progress()
        self._signal: int | None = None
        self.launcher = Launcher(directory, dict(environment), announce=self._progress.announce)
        if someone_is_there():
            ask, ask_trust = self._ask, partial(ask_about_trust, self._progress)
            self.launcher = replace(self.launcher, ask=ask, ask_trust=ask_trust, go_ahead=at_terminal(self._progress))
            self.launcher = replace(self.launcher, accepts_no_sandbox=partial(ask_about_no_sandbox, self._progress))

    async def see_through(self, launch: Launch, *, with_view: bool = False) -> int:
        """Returns the exit code. `with_view` takes the whole terminal, if nothing else has a claim to it."""
        self._has_view = with_view and self._progress.is_animated and someone_is_there() and not _feeds_a_pipe()
        store = launch.store
        earlier = store.earlier_events
        with trio.open_signal_receiver(*stop_signals()) as signals:
            jobs = (partial(self._stop_on_signal, store, signals), partial(self._animate, store))
            try:
                async with (
                    following(store.events, self._progress.note, earlier, every=_LINES_SECONDS),
                    in_background(*jobs),
                ):
                    await launch.go()
            except OutageError as error:
                raise StoppedByStoreError(with_advice(error, store.id), self._signal) from error
            finally:
                with suppress(OSError):
                    self._progress.close()
        state = (await store.record.read()).state
        return 128 + self._signal if self._signal and state == "stopped" else _EXIT_CODES[state]

    async def _stop_on_signal(self, store: RunStore, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            self._signal = self._signal or number
            store.patience.hurry()
            await store.request_stop(USER, f"It was interrupted by {signal.Signals(number).name}.")

    async def _animate(self, store: RunStore) -> None:
        with suppress(OSError, StoreError):  # The run meets a damaged store itself, and says what to do.
            if self._has_view:
                await self._progress.show_view(store, self._label)
            elif self._progress.is_animated:
                await self._progress.show_strip(store)
        self._view_ended.set()

    async def _ask(self, agent: str, request: PermissionRequest) -> Answer:
        if self._has_view:
            await self._view_ended.wait()  # The view finds the question in the store, and answers it there.
        return await ask_at_terminal(self._progress, agent, request)


def _feeds_a_pipe() -> bool:
    """Its reader may be a pager, which wants the keyboard too."""
    return stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
