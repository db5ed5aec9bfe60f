"""A batch: many jobs, a few at a time, each a run of its own."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import msgspec
import trio

from orchestrate.analysis.observer import Observer
from orchestrate.analysis.results import ExecResult, result_without_run
from orchestrate.batch.file import BatchJob
from orchestrate.batch.journal import Journal, saved_header
from orchestrate.concurrency import race, task_group
from orchestrate.config.names import MAIN, USER
from orchestrate.config.options import Chosen
from orchestrate.errors import NoServiceError, OrchestrateError, UsageError
from orchestrate.mailbox.mailbox import NamespaceMailbox, inbox_files
from orchestrate.runs.limits import renewed, why_at_default_limit
from orchestrate.runs.record import RunRecord
from orchestrate.runs.roster import Roster
from orchestrate.runs.storage import Storage
from orchestrate.runtime.lifecycle.launch import Launch, Launcher
from orchestrate.text import well_formed

ResultLine = dict[str, Any]
"""An `ExecResult`, with the job's `id`."""


class BatchView(Protocol):
    def watching(self, job: BatchJob, launch: Launch) -> AbstractAsyncContextManager[None]:
        """The job runs inside this block."""

    def finished(self, line: ResultLine, *, earlier: bool) -> None:
        """A job has completed, failed or stopped, now or in an `earlier` execution."""


@dataclass
class Batch:
    launcher: Launcher
    journal: Journal
    chosen: Chosen
    """For every job. What a job's line sets goes before it."""
    view: BatchView
    ask_to_go_on: Callable[[str], Awaitable[bool]] | None = None
    """Asks the user whether to go past a limit. None if nobody is there to answer."""
    out_of_budget: bool = False
    """Once a job has met the limit, no other starts. Those that run are not cancelled: their calls are paid for."""
    was_stopped: bool = False
    """By `orchestrate stop`."""
    _asking: trio.Lock = field(default_factory=trio.Lock)

    async def run(self, jobs: Sequence[BatchJob], at_once: int) -> None:
        """Cancelling this stops the running jobs in good order, and so does the `NoServiceError` that it may raise."""
        await self._begin(jobs, at_once)
        await race(lambda: self._work_through(jobs, at_once), self._wait_for_stop)

    async def _wait_for_stop(self) -> None:
        await self.journal.wait_for_stop()
        self.was_stopped = True

    async def _work_through(self, jobs: Sequence[BatchJob], at_once: int) -> None:
        unfinished = []
        for job in jobs:
            if (entry := self.journal.earlier(job)) and entry.result and not await self._has_mail(entry.run_id):
                self.view.finished(entry.result, earlier=True)
                await trio.lowlevel.checkpoint()
            else:
                unfinished.append(job)
        queue = iter(unfinished)
        async with task_group() as nursery:
            for _ in unfinished[:at_once]:
                nursery.start_soon(self._take_jobs, queue)

    async def _begin(self, jobs: Sequence[BatchJob], at_once: int) -> None:
        if budget := saved_header(self.journal.store).options.get("budget"):
            self.chosen = {"budget": budget, **self.chosen}  # Leaving the option out does not lift the limit.
        await self.launcher.check_job_options(self.chosen)
        if "budget" in self.chosen:
            for model in {job.options["model"] for job in jobs if job.options.get("model")}:
                await self.launcher.check_job_options({"budget": self.chosen["budget"], "model": model})
        await self.journal.begin_execution(self.launcher.directory, at_once, self.chosen)

    async def _take_jobs(self, queue: Iterator[BatchJob]) -> None:
        while not self.out_of_budget and (job := next(queue, None)):
            try:
                line = await self._do(job)
            except NoServiceError:
                raise
            except (OrchestrateError, OSError) as error:
                line = _line(job, result_without_run(well_formed(str(error))))
            self.view.finished(line, earlier=False)

    async def _do(self, job: BatchJob) -> ResultLine:
        if not await trio.Path(job.directory).is_dir():
            raise UsageError(f"There is no directory {job.directory}. Create it, or correct the job's 'cwd'.")
        observer = await self._drive(job)
        while await self._goes_past_limit(job, record := await observer.record()):
            observer = await self._drive(job)
        if record.cause == "no_service":
            raise NoServiceError(record.reason)
        if record.cause == "budget":
            self.out_of_budget = True
        line = _line(job, await observer.exec_result())
        if record.state == "completed":
            await self.journal.note(job, record.id, line)
        return line

    async def _drive(self, job: BatchJob) -> Observer:
        await self._storage.until_reachable()  # Or an outage would fail one job after another.
        async with await self._launch(job) as launch:
            await launch.store.join_batch(self.journal.store)
            await self.journal.note(job, launch.store.id)
            async with self.view.watching(job, launch):
                await launch.go()
        return Observer(launch.store)

    async def _goes_past_limit(self, job: BatchJob, record: RunRecord) -> bool:
        """The limit on spending stops every job that runs, and one answer holds for them all."""
        if not self.ask_to_go_on:
            return False
        if record.cause == "max_new_tasks":
            async with self._asking:
                return await self.ask_to_go_on(f"{job.id}: {record.reason}")
        if record.cause != "budget" or record.options.hard_budget:
            return False
        async with self._asking:
            account = self.journal.store.shared_account.account
            if why := why_at_default_limit(await account.read(), "batch"):
                if self.out_of_budget or not await self.ask_to_go_on(f"{why} Going on allows as much again."):
                    self.out_of_budget = True
                    return False
                await account.update(renewed)
            return True

    async def _launch(self, job: BatchJob) -> AbstractAsyncContextManager[Launch]:
        launcher, chosen = replace(self.launcher, directory=Path(job.directory)), {**self.chosen, **job.options}
        if (entry := self.journal.earlier(job)) and await self._can_go_on(entry.run_id):
            return launcher.resumed_job(entry.run_id, None, chosen)
        return launcher.job(job.prompt, chosen)

    async def _can_go_on(self, run_id: str) -> bool:
        """A run that completed unnoticed goes on too: it gives its result again, with no model call."""
        if not (record := await self._storage.record(run_id)):  # It never started, or has been deleted.
            return False
        return record.state != "failed" or await self._has_mail(run_id)

    async def _has_mail(self, run_id: str) -> bool:
        """From the user, for any of the run's agents."""
        if namespace := self._storage.postgres_namespace(run_id):
            names = {MAIN, *(await namespace.document("team", Roster()).read()).members}
            inboxes = [await NamespaceMailbox(namespace).unread(name) for name in names]
        else:
            inboxes = [file.salvage().value.unread for file in inbox_files(self.launcher.home.runs / run_id)]
        return any(mail.sender == USER and mail.wakes_model for unread in inboxes for mail in unread)

    @cached_property
    def _storage(self) -> Storage:
        return self.launcher.home.storage()


def _line(job: BatchJob, result: ExecResult) -> ResultLine:
    return {"id": job.id, **msgspec.to_builtins(result), "branch": result.unmerged.get(MAIN) or result.branch}
