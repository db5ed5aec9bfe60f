"""Where a document, a log or a lease is kept."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from orchestrate.store.files import StoreError
from orchestrate.store.outages import Patience
from orchestrate.store.postgres.database import Database
from orchestrate.store.postgres.fencing import HeldLease

T = TypeVar("T")


@dataclass(frozen=True)
class Place:
    """Its statements get the namespace and the name as their first two arguments."""

    database: Database
    patience: Patience
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    async def read(self, query: str, *arguments: object) -> list[Any]:
        return await self.database.read(query, self.namespace, self.name, *arguments, patience=self.patience)

    async def write(self, function: str, *arguments: object, fences: list[HeldLease] | None = None) -> Any:
        return await self.database.write(
            function, self.namespace, self.name, *arguments, patience=self.patience, fences=fences
        )

    async def until(
        self, look: Callable[[], Awaitable[T | None]], at_most: Callable[[], float] = lambda: math.inf
    ) -> T:
        """Woken by the schema's `ring(namespace, name)`."""
        return await self.database.listener.until(str(self), look, at_most)

    def decode(self, body: bytes, decoder: msgspec.json.Decoder[T]) -> T:
        try:
            return decoder.decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise StoreError(
                f"{self} in the database {self.database.address} cannot be read ({error}). "
                "If a later release wrote it, upgrade orchestrate on this machine."
            ) from error
