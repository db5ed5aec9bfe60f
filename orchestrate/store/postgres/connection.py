"""One connection, driven by trio through libpq's non-blocking calls, since psycopg's own async API needs asyncio."""

import os
import select
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
import trio
from psycopg import pq
from psycopg.adapt import PyFormat, Transformer
from psycopg.conninfo import conninfo_to_dict

from orchestrate.store.files import StoreError
from orchestrate.store.postgres.address import Address
from orchestrate.store.postgres.failures import failure_of_statement, failure_to_connect, out_of_reach

# The URL may say otherwise.
_DEFAULTS = {
    "fallback_application_name": "orchestrate",
    "connect_timeout": "5",
    "target_session_attrs": "read-write",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
_VARIABLES = {"connect_timeout": "PGCONNECT_TIMEOUT", "target_session_attrs": "PGTARGETSESSIONATTRS"}


class Connection:
    def __init__(self, address: Address, driver: psycopg.Connection[Any], silence_seconds: float) -> None:
        self.silence_seconds = silence_seconds
        """How long the server may neither take nor send a byte of a statement, before it counts as out of reach."""
        self._address, self._driver, self._wire = address, driver, driver.pgconn
        self._socket = self._wire.socket
        self._transformer = Transformer(driver)
        self._results: list[pq.abc.PGresult] = []

    @classmethod
    async def open(cls, address: Address, silence_seconds: float) -> "Connection":
        """Looking up a host blocks, so this takes a thread, outside trio's limit, which other work may have reached."""
        try:
            given = conninfo_to_dict(address.url)
        except (psycopg.Error, UnicodeError):  # The text may quote any part of the URL.
            raise StoreError(f"libpq does not accept the URL of {address}. Check what follows its `?`.") from None
        defaults = {key: value for key, value in _DEFAULTS.items() if _VARIABLES.get(key, "") not in os.environ}
        parameters: dict[str, Any] = {**defaults, **given, "client_encoding": "UTF8"}

        def connect() -> Connection:
            return cls(address, psycopg.connect(autocommit=True, **parameters), silence_seconds)

        try:
            return await trio.to_thread.run_sync(connect, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))
        except (psycopg.Error, UnicodeError) as error:
            raise failure_to_connect(address, str(error)) from None

    async def run(self, statement: str, arguments: Sequence[object] = (), *, grace: float = 0) -> list[Any]:
        """The rows of one autocommitted statement. Without arguments it may be several, which commit as one.

        If cancelled, it still waits `grace` seconds, and returns normally if the answer comes by then.
        """
        try:
            self._send(statement.encode(), arguments)
            try:
                return await self._answer()
            except trio.Cancelled:
                with trio.move_on_after(grace, shield=True):
                    return await self._answer()
                raise
        except psycopg.OperationalError as error:
            raise out_of_reach(self._address, str(error)) from None

    async def until_notified(self) -> list[str]:
        """The payloads of the notifications that have come."""
        payloads: list[str] = []
        try:
            while True:
                while notification := self._wire.notifies():
                    payloads.append(notification.extra.decode(errors="replace"))
                if payloads:
                    return payloads
                await trio.lowlevel.wait_readable(self._socket)
                self._wire.consume_input()
        except psycopg.OperationalError as error:
            raise out_of_reach(self._address, str(error)) from None

    def is_ready(self) -> bool:
        """Between statements, a server sends something only when it closes the connection."""
        if self._wire.transaction_status != pq.TransactionStatus.IDLE:
            return False
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return not poll.poll(0)

    def close(self) -> None:
        self._driver.close()

    def __del__(self) -> None:
        with suppress(Exception):  # One that was made for a caller who had been cancelled by then.
            self.close()

    def _send(self, statement: bytes, arguments: Sequence[object]) -> None:
        self._results = []
        if not arguments:
            self._wire.send_query(statement)
            return
        try:
            values = self._transformer.dump_sequence(arguments, [_format_of(each) for each in arguments])
        except (psycopg.DataError, UnicodeError) as error:
            raise StoreError(f"The database {self._address} cannot hold such a name: {error}.") from None
        types, formats = self._transformer.types, self._transformer.formats
        self._wire.send_query_params(statement, values, types, formats, result_format=pq.Format.BINARY)

    async def _answer(self) -> list[Any]:
        """Can be called again after a cancellation."""
        while self._wire.flush():
            await self._wait(trio.lowlevel.wait_writable)
        while True:
            while self._wire.is_busy():
                await self._wait(trio.lowlevel.wait_readable)
                self._wire.consume_input()
            if (result := self._wire.get_result()) is None:
                return self._rows_of(self._results[-1])
            self._results.append(result)

    async def _wait(self, until_ready: Callable[[int], Awaitable[None]]) -> None:
        with trio.move_on_after(self.silence_seconds):
            return await until_ready(self._socket)
        raise out_of_reach(self._address, f"it has not answered for {self.silence_seconds:g} seconds")

    def _rows_of(self, result: pq.abc.PGresult) -> list[Any]:
        if result.status == pq.ExecStatus.FATAL_ERROR:
            field = pq.DiagnosticField
            state, why, detail = (
                (result.error_field(each) or b"").decode(errors="replace")
                for each in (field.SQLSTATE, field.MESSAGE_PRIMARY, field.MESSAGE_DETAIL)
            )
            raise failure_of_statement(self._address, state, why or "the connection was lost", detail)
        self._transformer.set_pgresult(result)
        rows = self._transformer.load_rows(0, result.ntuples, tuple)
        self._transformer.set_pgresult(None)
        self._results = []
        return rows


def _format_of(argument: object) -> PyFormat:
    """As text, a list of bodies would be twice as long."""
    is_bodies = isinstance(argument, list) and any(isinstance(each, bytes) for each in argument)
    return PyFormat.BINARY if is_bodies else PyFormat.AUTO
