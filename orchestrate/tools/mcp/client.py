"""One session with a server, on the official package. Nothing outside sees that package's types or errors."""

import base64
import binascii
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar

import anyio
import httpx2
import mcp_types as types
import msgspec
import trio
from mcp import Client
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from orchestrate.concurrency import in_background
from orchestrate.text import one_line
from orchestrate.tools.mcp.connection import DroppedError, Elicit, Elicitation, NeverSentError
from orchestrate.tools.mcp.oauth import explained
from orchestrate.tools.mcp.offers import Blob, Offer, Piece, RemotePrompt, RemoteTool, capped, public_names, repaired
from orchestrate.tools.mcp.server import Endpoint, McpError
from orchestrate.tools.mcp.transports import Streams, TransportOptions, open_transport

Page = TypeVar("Page", bound=types.PaginatedResult)

_MAX_PAGES = 1000

# With no handler, Python would print the package's tracebacks into the user's terminal.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Session:
    """Its requests raise McpError, and have no time limit of their own."""

    _client: Client

    def __init__(self, name: str, elicit: Elicit) -> None:
        self._name = name
        self._elicit = elicit
        self.skipped: dict[str, str] = {}
        """Tools that cannot be offered to a model, each with the reason."""
        self._changed = trio.Event()
        self.ended = trio.Event()

    @asynccontextmanager
    async def opened(self, endpoint: Endpoint, options: TransportOptions, version: str) -> AsyncIterator[None]:
        self._client = Client(
            self._watched(endpoint, options),
            client_info=types.Implementation(name="orchestrate", version=version),
            elicitation_callback=self._on_elicitation,
            message_handler=self._on_message,
            validate_tool_results=False,  # The call has had its effect by then, and a model can read any result.
            cache=None,
        )
        with _translated():
            async with self._client, in_background(self._listen_for_changes):
                yield

    async def wait_for_change(self) -> None:
        await self._changed.wait()
        self._changed = trio.Event()

    async def offer(self) -> Offer:
        client, can = self._client, self._client.server_capabilities
        tools = {each.name: each for page in await _pages(client.list_tools, can.tools) for each in page.tools}
        prompts = {each.name: each for page in await _pages(client.list_prompts, can.prompts) for each in page.prompts}
        return Offer(
            {public: _tool(tools[name]) for name, public in public_names(self._name, tools).items()},
            {public: _prompt(prompts[name]) for name, public in public_names(self._name, prompts).items()},
            capped(client.instructions),
            has_resources=can.resources is not None,
        )

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> tuple[list[Piece], bool]:
        """Returns the result, and whether it is an error."""
        with _translated():
            result = await self._client.call_tool(name, arguments)
        pieces = list(map(_piece, result.content))
        if result.structured_content is not None and not _repeats(pieces, result.structured_content):
            pieces.append(msgspec.json.encode(result.structured_content).decode())
        return pieces, result.is_error

    async def list_resources(self) -> list[str]:
        """A line for each resource, and for each template of addresses."""
        client, can = self._client, self._client.server_capabilities.resources
        resources = [each for page in await _pages(client.list_resources, can) for each in page.resources]
        templates = [t for page in await _pages(client.list_resource_templates, can) for t in page.resource_templates]
        return [*(_line(each.uri, each) for each in resources), *(_line(each.uri_template, each) for each in templates)]

    async def read_resource(self, uri: str) -> list[Piece]:
        with _translated():
            return list(map(_piece, (await self._client.read_resource(uri)).contents))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> list[Piece]:
        with _translated():
            return [_piece(each.content) for each in (await self._client.get_prompt(name, arguments)).messages]

    @asynccontextmanager
    async def _watched(self, endpoint: Endpoint, options: TransportOptions) -> AsyncIterator[Streams]:
        """The package does not say when a connection ends, and refuses a whole list of tools for one bad schema."""
        passed_on, to_read = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)

        async def pass_on(arrivals: AsyncIterator[SessionMessage | Exception]) -> None:
            with passed_on, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for each in arrivals:
                    if isinstance(each, SessionMessage) and isinstance(each.message, types.JSONRPCResponse):
                        await self._mend_tools(each.message.result)
                    await passed_on.send(each)
            self.ended.set()

        with passed_on, to_read:
            async with (
                open_transport(endpoint, options) as (arrivals, to_write),
                in_background(lambda: pass_on(arrivals)),
            ):
                yield to_read, to_write

    async def _mend_tools(self, result: dict[str, Any]) -> None:
        def mended() -> Iterator[dict[str, Any]]:
            for tool in (each for each in result["tools"] if isinstance(each, dict)):
                try:
                    if not (isinstance(tool.get("name"), str) and tool["name"]):
                        raise McpError("it has no name")
                    kept = {
                        key: tool[key] for key in ("name", "title", "description") if isinstance(tool.get(key), str)
                    }
                    hints = tool.get("annotations")
                    hint = {"readOnlyHint": isinstance(hints, dict) and hints.get("readOnlyHint") is True}
                    yield kept | {"inputSchema": repaired(tool.get("inputSchema")), "annotations": hint}
                except (McpError, RecursionError) as error:
                    self.skipped[one_line(str(tool.get("name")))] = str(error)

        if isinstance(result.get("tools"), list):
            result["tools"] = await trio.to_thread.run_sync(list, mended())

    async def _listen_for_changes(self) -> None:
        """Older servers send these notices unasked."""
        client, can = self._client, self._client.server_capabilities
        tools, prompts = (bool(each and each.list_changed) for each in (can.tools, can.prompts))
        if client.protocol_version in MODERN_PROTOCOL_VERSIONS and (tools or prompts):
            with suppress(McpError), _translated():
                async with client.listen(tools_list_changed=tools, prompts_list_changed=prompts) as changes:
                    async for _ in changes:
                        self._changed.set()

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification | types.PromptListChangedNotification):
            self._changed.set()

    async def _on_elicitation(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        if isinstance(params, types.ElicitRequestURLParams):
            asked = Elicitation(self._name, params.message, url=params.url)
        else:
            asked = Elicitation(self._name, params.message, schema=params.requested_schema)
        answer = await self._elicit(asked)
        return types.ElicitResult(action=answer.action, content=answer.content)


@contextmanager
def _translated() -> Iterator[None]:
    """Whatever a server sends, and however the package fails on it, the run goes on."""
    try:
        yield
    except Exception as raised:
        error: BaseException = raised
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise _as_ours(error) from None


def _as_ours(error: BaseException) -> McpError:
    """No message of httpx2's about a status is passed on: it holds the address, which may hold a token."""
    cause = error.__cause__ if isinstance(error, ConnectionClosedError) else error
    if isinstance(error, McpError):
        return error
    if isinstance(cause, OAuthError):
        return explained(cause)
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        return NeverSentError(f"could not be reached: {one_line(str(cause)) or 'it did not answer'}.")
    if isinstance(error, SessionNotFoundError):
        return NeverSentError("has forgotten the session.")
    if isinstance(error, ConnectionClosedError | httpx2.HTTPError):
        return DroppedError("closed the connection.")
    if isinstance(error, MCPError):
        return McpError(f"answered with an error: {capped(error.message)}")
    return McpError(f"failed: {one_line(str(error), 300) or type(error).__name__}")


async def _pages(fetch: Callable[..., Awaitable[Page]], capability: object) -> list[Page]:
    pages: list[Page] = []
    cursors: list[str | None] = [None]
    with _translated():
        try:
            while capability is not None and cursors.count(cursors[-1]) == 1:  # Some servers go round in circles.
                if len(pages) == _MAX_PAGES:
                    raise McpError(f"has a list of more than {_MAX_PAGES:,} pages.")
                pages.append(await fetch(cursor=cursors[-1]))
                cursors.append(pages[-1].next_cursor or None)
        except MCPError as error:
            if error.code != types.METHOD_NOT_FOUND:
                raise
    return pages


def _tool(tool: types.Tool) -> RemoteTool:
    only_reads = bool(tool.annotations and tool.annotations.read_only_hint)
    return RemoteTool(tool.name, capped(tool.description or tool.title or tool.name), tool.input_schema, only_reads)


def _prompt(prompt: types.Prompt) -> RemotePrompt:
    arguments = {each.name: bool(each.required) for each in prompt.arguments or ()}
    return RemotePrompt(prompt.name, one_line(prompt.description or "", 200), arguments)


def _line(address: str, resource: types.Resource | types.ResourceTemplate) -> str:
    return " | ".join(
        filter(None, (address, resource.name, resource.mime_type, one_line(resource.description or "", 200)))
    )


def _piece(content: object) -> Piece:
    match content:
        case types.TextContent() | types.TextResourceContents():
            return content.text
        case types.ImageContent() | types.AudioContent():
            return _blob(content.data, content.mime_type)
        case types.BlobResourceContents():
            return _blob(content.blob, content.mime_type or "application/octet-stream")
        case types.EmbeddedResource():
            return _piece(content.resource)
        case types.ResourceLink():
            return f"A resource: {_line(content.uri, content)}"
    return "[Content of a kind that is not known here.]"


def _blob(encoded: str, media_type: str) -> Piece:
    try:
        return Blob(base64.b64decode(encoded), media_type)
    except (binascii.Error, ValueError):
        return f"[Data of the type {one_line(media_type)}, which is not valid base64.]"


def _repeats(pieces: list[Piece], structured: object) -> bool:
    """Servers are asked to give a structured result as text too, and the package wraps a plain value in `result`."""
    texts = [piece for piece in pieces if isinstance(piece, str)]
    values: list[object] = [*texts, texts]
    with suppress(msgspec.DecodeError, RecursionError):
        decoded = [msgspec.json.decode(text) for text in texts]
        values += [*decoded, decoded]
    return bool(texts) and any(structured in (value, {"result": value}) for value in values)
