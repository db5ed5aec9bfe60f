"""`orchestrate worker`: lends this machine to every run in a store that has agents to give."""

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
from orchestrate.store.outages import Patience
from orchestrate.store.postgres.postings import Postings
from orchestrate.text import well_formed
from orchestrate.worker.configuration import DeclinedError, own_standing
from orchestrate.worker.folder import Premises
from orchestrate.worker.served_run import Engagement

PATIENCE_SECONDS = 600.0
"""With agents on it. After that they are better off elsewhere."""
RETRY_SECONDS = 30.0
CLOSING_SECONDS = 20.0
_RUN_ID = re.compile(r"[0-9a-f]{8,64}")


class Worker:
    def __init__(self, premises: Premises) -> None:
        self._premises = premises
        self._engaged: set[str] = set()
        self._declined: set[tuple[str, int]] = set()
        self._told: dict[str, str] = {}
        self._one_has_ended = trio.Event()

    async def serve(self, stop_requests: AsyncIterator[object], drain_seconds: float) -> None:
        """At the first request it drains. At a second, or after `drain_seconds`, it hands back all that is left."""
        premises = self._premises
        database = premises.home.database
        assert database, "a worker needs a store"
        for line in await own_standing(premises.chosen, premises.environment, premises.folder):
            premises.say(line)
        await database.open()
        postings = Postings(database, Patience(math.inf, premises.say))
        with trio.CancelScope() as whole:
            heed = partial(self._heed, stop_requests, drain_seconds, whole)
            async with in_background(heed), task_group() as engagements:
                await race(partial(self._find_runs, postings, engagements), premises.draining.wait)
        premises.say(f"Worker {premises.name} has left.")

    async def _heed(self, stop_requests: AsyncIterator[object], drain_seconds: float, whole: trio.CancelScope) -> None:
        premises = self._premises
        await anext(stop_requests)
        premises.say(f"Draining: agents have {drain_seconds:g} s to finish their tasks. Signal again not to wait.")
        premises.draining.set()
        with trio.move_on_after(drain_seconds):
            await anext(stop_requests)
        premises.closing.set()
        whole.relative_deadline = CLOSING_SECONDS

    async def _find_runs(self, postings: Postings, engagements: trio.Nursery) -> None:
        def is_settled(run_id: str, sitting: int) -> bool:
            return run_id in self._engaged or (run_id, sitting) in self._declined or not _RUN_ID.fullmatch(run_id)

        async def one_ends() -> list[tuple[str, int]]:
            await self._one_has_ended.wait()
            self._one_has_ended = trio.Event()
            return []

        await self._clear_away()
        self._premises.say(f"Worker {self._premises.name} is ready.")
        while True:
            for run_id, sitting in await race(partial(postings.waiting_runs, but=is_settled), one_ends):
                self._engaged.add(run_id)
                engagements.start_soon(self._engage, run_id, sitting)

    async def _engage(self, run_id: str, sitting: int) -> None:
        """No run's trouble ends the worker."""
        premises, store = self._premises, None
        try:
            store = await premises.home.open(run_id, premises.run_folder(run_id), premises.lease_seconds)
            await Engagement(premises, store, sitting).serve()
            premises.say(f"Left run {run_id}.")
        except DeclinedError as error:
            self._declined.add((run_id, sitting))
            await self._tell(run_id, store, f"takes no agents of run {run_id}. {error}")
        except (OrchestrateError, OSError) as error:
            await self._tell(run_id, store, f"cannot serve run {run_id} just now. {error}")
            with trio.move_on_after(RETRY_SECONDS):
                await premises.draining.wait()
        self._engaged.remove(run_id)
        self._one_has_ended.set()
        await self._clear_away()

    async def _clear_away(self) -> None:
        for run_id in self._premises.runs_on_disk():
            if run_id not in self._engaged:
                self._engaged.add(run_id)  # So that it is not joined half-way.
                await self._premises.clear_away(run_id)
                self._engaged.remove(run_id)
                self._one_has_ended.set()

    async def _tell(self, run_id: str, store: RunStore | None, news: str) -> None:
        """Both the worker's owner and the run's."""
        text = well_formed(f"Worker {self._premises.name} {news}")
        if self._told.get(run_id) != text:
            self._told[run_id] = text
            self._premises.say(text)
            with trio.move_on_after(5), suppress(StoreError):
                if store:
                    await store.events.append(Warned(text))
