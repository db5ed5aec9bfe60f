"""Putting a board together again from a journal with gaps in it and the task files."""

from collections.abc import Container, Iterable, Sequence

from orchestrate.tasks.state import Change
from orchestrate.tasks.task import Task


def can_follow(change: Change, known: Container[str]) -> bool:
    """Whether a rule could have made this change to a board with the `known` ids."""
    added = {task.id for task in change.tasks}
    named = (*change.deleted, *(blocker for task in change.tasks for blocker in task.blocked_by))
    return bool(change.tasks or change.deleted) and all(each in added or each in known for each in named)


def rebuild(journal: Sequence[Change | None], files: Iterable[Task]) -> tuple[Change, bool]:
    """The board as one change, and whether the journal was enough. None in `journal` stands for lost lines.

    A line holds its tasks whole, so one after the last gap is the truth about them. Of any other task, its file
    knows best.
    """
    tasks: dict[str, Task] = {}
    deleted: set[str] = set()
    certain: set[str] = set()
    is_sound = True
    for change in journal:
        if change is None or not can_follow(change, tasks):
            is_sound, certain = False, set()
        if change:
            tasks |= {task.id: task for task in change.tasks}
            certain |= {task.id for task in change.tasks}
            deleted.update(change.deleted)
    if not is_sound:
        certain |= {task.id for task in tasks.values() if task.status == "completed"}  # Nothing follows that.
        tasks |= {task.id: task for task in files if task.id not in certain}
        deleted -= {blocker for task in tasks.values() if task.id not in deleted for blocker in task.blocked_by}
        unknown = {*deleted, *(blocker for task in tasks.values() for blocker in task.blocked_by)} - tasks.keys()
        tasks |= {task_id: _stand_in(task_id) for task_id in sorted(unknown)}
    return Change(tuple(tasks.values()), tuple(sorted(deleted))), is_sound


def _stand_in(task_id: str) -> Task:
    """It keeps its id from being used again, and its dependents from starting without it."""
    return Task(id=task_id, subject="(lost)", status="failed", error="All record of this task was lost to damage.")
