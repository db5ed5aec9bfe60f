"""The names by which a run's own parts go in its roster and its mail. No agent can take one."""

LEAD = "lead"
MAIN = "main"
USER = "user"
RUNTIME = "runtime"
"""The inbox of the process that drives the run, and the sender of its mail."""
MERGE_QUEUE = "merge-queue"
RESERVED_NAMES = (LEAD, MAIN, USER, RUNTIME, MERGE_QUEUE)


def review_worktree(reviewer: str) -> str:
    return f"{MERGE_QUEUE}+{reviewer}"


def is_disposable(worktree: str) -> bool:
    """Whether it is the lead's view, the merge queue's or a reviewer's. Those hold no work."""
    return worktree.partition("+")[0] in (LEAD, MERGE_QUEUE)
