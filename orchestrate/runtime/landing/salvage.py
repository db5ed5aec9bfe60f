"""Work that will not land is put on a branch in the user's repository, where they can find it."""

from functools import partial

import trio

from orchestrate.runs.roster import Member
from orchestrate.runs.run import Run
from orchestrate.runs.snapshots import Handed, HandedIn
from orchestrate.tasks import claims
from orchestrate.tasks.task import BoardError, Task
from orchestrate.text import one_line, safe_name
from orchestrate.worktrees.git import GitError
from orchestrate.worktrees.remote.remote import GoneError
from orchestrate.worktrees.screening import fit_to_push
from orchestrate.worktrees.worktree import Worktree

_DRIVER_SECONDS = 10.0


def unlanded_branches(run: Run) -> str:
    """Not below the run's branch: git cannot have both `a` and `a/b`."""
    return f"{run.record.branch}-unlanded"


def agents_branches(run: Run) -> str:
    return f"orchestrate/{run.store.id}-agents"


async def keep_unlanded_work(run: Run, worktree: Worktree, task: Task) -> str | None:
    """Returns the commit that now holds the worktree's changes, if it has any. On a worker, those that may travel."""
    commit = await worktree.snapshot(f"Unfinished: {one_line(task.subject)}\n") if worktree.exists else None
    if commit and run.loan:
        commit, _ = await fit_to_push(worktree, commit)
        await _hand_in(run, task, commit)
    elif commit:
        await _keep_as_branch(run, task.id, commit)
    return commit


async def keep_what_is_handed_in(run: Run) -> None:
    for handed in (await run.store.handed_in.read()).waiting if run.remote else ():
        await run.open_repository()
        try:
            await run.fetch(handed.commit)
            await _keep_as_branch(run, handed.task, handed.commit)
        except (BoardError, GitError, GoneError) as error:
            await run.warn(f"The unlanded work on task {handed.task}, {handed.commit}, is on no branch here. {error}")
        await run.store.handed_in.update(partial(_without, handed))


async def _hand_in(run: Run, task: Task, commit: str) -> None:
    """The driver has the user's repository. If it is slow, the work waits for it on the remote."""
    handed = Handed(task.id, commit)
    await run.share(commit, f"kept/{safe_name(task.id)}-{commit[:12]}")
    await run.store.handed_in.update(lambda now: HandedIn((*now.waiting, handed)))
    with trio.move_on_after(_DRIVER_SECONDS):
        await run.store.handed_in.until(lambda now: handed not in now.waiting)


def _without(done: Handed, now: HandedIn) -> HandedIn:
    return HandedIn(tuple(each for each in now.waiting if each != done))


async def _keep_as_branch(run: Run, task_id: str, commit: str) -> None:
    branch = await run.repository.keep_as_branch(commit, f"{unlanded_branches(run)}/{safe_name(task_id)}")
    await run.store.board.commit(claims.record_branch, task_id, branch)


async def holds_loose_work(run: Run, teammate: Member) -> bool:
    """Whether it has changes that belong to no task."""
    if teammate.task or not teammate.worktree:
        return False
    return await run.worktree(teammate.worktree_name).holds_unlanded_work()


async def drop_copy_of_work(run: Run, worktree: Worktree, task: Task) -> None:
    """The task goes on, so the branch that its interruption left is not needed. One that holds anything more stays."""
    repository = run.repository
    if not (task.branch and worktree.exists) or repository.is_safe(tree := await worktree.current_tree()):
        return
    if await repository.is_copy(task.branch, tree) and await repository.checkout.delete_branch(task.branch):
        await run.store.board.commit(claims.record_branch, task.id, None)
