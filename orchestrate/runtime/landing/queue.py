"""Connects the board to the merge queue: submissions go in, and verdicts go back to their authors."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress

import trio
from msgspec.structs import replace

from orchestrate.checks.commands import ProjectCommands
from orchestrate.config.names import MERGE_QUEUE
from orchestrate.events import TaskLanded, TaskReturned
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.tasks import claims
from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import Task
from orchestrate.text import one_line
from orchestrate.worktrees.git import GitError
from orchestrate.worktrees.queue import Landed, MergeQueue, Outcome, Submission

_LOST = "The submitted work was deleted before it could land, so it has to be done again."


async def land_submissions(run: Run, repository: RunRepository) -> None:
    """Runs until cancelled. Whatever is submitted while one batch is being checked forms the next."""
    await run.store.board.until(_submitted)  # A job has no branch until it starts a team.
    commands = ProjectCommands.in_worktree(run, repository, MERGE_QUEUE)
    queue = _queue(commands)
    await _finish_cut_off_landings(run, repository, queue, commands)
    while True:
        waiting = await run.store.board.until(_submitted)
        if gone := await repository.fetch_those_left([_submission(task).commit for task in waiting.values()]):
            await _return(run.store, [task for task in waiting.values() if task.submission in gone])
            continue
        outcomes = await queue.land([_submission(task) for task in waiting.values()])
        if any(isinstance(outcome, Landed) for outcome in outcomes):
            await repository.share_tip(await repository.private.tip())
        with trio.CancelScope(shield=True):  # The tip has moved, so the board must follow.
            await _record(run, repository, queue, waiting, outcomes)


async def return_lost_submissions(run: Run, repository: RunRepository) -> None:
    """`clean --force` deletes commits that were waiting to land. Call this before their authors start."""
    if not (tasks := _submitted(await run.store.board.read()).values()):
        return
    await repository.fetch_those_left([_submission(task).commit for task in tasks])
    if lost := [task for task in tasks if not await repository.private.git.has_commit(_submission(task).commit)]:
        landed = await _queue(ProjectCommands.in_worktree(run, repository, MERGE_QUEUE)).already_landed()
        await _return(run.store, [task for task in lost if task.id not in landed])


def _queue(commands: ProjectCommands) -> MergeQueue:
    run = commands.run
    assert run.record.base

    def for_batch() -> ProjectCommands:
        return dataclasses.replace(commands, tasks=queue.judging)

    queue = MergeQueue(
        repository=commands.repository.private,
        worktree=commands.worktree,
        run_id=run.store.id,
        base=run.record.base,
        check=lambda command: for_batch().check(command),
        verify=run.options.verify,
        install=(lambda: for_batch().install()) if run.options.setup else None,
        tolerated_failure=run.record.tolerated_failure,
    )
    return queue


def _send_back_free(state: BoardState, task: Task) -> Change:
    (returned,) = claims.send_back(state, task, _LOST).tasks
    return Change((replace(returned, attempts=returned.attempts - 1),))


async def _finish_cut_off_landings(
    run: Run, repository: RunRepository, queue: MergeQueue, commands: ProjectCommands
) -> None:
    """A crash can fall between moving the tip and telling the board."""
    waiting, commits = _submitted(await run.store.board.read()), await queue.already_landed()
    if not (landed := [task for task in waiting.values() if task.id in commits]):
        return
    tip, verify = await repository.private.tip(), run.options.verify
    if verify and queue.tolerated_failure and tip != run.record.tip:  # This may have been its first pass.
        await commands.worktree.reset(tip)
        queue.tolerated_failure = await commands.set_up() or await commands.check(verify)
    outcomes = [Landed(task.id, commits[task.id], queue.verifies(_submission(task))) for task in landed]
    with trio.CancelScope(shield=True):
        await _record(run, repository, queue, waiting, outcomes)


async def _record(
    run: Run, repository: RunRepository, queue: MergeQueue, tasks: Mapping[str, Task], outcomes: Sequence[Outcome]
) -> None:
    if any(isinstance(outcome, Landed) for outcome in outcomes):
        tip = await repository.private.tip()
        await run.amend(tip=tip, tolerated_failure=queue.tolerated_failure)
        await repository.publish(tip)  # If the user has it checked out, the end of the run tries again and says so.
    for outcome in outcomes:
        task = tasks[outcome.task_id]
        if isinstance(outcome, Landed):
            assert task.submission
            with suppress(GitError):  # `clean --force` may have deleted it since it landed.
                await repository.private.mark_safe(task.submission)
            await run.store.emit(TaskLanded(task.id, outcome.commit, outcome.verified))
            await run.store.board.commit(claims.complete, task, commit=outcome.commit, verified=outcome.verified)
        else:
            await run.store.emit(TaskReturned(task.id, outcome.reason))
            await run.store.board.commit(claims.send_back, task, outcome.reason)


def _submitted(state: BoardState) -> dict[str, Task]:
    return {task.id: task for task in state.held.values() if task.status == "landing"}


def _submission(task: Task) -> Submission:
    assert task.submission
    return Submission(task.id, task.submission, f"{one_line(task.subject, 200)}\n\n{task.result or ''}", task.verify)


async def _return(store: RunStore, lost: Sequence[Task]) -> None:
    for task in lost:
        assert task.owner
        await store.amend_assignment(task.owner, declared=None)  # It would count for the repeated attempt.
        await store.emit(TaskReturned(task.id, _LOST))
        await store.board.commit(_send_back_free, task)
