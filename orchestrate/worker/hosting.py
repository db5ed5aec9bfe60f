"""Hosting one agent on a worker, until it ends or is handed to another."""

import dataclasses
from functools import partial

import trio

from orchestrate.concurrency import in_background, race
from orchestrate.errors import UsageError
from orchestrate.runs.snapshots import Departure
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.roles.restarts import describe_crash, is_crash
from orchestrate.runtime.supervision.hosts import TaskHost
from orchestrate.store.semaphore import Release
from orchestrate.tasks.state import BoardState
from orchestrate.worker.folder import Places

_KEEP_SECONDS = 1.0
_CROWDED_SECONDS = 1.0


class HostedAgent:
    """It is also the agent's semaphore: to work, the agent needs one of the run's places and one of the worker's."""

    def __init__(self, execution: Execution, places: Places, first_place: Release, draining: trio.Event) -> None:
        self._execution = dataclasses.replace(execution, places=self)
        self._run, self._store, self._name = execution.run, execution.run.store, ""
        self._places, self._draining = places, draining
        self._kept: Release | None = first_place
        self._leaving = trio.Event()

    async def stay(self, name: str, must_leave: trio.Event) -> Departure:
        """Runs inside the worker's lease. However it ends, the agent's files have been pushed if they could be."""
        self._name, departure = name, Departure(self._run.worker)
        document = self._store.departure(self._name)
        try:
            await document.update(lambda _: departure)
            self._run.record = await self._store.record.read()
            async with in_background(self._keep_first_place, self._drain):
                has_ended = await race(self._live, partial(_until, must_leave), partial(_until, self._leaving))
            departure = Departure(departure.worker, has_ended, wants_other_worker=not has_ended)
        except Exception as error:
            if not is_crash(error):
                raise
            cause = describe_crash(self._store, name, error)
            if (await self._store.roster.read()).members[name].phase == "wanted":  # Another machine may do better.
                raise UsageError(f"{name} could not start here. {cause}") from error
            departure = Departure(departure.worker, crash=cause)
        return await document.update(lambda _: departure)

    async def acquire(self) -> Release:
        """Between tasks, a teammate does not queue here: another worker may have room."""
        if self._draining.is_set() and await self._is_between_tasks():
            await self._leave()
        async with in_background(self._give_back_soon):  # Whoever has the run's place may be waiting for this one.
            release_runs = await self._store.places.acquire()
        try:
            release_workers, self._kept = self._kept, None
            if not release_workers:
                async with in_background(self._leave_if_crowded):
                    release_workers = await self._places.acquire()
        except BaseException:
            for release in filter(None, (release_runs, release_workers)):
                release()
            raise

        def release_both() -> None:
            release_workers()
            release_runs()

        return release_both

    async def _live(self) -> bool:
        await TaskHost(self._execution).run(self._name)
        return True

    async def _keep_first_place(self) -> None:
        """It was taken along with the agent, which may turn out to need none."""
        await self._store.roster.until(lambda roster: roster.members[self._name].phase == "present")
        await self._give_back_soon()

    async def _give_back_soon(self) -> None:
        await trio.sleep(_KEEP_SECONDS)
        self.give_back_first_place()

    def give_back_first_place(self) -> None:
        if self._kept:
            self._kept()
            self._kept = None

    async def _leave_if_crowded(self) -> None:
        await trio.sleep(_CROWDED_SECONDS)
        if await self._is_between_tasks():
            await self._leave()

    async def _drain(self) -> None:
        def has_submitted(state: BoardState) -> bool:
            return (held := state.held_by(self._name)) is not None and held.status == "landing"

        async def submits() -> None:
            await self._store.board.until(has_submitted)

        async def rests() -> None:
            await self._store.roster.until(lambda roster: roster.members[self._name].state == "idle")

        await self._draining.wait()
        await race(submits, rests)
        await self._leave()

    async def _is_between_tasks(self) -> bool:
        return (await self._store.roster.read()).members[self._name].state == "idle"

    async def _leave(self) -> None:
        self._leaving.set()
        await trio.sleep_forever()


async def _until(event: trio.Event) -> bool:
    await event.wait()
    return False
