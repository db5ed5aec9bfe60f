"""`orchestrate worker`: hosts agents for every run in a database that is waiting for a worker."""

import math
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

import trio

from orchestrate.concurrency import in_background, race, task_group
from orchestrate.errors import OrchestrateError
from orchestrate.events import Warned
from orchestrate.runs.store import RunStore
from orchestrate.store.files import StoreError
from orchestrate.store.outages import OutageRetry
from orchestrate.store.postgres.agent_queue import AgentQueue
from orchestrate.text import well_formed
from orchestrate.worker.configuration import DeclinedError, own_standing
from orchestrate.worker.folder import WorkerFolder
from orchestrate.worker.served_run import ServedRun

PATIENCE_SECONDS = 600.0
"""With agents on it. After that they are better off elsewhere."""
RETRY_SECONDS = 30.0
CLOSING_SECONDS = 20.0
_RUN_ID = re.compile(r"[0-9a-f]{8,64}")


class Worker:
    def __init__(self, worker_folder: WorkerFolder) -> None:
        self._worker_folder = worker_folder
        self._served: set[str] = set()
        self._declined: set[tuple[str, int]] = set()
        self._told: dict[str, str] = {}
        self._one_has_ended = trio.Event()

    async def serve(self, stop_requests: AsyncIterator[object], drain_seconds: float) -> None:
        """At the first request it drains. At a second, or after `drain_seconds`, it hands back all that is left."""
        worker_folder = self._worker_folder
        database = worker_folder.home.database
        assert database, "a worker needs a store"
        for line in await own_standing(worker_folder.chosen, worker_folder.environment, worker_folder.folder):
            worker_folder.say(line)
        await database.open()
        agent_queue = AgentQueue(database, OutageRetry(math.inf, worker_folder.say))
        with trio.CancelScope() as whole:
            heed = partial(self._heed, stop_requests, drain_seconds, whole)
            async with in_background(heed), task_group() as served_runs:
                await race(partial(self._find_runs, agent_queue, served_runs), worker_folder.draining.wait)
        worker_folder.say(f"Worker {worker_folder.name} has left.")

    async def _heed(self, stop_requests: AsyncIterator[object], drain_seconds: float, whole: trio.CancelScope) -> None:
        worker_folder = self._worker_folder
        await anext(stop_requests)
        worker_folder.say(f"Draining: agents have {drain_seconds:g} s to finish their tasks. Signal again not to wait.")
        worker_folder.draining.set()
        with trio.move_on_after(drain_seconds):
            await anext(stop_requests)
        worker_folder.closing.set()
        whole.relative_deadline = CLOSING_SECONDS

    async def _find_runs(self, agent_queue: AgentQueue, served_runs: trio.Nursery) -> None:
        def is_settled(run_id: str, execution: int) -> bool:
            return run_id in self._served or (run_id, execution) in self._declined or not _RUN_ID.fullmatch(run_id)

        async def one_ends() -> list[tuple[str, int]]:
            await self._one_has_ended.wait()
            self._one_has_ended = trio.Event()
            return []

        await self._clear_away()
        self._worker_folder.say(f"Worker {self._worker_folder.name} is ready.")
        while True:
            for run_id, execution in await race(partial(agent_queue.waiting_runs, but=is_settled), one_ends):
                self._served.add(run_id)
                served_runs.start_soon(self._serve_run, run_id, execution)

    async def _serve_run(self, run_id: str, execution: int) -> None:
        """No run's trouble ends the worker."""
        worker_folder, store = self._worker_folder, None
        try:
            store = await worker_folder.home.open(run_id, worker_folder.run_folder(run_id), worker_folder.lease_seconds)
            await ServedRun(worker_folder, store, execution).serve()
            worker_folder.say(f"Left run {run_id}.")
        except DeclinedError as error:
            self._declined.add((run_id, execution))
            await self._tell(run_id, store, f"takes no agents of run {run_id}. {error}")
        except (OrchestrateError, OSError) as error:
            await self._tell(run_id, store, f"cannot serve run {run_id} just now. {error}")
            with trio.move_on_after(RETRY_SECONDS):
                await worker_folder.draining.wait()
        self._served.remove(run_id)
        self._one_has_ended.set()
        await self._clear_away()

    async def _clear_away(self) -> None:
        for run_id in self._worker_folder.runs_on_disk():
            if run_id not in self._served:
                self._served.add(run_id)  # So that it is not joined half-way.
                await self._worker_folder.clear_away(run_id)
                self._served.remove(run_id)
                self._one_has_ended.set()

    async def _tell(self, run_id: str, store: RunStore | None, news: str) -> None:
        """Both the worker's owner and the run's."""
        text = well_formed(f"Worker {self._worker_folder.name} {news}")
        if self._told.get(run_id) != text:
            self._told[run_id] = text
            self._worker_folder.say(text)
            with trio.move_on_after(5), suppress(StoreError):
                if store:
                    await store.events.append(Warned(text))
