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
from orchestrate.text import did_you_mean, well_formed
from orchestrate.tools.schema import schema_of_type

_TOOLS = {tool.name: tool for tool in (*run_tools.TOOLS, *board_tools.TOOLS, *guest_tools.TOOLS)}
_INSTRUCTIONS = (
    "orchestrate runs a team of coding agents on this repository, and lands their checked work on one branch. "
    "To delegate: start_run, then wait_for_news until it has ended. To do a task yourself: claim_task, edit in the "
    "worktree that it names, and submit_task until it has landed. Tasks with the owner 'guest' are kept for you."
)


async def serve_stdio(directory: Path, environment: Mapping[str, str], chosen: Mapping[str, Any]) -> None:
    """Until the client closes its end."""
    async with in_background() as nursery:
        session = ClientSession(directory, environment, chosen, nursery)
        await session.limits()  # Bad options are refused now, and not at the first call.

        async def call_tool(_: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
            return await _answer(session, call.name, call.arguments or {})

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
            name=tool.name,
            description=tool.description,
            input_schema=schema_of_type(tool.arguments),
            annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
        )
        for tool in _TOOLS.values()
    ]
    return types.ListToolsResult(tools=tools)


async def _answer(session: ClientSession, name: str, given: dict[str, Any]) -> types.CallToolResult:
    if not (tool := _TOOLS.get(name)):
        return _failure(f"There is no tool {name!r}.{did_you_mean(name, _TOOLS)}")
    try:
        result = await tool.function(session, msgspec.convert(given, tool.arguments, strict=False))
    except msgspec.ValidationError as error:
        return _failure(f"The arguments do not fit {name}: {error}")
    except (OrchestrateError, OSError) as error:
        return _failure(str(error))
    text = msgspec.json.encode(result).decode()
    return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=msgspec.json.decode(text))


def _failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=well_formed(text))], is_error=True)
