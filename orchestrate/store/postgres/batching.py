"""Lets the tasks that use one document or log at the same time share a query, or a write."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import trio

from orchestrate.store.group_commit import GroupCommit
from orchestrate.store.lease import LeaseLostError
from orchestrate.store.postgres.database import Database
from orchestrate.store.postgres.fencing import HeldLease, fences_at

T = TypeVar("T")


class SharedRead(Generic[T]):
    """The tasks that wake on one notification share a query."""

    _result: T

    def __init__(self, read: Callable[[], Awaitable[T]]) -> None:
        self._read = read
        self._reading = trio.Lock()
        self._begun = self._latest = 0

    async def __call__(self) -> T:
        """The result of a query that began after this call. An earlier one might miss a write that we know of."""
        too_early = self._begun
        async with self._reading:
            if self._latest <= too_early:
                self._begun += 1
                self._result = await self._read()
                self._latest = self._begun
            return self._result


@dataclass(eq=False)
class _Entry(Generic[T]):
    item: T
    fences: list[HeldLease]
    in_queue: trio.CancelScope = field(default_factory=trio.CancelScope)
    is_over: trio.Event = field(default_factory=trio.Event)
    is_written: bool = False
    is_abandoned: bool = False
    error: Exception | None = None


class WriteQueue(Generic[T]):
    """Group commit over a network, where a write can take as long as an outage and its callers have different fences.

    Each entry waits in the queue as a task of its own, so that its caller can leave without failing its group.
    """

    def __init__(self, database: Database, write: Callable[[list[T], list[HeldLease]], Awaitable[bool]]) -> None:
        """`write` returns False if it has written nothing and wants to be called again."""
        self._database, self._write = database, write
        self._commit = GroupCommit(None, self._write_group)
        self._group: Sequence[_Entry[T]] = ()
        self._writing = trio.CancelScope()

    async def submit(self, item: T) -> None:
        """Fenced, and cancelled, like `Database.write`."""
        await trio.lowlevel.checkpoint_if_cancelled()
        entry = _Entry(item, fences_at(self._database.address))
        trio.lowlevel.spawn_system_task(self._stand_in, entry)
        try:
            await entry.is_over.wait()
        except trio.Cancelled:
            entry.in_queue.cancel()
            with trio.move_on_after(self._database.pool.grace, shield=True):
                await entry.is_over.wait()
            if not entry.is_written:
                raise
        finally:
            entry.in_queue.cancel()
            entry.is_abandoned = True
            if not entry.is_over.is_set() and all(each.is_abandoned for each in self._group):
                self._writing.cancel()
        if entry.error:
            raise entry.error

    async def _stand_in(self, entry: _Entry[T]) -> None:
        try:
            with entry.in_queue:
                await trio.lowlevel.checkpoint()  # Those who come in the same tick share the write.
                await self._commit.submit(entry)
        except Exception as error:
            entry.error = entry.error or error
        finally:
            entry.is_over.set()

    async def _write_group(self, group: Sequence[_Entry[T]]) -> None:
        self._group = group
        with trio.CancelScope() as self._writing:
            while group := [entry for entry in group if _is_still_wanted(entry)]:
                fences = [holding for entry in group for holding in entry.fences]
                try:
                    if await self._write([entry.item for entry in group], fences):
                        break
                except LeaseLostError:
                    if not any(holding.is_lost for holding in fences):
                        raise
            for entry in group:
                entry.is_written = True
        self._group = ()


def _is_still_wanted(entry: _Entry[T]) -> bool:
    entry.error = next((holding.loss() for holding in entry.fences if holding.is_lost), None)
    return not (entry.error or entry.in_queue.cancel_called)
