"""A worker's part in one execution of one run: it gets ready, and then takes agents while it has room."""

from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

import trio

from orchestrate.concurrency import in_background, race, task_group
from orchestrate.config.names import RUNTIME
from orchestrate.errors import UsageError
from orchestrate.events import Warned
from orchestrate.processes.guard import guarding
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runs.snapshots import Departure
from orchestrate.runs.store import RunStore
from orchestrate.runtime.execution.execution import Caller, Execution, executing
from orchestrate.runtime.execution.programs import uses_model
from orchestrate.store.files import StoreError, noticing_full_disk
from orchestrate.store.lease import LeaseLostError
from orchestrate.store.outages import OutageError
from orchestrate.store.postgres.agent_queue import AgentQueue
from orchestrate.store.semaphore import Release
from orchestrate.store.shared_file import SYNC_FOLDER
from orchestrate.text import check_agent_name
from orchestrate.worker.configuration import DeclinedError, configuration_for
from orchestrate.worker.folder import WorkerFolder
from orchestrate.worker.hosting import HostedAgent
from orchestrate.worker.run import WorkerRepository, WorkerRun
from orchestrate.worktrees.remote.remote import Remote, resolve_remote

_LAST_WORD_SECONDS = 5.0


class ServedRun:
    def __init__(self, worker_folder: WorkerFolder, store: RunStore, execution: int) -> None:
        assert store.postgres
        self._worker_folder, self._store, self._execution = worker_folder, store, (store.id, execution)
        self._agent_queue = AgentQueue(store.postgres.database, store.patience)
        self._must_leave = trio.Event()
        self._failure: Exception | None = None

    async def serve(self) -> None:
        """Returns when the execution is over or the worker has drained. `DeclinedError` holds for all of it."""
        folder, patience = self._store.folder, self._store.patience
        folder.touch()
        minders = in_background(self._mind_the_driver, self._mind_the_worker)
        guard = guarding(folder / SYNC_FOLDER / "processes", private=self._store.shell_snapshot)
        async with guard, minders as background:
            patience.announce = lambda news: background.start_soon(self._pass_on, news)
            try:
                with noticing_full_disk(folder):
                    if prepared := await race(self._prepare, self._until_no_more):
                        await self._take_part(*prepared)
            finally:
                patience.announce = self._worker_folder.say
        if self._failure:
            raise self._failure

    async def _prepare(self) -> tuple[Run, RunRepository] | None:
        worker_folder, store = self._worker_folder, self._store
        record, policy = await store.record.read(), await store.policy.read()
        if not (record.options.remote and record.shared_start):
            raise DeclinedError("The run has no remote.")
        url = await resolve_remote(record.options.remote, Path("/"))
        if worker_folder.remotes and url not in worker_folder.remotes:
            raise DeclinedError(f"Its remote, {url}, is not one that this worker's --remote names.")
        remote = Remote(url, store.id, store.patience)
        clone = await remote.clone(store.folder / "clone", record.shared_start, cache=worker_folder.folder / "cache")
        await remote.delete(clone.git, ["absent"])  # Changes nothing, but finds out whether this machine may push.
        root = clone.root
        started_in = PurePosixPath(record.directory)
        directory = root / (started_in.relative_to(policy.project) if started_in.is_relative_to(policy.project) else "")
        directory = directory if directory.is_dir() else root  # git keeps no empty folder.
        definitions = (await store.definitions.read()).by_name
        configuration = await configuration_for(
            worker_folder.chosen, worker_folder.environment, root, directory, record, policy, definitions
        )
        run = WorkerRun(
            store,
            record,
            worker_folder.environment,
            configuration.catalogue,
            configuration.definitions,
            configuration.policy,
            name=worker_folder.name,
            own_options=configuration.options,
            own_directory=directory,
            withdraw=lambda why: self._give_up(DeclinedError(why)),
        )
        for warning in configuration.own_warnings:
            worker_folder.say(warning)
        for warning in configuration.warnings:
            await run.store.warn(f"Worker {worker_folder.name}: {warning}")
        await (repository := WorkerRepository(run, remote)).open()
        await repository.private.take_refs(await store.refs.read())
        return run, repository

    async def _take_part(self, run: Run, repository: RunRepository) -> None:
        models = [run.options.model] if uses_model(run, (await self._store.board.read()).tasks.values()) else []
        async with executing(run, repository, Caller(), models) as execution, task_group() as agents:
            self._worker_folder.say(f"Joined run {self._store.id}.")
            await race(partial(self._take_agents, execution, agents), self._until_no_more)

    async def _take_agents(self, execution: Execution, agents: trio.Nursery) -> None:
        while True:
            await self._agent_queue.waiting_runs(but=lambda *other: other != self._execution)
            place = await self._worker_folder.places.acquire_spare()
            agents.start_soon(self._take_agent, execution, place, has_asked := trio.Event())
            await has_asked.wait()

    async def _take_agent(self, execution: Execution, place: Release, has_asked: trio.Event) -> None:
        worker_folder, name = self._worker_folder, ""
        hosted = HostedAgent(execution, worker_folder.places, place, worker_folder.draining)
        try:
            async with self._agent_queue.take([self._execution], worker_folder.lease_seconds) as queued:
                has_asked.set()
                if queued:
                    worker_folder.say(f"Took {(name := check_agent_name(queued.agent))} of run {self._store.id}.")
                    worker_folder.say(_how_it_left(name, await self._host(hosted, name)))
        except LeaseLostError:
            worker_folder.say(f"Dropped {name}: its lease was lost, and what it did here since counts for nothing.")
        except (StoreError, UsageError) as error:
            self._give_up(error)
        finally:
            hosted.give_back_first_place()

    async def _host(self, hosted: HostedAgent, name: str) -> Departure:
        try:
            return await hosted.stay(name, self._must_leave)
        except LeaseLostError:
            raise
        except (StoreError, UsageError):  # This machine's trouble is no death of the agent's.
            with trio.move_on_after(_LAST_WORD_SECONDS), suppress(StoreError):
                handed_on = Departure(self._worker_folder.name, wants_other_worker=True)
                await self._store.departure(name).update(lambda _: handed_on)
            raise

    def _give_up(self, error: Exception) -> None:
        """Only an outage is worth another try."""
        if not self._failure:
            self._failure = error if isinstance(error, OutageError) else DeclinedError(str(error))
        self._must_leave.set()

    async def _pass_on(self, news: str) -> None:
        """An outage here would look like a hang to the run's user."""
        self._worker_folder.say(news)
        with suppress(StoreError):
            await self._store.events.append(Warned(f"Worker {self._worker_folder.name}: {news}"))

    async def _until_no_more(self) -> None:
        await race(self._must_leave.wait, self._worker_folder.draining.wait)

    async def _mind_the_driver(self) -> None:
        """With no driver nothing can land, and nobody could stop the spending."""

        async def is_replaced() -> None:
            run_id, number = self._execution
            await self._agent_queue.waiting_runs(but=lambda other, its_number: other != run_id or its_number == number)

        await race(self._store.presence(RUNTIME).until_free, is_replaced)
        self._must_leave.set()

    async def _mind_the_worker(self) -> None:
        await self._worker_folder.closing.wait()
        self._store.patience.hurry()
        self._must_leave.set()


def _how_it_left(name: str, departure: Departure) -> str:
    if departure.crash:
        return f"{name} has died. {departure.crash}"
    return f"{name} has ended." if departure.has_ended else f"Handed {name} back."
