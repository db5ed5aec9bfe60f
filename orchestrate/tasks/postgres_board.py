"""The board on PostgreSQL. Rules run here, on this process's copy, and the server refuses what is out of date."""

import random
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import msgspec
import trio

from orchestrate.store.doorbell import check_of
from orchestrate.store.files import StoreError
from orchestrate.store.log import Log
from orchestrate.store.postgres.batching import SharedRead
from orchestrate.store.postgres.namespace import PostgresNamespace
from orchestrate.tasks import claims
from orchestrate.tasks.replica import Claim, Replica
from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import HELD, Task

P = ParamSpec("P")
R = TypeVar("R")

_FIRST_RESERVATION, _LONGEST_RESERVATION = 0.25, 30.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.2


class _Entry(Change, frozen=True):
    claim: Claim | None = None


class PostgresBoard:
    """A change commits when its entry is in the journal. For cancellation during an outage, see `Database.write`."""

    def __init__(self, namespace: PostgresNamespace) -> None:
        self._place = namespace.place("tasks")
        self._journal: Log[_Entry] = namespace.log(self._place.name, _Entry)
        self._replica = Replica(self._read_journal, self._out_of_sequence)
        self._catch_up = SharedRead(self._replica.catch_up)

    async def read(self) -> BoardState:
        return await self._catch_up()

    async def commit(
        self, rule: Callable[Concatenate[BoardState, P], Change], *args: P.args, **kwargs: P.kwargs
    ) -> tuple[Task, ...]:
        """The rule runs again if what it looked at has changed.

        One that looks at the whole board might never get in between other writes. So from its second refusal it has the
        board reserved, and for twice as long whenever that was not enough.
        """
        attempts, commit_id, seconds = _Attempts(self._replica, self._catch_up), uuid.uuid4(), 0.0
        while True:
            view = _View(await attempts.next_state())
            change = rule(cast("BoardState", view), *args, **kwargs)
            if not (change.tasks or change.deleted):
                return ()
            outcome = await self._write(change, view.looked_at, commit_id, seconds)
            if outcome == "made":
                return change.tasks
            seconds = min(2 * seconds, _LONGEST_RESERVATION) if outcome == "reserved" else seconds or _FIRST_RESERVATION

    async def claim_next(
        self, agent: str, may_take: Callable[[Task], bool] = claims.any_task, group: str | None = None
    ) -> Task | None:
        """Claimers offer all their candidates, so those that come at once get different ones at the first attempt."""
        attempts = _Attempts(self._replica, self._catch_up)
        while True:
            state = await attempts.next_state()
            if not (offered := list(claims.candidates(state, agent, may_take, group))):
                return None
            claims.check_is_free(state, agent)
            ids = [task.id.encode() for task in offered]
            entries = [msgspec.json.encode(_Entry(claim=Claim(task.id, agent))) for task in offered]
            if nth := await self._place.write("claim_task", self._replica.cursor, agent, ids, entries):
                return claims.as_claimed(offered[nth - 1], agent)

    async def until(self, condition: Callable[[BoardState], R | None]) -> R:
        return await self._place.until(check_of(self.read, condition))

    async def _write(self, change: Change, looked_at: set[str] | None, commit_id: uuid.UUID, seconds: float) -> Any:
        holders = {task.id: task.owner if task.status in HELD else None for task in change.tasks}
        holders |= dict.fromkeys(change.deleted)
        return await self._place.write(
            "change_board",
            self._replica.cursor,
            None if looked_at is None else [task_id.encode() for task_id in looked_at],
            msgspec.json.encode(change),
            [task_id.encode() for task_id in holders],
            list(holders.values()),
            commit_id,
            seconds,
        )

    async def _read_journal(self, cursor: int) -> tuple[Sequence[Change | Claim], int]:
        entries, end = await self._journal.read(cursor)
        return [entry.claim or entry for entry in entries], end

    def _out_of_sequence(self) -> StoreError:
        where = f"{self._place} in the database {self._place.database.address}"
        return StoreError(f"{where} is damaged: an entry does not follow from those before it. Restore a backup.")


class _View:
    """Stands in for the state, to learn which tasks a rule depends on. Anything but `get` counts as the whole board."""

    def __init__(self, state: BoardState) -> None:
        self._state = state
        self.looked_at: set[str] | None = set()

    def get(self, task_id: str) -> Task:
        if self.looked_at is not None:
            self.looked_at.add(task_id)
        return self._state.get(task_id)

    def __getattr__(self, name: str) -> Any:
        self.looked_at = None
        return getattr(self._state, name)


class _Attempts:
    """Paces the attempts at one write. If the journal has not grown since the last, someone else is about to write."""

    def __init__(self, replica: Replica, catch_up: SharedRead[BoardState]) -> None:
        self._replica, self._catch_up = replica, catch_up
        self._tried_at: int | None = None
        self._pause = _FIRST_PAUSE

    async def next_state(self) -> BoardState:
        state = await self._catch_up()
        if self._replica.cursor == self._tried_at:
            await trio.sleep(random.uniform(self._pause / 2, self._pause))
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            state = await self._catch_up()
        self._tried_at = self._replica.cursor
        return state
