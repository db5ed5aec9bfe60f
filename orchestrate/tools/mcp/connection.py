"""Connections to MCP servers, which all agents in a process share. One that drops is made again when needed."""

import math
import shlex
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import trio

from orchestrate.concurrency import race
from orchestrate.text import listing
from orchestrate.tools.mcp.offers import Offer
from orchestrate.tools.mcp.reading import ReadTables, endpoint_of, tables_in_json
from orchestrate.tools.mcp.server import Endpoint, McpError, Server

if TYPE_CHECKING:
    from orchestrate.tools.mcp.client import Session

T = TypeVar("T")
State = Literal["pending", "connected", "failed"]
Action = Literal["accept", "decline", "cancel"]

_PATIENCE_SECONDS = 10
"""How long a server that is starting can hold up an agent. Its tools are added whenever it is ready."""
_UNKNOWN_OUTCOME = "Whether the call had its effect is unknown. Check that before you repeat it."


class DroppedError(McpError):
    """The connection was lost, perhaps after the server had acted."""


class NeverSentError(DroppedError):
    """The server cannot have acted."""


class NeedsLoginError(NeverSentError):
    pass


@dataclass(frozen=True)
class Elicitation:
    """A server's question to the user: a form to fill in, or an address to visit."""

    server: str
    message: str
    schema: dict[str, Any] | None = None
    url: str | None = None


@dataclass(frozen=True)
class Elicited:
    action: Action
    content: dict[str, Any] | None = None


Elicit = Callable[[Elicitation], Awaitable[Elicited]]


@dataclass(frozen=True)
class Setting:
    directory: Path
    """Where a process starts."""
    environment: Mapping[str, str]
    """What a process inherits. It holds no provider's key."""
    variables: Mapping[str, str]
    """What `${VAR}` may stand for."""
    log: Path
    version: str
    """The version of orchestrate, which is sent to the server."""
    start_seconds: float
    call_seconds: float
    warn: Callable[[str], Awaitable[None]]
    on_change: Callable[["Connection"], Awaitable[None]]
    tables_in: ReadTables = tables_in_json
    """Reads the file that the server came from."""
    project: Path | None = None
    """The project's folder, if that is not `directory`."""
    logins: Path | None = None
    """The folder that holds the tokens of `orchestrate mcp login`."""


@dataclass(eq=False)
class _Request:
    elicit: Elicit | None
    seconds: float
    clock: trio.CancelScope
    ended: trio.Event = field(default_factory=trio.Event)


_own_request: ContextVar[_Request | None] = ContextVar("request", default=None)


class Connection:
    def __init__(self, server: Server, setting: Setting) -> None:
        self.server = server
        self.state: State = "pending"
        self.problem = ""
        self.offer = Offer({}, {})
        """The tools and prompts that the server last listed. They are kept when the connection drops."""
        self._setting = setting
        self._call_seconds = setting.call_seconds
        self._session: Session | None = None
        self._trouble = ""
        self._is_relisting = trio.Lock()
        self._began = trio.Event()
        self._patient_until = math.inf
        self._settled = trio.Event()
        self._needed = trio.Event()
        self._requests: list[_Request] = []

    async def keep(self) -> None:
        """Runs until it is cancelled, which ends the server's process."""
        await trio.to_thread.run_sync(import_module, "orchestrate.tools.mcp.client", abandon_on_cancel=True)
        self._patient_until = trio.current_time() + _PATIENCE_SECONDS
        self._began.set()
        while True:
            self._trouble = ""
            try:
                await self._stay_connected()
            except NeedsLoginError as error:
                self.problem = f"{error} {self._how_to_log_in}"
            except McpError as error:
                self.problem = self._trouble or str(error)
            was_connected, self.state, self._needed = self.state == "connected", "failed", trio.Event()
            self._unsettle()  # Nobody may ask for another try until this one has been reported.
            outlook = " It will be connected again when it is needed." if was_connected else ""
            await self._setting.warn(f"The MCP server {self.server.name} {self.problem}{outlook}")
            await self._setting.on_change(self)
            self._settled.set()
            await self._needed.wait()

    async def wait_a_while(self) -> None:
        await self._began.wait()
        with trio.move_on_after(1) if self.state == "connected" else trio.move_on_at(self._patient_until):
            await self.settled()

    async def settled(self) -> None:
        """Wait until it has connected or failed, and until a change that it has announced is known."""
        await self._settled.wait()
        async with self._is_relisting:
            pass

    async def connect(self) -> "Session":
        """Tries once more if it has failed."""
        if self._session and self._session.ended.is_set():
            self._unsettle()
        is_being_tried = self.state == "pending"
        await self._settled.wait()
        if not is_being_tried and self.state == "failed" and self._settled.is_set():
            self.state, self._settled = "pending", trio.Event()
            self._needed.set()
        await self._settled.wait()
        if self._session is None:
            raise NeverSentError(self.problem)
        return self._session

    async def request(self, send: Callable[["Session"], Awaitable[T]], elicit: Elicit | None = None) -> T:
        """It is sent a second time only if the first cannot have arrived. Raises McpError."""
        session = await self.connect()
        try:
            return await self._send(session, send, elicit)
        except NeverSentError:
            return await self._send(await self.connect(), send, elicit)

    async def _send(self, session: "Session", send: Callable[["Session"], Awaitable[T]], elicit: Elicit | None) -> T:
        request = _Request(elicit, self._call_seconds, trio.move_on_after(self._call_seconds))
        self._requests.append(request)
        token = _own_request.set(request)
        try:
            with request.clock:
                return await send(session)
        except DroppedError as error:
            session.ended.set()
            if isinstance(error, NeverSentError):
                raise
            raise DroppedError(f"{self._trouble or error}\n{_UNKNOWN_OUTCOME}") from error
        finally:
            _own_request.reset(token)
            self._requests.remove(request)
            request.ended.set()
        raise McpError(
            f"gave no answer in {request.seconds:g} s (its `timeout`, or MCP_TOOL_TIMEOUT). {_UNKNOWN_OUTCOME}"
        )

    @property
    def _how_to_log_in(self) -> str:
        return f"To log in: orchestrate mcp login {shlex.quote(self.server.name)}"

    def _unsettle(self) -> None:
        if self._settled.is_set():
            self._settled = trio.Event()

    async def _stay_connected(self) -> None:
        from orchestrate.tools.mcp.client import Session
        from orchestrate.tools.mcp.transports import TransportOptions

        setting, endpoint = self._setting, await self._endpoint()
        options = TransportOptions(
            setting.directory, setting.environment, setting.log, self._note_trouble, setting.logins, self._how_to_log_in
        )
        session = Session(self.server.name, self._elicit)
        try:
            with trio.move_on_after(setting.start_seconds) as starting:
                async with session.opened(endpoint, options, setting.version):
                    self.offer = await session.offer()
                    starting.deadline = math.inf
                    self._session, self.state, self.problem, self._trouble = session, "connected", "", ""
                    await self._report(session)
                    self._settled.set()
                    await race(session.ended.wait, lambda: self._follow_changes(session))
                    raise DroppedError("closed the connection.")
        finally:
            self._session = None
        self._trouble = ""
        raise McpError(f"did not answer in {setting.start_seconds:g} s. If it needs longer, raise MCP_TIMEOUT.")

    async def _endpoint(self) -> Endpoint:
        written = await trio.to_thread.run_sync(endpoint_of, self.server, self._setting.tables_in)
        endpoint, unset = written.expanded(self._setting.variables)
        if unset:
            await self._setting.warn(
                f"The MCP server {self.server.name} wants {listing(unset)}, which is not set for it."
            )
        self._call_seconds = endpoint.call_seconds or self._setting.call_seconds
        return endpoint.naming(self._setting.project) if self._setting.project else endpoint

    async def _follow_changes(self, session: "Session") -> None:
        while True:
            await session.wait_for_change()
            async with self._is_relisting:
                with trio.move_on_after(self._setting.start_seconds):
                    self.offer = await session.offer()
            await self._report(session)

    async def _report(self, session: "Session") -> None:
        for tool, reason in session.skipped.items():
            await self._setting.warn(f"The tool {tool} of the MCP server {self.server.name} is left out: {reason}.")
        await self._setting.on_change(self)

    def _note_trouble(self, trouble: str) -> None:
        self._trouble = trouble

    async def _elicit(self, asked: Elicitation) -> Elicited:
        """Older servers do not say which request a question belongs to. Then it is taken for the latest's."""
        request = _own_request.get() or next(reversed(self._requests), None)
        if request is None or request.elicit is None:
            return Elicited("decline")

        async def is_given_up() -> Elicited:
            await request.ended.wait()
            return Elicited("cancel")

        request.clock.deadline, elicit = math.inf, request.elicit  # The limit is on the server, and not on the user.
        try:
            return await race(lambda: elicit(asked), is_given_up)
        finally:
            request.clock.deadline = trio.current_time() + request.seconds


class Pool:
    """The connections of one process. None is made until an agent or a hook needs it."""

    def __init__(self, nursery: trio.Nursery, setting_for: Callable[[Server], Setting]) -> None:
        self._nursery = nursery
        self._setting_for = setting_for
        self._connections: dict[str, Connection] = {}
        """By the keys of their servers."""

    def start(self, server: Server) -> Connection:
        if server.key not in self._connections:
            self._connections[server.key] = connection = Connection(server, self._setting_for(server))
            self._nursery.start_soon(connection.keep)
        return self._connections[server.key]

    async def ready(self, servers: Iterable[Server]) -> list[Connection]:
        """Connect to the servers side by side. Some may have failed, or be slow and still pending."""
        connections = list(map(self.start, servers))
        for each in connections:
            await each.wait_a_while()
        return connections
