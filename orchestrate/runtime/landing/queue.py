"""Connects the board to the merge queue: submissions go in, and verdicts go back to their authors."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import trio
from msgspec.structs import replace

from orchestrate.checks.commands import ProjectCommands, command_environment
from orchestrate.config.names import MERGE_QUEUE
from orchestrate.events import TaskLanded, TaskReturned
from orchestrate.runs.run import Run
from orchestrate.tasks import claims
from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import Task
from orchestrate.text import one_line
from orchestrate.worktrees.git import GitError
from orchestrate.worktrees.queue import Landed, MergeQueue, Outcome, Submission
from orchestrate.worktrees.remote.remote import GoneError
from orchestrate.worktrees.result_branch import ResultBranch

_LOST = "The submitted work was deleted before it could land, so it has to be done again."


def queue_commands(run: Run) -> ProjectCommands:
    worktree = run.worktree(MERGE_QUEUE)
    return ProjectCommands(run, MERGE_QUEUE, worktree, command_environment(run, MERGE_QUEUE, 0, worktree.path))


async def land_submissions(run: Run) -> None:
    """Runs until cancelled. Whatever is submitted while one batch is being checked forms the next."""
    await run.store.board.until(_submitted)  # A job has no branch until it starts a team.
    commands = queue_commands(run)
    queue = _queue(run, commands)
    await _finish_cut_off_landings(run, queue, commands)
    while True:
        waiting = await run.store.board.until(_submitted)
        if lost := await _lost(run, waiting.values()) if run.remote else ():
            await _return(run, lost)
            continue
        outcomes = await queue.land([_submission(task) for task in waiting.values()])
        if any(isinstance(outcome, Landed) for outcome in outcomes):
            await run.share(await run.repository.tip(), run.tip_branch)
        with trio.CancelScope(shield=True):  # The tip has moved, so the board must follow.
            await _record(run, queue, waiting, outcomes)


async def return_lost_submissions(run: Run) -> None:
    """`clean --force` deletes commits that were waiting to land. Call this before their authors start."""
    if lost := await _lost(run, _submitted(await run.store.board.read()).values()):
        landed = await _queue(run, queue_commands(run)).already_landed()
        await _return(run, [task for task in lost if task.id not in landed])


async def _lost(run: Run, waiting: Collection[Task]) -> list[Task]:
    """Those whose commits are not here, and cannot be fetched."""
    commits = [_submission(task).commit for task in waiting]
    try:
        await run.fetch(*commits)
        if run.remote:
            return []
    except GoneError:
        for commit in commits:
            with suppress(GoneError):
                await run.fetch(commit)
    return [task for task in waiting if not await run.repository.git.has_commit(_submission(task).commit)]


async def _return(run: Run, lost: Sequence[Task]) -> None:
    for task in lost:
        assert task.owner
        await run.store.amend_assignment(task.owner, declared=None)  # It would count for the repeated attempt.
        await run.emit(TaskReturned(task.id, _LOST))
        await run.store.board.commit(_send_back_free, task)


async def publish_branch(run: Run, tip: str) -> str | None:
    """Returns why the user's branch could not be moved. The work is safe either way, and `apply` finds it."""
    branch = result_branch(run)
    try:
        if not await branch.is_as_published():
            await run.repository.publish(tip, None)
            if await branch.was_rewound(tip):
                return "you have taken commits off it"
        await run.repository.publish(tip, branch.name)
    except GitError as error:
        return error.stderr
    await trio.to_thread.run_sync(branch.note_published, tip)
    return None


def result_branch(run: Run) -> ResultBranch:
    assert run.record.branch
    assert run.record.base
    return ResultBranch(run.repository.checkout, run.record.branch, run.store.id, run.record.base, run.store.folder)


def _queue(run: Run, commands: ProjectCommands) -> MergeQueue:
    assert run.record.base

    def for_batch() -> ProjectCommands:
        return dataclasses.replace(commands, tasks=queue.judging)

    queue = MergeQueue(
        repository=run.repository,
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


async def _finish_cut_off_landings(run: Run, queue: MergeQueue, commands: ProjectCommands) -> None:
    """A crash can fall between moving the tip and telling the board."""
    waiting, commits = _submitted(await run.store.board.read()), await queue.already_landed()
    if not (landed := [task for task in waiting.values() if task.id in commits]):
        return
    tip, verify = await run.repository.tip(), run.options.verify
    if verify and queue.tolerated_failure and tip != run.record.tip:  # This may have been its first pass.
        await commands.worktree.reset(tip)
        queue.tolerated_failure = await commands.set_up() or await commands.check(verify)
    outcomes = [Landed(task.id, commits[task.id], queue.verifies(_submission(task))) for task in landed]
    with trio.CancelScope(shield=True):
        await _record(run, queue, waiting, outcomes)


async def _record(run: Run, queue: MergeQueue, tasks: Mapping[str, Task], outcomes: Sequence[Outcome]) -> None:
    if any(isinstance(outcome, Landed) for outcome in outcomes):
        tip = await run.repository.tip()
        await run.amend(tip=tip, tolerated_failure=queue.tolerated_failure)
        await publish_branch(run, tip)  # If the user has it checked out, the end of the run tries again and says so.
    for outcome in outcomes:
        task = tasks[outcome.task_id]
        if isinstance(outcome, Landed):
            assert task.submission
            with suppress(GitError):  # `clean --force` may have deleted it since it landed.
                await run.repository.mark_safe(task.submission)
            await run.emit(TaskLanded(task.id, outcome.commit, outcome.verified))
            await run.store.board.commit(claims.complete, task, commit=outcome.commit, verified=outcome.verified)
        else:
            await run.emit(TaskReturned(task.id, outcome.reason))
            await run.store.board.commit(claims.send_back, task, outcome.reason)


def _submitted(state: BoardState) -> dict[str, Task]:
    return {task.id: task for task in state.held.values() if task.status == "landing"}


def _submission(task: Task) -> Submission:
    assert task.submission
    return Submission(task.id, task.submission, f"{one_line(task.subject, 200)}\n\n{task.result or ''}", task.verify)
