"""The tools, on the official MCP server over stdio."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from orchestrate import __version__
from orchestrate.concurrency import in_background
from orchestrate.errors import OrchestrateError
from orchestrate.mcp_server import board_tools, guest_tools, run_tools
from orchestrate.mcp_server.session import ClientSession
from orchestrate.mcp_server.tool import Client
from orchestrate.text import did_you_mean, well_formed
from orchestrate.tools.schema import schema_of_type

_OFFERS = {offer.name: offer for offer in (*run_tools.OFFERS, *board_tools.OFFERS, *guest_tools.OFFERS)}
_INSTRUCTIONS = (
    "orchestrate runs a team of coding agents on this repository, and lands their checked work on one branch. "
    "To delegate: start_run, then wait_for_news until it has ended. To do a task yourself: claim_task, edit in the "
    "worktree that it names, and submit_task until it has landed. Tasks with the owner 'guest' are kept for you."
)


async def serve_stdio(directory: Path, environment: Mapping[str, str], chosen: Mapping[str, Any]) -> None:
    """Until the client closes its end."""
    async with in_background() as nursery:
        client = Client(ClientSession(directory, environment, chosen, nursery))
        await client.session.limits()  # Bad options are refused now, and not at the first call.

        async def call_tool(_: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
            return await _answer(client, call.name, call.arguments or {})

        server = Server(
            "orchestrate",
            version=__version__,
            instructions=_INSTRUCTIONS,
            on_list_tools=_list_tools,
            on_call_tool=call_tool,
        )
        async with stdio_server() as (requests, replies):
            await server.run(requests, replies, server.create_initialization_options())


async def _list_tools(
    _: ServerRequestContext[Any], _page: types.PaginatedRequestParams | None
) -> types.ListToolsResult:
    tools = [
        types.Tool(
            name=offer.name,
            description=offer.description,
            input_schema=schema_of_type(offer.arguments),
            annotations=types.ToolAnnotations(read_only_hint=offer.read_only),
        )
        for offer in _OFFERS.values()
    ]
    return types.ListToolsResult(tools=tools)


async def _answer(client: Client, name: str, given: dict[str, Any]) -> types.CallToolResult:
    if not (offer := _OFFERS.get(name)):
        return _failure(f"There is no tool {name!r}.{did_you_mean(name, _OFFERS)}")
    try:
        result = await offer.function(client, msgspec.convert(given, offer.arguments, strict=False))
    except msgspec.ValidationError as error:
        return _failure(f"The arguments do not fit {name}: {error}")
    except (OrchestrateError, OSError) as error:
        return _failure(str(error))
    text = msgspec.json.encode(result).decode()
    return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=msgspec.json.decode(text))


def _failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=well_formed(text))], is_error=True)
