"""A teammate's conversation carries a mark, which says how far it has been told about its work."""

from orchestrate.tasks.task import Task

ABANDONED = "abandoned"
IDLE = "idle"
FREE = "free"
"""Followed by a number: a turn with no task is under way, and the worktree may hold its changes."""


def attempt_at(task: Task) -> str:
    """Which claim on the task, and which attempt."""
    return f"{task.id}/{task.fence}/{task.attempts}"


def task_of(mark: str) -> str:
    return mark.rsplit("/", 2)[0] if "/" in mark else ""


def is_about(mark: str, task: Task) -> bool:
    """Whether the mark is of this claim on the task, at any attempt."""
    return mark.rpartition("/")[0] == attempt_at(task).rpartition("/")[0]
