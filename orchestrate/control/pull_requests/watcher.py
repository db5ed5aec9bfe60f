"""Carrying a pull request along: take in what others push, work on what CI and reviewers find, push, and answer.

Each look starts from the board, the run's record and the forge, so after a kill the next one finds what is left to do.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import trio
from msgspec.structs import replace

from orchestrate.config.names import RUNTIME
from orchestrate.control.pull_requests import feedback
from orchestrate.control.pull_requests.feedback import Feedback
from orchestrate.control.pull_requests.publisher import DivergedError, NothingLandedError, Published, Publisher
from orchestrate.control.sync import queue_sync
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.events import TaskAdded
from orchestrate.forges.forge import ForgeOutageError, PullRequest
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.record import PullRequestRecord
from orchestrate.tasks import planning
from orchestrate.tasks.task import HELD
from orchestrate.text import plural

ROUNDS = 10
INTERVAL_SECONDS = 30
_LEASE_WAIT_SECONDS = 2


class StoppedError(OrchestrateError):
    exit_code = 3


class Watcher:
    def __init__(self, publisher: Publisher, resume: Callable[[], Awaitable[None]]) -> None:
        """`resume` drives the run until it ends."""
        self._publisher, self._resume = publisher, resume
        self._store, self._forge, self._announce = publisher.store, publisher.connection.forge, publisher.announce
        self._passed_over: set[str] = set()
        self._was_driven = False

    async def catch_up(self) -> Published:
        """Publish once."""
        return await self._publisher.report(await self._publish())

    async def watch(self, rounds: int, interval: float) -> Published:
        """Until the pull request is merged or closed, or the result gives another reason."""
        patience = _LEASE_WAIT_SECONDS + (
            (await self._store.record.read()).options.lease if self._store.postgres else 0
        )
        self._store.make_folder()
        with trio.move_on_after(patience) as waiting:
            async with self._store.watcher_lease().held():
                waiting.deadline = math.inf
                return await self._watch(rounds, interval)
        raise UsageError(f"Another process is watching the pull request of run {self._store.id}.")

    async def _watch(self, rounds: int, interval: float) -> Published:
        self._announce(f"Watching the pull request of run {self._store.id}, every {interval:g} s. Ctrl-C ends that.")
        outage = None
        while True:
            try:
                if ending := await self._look(rounds):
                    return ending
                outage = None
            except ForgeOutageError as error:
                if outage != (outage := str(error)):
                    self._announce(f"{error} Waiting for it.")
            except (NothingLandedError, DivergedError):
                if not await self._is_driven():  # Otherwise its driver has yet to land something, or the merge.
                    raise
            await trio.sleep(interval)

    async def _look(self, rounds: int) -> Published | None:
        report = self._publisher.report
        if (pull := await self._publish()).state != "open":
            return await report(pull)
        await self._answer(pull)
        was_driven, self._was_driven = self._was_driven, await self._is_driven()
        if self._was_driven:
            return None
        if was_driven and (await self._store.record.read()).state == "stopped":  # That is not ours to undo.
            return await report(pull, await self._why_stopped())
        if not await self._is_in_mid_round():
            if not (found := await self._gather(pull)):
                return None
            if (await self._known()).rounds >= rounds:
                reason = f"It has had {plural(rounds, 'round')} of fixes, and more is asked. To go on, raise --rounds."
                return await report(pull, reason)
            await self._add(found)
        await self._resume()
        if (pull := await self._publish()).state != "open":
            return await report(pull)
        await self._answer(pull)
        return await report(pull, await self._why_stopped()) if await self._is_in_mid_round() else None

    async def _publish(self) -> PullRequest:
        merged: set[str] = set()
        while True:
            try:
                return await self._publisher.publish()
            except DivergedError as error:
                if error.commit in merged:
                    raise StoppedError(f"{error} {await self._why_stopped()}") from error
                merged.add(error.commit)
                await queue_sync(self._store, error.commit, "what was pushed", directory=self._publisher.directory)
                if await self._is_driven():
                    raise
                self._announce(f"Taking in {error.commit[:8]}, which someone has pushed.")
                await self._resume()

    async def _gather(self, pull: PullRequest) -> list[Feedback]:
        known = {source for request in (await self._known()).requests.values() for source in request.sources}
        comments = await feedback.read_comments(self._forge, pull.number)
        found, ignored = await feedback.from_comments(self._forge, comments, known | self._passed_over)
        for comment in ignored:
            self._passed_over.add(comment.id)
            self._announce(f"Ignoring {comment.url}, since its author is not known to have write access.")
        pushed = (await self._store.record.read()).pushed
        assert pushed
        return [*await feedback.from_ci(self._forge, pushed, known), *found]

    async def _add(self, found: Sequence[Feedback]) -> None:
        """The board comes first. After a kill between the two writes, the same feedback is found, and adds no task."""
        for spec, _ in found:
            if not (await self._store.board.read()).was_used(spec.id):
                await self._store.board.commit(planning.add, [spec])
                await self._store.emit(TaskAdded(spec.id, spec.subject, ()))
            self._announce(f"Task {spec.id}: {spec.subject}")
        new = {spec.id: request for spec, request in found}
        await self._publisher.amend(
            lambda known: replace(known, rounds=known.rounds + 1, requests=known.requests | new)
        )

    async def _answer(self, pull: PullRequest) -> None:
        """A fix is answered for only once it has been pushed."""
        git, pushed = self._publisher.remote.checkout.git, (await self._store.record.read()).pushed
        for task_id, request in (await self._known()).requests.items():
            task = (await self._store.board.read()).tasks.get(task_id)
            if request.is_answered or not task or task.status in ("pending", *HELD):
                continue
            if task.status == "completed" and task.commit and not (pushed and await git.contains(pushed, task.commit)):
                continue
            if not feedback.has_answer(request, await feedback.read_comments(self._forge, pull.number)):
                await self._forge.reply(pull.number, feedback.answer(request, task), request.place)
                self._announce(f"Answered for task {task_id}.")
            await self._publisher.amend(partial(_answered, task_id))

    async def _is_in_mid_round(self) -> bool:
        """Whether a task of ours is still to be done, or the run was cut off after the last of them."""
        record, requests = await self._store.record.read(), (await self._known()).requests
        tasks = (await self._store.board.read()).tasks
        has_open_task = any(tasks[each].status in ("pending", *HELD) for each in requests if each in tasks)
        was_killed = record.state == "running" and (bool(requests) or any(task.sync for task in tasks.values()))
        return has_open_task or was_killed or (bool(requests) and record.state == "stopped")

    async def _why_stopped(self) -> str:
        record = await self._store.record.read()
        how = f"orchestrate pr {record.id} --watch{' --budget DOLLARS' if record.cause == 'budget' else ''}"
        reason = record.reason or "Its tasks could not be done."
        return with_store_flag(f"Run {record.id} is {record.state}. {reason}\nTo go on: {how}")

    async def _is_driven(self) -> bool:
        return await self._store.presence(RUNTIME).is_held()

    async def _known(self) -> PullRequestRecord:
        known = (await self._store.record.read()).pull_request
        assert known
        return known


def _answered(task_id: str, known: PullRequestRecord) -> PullRequestRecord:
    return replace(known, requests=known.requests | {task_id: replace(known.requests[task_id], is_answered=True)})
