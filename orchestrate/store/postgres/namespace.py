"""All that is stored under one name in a database: a run, or a batch."""

from collections.abc import Collection
from typing import Any, TypeVar

import msgspec

from orchestrate.store.lease import LEASE_SECONDS
from orchestrate.store.outages import OutageRetry
from orchestrate.store.postgres.database import Database, Place
from orchestrate.store.postgres.document import PostgresDocument
from orchestrate.store.postgres.fencing import fences_at, numbers_of
from orchestrate.store.postgres.lease import PostgresLease, PostgresSemaphore, held_among
from orchestrate.store.postgres.log import PostgresLog

T = TypeVar("T")


class PostgresNamespace:
    """Asking for a document or a log again gives the same object, so that its users share queries and writes."""

    def __init__(
        self, database: Database, name: str, patience: OutageRetry, lease_seconds: float = LEASE_SECONDS
    ) -> None:
        self.database, self.name, self.patience, self.lease_seconds = database, name, patience, lease_seconds
        self._documents: dict[str, PostgresDocument[Any]] = {}
        self._logs: dict[tuple[str, Any, bool], PostgresLog[Any]] = {}

    def place(self, name: str) -> Place:
        return Place(self.database, self.patience, self.name, name)

    def document(self, name: str, initial: T) -> PostgresDocument[T]:
        if name not in self._documents or self._documents[name].initial != initial:
            self._documents[name] = PostgresDocument(self.place(name), initial)
        return self._documents[name]

    def log(self, name: str, record_type: Any, *, durable: bool = True) -> PostgresLog[Any]:
        if (key := (name, record_type, durable)) not in self._logs:
            self._logs[key] = PostgresLog(self.place(name), record_type, durable=durable)
        return self._logs[key]

    def lease(self, name: str) -> PostgresLease:
        return PostgresLease(self.place(name), self.lease_seconds)

    async def held_among(self, names: Collection[str]) -> set[str]:
        return await held_among(self.database, self.patience, self.name, names)

    def semaphore(self, name: str, places: int) -> PostgresSemaphore:
        return PostgresSemaphore(self.place(name), places, self.lease_seconds)

    async def remove(self) -> None:
        """Everything, but for the leases that the caller is holding."""
        own = numbers_of(fences_at(self.database.address))
        await self.database.write("remove_shelf", self.name, own, patience=self.patience)


async def documents_named(
    database: Database, name: str, value_type: type[T], patience: OutageRetry | None = None
) -> dict[str, T]:
    """That document of every namespace that has it. With `msgspec.Raw`, the caller deals with unreadable ones."""
    patience = patience or OutageRetry(0)
    decoder = msgspec.json.Decoder(value_type)
    rows = await database.read("SELECT shelf, body FROM documents WHERE name = $1", name, patience=patience)
    return {namespace: Place(database, patience, namespace, name).decode(body, decoder) for namespace, body in rows}
