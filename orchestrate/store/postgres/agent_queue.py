"""The queue of agents that wait for a worker, across all the runs of a database. Its table is `postings`.

A worker holds the lease `seats/AGENT` while it runs that agent.
"""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass

from orchestrate.store.files import StoreError
from orchestrate.store.outages import OutageRetry
from orchestrate.store.postgres.database import Database, Place
from orchestrate.store.postgres.lease import keeping, start_holding
from orchestrate.store.postgres.namespace import PostgresNamespace

_IS_QUEUED = "SELECT true FROM postings WHERE shelf = $1 AND agent = $2"
_WAITING_RUNS = """
SELECT postings.shelf, driver FROM postings JOIN leases ON number = driver
WHERE seconds_left(leases) > 0 GROUP BY postings.shelf, driver ORDER BY min(turn)
"""


@dataclass(frozen=True)
class QueuedAgent:
    run: str
    agent: str
    number: int
    """The fencing number of the worker's lease on it."""


@dataclass(frozen=True)
class AgentQueue:
    """An entry belongs to the `runtime` lease under which it was offered, and is void once that has changed hands."""

    database: Database
    patience: OutageRetry

    async def offer(self, namespace: PostgresNamespace, agent: str) -> None:
        """Revoke any worker's lease on the agent, and queue it. One that is queued already keeps its turn."""
        if not await self.database.write("offer_agent", namespace.name, agent, patience=self.patience):
            raise StoreError(f"{agent} cannot be offered to workers, since no process drives the run {namespace.name}.")

    async def withdraw(self, namespace: PostgresNamespace, agent: str) -> bool:
        """False if a worker has taken it."""
        return bool(await self.database.write("withdraw_agent", namespace.name, agent, patience=self.patience))

    async def until_taken(self, namespace: PostgresNamespace, agent: str) -> None:
        """Or withdrawn. From the moment that it is taken, a worker holds its lease."""

        async def is_gone() -> bool:
            return not await self.database.read(_IS_QUEUED, namespace.name, agent, patience=self.patience)

        await namespace.place(f"postings/{agent}").until(is_gone)

    async def waiting_runs(self, but: Callable[[str, int], bool]) -> list[tuple[str, int]]:
        """Sleep until runs have queued agents and a live driver. Gives each with its driver's number, oldest first."""

        async def look() -> list[tuple[str, int]]:
            rows = await self.database.read(_WAITING_RUNS, patience=self.patience)
            return [(run, number) for run, number in rows if not but(run, number)]

        return await Place(self.database, self.patience, "", "postings").until(look)

    @asynccontextmanager
    async def take(self, runs: Collection[tuple[str, int]], lease_seconds: float) -> AsyncIterator[QueuedAgent | None]:
        """The longest-waiting agent of these runs that nobody else is taking. Its lease is held as by `Lease.held`."""
        drivers = [number for _, number in runs]
        if not (taken := await self.database.write("take_posting", drivers, lease_seconds, patience=self.patience)):
            yield None
            return
        queued = QueuedAgent(*taken)
        lease = Place(self.database, self.patience, queued.run, f"seats/{queued.agent}")
        async with keeping(lease, start_holding(lease, queued.number, lease_seconds)):
            yield queued
