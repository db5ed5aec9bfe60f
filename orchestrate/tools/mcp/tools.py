"""A server's tools and resources, as tools of ours."""

import hashlib
import mimetypes
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec
import trio
from msgspec import Meta

from orchestrate.models.messages import Content, Image, Text, ToolResult
from orchestrate.text import did_you_mean, listing, one_line
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing
from orchestrate.tools.mcp.connection import Connection, Elicit
from orchestrate.tools.mcp.offers import Piece, RemoteTool
from orchestrate.tools.mcp.server import McpError
from orchestrate.tools.pictures import is_picture, picture_of

if TYPE_CHECKING:
    from orchestrate.tools.mcp.client import Session

T = TypeVar("T")

LIST_RESOURCES = "ListMcpResources"
READ_RESOURCE = "ReadMcpResource"
_MOST_PICTURES = 10


class ListArguments(Arguments):
    server: Annotated[str | None, Meta(description="Only this one")] = None


class ReadArguments(Arguments):
    server: str
    uri: str


def as_tool(
    name: str, remote: RemoteTool, connection: Connection, elicit: Elicit, before_change: Callable[[], Awaitable[None]]
) -> AnyTool:
    async def run(arguments: dict[str, Any], call: Call) -> Content:
        if not remote.claims_to_only_read:
            await before_change()
        pieces, is_error = await asked(connection, lambda session: session.call_tool(remote.name, arguments), elicit)
        content = await _content(pieces, call)
        if is_error:
            raise ToolError(ToolResult("", content).text)
        return content

    return Tool(
        name=name,
        description=remote.description,
        arguments=dict,
        schema=remote.schema,
        run=run,
        access=touches_nothing,  # The gate knows such a tool by its name, and asks.
        summary=lambda arguments: msgspec.json.encode(arguments).decode() if arguments else "",
        # Not `read_only`: on a server's word alone, no call starts early or is repeated after a crash.
        delegates=remote.claims_to_only_read,
        changes_any_file=not remote.claims_to_only_read,
    )


def resource_tools(connections: Sequence[Connection], elicit: Elicit) -> list[AnyTool]:
    if not connections:
        return []
    return [
        Tool(
            name=LIST_RESOURCES,
            description="List the documents and data that MCP servers offer, and templates for more such addresses.",
            arguments=ListArguments,
            run=partial(_list_resources, connections),
            access=touches_nothing,
            summary=lambda arguments: arguments.server or "",
            read_only=True,
            deferred=True,
        ),
        Tool(
            name=READ_RESOURCE,
            description="Read a resource of an MCP server, by its address.",
            arguments=ReadArguments,
            run=partial(_read_resource, connections, elicit),
            access=touches_nothing,
            summary=lambda arguments: f"{arguments.server} {arguments.uri}",
            read_only=True,
            deferred=True,
        ),
    ]


async def asked(connection: Connection, send: Callable[["Session"], Awaitable[T]], elicit: Elicit | None = None) -> T:
    """Send a request, and turn a failure into a `ToolError` that names the server."""
    try:
        return await connection.request(send, elicit)
    except McpError as error:
        raise ToolError(f"The MCP server {connection.server.name} {error}") from error


def only_text(pieces: Sequence[Piece]) -> str:
    return "\n\n".join(each if isinstance(each, str) else f"[Left out: {one_line(each.media_type)}]" for each in pieces)


async def _list_resources(connections: Sequence[Connection], arguments: ListArguments, _call: Call) -> str:
    sections = []
    for each in [_named(connections, arguments.server)] if arguments.server else connections:
        try:
            lines = await asked(each, lambda session: session.list_resources())
        except ToolError as error:
            lines = [str(error)]
        sections.append("\n".join([f"Server {each.server.name}:", *(lines or ["(none)"])]))
    return "\n\n".join(sections)


async def _read_resource(
    connections: Sequence[Connection], elicit: Elicit, given: ReadArguments, call: Call
) -> Content:
    pieces = await asked(_named(connections, given.server), lambda session: session.read_resource(given.uri), elicit)
    return await _content(pieces, call)


def _named(connections: Sequence[Connection], name: str) -> Connection:
    by_name = {each.server.name: each for each in connections}
    if name not in by_name:
        raise ToolError(f"No server {name!r} has resources.{did_you_mean(name, by_name)} These do: {listing(by_name)}.")
    return by_name[name]


async def _content(pieces: Sequence[Piece], call: Call) -> Content:
    """An image is shown. Any other data goes to a file."""
    parts: list[Text | Image] = []
    for piece in pieces:
        if isinstance(piece, str):
            parts.append(Text(piece))
            continue
        if is_picture(piece.data) and sum(isinstance(part, Image) for part in parts) < _MOST_PICTURES:
            with suppress(ToolError):
                parts.append((await trio.to_thread.run_sync(picture_of, piece.data, "It"))[0])
                continue
        suffix = mimetypes.guess_extension(piece.media_type) or ".bin"
        file = trio.Path(call.workspace.outputs, f"mcp-{hashlib.sha256(piece.data).hexdigest()[:16]}{suffix}")
        await file.parent.mkdir(parents=True, exist_ok=True)
        await file.write_bytes(piece.data)
        parts.append(Text(f"[{len(piece.data):,} bytes of {one_line(piece.media_type)} are in {file}]"))
    if any(isinstance(part, Image) for part in parts):
        return tuple(parts)
    return ToolResult("", tuple(parts)).text.strip("\n") or "(no output)"
