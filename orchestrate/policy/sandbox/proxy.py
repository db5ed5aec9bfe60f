"""The way out of an agent's network: an HTTP proxy with an allow-list, and forwarded ports. Both are trio tasks."""

import base64
import re
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Self
from urllib.parse import SplitResult, unquote, urlsplit

import trio

from orchestrate.network.proxies import parse_proxy
from orchestrate.network.socks import open_tunnel
from orchestrate.policy.domains import AllowList, Endpoint
from orchestrate.policy.routes import NoRouteError, Route, route_to

Connect = Callable[[str, int], Awaitable[trio.SocketStream]]
AskHost = Callable[[Endpoint], Awaitable[bool]]
"""Whether a host that is not listed may be reached all the same."""

_MAX_HEAD_BYTES = 65_536
_MAX_CONNECTIONS = 256
_MAX_REFUSALS = 10
_CONNECT_SECONDS = 30
_REQUEST_LINE = re.compile(r"([A-Z-]+) ([!-~]+) (HTTP/1\.[01])")
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([^\r\n\0]*)", re.ASCII)
_REPLACED_HEADERS = ("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization")
_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)


class _RefusedError(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class _Request:
    method: str
    target: Endpoint
    port: int
    path: str
    version: str
    headers: list[tuple[str, str]]

    @classmethod
    def parse(cls, head: bytes) -> Self:
        """Raises ValueError. h11 is not used because it refuses an HTTP/1.1 CONNECT that has no Host header."""
        first, *rest = head.decode("latin-1").split("\r\n")
        line, headers = _REQUEST_LINE.fullmatch(first), [_HEADER.fullmatch(each) for each in rest]
        if not line or not all(headers):
            raise ValueError(first)
        method, address, version = line.groups()
        url = urlsplit(f"//{address}" if method == "CONNECT" else address)
        if method != "CONNECT" and url.scheme != "http":
            raise ValueError(address)
        named = Endpoint.parse(url.netloc)
        port = named.port or (443 if method == "CONNECT" else 80)
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        return cls(method, Endpoint(named.host, port), port, path, version, [(h[1], h[2]) for h in headers if h])

    def values(self, name: str) -> list[str]:
        return [value.strip() for key, value in self.headers if key.lower() == name]

    def head(self, *, for_proxy: bool, extra: list[str]) -> bytes:
        """Written afresh, so that whoever reads it next is sent to the host that was judged."""
        host = str(self.target).removesuffix(":80")
        if self.method == "CONNECT":
            lines = [f"CONNECT {self.target} HTTP/1.1", f"Host: {self.target}"]
        else:
            lines = [f"{self.method} {f'http://{host}' if for_proxy else ''}{self.path} {self.version}"]
            lines += [f"Host: {host}", f"Connection: {'Upgrade' if self.values('upgrade') else 'close'}"]
            lines += [f"{name}: {value}" for name, value in self.headers if name.lower() not in _REPLACED_HEADERS]
        return "\r\n".join([*lines, *extra, "", ""]).encode("latin-1")


class Proxy:
    def __init__(self, allow_list: AllowList, environment: Mapping[str, str], inside: Connect | None = None) -> None:
        """`environment` may name the user's own proxy. `inside` reaches the agent's own loopback."""
        self.reached: set[Endpoint] = set()
        self._allow_list = allow_list
        self._environment = environment
        self._inside = inside
        self._records: dict[object, list[str]] = {}
        self._askers: dict[object, AskHost] = {}
        self._connections = trio.Semaphore(_MAX_CONNECTIONS)

    @contextmanager
    def recording(self, ask: AskHost | None = None) -> Iterator[list[str]]:
        """The reasons for what is refused during the block. A client seldom shows the body of a proxy's answer."""
        key = object()
        if ask:
            self._askers[key] = ask
        try:
            yield self._records.setdefault(key, [])
        finally:
            del self._records[key]
            self._askers.pop(key, None)

    async def serve(self, listener: socket.socket, forwarded_port: int | None = None) -> None:
        """Until cancelled. Speaks HTTP, unless it is to pass all on to a port of the host."""
        with trio.socket.from_stdlib_socket(listener) as listening:
            async with trio.open_nursery() as nursery:
                while True:
                    await self._connections.acquire()
                    try:
                        nursery.start_soon(self._see_out, await trio.SocketListener(listening).accept(), forwarded_port)
                    except OSError:  # Out of descriptors, for now.
                        self._connections.release()
                        await trio.sleep(0.1)

    async def _see_out(self, client: trio.SocketStream, forwarded_port: int | None) -> None:
        try:
            with client.socket, suppress(*_BROKEN):
                await (self._forward(client, forwarded_port) if forwarded_port else self._answer(client))
        finally:
            self._connections.release()

    async def _forward(self, client: trio.SocketStream, port: int) -> None:
        try:
            server = await _connect_to_any(["127.0.0.1", "::1"], Endpoint("localhost", port), port)
        except _RefusedError:
            self._record(f"Port {port} is forwarded to the user's machine, but nothing listens on it there.")
        else:
            await _relay(client, server)

    async def _answer(self, client: trio.SocketStream) -> None:
        try:
            head, early = await _read_head(client)
            try:
                request = _Request.parse(head)
            except ValueError:
                raise _RefusedError(HTTPStatus.BAD_REQUEST, "The proxy takes only CONNECT and http:// URLs.") from None
            await self._carry_out(request, client, early)
        except _RefusedError as refusal:
            self._record(str(refusal))
            body = f"Refused by the sandbox: {refusal}\n".encode()
            status = f"HTTP/1.1 {refusal.status.value} {refusal.status.phrase}"
            await client.send_all(
                f"{status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body
            )
            await client.send_eof()
            with trio.move_on_after(1):  # Closing with a body unread would reset the connection, and lose the answer.
                async for _ in client:
                    pass

    async def _carry_out(self, request: _Request, client: trio.SocketStream, early: bytes) -> None:
        server = await self._own_server(request)
        if not server:
            route = await self._judge(request)
            if route.proxy:
                self.reached.add(request.target)
                return await _pass_upstream(route.proxy, request, client, early)
            server = await _connect_to_any([*map(str, route.addresses)], request.target, request.port)
            self.reached.add(request.target)
        return await _relay_request(request, client, server, early)

    async def _own_server(self, request: _Request) -> trio.SocketStream | None:
        if self._inside and request.target.host in ("localhost", "127.0.0.1"):
            with suppress(OSError):
                return await self._inside("127.0.0.1", request.port)
        return None

    async def _judge(self, request: _Request) -> Route:
        allow_list, target = self._allow_list, request.target
        if reason := allow_list.refuse_name(target):
            if not await self._is_granted(target):
                raise _RefusedError(HTTPStatus.FORBIDDEN, reason)
            allow_list = allow_list.allowing(target)
        find = partial(route_to, target, environment=self._environment, is_tunnel=request.method == "CONNECT")
        try:
            try:
                return await find(allow_list)
            except NoRouteError as error:
                if not (error.address and await self._is_granted(private := Endpoint(str(error.address), target.port))):
                    raise
                return await find(allow_list.allowing(private))
        except NoRouteError as error:
            raise _RefusedError(
                HTTPStatus.FORBIDDEN if error.is_forbidden else HTTPStatus.BAD_GATEWAY, str(error)
            ) from None

    async def _is_granted(self, target: Endpoint) -> bool:
        """An agent's commands share the proxy, so the connection is put down to the one that started last."""
        ask = next(reversed(self._askers.values()), None)
        return ask is not None and not self._allow_list.denies(target) and await ask(target)

    def _record(self, reason: str) -> None:
        for record in self._records.values():
            if reason not in record and len(record) < _MAX_REFUSALS:
                record.append(reason)


async def _read_head(stream: trio.abc.ReceiveStream) -> tuple[bytes, bytes]:
    data = b""
    while b"\r\n\r\n" not in data:
        if len(data) > _MAX_HEAD_BYTES:
            raise _RefusedError(HTTPStatus.BAD_REQUEST, "The request's headers are too long.")
        if not (more := await stream.receive_some()):
            raise trio.BrokenResourceError
        data += more
    head, _, rest = data.partition(b"\r\n\r\n")
    return head, rest


async def _connect_to_any(hosts: list[str], name: Endpoint | str, port: int) -> trio.SocketStream:
    for host in hosts:
        with suppress(OSError, UnicodeError), trio.move_on_after(_CONNECT_SECONDS / min(len(hosts), 6)):
            return await trio.open_tcp_stream(host, port)
    raise _RefusedError(HTTPStatus.BAD_GATEWAY, f"{name} is allowed, but does not answer.")


async def _pass_upstream(proxy: str, request: _Request, client: trio.SocketStream, early: bytes) -> None:
    """Exactly one request gets through, since the user's proxy would take a second one to any host."""
    try:
        url = parse_proxy(proxy)
    except ValueError as error:
        raise _RefusedError(HTTPStatus.BAD_GATEWAY, str(error)) from None
    if url.scheme.startswith("socks"):
        return await _relay_request(request, client, await _through_socks(url, request), early)
    lengths = request.values("content-length") or ["0"]
    if request.values("transfer-encoding") or len(lengths) > 1 or not re.fullmatch("[0-9]{1,18}", lengths[0]):
        raise _RefusedError(HTTPStatus.LENGTH_REQUIRED, "A plain HTTP upload needs a Content-Length here.")
    extra = []
    if url.username:
        login = base64.b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()
        extra = [f"Proxy-Authorization: Basic {login}"]
    connection = await _connect_to_any([url.hostname or ""], "The user's own proxy", url.port or 0)
    with connection.socket:
        server: trio.abc.Stream = connection
        if url.scheme == "https":
            context = ssl.create_default_context()
            server = trio.SSLStream(connection, context, server_hostname=url.hostname, https_compatible=True)
        await server.send_all(request.head(for_proxy=True, extra=extra))
        if request.method != "CONNECT":
            return await _relay(client, server, to_server=early, most=int(lengths[0]))
        answer, rest = await _read_head(server)
        if not re.match(rb"HTTP/1\.[01] 2", answer):
            status = answer.partition(b"\r\n")[0][:80].decode(errors="replace")
            raise _RefusedError(HTTPStatus.BAD_GATEWAY, f"The user's own proxy refused {request.target}: {status}")
        return await _relay(client, server, to_client=b"HTTP/1.1 200 OK\r\n\r\n" + rest, to_server=early)


async def _through_socks(proxy: SplitResult, request: _Request) -> trio.SocketStream:
    """The tunnel leads to the one host that was judged, like a direct connection."""
    server = await _connect_to_any([proxy.hostname or ""], "The user's own proxy", proxy.port or 0)
    with ExitStack() as unless_open:
        unless_open.enter_context(server.socket)
        try:
            with trio.fail_after(_CONNECT_SECONDS):
                await open_tunnel(server, proxy, request.target.host, request.port)
        except (ConnectionError, trio.BrokenResourceError, trio.TooSlowError) as error:
            why = f"The user's own proxy refused {request.target}: {str(error) or 'it gave no answer'}"
            raise _RefusedError(HTTPStatus.BAD_GATEWAY, why) from None
        unless_open.pop_all()
    return server


async def _relay_request(request: _Request, client: trio.SocketStream, server: trio.SocketStream, early: bytes) -> None:
    if request.method == "CONNECT":
        return await _relay(client, server, to_client=b"HTTP/1.1 200 OK\r\n\r\n", to_server=early)
    return await _relay(client, server, to_server=request.head(for_proxy=False, extra=[]) + early)


async def _relay(
    client: trio.SocketStream,
    server: trio.abc.Stream,
    *,
    to_client: bytes = b"",
    to_server: bytes = b"",
    most: int | None = None,
) -> None:
    """Until the server has finished or either side breaks. The server gets `most` bytes at most."""

    async def upload() -> None:
        data, left = to_server, most
        with suppress(*_BROKEN):
            while data or (data := bytes(await client.receive_some())):
                await server.send_all(data[:left])
                data, left = b"", None if left is None else max(0, left - len(data))
            if isinstance(server, trio.SocketStream):
                await server.send_eof()
                return
        nursery.cancel_scope.cancel()

    async with server, trio.open_nursery() as nursery:
        nursery.start_soon(upload)
        with suppress(*_BROKEN):
            await client.send_all(to_client)
            async for data in server:
                await client.send_all(data)
        nursery.cancel_scope.cancel()
