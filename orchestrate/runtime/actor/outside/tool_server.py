"""Serves an actor's own team tools over MCP. The calls run in the actor's process, under its name and permissions."""

import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import msgspec
import trio

from orchestrate import __version__
from orchestrate.acp.rpc import Connection, ConnectionLostError, Handlers, Method
from orchestrate.acp.schema import Empty, McpServer, NamedValue, Wire
from orchestrate.concurrency import in_background
from orchestrate.models.messages import ToolResult
from orchestrate.runtime.actor.outside import relay
from orchestrate.tools.contract import AnyTool
from orchestrate.tools.schema import schema_of

SERVER = "orchestrate"
TEAM_TOOLS = ("Diff", "SendMessage", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "TeamNote", "Verdict")

_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")


class _Hello(Wire, frozen=True):
    protocol_version: str


class _Call(msgspec.Struct):
    name: str
    arguments: dict[str, Any] | None = None


@asynccontextmanager
async def serving(
    tools: Sequence[AnyTool], call: Callable[[str, dict[str, Any]], Awaitable[ToolResult]], *, only_once: bool
) -> AsyncIterator[McpServer]:
    """Other agents share the machine's network, so a connection must begin with a token that only this one gets.

    Its commands can read the token too. With `only_once` it is spent on the agent's own connection.
    """
    token, is_spent = secrets.token_hex(32), False

    async def initialize(hello: _Hello) -> object:
        return {
            "protocolVersion": hello.protocol_version if hello.protocol_version in _VERSIONS else _VERSIONS[-1],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": SERVER, "version": __version__},
        }

    async def ping(_: Empty) -> object:
        return {}

    async def list_tools(_: Empty) -> object:
        schemas = map(schema_of, tools)
        return {
            "tools": [{"name": s.name, "description": s.description, "inputSchema": s.input_schema} for s in schemas]
        }

    async def call_tool(given: _Call) -> object:
        result = await call(given.name, given.arguments or {})
        return {"content": [{"type": "text", "text": result.text}], "isError": result.is_error}

    handlers: Handlers = {
        Method("initialize", _Hello): initialize,
        Method("ping", Empty): ping,
        Method("tools/list", Empty): list_tools,
        Method("tools/call", _Call): call_tool,
    }

    async def serve(stream: trio.SocketStream) -> None:
        nonlocal is_spent
        with suppress(trio.BrokenResourceError, ConnectionLostError):
            shown = b""
            while len(shown) < len(token) and (more := await stream.receive_some(len(token) - len(shown))):
                shown += more
            if secrets.compare_digest(shown, token.encode()) and not is_spent:
                is_spent = only_once
                await Connection(stream, stream, handlers).serve()

    async with in_background() as nursery:
        (listener,) = await nursery.start(partial(trio.serve_tcp, serve, 0, host="127.0.0.1"))
        arguments = ["-I", "-S", relay.__file__, str(listener.socket.getsockname()[1])]
        yield McpServer(SERVER, sys.executable, arguments, [NamedValue(relay.TOKEN_VARIABLE, token)])
