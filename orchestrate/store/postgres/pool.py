"""A process's connection pool, which also tracks whether the database can be reached."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import trio

from orchestrate.extras import require_extra
from orchestrate.store.outages import OutageError
from orchestrate.store.postgres.address import Address
from orchestrate.store.postgres.failures import RefusedError
from orchestrate.store.postgres.schema import migrate

if TYPE_CHECKING:
    from orchestrate.store.postgres.connection import Connection

CONNECTIONS = 4
SILENCE_SECONDS = 15.0
GRACE_SECONDS = 2.0
"""How long a cancelled caller still waits for the answer to a statement that has been sent."""

# The keepalives let the server drop the connections of a machine that has vanished.
_SESSION = """
SET search_path = orchestrate;
SET default_transaction_isolation = 'read committed';
SET client_min_messages = error;
SET lock_timeout = '10s';
SET tcp_keepalives_idle = 10;
SET tcp_keepalives_interval = 5;
SET tcp_keepalives_count = 3
"""
_DEADLOCK = "40P01"


class Pool:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.is_out = False
        self.back_at = -math.inf
        """When the latest outage ended, on trio's clock."""
        self._places = trio.Semaphore(CONNECTIONS)
        self._idle: list[Connection] = []
        self._in_use = 0
        self._is_closed = False
        self._latest_outage: OutageError | None = None

    @property
    def grace(self) -> float:
        return 0 if self.is_out else GRACE_SECONDS

    async def run(self, statement: str, arguments: Sequence[object] = ()) -> list[Any]:
        """One attempt. After an `OutageError` or a cancellation, nobody knows whether it had its effect."""
        earlier = self._latest_outage
        async with self._places:
            if self.is_out and self._latest_outage is not earlier:  # Or a long queue would time out four at a time.
                raise OutageError(str(self._latest_outage))
            try:
                with self._lent(self.take_idle() or await self.connect()) as connection:
                    return await self.run_on(connection, statement, arguments)
            except OutageError as error:
                self._latest_outage = error
                raise

    async def run_on(self, connection: "Connection", statement: str, arguments: Sequence[object] = ()) -> list[Any]:
        while True:
            try:
                rows = await connection.run(statement, arguments, grace=self.grace)
            except OutageError:
                self.note_outage()
                raise
            except RefusedError as error:
                if error.state != _DEADLOCK:  # Of which the server has let the other side go on.
                    raise
            else:
                if self.is_out:
                    self.note_return()
                return rows

    async def connect(self) -> "Connection":
        """A new connection, with the schema in place. It is the caller's to close."""
        require_extra("postgres", ["psycopg"], "A PostgreSQL store")
        from orchestrate.store.postgres.connection import Connection

        connection = None
        try:
            connection = await Connection.open(self.address, SILENCE_SECONDS)
            await connection.run(_SESSION)
            await migrate(connection, self.address)
        except BaseException as error:
            if connection:
                connection.close()
            # A server that has no room for one more connection still serves the others.
            if isinstance(error, OutageError) and not (self._in_use or self._idle):
                self.note_outage()
            raise
        return connection

    def take_idle(self) -> "Connection | None":
        while self._idle:
            if (connection := self._idle.pop()).is_ready():
                return connection
            connection.close()
            self.note_outage()
        return None

    def note_outage(self) -> None:
        self.is_out = True
        self._close_idle()  # Or each would have to time out in its turn.

    def note_return(self) -> None:
        self.is_out, self.back_at = False, trio.current_time()

    def close(self) -> None:
        self._is_closed = True
        self._close_idle()

    @contextmanager
    def _lent(self, connection: "Connection") -> Iterator["Connection"]:
        self._in_use += 1
        try:
            yield connection
        finally:
            self._in_use -= 1
            if connection.is_ready() and not (self.is_out or self._is_closed):
                self._idle.append(connection)
            else:
                connection.close()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()
