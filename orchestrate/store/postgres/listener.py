"""The connection that receives notifications and renews leases. It is outside the pool, so it never queues."""

import math
import random
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

import trio

from orchestrate.store import doorbell
from orchestrate.store.files import StoreError
from orchestrate.store.outages import OutageError
from orchestrate.store.postgres.fencing import HeldLease
from orchestrate.store.postgres.pool import SILENCE_SECONDS, Pool

if TYPE_CHECKING:
    from orchestrate.store.postgres.connection import Connection

T = TypeVar("T")

_BEATS_PER_LEASE = 4
_LONGEST_BEAT = 5.0
"""With no lease to renew, a beat still shows whether the connection works."""
_LONGEST_PAUSE = 1.0
_SHORTEST_SILENCE = 2.0


@dataclass
class _Bell:
    rung: trio.Event = field(default_factory=trio.Event)
    sleepers: int = 0


class Listener:
    """It is a trio task and no thread, so that a process whose event loop hangs loses its leases."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._bells: dict[str, _Bell] = {}
        self._holdings: dict[int, HeldLease] = {}
        self._unwanted: set[int] = set()
        self._is_needed = trio.Event()
        self._next_beat = trio.CancelScope()

    async def until(
        self, topic: str, look: Callable[[], Awaitable[T | None]], at_most: Callable[[], float] = lambda: math.inf
    ) -> T:
        """The first true value that `look` gives. It looks again when `topic` is rung, or after `at_most()` seconds."""
        bell = self._bells.setdefault(topic, _Bell())
        bell.sleepers += 1
        try:
            while True:
                rung = bell.rung  # Taken before looking, so that no ring is missed.
                if found := await look():
                    return found
                self._is_needed.set()
                with trio.move_on_after(max(0, min(at_most(), doorbell.FALLBACK_SECONDS))):
                    await rung.wait()
        finally:
            bell.sleepers -= 1
            if not bell.sleepers:
                del self._bells[topic]

    def keep(self, holding: HeldLease) -> None:
        """Renew it from now on, and tell it if it is lost."""
        self._holdings[holding.number] = holding
        self._beat_within(holding.seconds / _BEATS_PER_LEASE)
        self._is_needed.set()

    def keeps(self, number: int) -> bool:
        return number in self._holdings

    def forget(self, holding: HeldLease) -> None:
        self._holdings.pop(holding.number, None)

    def give_back_soon(self, holding: HeldLease) -> None:
        """For a caller that cannot wait."""
        self.forget(holding)
        self._unwanted.add(holding.number)
        self._beat_within(0)

    def leftovers(self) -> list[int]:
        return [*self._holdings, *self._unwanted]

    async def run(self) -> None:
        await self._is_needed.wait()
        while True:
            try:
                connection = await self._connect()
                try:
                    await self._listen(connection)
                finally:
                    connection.close()
            except StoreError:
                self._ring(self._bells)  # The sleepers will meet it too, each with its own patience.
            await trio.sleep(random.uniform(0.5, 1) * min(_LONGEST_PAUSE, self._beat_seconds() / 2))

    async def _connect(self) -> "Connection":
        try:
            return await self._pool.connect()
        except OutageError:
            if spare := self._pool.take_idle():  # The server is full, and leases come first.
                return spare
            raise

    async def _listen(self, connection: "Connection") -> None:
        await self._pool.run_on(connection, "LISTEN orchestrate")
        self._ring(self._bells)  # For whatever was rung while nobody listened.
        while True:
            self._next_beat = trio.CancelScope(deadline=trio.current_time() + self._beat_seconds())
            await self._beat(connection)
            with self._next_beat:
                while True:
                    try:
                        self._hear(await connection.until_notified())
                    except OutageError:
                        self._pool.note_outage()
                        raise

    async def _beat(self, connection: "Connection") -> None:
        wanted, unwanted = list(self._holdings), list(self._unwanted)
        # A connection that has gone silent must be replaced before the leases run out.
        connection.silence_seconds = min(SILENCE_SECONDS, max(_SHORTEST_SILENCE, 2 * self._beat_seconds()))
        [(kept,)] = await self._pool.run_on(connection, "SELECT heartbeat($1, $2)", (wanted, unwanted))
        self._unwanted.difference_update(unwanted)
        for number in set(wanted).difference(kept):
            self._lose(number)

    def _hear(self, topics: list[str]) -> None:
        for topic in topics:
            if topic.startswith("#") and topic[1:].isdecimal():
                self._lose(int(topic[1:]))
        self._ring(topics)

    def _lose(self, number: int) -> None:
        if holding := self._holdings.pop(number, None):
            holding.lose()

    def _ring(self, topics: Iterable[str]) -> None:
        for topic in topics:
            if bell := self._bells.get(topic):
                bell.rung.set()
                bell.rung = trio.Event()

    def _beat_seconds(self) -> float:
        return min([_LONGEST_BEAT, *(holding.seconds / _BEATS_PER_LEASE for holding in self._holdings.values())])

    def _beat_within(self, seconds: float) -> None:
        self._next_beat.deadline = min(self._next_beat.deadline, trio.current_time() + seconds)
