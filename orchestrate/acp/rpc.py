"""JSON-RPC 2.0, one message to a line. Both ends can make requests."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, Generic, TypeVar

import msgspec
import trio

from orchestrate.concurrency import task_group
from orchestrate.errors import OrchestrateError
from orchestrate.text import well_formed

P = TypeVar("P")
R = TypeVar("R")

PARSE_ERROR = -32700
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
AUTH_REQUIRED = -32000

MAX_LINE_BYTES = 64 * 2**20


class RpcError(OrchestrateError):
    """The other end answered with an error. A handler raises it to do the same."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class ConnectionLostError(OrchestrateError):
    pass


@dataclass(frozen=True)
class Method(Generic[P, R]):
    name: str
    params: type[P]
    result: type[R] | None = None
    """None for a notification."""


Handlers = Mapping[Method[Any, Any], Callable[[Any], Awaitable[object]]]


class _Error(msgspec.Struct, omit_defaults=True):
    code: int
    message: str
    data: Any = None


class _Message(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None
    params: Any = None
    result: Any = None
    error: Any = None


def decode(line: bytes, kind: type[R]) -> R:
    """Raises `ValueError`. JavaScript writes half an emoji where it cuts a text, and someone waits for that message."""
    try:
        return msgspec.json.decode(line, type=kind)
    except ValueError:
        mended = well_formed(json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False))
        return msgspec.json.decode(mended, type=kind)


async def read_lines(stream: trio.abc.ReceiveStream) -> AsyncIterator[bytes]:
    """Until the stream ends. Blank lines are left out."""
    pending = bytearray()
    with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
        async for data in stream:
            *ends, rest = data.split(b"\n")
            for end in ends:
                line, pending = bytes(pending + end), bytearray()
                if line.strip():
                    yield line
            pending += rest
            if len(pending) > MAX_LINE_BYTES:
                raise ConnectionLostError(f"A message is longer than {MAX_LINE_BYTES // 2**20} MB.")
    if pending.strip():
        yield bytes(pending)


class Connection:
    """`serve` must be running for a request to get its answer.

    Notifications are handled one at a time, so all that came before an answer have been handled when it is returned.
    Their handlers must therefore make no request. Requests are handled side by side.
    """

    def __init__(self, incoming: trio.abc.ReceiveStream, outgoing: trio.abc.SendStream, handlers: Handlers) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._handlers = {method.name: (method, handler) for method, handler in handlers.items()}
        self._ids = count(1)
        self._waiting: dict[int | str | None, trio.MemorySendChannel[_Message]] = {}
        self._unsent = trio.open_memory_channel[bytes](float("inf"))
        self._is_closed = False

    async def serve(self) -> None:
        """Until the other end closes. Handlers that are still at work are then cancelled."""
        try:
            async with task_group() as writer:
                writer.start_soon(self._write)
                async with task_group() as handlers:
                    async for line in read_lines(self._incoming):
                        await self._receive(line, handlers)
                    await trio.lowlevel.checkpoint()
                    handlers.cancel_scope.cancel()
                self._unsent[0].close()
                writer.cancel_scope.relative_deadline = 1
        finally:
            self._is_closed = True
            for waiter in self._waiting.values():
                waiter.close()

    async def request(self, method: Method[P, R], params: P) -> R:
        """Raises `RpcError` or `ConnectionLostError`."""
        assert method.result
        number = next(self._ids)
        self._waiting[number], answers = trio.open_memory_channel[_Message](1)
        try:
            if self._is_closed:
                raise trio.EndOfChannel
            self._send(id=number, method=method.name, params=params)
            answer = await answers.receive()
            match answer.error:
                case {"code": int(code), "message": str(message)}:
                    raise RpcError(code, message, answer.error.get("data"))
                case flawed if flawed is not None:
                    raise RpcError(INTERNAL_ERROR, str(flawed))
            return msgspec.convert(answer.result or {}, method.result)
        except trio.EndOfChannel:
            raise ConnectionLostError(f"The connection closed before {method.name} was answered.") from None
        except msgspec.ValidationError as error:
            raise RpcError(INTERNAL_ERROR, f"The answer to {method.name} does not fit the protocol: {error}") from error
        finally:
            del self._waiting[number]

    def notify(self, method: Method[P, None], params: P) -> None:
        self._send(method=method.name, params=params)

    def _send(self, **fields: object) -> None:
        """One task writes, so a sender that is cancelled never leaves half a line."""
        with suppress(trio.ClosedResourceError):
            self._unsent[0].send_nowait(msgspec.json.encode({"jsonrpc": "2.0", **fields}) + b"\n")

    async def _write(self) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for line in self._unsent[1]:
                await self._outgoing.send_all(line)

    async def _receive(self, line: bytes, nursery: trio.Nursery) -> None:
        try:
            message = decode(line, _Message)
        except ValueError as error:
            if line.lstrip().startswith(b"{"):  # Anything else is a banner or a log line.
                self._send(id=None, error=_Error(PARSE_ERROR, str(error)))
            return
        if message.method is None:
            if waiter := self._waiting.get(message.id):
                with suppress(trio.WouldBlock):  # A second answer.
                    waiter.send_nowait(message)
        elif message.id is None:
            with suppress(RpcError):  # The protocol grows by notifications that a peer may ignore.
                await self._handle(message)
        else:
            nursery.start_soon(self._answer, message)

    async def _answer(self, request: _Message) -> None:
        try:
            self._send(id=request.id, result=await self._handle(request))
        except RpcError as error:
            self._send(id=request.id, error=_Error(error.code, str(error), error.data))

    async def _handle(self, message: _Message) -> object:
        if message.method not in self._handlers:
            raise RpcError(METHOD_NOT_FOUND, f"There is no method {message.method}.")
        method, handler = self._handlers[message.method]
        try:
            params = msgspec.convert(message.params or {}, method.params)
        except msgspec.ValidationError as error:
            raise RpcError(INVALID_PARAMS, f"The parameters do not fit {method.name}: {error}") from error
        return await handler(params)
