"""The board from its journal: one process's up-to-date copy, and a rebuilt one if the journal has gaps."""

from collections.abc import Awaitable, Callable, Container, Iterable, Sequence

import msgspec

from orchestrate.tasks.claims import as_claimed
from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import Task


class Claim(msgspec.Struct, frozen=True):
    """A change in short, for a store that chooses the task itself."""

    task: str
    agent: str


class Replica:
    def __init__(
        self,
        read: Callable[[int], Awaitable[tuple[Sequence[Change | Claim], int]]],
        damaged: Callable[[], Exception],
    ) -> None:
        """`read` gives the entries after a cursor, and the next cursor. `damaged` makes the error for a bad one."""
        self._read, self._damaged = read, damaged
        self.state = BoardState()
        self.cursor = 0
        self.latest = Change()

    async def catch_up(self) -> BoardState:
        while True:
            start = self.cursor
            entries, end = await self._read(start)
            if self.cursor == start:  # Otherwise another task applied these entries meanwhile.
                break
        for entry in entries:
            change = self._in_full(entry) if isinstance(entry, Claim) else entry
            if not can_follow(change, self.state.tasks):
                raise self._damaged()
            self.state.apply(change)
            self.latest = change
        self.cursor = end
        return self.state

    def _in_full(self, claim: Claim) -> Change:
        if claim.task not in self.state.tasks:
            raise self._damaged()
        return Change((as_claimed(self.state.tasks[claim.task], claim.agent),))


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
