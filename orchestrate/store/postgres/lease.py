"""Leases on the server's clock, and a semaphore as a lease with several slots."""

import math
import random
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

import trio

from orchestrate.store.files import StoreError
from orchestrate.store.outages import OutageRetry
from orchestrate.store.postgres.database import Database, Place
from orchestrate.store.postgres.fencing import HeldLease, fenced_by, fences_at
from orchestrate.store.semaphore import Release

DRIVER_LEASE = "runtime"
"""The lease of the process that drives a run."""

_READ = "SELECT name, slot, number, seconds, seconds_left(leases) FROM leases WHERE shelf = $1 AND name = ANY ($2)"


@dataclass(frozen=True)
class _Grant:
    number: int
    ends_at: float
    """On trio's clock, unless it is renewed."""
    has_run_out: bool


async def _grants(
    database: Database, patience: OutageRetry, namespace: str, names: Collection[str]
) -> dict[str, dict[int, _Grant]]:
    """By name and slot."""
    pool, asked_at = database.pool, trio.current_time()
    rows = await database.read(_READ, namespace, list(names), patience=patience)
    now = trio.current_time()
    grants: dict[str, dict[int, _Grant]] = {name: {} for name in names}
    for name, slot, number, seconds, left in rows:
        if left <= 0 and now - asked_at > seconds / 2:  # What held up this question may have held up its renewal.
            pool.note_return()
        is_only_late = left <= 0 and database.listener.keeps(number)  # Our own, and we have just woken.
        ends_at = max(now + (seconds if is_only_late else left), pool.back_at + seconds)
        grants[name][slot] = _Grant(number, ends_at, has_run_out=ends_at <= now)
    return grants


async def held_among(database: Database, patience: OutageRetry, namespace: str, names: Collection[str]) -> set[str]:
    grants = await _grants(database, patience, namespace, names) if names else {}
    return {name for name, slots in grants.items() if not all(each.has_run_out for each in slots.values())}


class _Slots:
    """The rows of one name. A lease has one slot, and a semaphore one for each place."""

    def __init__(self, place: Place, count: int, seconds: float) -> None:
        self._place, self._count, self._seconds = place, count, seconds

    async def grants(self) -> dict[int, _Grant]:
        place = self._place
        return (await _grants(place.database, place.patience, place.namespace, [place.name]))[place.name]

    async def until_vacant(self) -> tuple[int, int | None]:
        """A slot, and the number of the lease that has run out in it."""
        soonest = math.inf

        async def look() -> tuple[int, int | None] | None:
            nonlocal soonest
            grants = await self.grants()
            if free := [slot for slot in range(self._count) if slot not in grants]:
                return random.choice(free), None  # So that processes seldom go for the same one.
            slot = min(range(self._count), key=lambda each: grants[each].ends_at)
            soonest = grants[slot].ends_at
            return (slot, grants[slot].number) if grants[slot].has_run_out else None

        return await self._place.until(look, lambda: soonest - trio.current_time())

    async def take(self) -> HeldLease:
        slot, run_out, is_driver = random.randrange(self._count), None, self._place.name == DRIVER_LEASE
        while not (number := await self._place.write("take_lease", slot, self._seconds, run_out, is_driver)):
            slot, run_out = await self.until_vacant()
        return start_holding(self._place, number, self._seconds)


class PostgresLease:
    def __init__(self, place: Place, seconds: float) -> None:
        self._place, self._slots = place, _Slots(place, 1, seconds)

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Taking `DRIVER_LEASE` revokes all others on its namespace, in the same statement."""
        async with keeping(self._place, await self._slots.take()):
            yield

    async def number(self) -> int | None:
        """The holder's fencing number. None if it is free or has run out."""
        grant = (await self._slots.grants()).get(0)
        return grant.number if grant and not grant.has_run_out else None

    def own_number(self) -> int | None:
        """Its fencing number, if the calling task is inside `held`."""
        fences = fences_at(self._place.database.address)
        return next((each.number for each in fences if each.title == str(self._place)), None)

    @contextmanager
    def deferred_to(self, number: int) -> Iterator[None]:
        """For a process that works for the holder with this number. Its writes are fenced as the holder's are."""
        holding = HeldLease(self._place.database.address, str(self._place), number, seconds=0)
        with holding.scope, fenced_by(holding):
            yield
        if holding.is_lost:
            raise holding.loss()

    async def seconds_left(self) -> float:
        """Until it runs out, unless it is renewed. A living holder renews four times in the length of its lease."""
        grant = (await self._slots.grants()).get(0)
        return max(0.0, grant.ends_at - trio.current_time()) if grant else 0.0

    async def is_held(self) -> bool:
        return await self.number() is not None

    async def until_free(self) -> None:
        await self._slots.until_vacant()

    async def revoke(self) -> None:
        await self._place.write("revoke_lease")


class PostgresSemaphore:
    """A place fences nothing: a holder that has lost it is stopped by its own lease."""

    def __init__(self, place: Place, places: int, seconds: float) -> None:
        self._database, self._slots = place.database, _Slots(place, places, seconds)
        self._turn = trio.Lock()  # First come, first served within a process.

    async def acquire(self) -> Release:
        async with self._turn:
            holding = await self._slots.take()
        return lambda: self._database.listener.give_back_soon(holding)


def start_holding(place: Place, number: int, seconds: float) -> HeldLease:
    """Start renewing a lease that the server has just granted."""
    place.database.listener.keep(holding := HeldLease(place.database.address, str(place), number, seconds))
    return holding


@asynccontextmanager
async def keeping(place: Place, holding: HeldLease) -> AsyncIterator[None]:
    """Fence the block's writes, cancel it if the lease is lost, and give the lease back after it."""
    try:
        with holding.scope, fenced_by(holding):
            yield
    finally:
        if not holding.is_lost:
            await _give_back(place, holding)
    if holding.is_lost:
        raise holding.loss()


async def _give_back(place: Place, holding: HeldLease) -> None:
    """In an outage this does not wait: the listener gives the lease back later."""
    pool, listener = place.database.pool, place.database.listener
    holding.is_given_back = True
    listener.forget(holding)
    with trio.move_on_after(pool.grace, shield=True), suppress(StoreError):
        [(was_ours,)] = await pool.run("SELECT end_leases($1) > 0", ([holding.number],))
        holding.is_lost = not was_ours
        return
    listener.give_back_soon(holding)
