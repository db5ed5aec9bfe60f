"""A process's connections to the run's servers: what they are started with, and who hears how they fare."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from orchestrate import __version__
from orchestrate.concurrency import in_background
from orchestrate.config.mcp_servers import environments_of
from orchestrate.config.options import Options
from orchestrate.events import McpServerChanged
from orchestrate.extensions.definitions import server_tables_in
from orchestrate.runs.home import Home
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.runtime.actor.mcp_reach import Reach
from orchestrate.runtime.execution.mcp_prompts import offer_prompts
from orchestrate.text import printable, safe_name
from orchestrate.tools.mcp.connection import Connection, Setting
from orchestrate.tools.mcp.pool import Pool
from orchestrate.tools.mcp.reading import tables_in_json
from orchestrate.tools.mcp.server import Server

_START_SECONDS = 30
_CALL_SECONDS = 600


@asynccontextmanager
async def using_servers(run: Run, *, has_main_agent: bool = False) -> AsyncIterator[None]:
    """No server's process outlives the block."""
    role = run.definition(run.options.agent) if has_main_agent and run.options.agent else None
    mains = Reach(run, "main", role).servers() if has_main_agent and not run.options.coordinator else []

    async def warn(text: str) -> None:
        await run.warn_once(printable(text))

    async def on_change(connection: Connection) -> None:
        await run.emit(status_of(connection))
        if connection.server in mains:
            await offer_prompts(run, connection)

    async with in_background() as nursery:
        project, logs = Path(run.policy.project), run.store.folder / "mcp"
        run.mcp = Pool(nursery, partial(setting_for, project, run.environment, run.options, logs, warn, on_change))
        for server in mains:  # They start while the model's SDK is loading.
            run.mcp.start(server)
        try:
            yield
        finally:
            run.mcp = None


def setting_for(
    project: Path,
    environment: Mapping[str, str],
    options: Options,
    logs: Path,
    warn: Callable[[str], Awaitable[None]],
    on_change: Callable[[Connection], Awaitable[None]],
    server: Server,
) -> Setting:
    inherited, variables = environments_of(server, project, environment, options)
    return Setting(
        directory=_own_folder(environment) if server.starts_outside else project,
        project=project if server.starts_outside else None,
        environment=inherited,
        variables=variables,
        log=logs / f"{safe_name(server.key)}-{os.getpid()}.log",
        version=__version__,
        start_seconds=_seconds(environment, "MCP_TIMEOUT") or _START_SECONDS,
        call_seconds=_seconds(environment, "MCP_TOOL_TIMEOUT") or _CALL_SECONDS,
        warn=warn,
        on_change=on_change,
        tables_in=server_tables_in if server.agent else tables_in_json,
    )


def _own_folder(environment: Mapping[str, str]) -> Path:
    """Not a temporary one: `npx` also looks in the folders above, and anyone can write to /tmp."""
    home = Home.locate(environment)
    home.prepare()
    with suppress(OSError):  # The server's start will say what is wrong.
        (home.path / "mcp").mkdir(mode=0o700, exist_ok=True)
    return home.path / "mcp"


def status_of(connection: Connection) -> McpServerChanged:
    offer, problem = connection.offer, connection.problem and f"It {connection.problem}"
    return McpServerChanged(connection.server.key, connection.state, len(offer.tools), len(offer.prompts), problem)


async def latest_statuses(store: RunStore) -> list[McpServerChanged]:
    """In this sitting. A server that nobody has needed yet is `pending`, like one that is starting."""
    servers = (await store.policy.read()).mcp_servers
    events = (await store.events.read(store.earlier_events))[0] if servers else []
    latest = {each.server: each for each in events if isinstance(each, McpServerChanged)}
    return [latest.get(server.key) or McpServerChanged(server.key, "pending") for server in servers]


def _seconds(environment: Mapping[str, str], variable: str) -> float | None:
    """The variable is in milliseconds, as it is for Claude Code."""
    with suppress(KeyError, ValueError, OverflowError):
        return max(int(environment[variable]), 0) / 1000
    return None
