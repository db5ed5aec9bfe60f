"""The board in memory: its tasks, and the indexes that let a claim cost the same on a board of any size."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator

import msgspec

from orchestrate.tasks.graph import depths
from orchestrate.tasks.task import HELD, BoardError, Status, Task
from orchestrate.text import did_you_mean

_Rank = tuple[int, int, int, str]


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """One atomic step, however many tasks it touches."""

    tasks: tuple[Task, ...] = ()
    deleted: tuple[str, ...] = ()


class BoardState:
    """The sum of all changes so far. Only `apply` alters it."""

    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self.held: dict[str, Task] = {}
        self.drafts: dict[str, Task] = {}
        self.counts: Counter[Status] = Counter()
        """Of the run's own work, so without the tasks that were already done."""
        self.assignees: set[str] = set()
        self._position: dict[str, int] = {}  # Of every id ever used, deleted ones too.
        self._blocks: dict[str, set[str]] = {}
        self._chain: dict[str, int] = {}
        self._ready: list[_Rank] | None = None  # None after the graph's shape changed.

    def get(self, task_id: str) -> Task:
        if task_id not in self.tasks:
            raise BoardError(f"Task {task_id!r} was not found.{did_you_mean(task_id, self.tasks)}")
        return self.tasks[task_id]

    def was_used(self, task_id: str) -> bool:
        return task_id in self._position

    def blocks(self, task_id: str) -> list[str]:
        """The mirror of `blocked_by`, which alone is stored."""
        return sorted(self._blocks.get(task_id, ()), key=self._position.__getitem__)

    def open_blockers(self, task: Task) -> list[str]:
        return [blocker for blocker in task.blocked_by if self.tasks[blocker].status != "completed"]

    def own_work(self) -> dict[str, Task]:
        """The graph without the tasks that were already done."""
        own = {task.id: task for task in self.tasks.values() if not task.already_done}
        return {
            task.id: msgspec.structs.replace(task, blocked_by=tuple(each for each in task.blocked_by if each in own))
            for task in own.values()
        }

    def held_by(self, agent: str) -> Task | None:
        return next((task for task in self.held.values() if task.owner == agent), None)

    def ready(self) -> Iterator[Task]:
        """Claimable tasks: by priority, then the longest remaining chain, then age."""
        if self._ready is None:
            self._chain = depths({task_id: self._blocks.get(task_id, ()) for task_id in self.tasks})
            self._ready = sorted(self._rank(task) for task in self.tasks.values() if self._is_ready(task))
        return (self.tasks[rank[-1]] for rank in self._ready)

    def apply(self, change: Change) -> None:
        for task in change.tasks:
            self._position.setdefault(task.id, len(self._position))
            self._replace(task.id, task)
        for task_id in change.deleted:
            self._replace(task_id, None)
        if self._ready is not None:
            for task in change.tasks:
                self._update_readiness(self._ready, task)
                if task.status == "completed":
                    for dependent in self._blocks.get(task.id, ()):
                        self._update_readiness(self._ready, self.tasks[dependent])

    def _replace(self, task_id: str, new: Task | None) -> None:
        old = self.tasks.get(task_id)
        if not old or not new or (old.blocked_by, old.priority) != (new.blocked_by, new.priority):
            self._ready = None
            for blocker in old.blocked_by if old else ():
                self._blocks[blocker].discard(task_id)
            for blocker in new.blocked_by if new else ():
                self._blocks.setdefault(blocker, set()).add(task_id)
        if old and old.status == "completed" and new and new.status != "completed":
            self._ready = None  # Its dependents wait again.
        if old:
            self.counts[old.status] -= not old.already_done
            self.held.pop(task_id, None)
            self.drafts.pop(task_id, None)
        if not new:
            del self.tasks[task_id]
            return
        self.tasks[task_id] = new
        self.counts[new.status] += not new.already_done
        if new.status in HELD:
            self.held[task_id] = new
        if new.assignee:
            self.assignees.add(new.assignee)
        if new.drafted_by:
            self.drafts[task_id] = new

    def _update_readiness(self, ready: list[_Rank], task: Task) -> None:
        rank = self._rank(task)
        index = bisect_left(ready, rank)
        listed = ready[index : index + 1] == [rank]
        ready[index : index + listed] = [rank] if self._is_ready(task) else []

    def _is_ready(self, task: Task) -> bool:
        blockers_landed = (self.tasks[blocker].status == "completed" for blocker in task.blocked_by)
        return task.status == "pending" and not task.drafted_by and all(blockers_landed)

    def _rank(self, task: Task) -> _Rank:
        return (-task.priority, -self._chain[task.id], self._position[task.id], task.id)
