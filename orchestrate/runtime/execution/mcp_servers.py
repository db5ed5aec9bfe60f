"""A process's connections to the run's servers: what they are started with, and who hears how they fare."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from orchestrate.analysis.mcp_status import status_of
from orchestrate.concurrency import in_background
from orchestrate.config.mcp_servers import setting_for
from orchestrate.runs.run import Run
from orchestrate.runtime.execution.mcp_prompts import offer_prompts
from orchestrate.runtime.execution.mcp_reach import Reach
from orchestrate.text import printable
from orchestrate.tools.mcp.connection import Connection
from orchestrate.tools.mcp.pool import Pool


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
