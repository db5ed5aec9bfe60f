"""Connects the board to the merge queue: submissions go in, and verdicts go back to their authors."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import trio
from msgspec.structs import replace

from orchestrate.checks.commands import ProjectCommands
from orchestrate.concurrency import race
from orchestrate.config.names import MERGE_QUEUE
from orchestrate.events import CommandCancelled, TaskLanded, TaskReturned
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.runs.ticks import Ticks
from orchestrate.runtime.landing.commit_message import message_for
from orchestrate.runtime.landing.holds import Holds
from orchestrate.runtime.prompts import reviews
from orchestrate.tasks import claims, syncs
from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import ChangedCheck, Task
from orchestrate.text import well_formed
from orchestrate.worktrees.git import GitError, changes
from orchestrate.worktrees.merge.queue import (
    CONFLICTS,
    Landed,
    MergeQueue,
    OldCheckFailure,
    Outcome,
    Returned,
    Submission,
)

_LOST = "The submitted work was deleted before it could land, so it has to be done again."


async def land_submissions(run: Run, repository: RunRepository, *, has_reviewer: bool) -> None:
    """Runs in the driver until cancelled. Whatever is submitted while one batch is being checked forms the next."""
    await run.store.board.until(_submitted)  # A job has no branch until it starts a team.
    landing = _Landing(run, repository)
    await landing.finish_cut_off()
    while True:
        waiting = await run.store.board.until(_submitted)
        if ready := {task.id: task for task in waiting.values() if not (has_reviewer and task.awaits_review)}:
            await landing.land(ready, waiting)
        else:
            await landing.check_during_reviews(waiting)


async def land_plain_syncs(run: Run, repository: RunRepository) -> None:
    """For an execution with no agents. Returns when each has landed, or has become a task for one."""
    landing = _Landing(run, repository)
    await landing.finish_cut_off()
    while waiting := [task for task in _submitted(await run.store.board.read()).values() if task.is_plain_sync]:
        await landing.land(first := {waiting[0].id: waiting[0]}, first)


async def return_lost_submissions(run: Run, repository: RunRepository) -> None:
    """`clean --force` deletes commits that were waiting to land. Call this before their authors start."""
    if not (tasks := _submitted(await run.store.board.read()).values()):
        return
    await repository.fetch_those_left([_submission(task).commit for task in tasks])
    if lost := [task for task in tasks if not await repository.private.git.has_commit(_submission(task).commit)]:
        landed = await _Landing(run, repository).queue.already_landed(list(map(_submission, lost)))
        await _send_back_lost(run.store, [task for task in lost if task.id not in landed])


class _Changes(NamedTuple):
    base: str
    paths: frozenset[str]


class _Landing:
    def __init__(self, run: Run, repository: RunRepository) -> None:
        assert run.record.base
        self._run, self._store, self._repository = run, run.store, repository
        self._holds = Holds(run.store)
        self._changes: dict[str, _Changes] = {}
        self._commands = ProjectCommands.in_worktree(run, repository, MERGE_QUEUE)
        self.queue: MergeQueue = MergeQueue(
            repository=repository.private,
            worktree=self._commands.worktree,
            ticks=Ticks.of(run, repository.private),
            run_id=run.store.id,
            base=run.record.base,
            check=lambda command: self._for_batch().check(command),
            verify=run.options.verify,
            install=(lambda: self._for_batch().install()) if run.options.setup else None,
            tolerated_failure=run.record.tolerated_failure,
            fork_point=repository.fork_point,
        )

    async def land(self, waiting: Mapping[str, Task], submitted: Mapping[str, Task]) -> None:
        """`submitted` also has those that are still being reviewed."""
        if gone := await self._repository.fetch_those_left([_submission(task).commit for task in waiting.values()]):
            await _send_back_lost(self._store, [task for task in waiting.values() if task.submission in gone])
            return
        await self._holds.drop_ended()
        submissions = [_submission(task) for task in waiting.values() if not await self._is_held_up(task)]
        if not submissions:
            await self._holds.wait(submitted)
            return
        outcomes = [each for each in await self.queue.land(submissions) if await self._is_due(each, waiting)]
        if any(isinstance(outcome, Landed) for outcome in outcomes):
            await self._repository.share_tip(await self._repository.private.tip())
        with trio.CancelScope(shield=True):  # The tip has moved, so the board must follow.
            await self._record(waiting, outcomes)

    async def check_during_reviews(self, waiting: Mapping[str, Task]) -> None:
        """Returns when the queue has changed. A check is broken off only if a review refuses work that it holds."""
        board = self._store.board

        async def check() -> None:
            if not await self._repository.fetch_those_left([_submission(task).commit for task in waiting.values()]):
                await self._holds.drop_ended()
                free = [task for task in waiting.values() if not await self._is_held_up(task)]
                try:
                    await self.queue.check_ahead(list(map(_submission, free)))
                except trio.Cancelled:
                    with trio.CancelScope(shield=True):
                        await self._store.emit(CommandCancelled(MERGE_QUEUE))
                    raise
            await board.until(lambda state: _submitted(state) != waiting)

        def has_refusal(state: BoardState) -> bool:
            return any(state.get(task.id).submission != task.submission for task in waiting.values())

        await race(check, lambda: board.until(has_refusal))

    async def finish_cut_off(self) -> None:
        """A crash can fall between moving the tip and telling the board."""
        queue, commands = self.queue, self._commands
        waiting = _submitted(await self._store.board.read())
        commits = await queue.already_landed(list(map(_submission, waiting.values())))
        if not (landed := [task for task in waiting.values() if task.id in commits]):
            return
        tip, verify = await self._repository.private.tip(), self._run.options.verify
        if verify and queue.tolerated_failure and tip != self._run.record.tip:  # This may have been its first pass.
            await commands.worktree.reset(tip)
            queue.tolerated_failure = await commands.set_up() or await commands.check(verify)
        outcomes = [  # Whether the old check still failed is lost, so it is taken to have.
            Landed(task.id, commits[task.id], queue.verifies(_submission(task)), _old_check_of(task)) for task in landed
        ]
        with trio.CancelScope(shield=True):
            await self._record(waiting, outcomes)

    async def _is_held_up(self, task: Task) -> bool:
        return bool(self._holds) and self._holds.hold_up(task, (await self._changes_of(task)).paths)

    async def _is_due(self, outcome: Outcome, tasks: Mapping[str, Task]) -> bool:
        """Of the conflicts over one file, the first goes back to its author, with a hold. The rest stay queued."""
        if isinstance(outcome, Returned) and outcome.is_conflict and not tasks[outcome.task_id].is_plain_sync:
            if await self._is_held_up(task := tasks[outcome.task_id]):
                return False
            self._holds.take(task, (await self._changes_of(task)).paths)
        return True

    async def _changes_of(self, task: Task) -> _Changes:
        commit, private = _submission(task).commit, self._repository.private
        if commit not in self._changes:
            base = await private.git.text("merge-base", await private.tip(), commit)
            paths = frozenset(change.path for change in await changes(private.git, base, commit))
            self._changes[commit] = _Changes(base, paths)
        return self._changes[commit]

    def _for_batch(self) -> ProjectCommands:
        return dataclasses.replace(
            self._commands, tasks=self.queue.judging, is_old_check=self.queue.is_running_old_check
        )

    async def _record(self, tasks: Mapping[str, Task], outcomes: Sequence[Outcome]) -> None:
        store, private = self._store, self._repository.private
        if any(isinstance(outcome, Landed) for outcome in outcomes):
            await self._run.amend(tip=(tip := await private.tip()), tolerated_failure=self.queue.tolerated_failure)
            await self._repository.publish(tip)  # If that fails, the end of the run tries again and says so.
        for outcome in outcomes:
            task = tasks[outcome.task_id]
            changed = ChangedCheck(old.files, well_formed(old.output)) if (old := outcome.old_check) else None
            if isinstance(outcome, Landed):
                with suppress(GitError):  # `clean --force` may have deleted it since it landed.
                    await private.mark_safe(_submission(task).commit)
                verified = outcome.verified and (not changed or task.may_change_check)
                if (redo := task.earlier_change_of_check) and (earlier := redo.changed_check):
                    files = tuple(dict.fromkeys((*earlier.files, *(changed.files if changed else ()))))
                    changed, verified = ChangedCheck(files, (changed or earlier).output), verified and redo.was_verified
                if task.sync:
                    await self._after_sync(task, outcome.commit)
                await store.emit(TaskLanded(task.id, outcome.commit, verified))
                await store.board.commit(
                    claims.complete, task, commit=outcome.commit, verified=verified, changed_check=changed
                )
            elif task.is_plain_sync:
                why = outcome.reason.replace(CONFLICTS, "It conflicts with the run's work", 1)
                await store.emit(TaskReturned(task.id, why))
                await store.board.commit(syncs.hand_to_agent, task.id, why)
            elif changed:
                await store.emit(TaskReturned(task.id, feedback := reviews.old_check_failed(changed)))
                await store.board.commit(claims.send_back_changed_check, task, feedback, changed)
            else:
                await store.emit(TaskReturned(task.id, outcome.reason))
                if outcome.is_conflict:
                    base = (await self._changes_of(task)).base
                    await store.board.commit(claims.send_back_conflict, task, outcome.reason, base)
                else:
                    await store.board.commit(claims.send_back, task, outcome.reason)

    async def _after_sync(self, task: Task, merge: str | None) -> None:
        git, board, tip = self._repository.private.git, self._store.board, await self._repository.private.tip()
        for other in syncs.syncs_on(await board.read()):
            if other.sync and other.status in ("pending", "failed") and await git.contains(tip, other.sync.commit):
                await board.commit(syncs.supersede, other.id, task.id)
        review = (await self._store.record.read()).goal_review
        if merge and task.is_plain_sync and review and review.tip == await git.resolve(f"{merge}^"):
            await self._run.amend(goal_review=replace(review, tip=merge))  # The run's work is as it was judged.


async def _send_back_lost(store: RunStore, lost: Sequence[Task]) -> None:
    for task in lost:
        if not task.owner:
            await store.board.commit(syncs.fail, task.id, "Its commit was deleted before it could land. Sync again.")
            continue
        await store.amend_assignment(task.owner, declared=None)  # It would count for the repeated attempt.
        await store.emit(TaskReturned(task.id, _LOST))
        await store.board.commit(_send_back_free, task)


def _send_back_free(state: BoardState, task: Task) -> Change:
    (returned,) = claims.send_back(state, task, _LOST).tasks
    return Change((replace(returned, attempts=returned.attempts - 1),))


def _submitted(state: BoardState) -> dict[str, Task]:
    return {task.id: task for task in state.held.values() if task.status == "landing"}


def _submission(task: Task) -> Submission:
    assert task.submission
    return Submission(
        task.id,
        task.submission,
        message_for(task),
        task.verify,
        may_change_check=bool(task.changed_check),
        upstream=task.sync.commit if task.sync else None,
        round=1 + len(task.earlier_fences),
    )


def _old_check_of(task: Task) -> OldCheckFailure | None:
    return OldCheckFailure(changed.files, changed.output) if (changed := task.changed_check) else None
