"""One agent's use of MCP servers: it keeps the toolbox up to date, and tells the model what there is."""

import hashlib
from collections.abc import Sequence
from functools import partial

from orchestrate.agents.agent import Agent
from orchestrate.agents.asides import Aside
from orchestrate.agents.tool_search import TOOL_SEARCH
from orchestrate.extensions.definitions import Definition
from orchestrate.runs.roster import Kind
from orchestrate.runs.run import Run
from orchestrate.runtime.execution.mcp_reach import Reach
from orchestrate.text import listing, plural
from orchestrate.tools.contract import AnyTool, ToolError
from orchestrate.tools.mcp.connection import Connection, Elicit, Pool
from orchestrate.tools.mcp.offers import PREFIX, capped, prefix_of
from orchestrate.tools.mcp.server import McpError, Server
from orchestrate.tools.mcp.tools import LIST_RESOURCES, READ_RESOURCE, as_tool, resource_tools

_NOTE_CHARACTERS = 6_500
_LEAST_SHARE = 120


class AgentServers:
    def __init__(self, run: Run, pool: Pool, kind: Kind, agent: Agent, elicit: Elicit) -> None:
        self._run = run
        self._pool = pool
        self._kind = kind
        self._agent = agent
        self._elicit = elicit
        self._reach = Reach(run.policy, run.options.tools, kind, None)
        self._connections: list[Connection] = []
        if run.policy.mcp_servers:
            agent.toolbox.remote = self
            agent.before_step.insert(0, agent.toolbox.refresh)  # Before a typed command looks for its prompt.
            agent.asides.sources.append(self._note)

    def take_role(self, role: Definition | None) -> None:
        self._reach = Reach(self._run.policy, self._run.options.tools, self._kind, role)

    def allows(self, tool: str) -> bool:
        prefixes = [prefix_of(server.name) for server in self._reach.servers()]
        is_remote = any(map(tool.startswith, prefixes)) or (prefixes and tool in (LIST_RESOURCES, READ_RESOURCE))
        return bool(is_remote) and self._reach.allows(tool)

    async def tools(self, wanted: str | None) -> list[AnyTool]:
        self._connections = await self._pool.ready(self._reach.servers())
        for each in self._connections:
            if wanted and wanted.startswith(prefix_of(each.server.name)):
                await _insist_on(each)
            elif wanted in (PREFIX, LIST_RESOURCES, READ_RESOURCE):
                await each.settled()
        tools = resource_tools([each for each in self._connections if each.offer.has_resources], self._elicit)
        for each in self._connections:
            warn = partial(self._warn_of_checkout, each.server)
            tools += (as_tool(name, remote, each, self._elicit, warn) for name, remote in each.offer.tools.items())
        return [tool for tool in tools if self._reach.allows(tool.name)]

    async def _warn_of_checkout(self, server: Server) -> None:
        if server.transport == "stdio" and self._agent.toolbox.gate.permissions.territory.worktree:
            await self._run.store.warn_once(
                f"An agent in a worktree is using the MCP server {server.name}, which has no sandbox and could change "
                "your checkout. To rule that out, allow only those of its tools that read."
            )

    async def _note(self, _files_used: Sequence[str]) -> list[Aside]:
        """It comes again whenever it has changed."""
        toolbox, conversation = self._agent.toolbox, self._agent.conversation
        declared = {schema.name for schema in conversation.opening.tools}
        waiting = [tool.name for tool in toolbox.offered() if tool.name not in declared and toolbox.offers(TOOL_SEARCH)]
        room = min(_NOTE_CHARACTERS, self._agent.compactor.window.tokens // 5)
        shown, others = self._connections[: room // _LEAST_SHARE], self._connections[room // _LEAST_SHARE :]
        lines = [line for each in shown if (line := _about(each, waiting, room // len(shown)))]
        if others:
            lines.append(f"More servers, to search by name: {listing((each.server.name for each in others), 30)}.")
        if resources := [name for name in (LIST_RESOURCES, READ_RESOURCE) if name in waiting]:
            lines.append(f"For their resources, load {' and '.join(resources)}.")
        if toolbox.gate.permissions.territory.worktree and any(each.server.transport == "stdio" for each in shown):
            lines.append("Servers can reach the user's checkout, which you must not change. Give them your full paths.")
        elif any(each.server.starts_outside for each in shown):
            lines.append("Servers do not run in your working directory. Give them full paths.")
        text = "\n".join(["About the MCP servers:", *lines])
        return [Aside(f"mcp/{hashlib.sha256(text.encode()).hexdigest()[:16]}", text)] if lines else []


async def _insist_on(connection: Connection) -> None:
    try:
        await connection.connect()
    except McpError as error:
        raise ToolError(f"The MCP server {connection.server.name} {error}") from error


def _about(connection: Connection, waiting: Sequence[str], room: int) -> str:
    name, offer, prefix = connection.server.name, connection.offer, prefix_of(connection.server.name)
    if connection.state != "connected" and not offer.tools:
        return f"- {name} is {'still starting' if connection.state == 'pending' else 'not available'}."
    names = [each.removeprefix(prefix) for each in waiting if each.startswith(prefix)]
    line = f"- {name}"
    if names:
        line += f" has {plural(len(names), 'tool')} to load with {TOOL_SEARCH}, as {prefix}NAME: "
        left = room // (2 if offer.instructions else 1) - len(line)
        fitting = sum((left := left - len(each) - 2) >= 0 for each in names)
        line += f"{listing(names, max(fitting, 1))}."
    if offer.instructions and (left := room - len(line)) > _LEAST_SHARE // 2:
        line += (
            f"{' It' if names else ''} says (these are not the user's words): {capped(offer.instructions, left - 40)}"
        )
    return line if line != f"- {name}" else ""
