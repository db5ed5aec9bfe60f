"""Keeps a task's place in the merge queue while its author resolves a conflict.

Without that, all who changed one file would resolve at once, one would land, and the rest would conflict again.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import trio

from orchestrate.concurrency import race
from orchestrate.runs.roster import Roster
from orchestrate.runs.store import RunStore
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import Task

HOLD_SECONDS = 15 * 60.0
"""An author may be waiting for the user, or for one of those that it holds up."""


@dataclass(frozen=True)
class _Hold:
    task: Task
    paths: frozenset[str]
    deadline: float

    def task_on(self, state: BoardState) -> Task | None:
        now = state.held.get(self.task.id)
        return now if now and now.fence == self.task.fence else None

    def author_is_gone(self, roster: Roster) -> bool:
        author = roster.members.get(self.task.owner or "")
        return author is None or author.is_gone


@dataclass
class Holds:
    """Only the driver's memory has them. After a restart, a task may conflict once more, which costs no attempt."""

    store: RunStore
    _by_task: dict[str, _Hold] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self._by_task)

    def take(self, task: Task, paths: Collection[str]) -> None:
        self._by_task[task.id] = _Hold(task, frozenset(paths), trio.current_time() + HOLD_SECONDS)

    def hold_up(self, task: Task, paths: Collection[str]) -> bool:
        """A task that has a hold never waits for another, so no two can wait for each other."""
        return task.id not in self._by_task and any(not each.paths.isdisjoint(paths) for each in self._by_task.values())

    async def drop_ended(self) -> None:
        if not self._by_task:
            return
        roster, state = await self.store.roster.read(), await self.store.board.read()
        for task_id, hold in list(self._by_task.items()):
            now, is_abandoned = hold.task_on(state), hold.author_is_gone(roster) or trio.current_time() >= hold.deadline
            if not now or (is_abandoned and now.status != "landing"):
                del self._by_task[task_id]

    async def wait(self, submitted: Mapping[str, Task]) -> None:
        """Until a hold may have ended, or there is a submission or a review other than these."""
        holds = list(self._by_task.values())

        def has_news(state: BoardState) -> bool:
            is_new = any(task.status == "landing" and task != submitted.get(task.id) for task in state.held.values())
            return is_new or not all(hold.task_on(state) for hold in holds)

        with trio.move_on_at(min(hold.deadline for hold in holds)):
            await race(
                lambda: self.store.board.until(lambda state: has_news(state) or None),
                lambda: self.store.roster.until(lambda roster: any(hold.author_is_gone(roster) for hold in holds)),
            )
