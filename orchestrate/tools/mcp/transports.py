"""The ways to reach a server. The package has one for stdio too, but its process would outlive a SIGKILL of ours."""

import json
import math
import os
import shlex
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anyio
import httpx2
import trio
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from orchestrate.concurrency import in_background, task_group
from orchestrate.network.transport import ProxyingTransport
from orchestrate.processes.shell import excerpt, run_shell
from orchestrate.store import fifos
from orchestrate.text import MB, one_line, well_formed
from orchestrate.tools.mcp.oauth import saved_login
from orchestrate.tools.mcp.server import Endpoint, McpError

Streams = tuple[Any, Any]
"""To read messages from, and to write them to."""

_MAX_MESSAGE_BYTES = 32 * MB
_LEAVING_SECONDS = 0.5
_STATUSES_OF_PROBES = (400, 405)
"""An older server answers these to what it does not know, and the package then goes on another way."""


@dataclass(frozen=True)
class TransportOptions:
    directory: Path
    environment: Mapping[str, str]
    log: Path
    """For a process's stderr. No agent may be able to write in its folder."""
    note_trouble: Callable[[str], None]
    """Takes the likely cause of a failure. The package's own errors only say that the connection closed."""
    logins: Path | None
    how_to_log_in: str


def open_transport(endpoint: Endpoint, options: TransportOptions) -> AbstractAsyncContextManager[Streams]:
    return (_stdio if endpoint.transport == "stdio" else _over_http)(endpoint, options)


@asynccontextmanager
async def _over_http(endpoint: Endpoint, options: TransportOptions) -> AsyncIterator[Streams]:
    if not all(value.isascii() and value.isprintable() for value in endpoint.headers.values()):
        raise McpError("has a header that is not one line of ASCII.")  # The value may be a secret.
    login = await saved_login(endpoint, options.logins) if options.logins else None

    async def note_status(response: httpx2.Response) -> None:
        status = response.status_code
        if status == httpx2.codes.UNAUTHORIZED and login:
            return  # The token is refreshed, or else the request fails with the reason.
        if status in (401, 403):
            fix = "Check the credentials in its entry." if endpoint.has_credentials else options.how_to_log_in
            options.note_trouble(f"refused access ({status}). {fix}")
        elif response.is_error and status not in _STATUSES_OF_PROBES:
            options.note_trouble(f"answered with the status {status}.")

    def new_client(*_arguments: object, **_settings: object) -> httpx2.AsyncClient:
        timeout = httpx2.Timeout(30, read=None)  # Each call has its own limit, and a stream may be silent for long.
        return httpx2.AsyncClient(
            auth=login,
            headers=endpoint.headers,
            timeout=timeout,
            event_hooks={"response": [note_status]},
            transport=ProxyingTransport(),
        )

    url, most = endpoint.url, _MAX_MESSAGE_BYTES
    if endpoint.transport == "sse":
        async with sse_client(url, httpx_client_factory=new_client, max_sse_event_size=most) as streams:
            yield streams
    else:
        async with (
            new_client() as client,
            streamable_http_client(
                url, http_client=client, max_sse_event_size=most, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams


@asynccontextmanager
async def _stdio(endpoint: Endpoint, options: TransportOptions) -> AsyncIterator[Streams]:
    """It runs under a watchdog like any command. That has stdin and stdout taken, so we talk through named pipes."""
    log = options.log
    log.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(dir=log.parent))
        stdin, stdout = (stack.enter_context(_Pipe(Path(folder, name))) for name in ("stdin", "stdout"))
        arrived, to_read = anyio.create_memory_object_stream[SessionMessage](math.inf)
        to_write, to_send = anyio.create_memory_object_stream[SessionMessage]()
        for stream in (arrived, to_read, to_write, to_send):
            stack.enter_context(stream)
        script = f"exec {shlex.join(endpoint.command)} <{shlex.quote(str(stdin.path))} >{shlex.quote(str(stdout.path))}"
        environment, life = {**options.environment, **endpoint.env}, trio.CancelScope(shield=True)

        def take() -> None:
            for message in filter(None, map(_parsed, stdout.lines())):
                with suppress(anyio.BrokenResourceError):
                    arrived.send_nowait(message)

        async def receive() -> None:
            while True:
                await stdout.wait_readable()
                take()

        async def send() -> None:
            async for each in to_send:
                await stdin.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

        async def run() -> None:
            with life, arrived:
                async with in_background(receive):
                    finished = await run_shell(
                        script, cwd=options.directory, environment=environment, output=log, seconds=math.inf
                    )
                take()
                last_words = one_line(" ".join(excerpt(log, 4000).strip().splitlines()[-3:]), 400)
                options.note_trouble(f"exited with {finished.exit_code}. {last_words}".strip())

        async with task_group() as nursery:
            nursery.start_soon(run)
            try:
                async with in_background(send):
                    yield to_read, to_write
            finally:
                stdin.close()  # The protocol's way to ask a server to leave.
                life.relative_deadline = _LEAVING_SECONDS


def _parsed(line: bytes) -> SessionMessage | None:
    """Servers print banners, and cut strings in the middle of a surrogate pair."""
    with suppress(ValueError, RecursionError):
        text = well_formed(json.dumps(json.loads(line.decode("utf-8-sig", "replace")), ensure_ascii=False))
        return SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))
    return None


class _Pipe(ExitStack):
    """A named pipe. We hold both of its ends, so that opening it never waits."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        os.mkfifo(path, 0o600)
        self.path = path
        self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self.callback(os.close, self._descriptor)
        self._unfinished = bytearray()

    async def wait_readable(self) -> None:
        await fifos.wait_for_data(self._descriptor)

    def lines(self) -> list[bytes]:
        try:
            data = os.read(self._descriptor, MB)
        except BlockingIOError:
            return []
        self._unfinished += data
        if len(self._unfinished) > _MAX_MESSAGE_BYTES:
            raise McpError(f"sent a message of more than {_MAX_MESSAGE_BYTES // MB} MB.")
        if b"\n" not in data:
            return []
        *lines, self._unfinished = self._unfinished.split(b"\n")
        return list(map(bytes, lines))

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            await trio.lowlevel.wait_writable(self._descriptor)
            with suppress(BlockingIOError):
                rest = rest[os.write(self._descriptor, rest) :]
