"""One agent's use of MCP servers: it keeps the toolbox up to date, and tells the model what there is."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from orchestrate.agents.agent import Agent
from orchestrate.agents.asides import Aside
from orchestrate.agents.interfaces import Feature
from orchestrate.agents.tool_search import TOOL_SEARCH
from orchestrate.errors import UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.mailbox.mail import PermissionAnswer, PermissionRequest
from orchestrate.policy.gate import Gate
from orchestrate.policy.hooks.verdict import Verdict
from orchestrate.runs.store import RunStore
from orchestrate.runtime.actor.consent import User
from orchestrate.runtime.execution.mcp_access import McpAccess
from orchestrate.runtime.hooks.agent import AgentHooks
from orchestrate.text import listing, one_line, plural, printable
from orchestrate.tools.contract import AnyTool, ToolError
from orchestrate.tools.mcp.connection import Connection, Elicit, Elicitation, Elicited, Pool
from orchestrate.tools.mcp.forms import fields_of, values_of
from orchestrate.tools.mcp.offers import PREFIX, capped, prefix_of
from orchestrate.tools.mcp.server import McpError, Server
from orchestrate.tools.mcp.tools import LIST_RESOURCES, READ_RESOURCE, as_tool, resource_tools

_NOTE_CHARACTERS = 6_500
_LEAST_SHARE = 120
_TRIES = 3
_DECLINED = Elicited("decline")


@dataclass
class AgentServers(Feature):
    store: RunStore
    pool: Pool
    reach: McpAccess
    agent: Agent
    elicit: Elicit
    _connections: Sequence[Connection] = ()

    def attach(self) -> None:
        if self.reach.policy.mcp_servers:
            self.agent.toolbox.remote = self
            self.agent.before_step.append(self.agent.toolbox.refresh)
            self.agent.asides.sources.append(self._note)

    def take_role(self, role: Definition | None) -> None:
        self.reach = replace(self.reach, role=role)

    def allows(self, tool: str) -> bool:
        prefixes = [prefix_of(server.name) for server in self.reach.servers()]
        is_remote = any(map(tool.startswith, prefixes)) or (prefixes and tool in (LIST_RESOURCES, READ_RESOURCE))
        return bool(is_remote) and self.reach.allows(tool)

    async def tools(self, wanted: str | None) -> list[AnyTool]:
        self._connections = await self.pool.ready(self.reach.servers())
        for each in self._connections:
            if wanted and wanted.startswith(prefix_of(each.server.name)):
                await _insist_on(each)
            elif wanted in (PREFIX, LIST_RESOURCES, READ_RESOURCE):
                await each.settled()
        tools = resource_tools([each for each in self._connections if each.offer.has_resources], self.elicit)
        for each in self._connections:
            warn = partial(self._warn_of_checkout, each.server)
            tools += (as_tool(name, remote, each, self.elicit, warn) for name, remote in each.offer.tools.items())
        return [tool for tool in tools if self.reach.allows(tool.name)]

    async def _warn_of_checkout(self, server: Server) -> None:
        if server.transport == "stdio" and self.agent.toolbox.gate.permissions.agent_paths.worktree:
            await self.store.warn_once(
                f"An agent in a worktree is using the MCP server {server.name}, which has no sandbox and could change "
                "your checkout. To rule that out, allow only those of its tools that read."
            )

    async def _note(self, _files_used: Sequence[str]) -> list[Aside]:
        """It comes again whenever it has changed."""
        toolbox, conversation = self.agent.toolbox, self.agent.conversation
        declared = {schema.name for schema in conversation.opening.tools}
        waiting = [tool.name for tool in toolbox.offered() if tool.name not in declared and toolbox.offers(TOOL_SEARCH)]
        room = min(_NOTE_CHARACTERS, self.agent.compactor.window.tokens // 5)
        shown, others = self._connections[: room // _LEAST_SHARE], self._connections[room // _LEAST_SHARE :]
        lines = [line for each in shown if (line := _about(each, waiting, room // len(shown)))]
        if others:
            lines.append(f"More servers, to search by name: {listing((each.server.name for each in others), 30)}.")
        if resources := [name for name in (LIST_RESOURCES, READ_RESOURCE) if name in waiting]:
            lines.append(f"For their resources, load {' and '.join(resources)}.")
        if toolbox.gate.permissions.agent_paths.worktree and any(each.server.transport == "stdio" for each in shown):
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


@dataclass(frozen=True)
class Elicitor:
    """Puts a server's questions to the user. Hooks may answer first, and may change the answer. No model does."""

    hooks: AgentHooks
    user: User
    gate: Gate
    store: RunStore

    async def __call__(self, asked: Elicitation) -> Elicited:
        about = {"mcp_server_name": asked.server, "mode": "url" if asked.url else "form"}
        details = {"url": asked.url} if asked.url else {"requested_schema": asked.schema}
        answer = _said_by(await self.hooks.fire("Elicitation", **about, message=asked.message, **details))
        answer = answer or await self._ask_user(asked)
        verdict = await self.hooks.fire("ElicitationResult", **about, action=answer.action, content=answer.content)
        return _said_by(verdict, answer) or answer

    async def _ask_user(self, asked: Elicitation) -> Elicited:
        fields = fields_of(asked.schema)
        is_there = self.user.can_be_asked and self.gate.permissions.mode != "dontAsk"
        words = f"The MCP server {asked.server} asks: {one_line(printable(asked.message), 1000)}"
        if not is_there or fields is None or (fields and self.user.answers_only_yes_or_no):
            await self.store.warn(f"{words} Nobody could answer, so it was declined.")
            return Elicited("decline")
        tool = f"the MCP server {asked.server}"
        if not fields:
            reason = "the server wants you to open that address, and then say yes." if asked.url else "the server does."
            request = PermissionRequest(tool, "\n".join(filter(None, (words, asked.url))), reason)
            return Elicited("accept", None if asked.url else {}) if (await self._put(request)).allowed else _DECLINED
        complaint = ""
        for _ in range(_TRIES):
            lead = f"{complaint}{words}"
            questions = tuple(field.question("" if number else lead) for number, field in enumerate(fields))
            answer = await self._put(PermissionRequest(tool, words, questions=questions))
            if not (answer.allowed and len(answer.answers) == len(fields)):
                return _DECLINED
            try:
                return Elicited("accept", values_of(fields, answer.answers))
            except UsageError as error:
                complaint = f"{error} Once more:\n"
        return Elicited("cancel")

    async def _put(self, request: PermissionRequest) -> PermissionAnswer:
        """No such question outlives its connection, so its id need not be the same on replay."""
        return await self.user.ask(secrets.token_hex(8), request, request.detail)


def _said_by(verdict: Verdict, earlier: Elicited | None = None) -> Elicited | None:
    if verdict.refusal or verdict.stop:
        return _DECLINED
    if verdict.action != "accept":
        return Elicited(verdict.action) if verdict.action else None
    return Elicited("accept", earlier.content if earlier and verdict.content is None else verdict.content)
