"""A log as numbered rows."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec

from orchestrate.store.doorbell import check_of
from orchestrate.store.postgres.batching import WriteQueue
from orchestrate.store.postgres.database import Place
from orchestrate.store.postgres.fencing import HeldLease

T = TypeVar("T")

_PAGE = 2000
_READ = "SELECT number, body FROM records WHERE shelf = $1 AND name = $2 AND number > $3 ORDER BY number LIMIT $4"


class PostgresLog(Generic[T]):
    """A cursor is the number of the last record read."""

    def __init__(self, place: Place, record_type: Any, *, durable: bool) -> None:
        self._place, self._durable = place, durable
        self._decoder: msgspec.json.Decoder[T] = msgspec.json.Decoder(record_type)
        self._appends = WriteQueue(place.database, self._add)

    async def append(self, record: T) -> None:
        """For cancellation, see `Database.write`."""
        await self._appends.submit(msgspec.json.encode(record))

    async def read(self, cursor: int = 0) -> tuple[Sequence[T], int]:
        records: list[T] = []
        while rows := await self._place.read(_READ, cursor, _PAGE):
            records += (self._place.decode(body, self._decoder) for _, body in rows)
            cursor = rows[-1][0]
            if len(rows) < _PAGE:
                break
        return records, cursor

    async def wait(self, cursor: int) -> tuple[Sequence[T], int]:
        return await self._place.until(check_of(lambda: self.read(cursor), lambda new: new if new[0] else None))

    async def _add(self, bodies: list[bytes], fences: list[HeldLease]) -> bool:
        await self._place.write("append_records", bodies, self._durable, fences=fences)
        return True
