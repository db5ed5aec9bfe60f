"""A process's client for one database: reads, and writes that are fenced by leases and safe to repeat."""

import math
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, TypeVar

import msgspec
import trio

from orchestrate.errors import UsageError
from orchestrate.store.files import StoreError
from orchestrate.store.outages import OutageError, OutageRetry
from orchestrate.store.postgres.address import Address
from orchestrate.store.postgres.failures import RefusedError, out_of_reach
from orchestrate.store.postgres.fencing import HeldLease, fences_at, numbers_of
from orchestrate.store.postgres.listener import Listener
from orchestrate.store.postgres.pool import GRACE_SECONDS, Pool

_FENCED_OUT = "OR001"

_links: trio.lowlevel.RunVar[dict[Address, "_Link"]] = trio.lowlevel.RunVar("links")

T = TypeVar("T")


@dataclass
class _Writer:
    """Makes one write at a time, so the server need only remember its latest to know a repetition."""

    id: uuid.UUID = field(default_factory=uuid.uuid4)
    serial: int = 0


class _Link:
    """What one `trio.run` has open to one database. It closes when that ends."""

    def __init__(self, address: Address) -> None:
        self.pool = Pool(address)
        self.listener = Listener(self.pool)
        self.free_writers: list[_Writer] = []
        trio.lowlevel.spawn_system_task(self._live, name=f"database {address}")

    async def _live(self) -> None:
        try:
            await self.listener.run()
        finally:
            with trio.move_on_after(GRACE_SECONDS, shield=True), suppress(StoreError):
                await self._sign_off()
            self.pool.close()

    async def _sign_off(self) -> None:
        leases = self.listener.leftovers()
        if self.pool.is_out or not (leases or self.free_writers):
            return
        # After an outage, a copy of a write may still be on its way, and only its receipt would stop it.
        writers = [writer.id for writer in self.free_writers] if self.pool.back_at == -math.inf else []
        if connection := self.pool.take_idle():
            try:
                await connection.run("SELECT take_leave($1, $2)", (writers, leases))
            finally:
                connection.close()


@dataclass(frozen=True)
class Database:
    """Only a handle, good in any `trio.run`. Those with one address share connections, made when first needed."""

    address: Address

    @classmethod
    def at(cls, url: str) -> "Database":
        return cls(Address.parse(url))

    @property
    def pool(self) -> Pool:
        return self._link().pool

    @property
    def listener(self) -> Listener:
        return self._link().listener

    async def open(self) -> None:
        """For the start of a command, when a database that cannot be used is more likely a mistake than an outage."""
        try:
            await self.pool.run("SELECT")
        except OutageError as error:
            raise UsageError(f"{error} Check the URL, and that the server is up and takes writes.") from None
        except StoreError as error:
            raise UsageError(str(error)) from None

    async def read(self, query: str, *arguments: object, patience: OutageRetry) -> list[Any]:
        """The rows of a query whose parameters are $1, $2 and so on. It sees every write that has returned."""
        ask = partial(self.pool.run, query, arguments)
        return await patience.wait_out("database", lambda: patience.expect_answer(ask, self._silence))

    async def write(
        self, function: str, *arguments: object, patience: OutageRetry, fences: list[HeldLease] | None = None
    ) -> Any:
        """Call a function of the schema exactly once, however often the connection breaks, and give its result as JSON.

        Raises `LeaseLostError`, with nothing written, if one of `fences` is lost. They default to the task's own.

        A caller that is cancelled after the statement has left gets its result all the same, so `Cancelled` means that
        nothing was written. The exception is a database that is out of reach or takes over `GRACE_SECONDS` to answer.
        Then, as after an `OutageError`, the write may have been made or may yet be: whole, fenced, and at most once.
        """
        fences = fences_at(self.address) if fences is None else fences
        statement = _once(function, len(arguments))
        free_writers = self._link().free_writers
        writer = free_writers.pop() if free_writers else _Writer()
        try:
            while True:
                writer.serial += 1
                parameters = (writer.id, writer.serial, numbers_of(fences), *arguments)
                try:
                    [([result],)] = await self.read(statement, *parameters, patience=patience)
                except RefusedError as error:
                    if error.state != _FENCED_OUT:
                        raise
                    for holding in fences:
                        if holding.number == int(error.detail) and not holding.is_given_back:
                            holding.lose()
                else:
                    return result
        finally:
            free_writers.append(writer)

    def _silence(self) -> OutageError:
        self.pool.note_outage()
        return out_of_reach(self.address, "it does not answer")

    def _link(self) -> _Link:
        _links.set(links := _links.get({}))
        if self.address not in links:
            links[self.address] = _Link(self.address)
        return links[self.address]


@cache
def _once(function: str, arity: int) -> str:
    """COALESCE stops at its first value. The array tells a result of NULL from none."""
    parameters = ", ".join(f"${number}" for number in range(4, 4 + arity))
    return f"SELECT coalesce(admit($1, $2, $3), keep_receipt($1, jsonb_build_array({function}({parameters}))))"


@dataclass(frozen=True)
class Place:
    """Where a document, a log or a lease is kept. Its statements get `namespace` and `name` as $1 and $2."""

    database: Database
    patience: OutageRetry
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
