"""`orchestrate mcp serve`."""

from pathlib import Path

import trio

from orchestrate.cli.arguments.flags import takes_options, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.config.options import Chosen


@takes_options("mcp serve")
@uses_store
def serve(*, environment: Environment, options: Chosen) -> None:
    """Let an MCP client start, watch and join this repository's runs.

    It speaks MCP on stdin and stdout. The options are those of every run that the client starts, and it cannot widen
    them.

    Examples:
      orchestrate mcp serve --budget 10 --verify "pytest -q"
    """
    from orchestrate.mcp_server.server import serve_stdio
    from orchestrate.runs.home import Home

    async def main() -> None:
        await Home.locate(environment).connect()
        await serve_stdio(Path.cwd(), environment, options)

    trio.run(main)
