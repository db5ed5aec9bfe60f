"""A run as every live view sees it. Nothing here knows of a terminal, or writes to the run."""

import time
from collections import deque
from dataclasses import dataclass

import trio

from orchestrate.analysis.notable import Notable, notable
from orchestrate.analysis.observer import Observer
from orchestrate.analysis.results import AgentResult
from orchestrate.budget.ledger import Spending
from orchestrate.cli.watch.activity import Activity
from orchestrate.concurrency import race
from orchestrate.config.names import RUNTIME
from orchestrate.runs.approvals import Pending, pending
from orchestrate.runs.record import RunRecord
from orchestrate.runs.roster import Roster
from orchestrate.runs.store import RunStore
from orchestrate.store.files import StoreError
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import Task

_NEWS_KEPT = 500
_TICK_SECONDS = 1.0
_EVENTS_AT_ONCE = 2000


@dataclass(frozen=True)
class Scene:
    """`board`, `spending` and `activity` move on with the run, so draw a scene without awaiting in between."""

    record: RunRecord
    board: BoardState
    agents: list[AgentResult]
    spending: Spending
    activity: Activity
    questions: list[Pending]
    news: list[Notable]
    now: float

    @property
    def is_running(self) -> bool:
        return self.record.state == "running"

    @property
    def was_killed(self) -> bool:
        return not self.is_running and self.record.ended_at is None

    @property
    def seconds(self) -> float:
        end = self.now if self.is_running else self.record.ended_at or self.activity.last_at
        return max(0.0, end - self.record.started_at)


def rest_after(seconds: float) -> float:
    """How long to leave the run alone after a frame that took this long to draw."""
    return max(0.2, 20 * seconds)


class Viewer:
    """Looks at a run from any process. Looking again reads only what is new."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._observer = Observer(store)
        self._activity = Activity()
        self._news: deque[Notable] = deque(maxlen=_NEWS_KEPT)
        self._cursor = 0
        self._is_running = True
        self._record: RunRecord | None = None
        self._roster: Roster | None = None
        self._tasks: dict[str, Task] = {}

    async def look(self) -> Scene:
        store = self._store
        self._record, self._roster = await store.record.read(), await store.roster.read()
        record = await self._observer.record()
        self._is_running = record.state == "running"
        await self._read_events()
        agents, spending = await self._observer.agents(), await self._observer.spending()
        questions = await pending(store) if self._is_running else []
        board = await store.board.read()
        self._tasks = dict(board.tasks)
        return Scene(record, board, agents, spending, self._activity, questions, list(self._news), time.time())

    async def changed(self) -> None:
        """Sleep until the last look is out of date. While the run goes on, that is within a second.

        The tick is for the clock, and for a process that is killed, which rings no doorbell.
        """
        store = self._store
        known = {mail.id for mail in await store.mailbox.unread(RUNTIME)}
        with trio.move_on_after(_TICK_SECONDS if self._is_running else float("inf")):
            try:
                await race(
                    lambda: store.events.wait(self._cursor),
                    lambda: store.record.until(lambda record: record != self._record),
                    lambda: store.roster.until(lambda roster: roster != self._roster),
                    lambda: store.board.until(lambda board: board.tasks != self._tasks),
                    lambda: store.mailbox.wait(RUNTIME, lambda mail: mail.id not in known),
                )
            except StoreError:  # A folder that cannot be written to has no doorbells.
                await trio.sleep(_TICK_SECONDS)

    async def _read_events(self) -> None:
        events, self._cursor = await self._store.events.read(self._cursor)
        for number, event in enumerate(events, 1):
            self._activity.note(event)
            if line := notable(event):
                self._news.append(line)
            if number % _EVENTS_AT_ONCE == 0:  # A resumed run has a long past, and agents that want to start.
                await trio.lowlevel.cancel_shielded_checkpoint()
