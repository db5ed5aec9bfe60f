"""A process's connections to the run's servers: what they are started with, and who hears how they fare."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrate.analysis.mcp_status import status_of
from orchestrate.concurrency import in_background
from orchestrate.config.mcp_servers import setting_for
from orchestrate.errors import UsageError
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore, SlashCommand, SlashCommands
from orchestrate.runtime.execution.mcp_access import McpAccess
from orchestrate.text import printable
from orchestrate.tools.mcp.connection import Connection, Pool
from orchestrate.tools.mcp.offers import RemotePrompt
from orchestrate.tools.mcp.tools import asked, only_text

_WORD = re.compile(r"""\s*(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))""")

Expand = Callable[[str], Awaitable[str]]
"""From what follows a command's name to the text for the model. Raises `OrchestrateError`."""


@dataclass(frozen=True)
class McpServers:
    pool: Pool
    prompts: dict[str, Expand]
    """The servers' prompts, as commands such as `/mcp__server__prompt`, by name in lower case."""


@asynccontextmanager
async def using_servers(run: Run, *, has_main_agent: bool) -> AsyncIterator[McpServers]:
    """No server's process outlives the block."""
    store, options, prompts = run.store, run.options, dict[str, Expand]()
    role = run.definition(options.agent) if has_main_agent and options.agent else None
    mains = (
        McpAccess(run.policy, options.tools, "main", role).servers()
        if has_main_agent and not options.coordinator
        else []
    )

    async def warn(text: str) -> None:
        await store.warn_once(printable(text))

    async def on_change(connection: Connection) -> None:
        await store.emit(status_of(connection))
        if connection.server in mains and connection.offer.prompts:
            await _offer_prompts(store, connection, prompts)

    async with in_background() as nursery:
        project, logs = Path(run.policy.project), store.folder / "mcp"
        pool = Pool(nursery, partial(setting_for, project, run.environment, options, logs, warn, on_change))
        for server in mains:  # They start while the model's SDK is loading.
            pool.start(server)
        yield McpServers(pool, prompts)


async def _offer_prompts(store: RunStore, connection: Connection, prompts: dict[str, Expand]) -> None:
    """What one expands to is only text: nothing in it is run or filled in."""
    offered = connection.offer.prompts
    prompts |= {name.lower(): partial(_expand, connection, name, prompt) for name, prompt in offered.items()}
    listed = {name: SlashCommand(prompt.description, _hint(prompt)) for name, prompt in offered.items()}

    def with_these(earlier: SlashCommands) -> SlashCommands:
        """Leaves out those of an earlier execution."""
        return SlashCommands({name: each for name, each in earlier.by_name.items() if name.lower() in prompts} | listed)

    await store.slash_commands.update(with_these)


async def _expand(connection: Connection, name: str, prompt: RemotePrompt, typed: str) -> str:
    arguments = dict(zip(prompt.arguments, _words(typed, len(prompt.arguments)), strict=False))
    if typed.strip() and not prompt.arguments:
        raise UsageError(f"/{name} takes nothing after it.")
    if any(is_required and each not in arguments for each, is_required in prompt.arguments.items()):
        raise UsageError(f"/{name} needs more. Type: /{name} {_hint(prompt)}")
    pieces = await asked(connection, lambda session: session.get_prompt(prompt.name, arguments))
    if not (text := only_text(pieces).strip()):
        raise UsageError(f"The MCP server {connection.server.name} gave an empty prompt for /{name}.")
    return text


def _hint(prompt: RemotePrompt) -> str:
    return " ".join(
        name.upper() if is_required else f"[{name.upper()}]" for name, is_required in prompt.arguments.items()
    )


def _words(typed: str, most: int) -> list[str]:
    """Quotes hold a value together, and the last value takes all that is left."""
    found = list(_WORD.finditer(typed))
    words = [match[match.lastindex or 0] for match in found]
    return [*words[: most - 1], typed[found[most - 1].start() :].strip()] if len(words) > most > 0 else words
