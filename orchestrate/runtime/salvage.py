"""Work that will not land is put on a branch in the user's repository, where they can find it."""

from orchestrate.runtime.roster import Member
from orchestrate.runtime.run import Run
from orchestrate.tasks import claims
from orchestrate.tasks.task import Task
from orchestrate.text import one_line, safe_name
from orchestrate.worktrees.worktree import Worktree


def unlanded_branches(run: Run) -> str:
    """Not below the run's branch: git cannot have both `a` and `a/b`."""
    return f"{run.record.branch}-unlanded"


def agents_branches(run: Run) -> str:
    return f"orchestrate/{run.store.id}-agents"


async def keep_unlanded_work(run: Run, worktree: Worktree, task: Task) -> str | None:
    """Returns the commit that now holds the worktree's changes, if it has any."""
    commit = await worktree.snapshot(f"Unfinished: {one_line(task.subject)}\n") if worktree.exists else None
    if commit:
        branch = await run.repository.keep_as_branch(commit, f"{unlanded_branches(run)}/{safe_name(task.id)}")
        await run.store.board.commit(claims.record_branch, task.id, branch)
    return commit


async def holds_loose_work(run: Run, teammate: Member) -> bool:
    """Whether it has changes that belong to no task."""
    if teammate.task or not teammate.worktree:
        return False
    return await run.worktree(teammate.worktree).holds_unlanded_work()


async def drop_copy_of_work(run: Run, worktree: Worktree, task: Task) -> None:
    """The task goes on, so the branch that its interruption left is not needed. One that holds anything more stays."""
    repository = run.repository
    if not (task.branch and worktree.exists) or repository.is_safe(tree := await worktree.current_tree()):
        return
    if await repository.is_copy(task.branch, tree) and await repository.checkout.delete_branch(task.branch):
        await run.store.board.commit(claims.record_branch, task.id, None)
