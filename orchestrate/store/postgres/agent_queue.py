"""The queue of agents that wait for a worker, across all the runs of a database."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass

from orchestrate.store.files import StoreError
from orchestrate.store.outages import Patience
from orchestrate.store.postgres.database import Database, Place
from orchestrate.store.postgres.lease import keeping, start_holding
from orchestrate.store.postgres.namespace import PostgresNamespace

_IS_POSTED = "SELECT true FROM postings WHERE shelf = $1 AND agent = $2"
_WAITING_RUNS = """
SELECT postings.shelf, driver FROM postings JOIN leases ON number = driver
WHERE seconds_left(leases) > 0 GROUP BY postings.shelf, driver ORDER BY min(turn)
"""


@dataclass(frozen=True)
class Posting:
    run: str
    agent: str
    number: int
    """The fencing number of its seat."""


def seat_of(agent: str) -> str:
    """The name of the lease that a worker holds while it runs this agent."""
    return f"seats/{agent}"


@dataclass(frozen=True)
class Postings:
    """A posting belongs to the `runtime` lease under which it was offered, and is void once that has changed hands."""

    database: Database
    patience: Patience

    async def offer(self, namespace: PostgresNamespace, agent: str) -> None:
        """Revoke the agent's seat and queue it. One that is queued already keeps its turn."""
        if not await self.database.write("offer_agent", namespace.name, agent, patience=self.patience):
            raise StoreError(f"{agent} cannot be offered to workers, since no process drives the run {namespace.name}.")

    async def withdraw(self, namespace: PostgresNamespace, agent: str) -> bool:
        """False if a worker has taken it."""
        return bool(await self.database.write("withdraw_agent", namespace.name, agent, patience=self.patience))

    async def until_taken(self, namespace: PostgresNamespace, agent: str) -> None:
        """Or withdrawn. From the moment that it is taken, its seat is held."""

        async def is_gone() -> bool:
            return not await self.database.read(_IS_POSTED, namespace.name, agent, patience=self.patience)

        await namespace.place(f"postings/{agent}").until(is_gone)

    async def waiting_runs(self, but: Callable[[str, int], bool]) -> list[tuple[str, int]]:
        """Sleep until runs have postings and living drivers. Gives each with its driver's number, the oldest first."""

        async def look() -> list[tuple[str, int]]:
            rows = await self.database.read(_WAITING_RUNS, patience=self.patience)
            return [(run, number) for run, number in rows if not but(run, number)]

        return await Place(self.database, self.patience, "", "postings").until(look)

    @asynccontextmanager
    async def take(self, runs: Collection[tuple[str, int]], lease_seconds: float) -> AsyncIterator[Posting | None]:
        """The oldest posting of these runs that nobody else is taking. Its seat is held as by `Lease.held`."""
        drivers = [number for _, number in runs]
        if not (taken := await self.database.write("take_posting", drivers, lease_seconds, patience=self.patience)):
            yield None
            return
        posting = Posting(*taken)
        seat = Place(self.database, self.patience, posting.run, seat_of(posting.agent))
        async with keeping(seat, start_holding(seat, posting.number, lease_seconds)):
            yield posting
