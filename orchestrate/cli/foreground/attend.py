"""Seeing a run through from the command line: its progress, its questions, and the signals that stop it."""

import os
import signal
import stat
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import msgspec
import trio

from orchestrate.analysis.estimate import estimate
from orchestrate.analysis.observer import Observer
from orchestrate.analysis.results import RunResult
from orchestrate.cli.foreground.absence import Absence
from orchestrate.cli.foreground.alerts import Alerts
from orchestrate.cli.foreground.asking import (
    ask_about_no_sandbox,
    ask_about_plan,
    ask_about_trust,
    ask_at_terminal,
    offer_checks,
    offer_to_save,
)
from orchestrate.cli.foreground.detaching import Starter, fork_driver
from orchestrate.cli.foreground.progress import Progress
from orchestrate.cli.output.terminal import Format, console, show, show_json, someone_is_there, stop_signals
from orchestrate.concurrency import in_background
from orchestrate.config.names import USER
from orchestrate.errors import UsageError
from orchestrate.events import RunStarted
from orchestrate.mailbox.mail import PermissionRequest
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.approvals import Answer
from orchestrate.runs.record import Checks
from orchestrate.runs.store import RunStore
from orchestrate.runs.store_failure import StoppedByStoreError, with_advice
from orchestrate.runtime.lifecycle.launch import Launch, Launcher
from orchestrate.runtime.lifecycle.plan_approval import GoAhead, PlanAnswer
from orchestrate.store.files import StoreError
from orchestrate.store.following import following
from orchestrate.store.outages import OutageError
from orchestrate.text import well_formed

_LINES_SECONDS = 0.1
_EXIT_CODES = {"completed": 0, "failed": 1, "stopped": 3}


@dataclass(frozen=True)
class Detaching:
    starter: Starter
    output: Format
    is_wanted: bool
    """As soon as the work starts. Otherwise it takes a key in the live view."""

    @classmethod
    def prepare(cls, output: Format, *, is_wanted: bool) -> Self | None:
        """This may fork, so it comes before any thread. None if the run could never be detached."""
        return cls(fork_driver(), output, is_wanted) if is_wanted or _can_show_view(output) else None


class Attendant:
    _store: RunStore
    _alerts: Alerts

    def __init__(
        self, directory: Path, environment: Mapping[str, str], *, label: str = "", detaching: Detaching | None = None
    ) -> None:
        """The live view shows `label` beside the run's name."""
        self._is_detached = False
        self._detaching, self._absence = detaching, Absence()
        self._question = trio.CancelScope()
        self._label = label
        self._has_view = False
        self._view_ended = trio.Event()
        self._progress = Progress()
        self._signal: int | None = None
        self.launcher = Launcher(directory, dict(environment), announce=self._progress.announce)
        self._has_keyboard = someone_is_there()
        if self._has_keyboard or self._will_detach:
            self.launcher = replace(self.launcher, ask=self._ask)
        if self._has_keyboard:
            go_ahead = GoAhead(self._offer_checks, self._offer_to_save, self._ask_about_plan)
            self.launcher = replace(
                self.launcher, ask_trust=partial(ask_about_trust, self._progress), go_ahead=go_ahead
            )
            self.launcher = replace(self.launcher, accepts_no_sandbox=partial(ask_about_no_sandbox, self._progress))

    async def see_through(
        self,
        launch: Launch,
        *,
        with_view: bool = False,
        deliver: Callable[[], Awaitable[bool]] | None = None,
        tells_of_end: bool = True,
    ) -> int:
        """Returns the exit code. `with_view` takes the whole terminal, if nothing else has a claim to it.

        `deliver` comes before the user is told of the end, and returns False if it failed.
        """
        self._has_view = with_view and _can_show_view(Format.TEXT) and not self._will_detach
        store = self._store = launch.store
        earlier, record = store.earlier_events, await store.record.read()
        is_long = not (record.options.dry_run or record.is_demo)
        terminal = sys.stderr if self._progress.is_animated and not record.options.dry_run else None
        self._alerts = Alerts(store, Path(record.directory), terminal, launch.notify if is_long else ())
        with trio.open_signal_receiver(*stop_signals()) as signals:
            jobs = (partial(self._stop_on_signal, store, signals), partial(self._stay, store))
            try:
                async with (
                    following(store.events, self._progress.note, earlier, every=_LINES_SECONDS),
                    self._alerts.telling_of_errors() if tells_of_end else nullcontext(),
                    self._alerts.watching(is_muted=lambda: self._absence.seems_long),
                    in_background(*jobs),
                ):
                    await self._go(launch)
            except OutageError as error:
                raise StoppedByStoreError(with_advice(error, store.id), self._signal) from error
            finally:
                with suppress(OSError):
                    self._progress.close()
        state = (await store.record.read()).state
        code = 128 + self._signal if self._signal and state == "stopped" else _EXIT_CODES[state]
        if deliver and not await deliver():
            code = code or 1
        if tells_of_end:
            await self._alerts.tell_of_end()
        if self._detaching and self._will_detach and not self._is_detached and self._detaching.output is Format.TEXT:
            show(store.id)  # The run ended first. A script still expects only its id, so the report goes to stderr.
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        return code

    async def plan_of(self, store: RunStore) -> RunResult:
        """The run as it stands, with what its tasks may cost."""
        result = await Observer(store).run_result()
        return msgspec.structs.replace(result, estimate=await estimate(self.launcher.home, store))

    @property
    def _will_detach(self) -> bool:
        return bool(self._detaching and self._detaching.is_wanted)

    async def _go(self, launch: Launch) -> None:
        try:
            await launch.go()
        except UsageError as error:
            if not self._is_detached:
                raise
            # Nobody would see the error, and a run that it ends is removed.
            await launch.store.amend_record(state="stopped", reason=well_formed(str(error)), ended_at=time.time())

    async def _stop_on_signal(self, store: RunStore, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            self._signal = self._signal or number
            store.patience.hurry()
            await store.request_stop(USER, f"It was interrupted by {signal.Signals(number).name}.")

    async def _stay(self, store: RunStore) -> None:
        """At the terminal, until it is time to detach."""
        strip = [partial(self._show_strip, store)] if self._progress.is_animated else []
        with suppress(OSError, StoreError):  # The run meets a damaged store itself, and says what to do.
            if self._will_detach:
                async with in_background(*strip):
                    await _until_work_starts(store)
                await self._detach(store)
            elif self._has_view:
                if await self._progress.show_view(store, self._label, can_detach=bool(self._detaching)):
                    await self._detach(store)
            elif strip:
                await self._show_strip(store)
        self._view_ended.set()

    async def _show_strip(self, store: RunStore) -> None:
        with suppress(OSError, StoreError):
            await self._progress.show_strip(store)

    async def _detach(self, store: RunStore) -> None:
        assert self._detaching
        result = await Observer(store).run_result()
        self._progress.close()
        self._alerts.leave_terminal()
        show(store.id) if self._detaching.output is Format.TEXT else show_json(result)
        advice = f"Run {store.id} goes on without this terminal. To see it: orchestrate watch {store.id}"
        show(with_store_flag(advice), stderr=True)
        self._is_detached = True
        self._detaching.starter.let_go()
        self._question.cancel()

    async def _offer_checks(self, left: Sequence[Checks], failure: str | None) -> Checks | None:
        return None if self._is_detached else await offer_checks(self._progress, left, failure)

    async def _offer_to_save(self, checks: Checks) -> bool:
        return not self._is_detached and await offer_to_save(self._progress, checks)

    async def _ask_about_plan(self, store: RunStore) -> PlanAnswer:
        self._alerts.tell_of_question("Its plan waits for your answer, at the terminal.")
        self._alerts.is_at_plan = True
        try:
            return await ask_about_plan(self._progress, await self.plan_of(store))
        finally:
            self._alerts.is_at_plan = False

    async def _ask(self, agent: str, request: PermissionRequest) -> Answer:
        if self._has_view:
            await self._view_ended.wait()  # The view finds the question in the store, and answers it there.
        if self._has_keyboard and not self._is_detached:
            with trio.CancelScope() as self._question:
                return await ask_at_terminal(self._progress, agent, request)
        return await self._absence.wait_for_answer(self._store, agent, request)


async def _until_work_starts(store: RunStore) -> None:
    """The base has passed its checks, and the plan is approved."""
    events, cursor = await store.events.wait(store.earlier_events)
    while not any(isinstance(event, RunStarted) for event in events):
        events, cursor = await store.events.wait(cursor)
    await store.record.until(lambda record: not record.plan_awaits_approval)


def _can_show_view(output: Format) -> bool:
    is_able = someone_is_there() and not console(stderr=True).is_dumb_terminal
    return is_able and output is not Format.STREAM_JSON and not _feeds_a_pipe()


def _feeds_a_pipe() -> bool:
    """Its reader may be a pager, which wants the keyboard too."""
    return stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
