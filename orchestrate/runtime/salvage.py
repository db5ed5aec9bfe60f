"""Work that will not land is put on a branch in the user's repository, where they can find it."""

from orchestrate.runtime.run import Run
from orchestrate.tasks import claims
from orchestrate.tasks.task import Task
from orchestrate.text import one_line, safe_name
from orchestrate.worktrees.worktree import Worktree


async def keep_unlanded_work(run: Run, worktree: Worktree, task: Task) -> str | None:
    """Returns the commit that now holds the worktree's changes, if it has any."""
    commit = await worktree.snapshot(f"Unfinished: {one_line(task.subject)}\n") if worktree.base else None
    if commit:
        # Not below the run's branch: git cannot have both `a` and `a/b`.
        branch = await run.repository.keep_as_branch(commit, f"{run.record.branch}-unlanded/{safe_name(task.id)}")
        await run.store.board.commit(claims.record_branch, task.id, branch)
    return commit
