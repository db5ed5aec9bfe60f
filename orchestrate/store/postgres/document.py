"""A document as one row, changed by compare-and-swap."""

import random
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec
import trio

from orchestrate.store.document import Update, apply_all
from orchestrate.store.doorbell import check_of
from orchestrate.store.postgres.batching import SharedRead, WriteQueue
from orchestrate.store.postgres.database import Place
from orchestrate.store.postgres.fencing import HeldLease, numbers_of

T = TypeVar("T")
R = TypeVar("R")

_ABSENT = 0
_UNFAIR_SECONDS = 0.2
"""A writer that has lost every swap for this long asks for the next turn."""
_LONGEST_TURN = 1.0
"""So also the longest that a frozen process holds up a document."""
_LONGEST_PAUSE = 0.02
_READ = "SELECT stamp, CASE WHEN stamp <> $3 THEN body END FROM documents WHERE shelf = $1 AND name = $2"


@dataclass(frozen=True)
class _Version(Generic[T]):
    stamp: int
    """Random, since a count would start again when a namespace is removed or a backup is restored."""
    value: T


class PostgresDocument(Generic[T]):
    def __init__(self, place: Place, initial: T) -> None:
        self.initial = initial
        self._place = place
        self._decoder: msgspec.json.Decoder[T] = msgspec.json.Decoder(type(initial))
        self._known = _Version(_ABSENT, initial)
        self._fetch = SharedRead(self._refresh)
        self._updates = WriteQueue(place.database, self._apply)
        self._id = _random_id()
        self._losing_since: float | None = None

    async def read(self) -> T:
        return (await self._fetch()).value

    async def update(self, change: Callable[[T], T]) -> T:
        """`change` is called again if another process wrote first. For cancellation, see `Database.write`."""
        await self._updates.submit(update := Update(change, self.initial))
        return update.outcome()

    async def until(self, condition: Callable[[T], R | None]) -> R:
        return await self._place.until(check_of(self.read, condition))

    async def _refresh(self) -> _Version[T]:
        self._known = await self._newer_than(self._known)
        return self._known

    async def _newer_than(self, known: _Version[T]) -> _Version[T]:
        for stamp, body in await self._place.read(_READ, known.stamp):
            return known if body is None else _Version(stamp, self._place.decode(body, self._decoder))
        return _Version(_ABSENT, self.initial)

    async def _apply(self, updates: list[Update[T]], fences: list[HeldLease]) -> bool:
        began = trio.current_time()
        losing_since, self._losing_since = self._losing_since or began, None
        before = await self._fetch()
        value = apply_all(updates, before.value)
        if value == before.value and (before.stamp != _ABSENT or all(update.error for update in updates)):
            if numbers_of(fences):  # Even "it is so already" is nothing that a former holder may act on.
                await self._place.write("write_nothing", fences=fences)
            return True
        body = msgspec.json.encode(value)
        after = _Version(_random_id(), self._place.decode(body, self._decoder))
        waited, half_a_try = began - losing_since, trio.current_time() - began
        turn = min(_LONGEST_TURN, _LONGEST_PAUSE + 6 * half_a_try) if waited > _UNFAIR_SECONDS else 0.0
        if await self._place.write(
            "swap_document", before.stamp, after.stamp, body, self._id, waited, turn, fences=fences
        ):
            self._known = after
            return True
        self._losing_since = losing_since
        await trio.sleep(random.uniform(0, min(_LONGEST_PAUSE, waited)))
        return False


def _random_id() -> int:
    return 1 + secrets.randbits(62)
