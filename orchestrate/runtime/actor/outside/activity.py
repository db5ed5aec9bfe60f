"""What an outside agent does during one prompt: it is judged, and recorded as our own agents' work is."""

import secrets
import time
from typing import Any

import trio
from msgspec.structs import replace

from orchestrate.acp import schema
from orchestrate.agents.agent import Agent
from orchestrate.agents.transcript import Replied, Resulted
from orchestrate.events import AgentSaid, ToolDenied, ToolFinished, ToolStarted
from orchestrate.models.messages import Block, Text, ToolResult, ToolUse, Usage
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.actor.outside import calls
from orchestrate.runtime.actor.outside.tool_server import TEAM_TOOLS
from orchestrate.text import one_line, well_formed
from orchestrate.tools.contract import ToolError

_CLIENTS_PATIENCE = 50.0
"""OpenCode gives up on an MCP call after a minute."""
_NO_ANSWER_YET = "The message was sent, and no answer has come yet. Mail comes with the result of any of these tools."
_BOXES = {"in_progress": "[>]", "completed": "[x]"}


class Activity:
    """A call is written to the transcript when it ends, with its result, since calls may overlap in any way."""

    def __init__(self, agent: Agent, me: Membership, label: str) -> None:
        self._agent = agent
        self._me = me
        self._label = label
        self._words: list[str] = []
        self._calls: dict[str, schema.ToolCall] = {}
        self._started: set[str] = set()
        self._ended: set[str] = set()
        self._writing = trio.Lock()
        self.last_refusal: str | None = None
        """Unless the agent has gone on since. Some end their turn at a refusal, and ACP has no field for the reason."""

    async def update(self, update: schema.Update) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.Content(text=str(text))):
                self._words.append(text)
                self.last_refusal = None
            case schema.ToolCallStart() | schema.ToolCallUpdate():
                await self._follow(self._note(update))
            case schema.Plan(entries=entries):
                todos = [{"content": each.content, "status": each.status} for each in entries]
                text = "\n".join(f"{_BOXES.get(each.status, '[ ]')} {each.content}" for each in entries)
                use = ToolUse(secrets.token_hex(8), "TodoWrite", {"todos": todos})
                done = sum(each.status == "completed" for each in entries)
                await self._agent.emit(ToolStarted(self._me.name, use.name, f"{done}/{len(entries)}", use.id))
                await self._finish(use, ToolResult(use.id, text))

    async def refusal(self, asked: schema.ToolCall) -> str | None:
        call, toolbox = self._note(asked), self._agent.toolbox
        if calls.is_team_tool(call):  # It is judged when it arrives.
            return None
        name, call_id = calls.name_of(call), self._id_of(call.tool_call_id)
        try:
            if name in calls.OWN_TOOLS and not (toolbox.offers(name) or (name == "Edit" and toolbox.offers("Write"))):
                raise ToolError(f"Your role here does not have {name}.")
            refusal = await toolbox.gate.check(calls.attempt_of(call, self._label, call_id, toolbox.workspace))
            why = refusal.reason if refusal else None
        except ToolError as error:
            why = str(error)
        if why is None:
            return None
        why, summary = well_formed(why), calls.summary_of(call)
        self._ended.add(call.tool_call_id)
        self.last_refusal = f"Permission for {name} ({summary}) was denied: {why}"
        await self._agent.emit(ToolDenied(self._me.name, name, summary, why, call_id))
        use = _as_use(call)
        await self._record(use, Resulted(ToolResult(use.id, f"Permission denied: {why}", is_error=True), denied=True))
        return why

    async def call_team_tool(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Unread mail goes with the result, since nothing else can reach the agent in the middle of a prompt."""
        agent, use = self._agent, ToolUse(secrets.token_hex(8), name, arguments)
        if name not in TEAM_TOOLS:
            return ToolResult(use.id, f"There is no tool {name!r}.", is_error=True)
        self.last_refusal, deadline = None, trio.current_time() + _CLIENTS_PATIENCE
        resulted = Resulted(ToolResult(use.id, _NO_ANSWER_YET))
        with trio.move_on_at(deadline - 5 if name == "SendMessage" else float("inf")) as wait:
            outcome = await agent.toolbox.run(use, self._id_of(use.id), lambda _: False)
            resulted = Resulted(outcome.result, outcome.denied)
        if wait.cancelled_caught:
            await self._me.resume()
        await self._record(use, resulted)
        async with self._writing:
            seen = len(agent.conversation.unread_texts)
            if trio.current_time() < deadline:
                await agent.read_mail()
            texts = [resulted.result.text, *agent.conversation.unread_texts[seen:]]
        return ToolResult(use.id, "\n\n".join(texts), resulted.result.is_error)

    async def conclude(self, stop_reason: str) -> None:
        async with self._writing:
            await self._say(stop_reason)

    def _note(self, news: schema.ToolCall) -> schema.ToolCall:
        self._calls[news.tool_call_id] = call = calls.merged(self._calls.get(news.tool_call_id), news)
        return call

    async def _follow(self, call: schema.ToolCall) -> None:
        key, has_ended = call.tool_call_id, call.status in ("completed", "failed")
        if key in self._ended or calls.is_team_tool(call):
            return
        if key not in self._started and (has_ended or call.raw_input or call.status == "in_progress"):
            self._started.add(key)
            self.last_refusal = None
            started = ToolStarted(self._me.name, calls.name_of(call), calls.summary_of(call), self._id_of(key))
            await self._agent.emit(started)
        if has_ended:
            self._ended.add(key)
            del self._calls[key]
            text = calls.output_of(call)
            await self._finish(_as_use(call), ToolResult(key, text, is_error=call.status == "failed"))

    async def _finish(self, use: ToolUse, result: ToolResult) -> None:
        excerpt = one_line(result.text, 200) if result.is_error else ""
        await self._agent.emit(ToolFinished(self._me.name, self._id_of(use.id), use.name, result.is_error, excerpt))
        await self._record(use, Resulted(result))

    async def _record(self, use: ToolUse, resulted: Resulted) -> None:
        async with self._writing:
            await self._say("tool_use", use)
            await self._agent.record(replace(resulted, at=time.time()))  # `logs` sorts by time.

    async def _say(self, stop_reason: str, *uses: ToolUse) -> None:
        words, self._words = well_formed("".join(self._words)).strip(), []
        content: tuple[Block, ...] = (Text(words), *uses) if words else uses
        await self._agent.record(Replied(self._label, content, stop_reason, Usage()))
        if words:
            await self._agent.emit(AgentSaid(self._me.name, words))

    def _id_of(self, key: str) -> str:
        return f"{self._me.name}/{self._label}/{key}"


def _as_use(call: schema.ToolCall) -> ToolUse:
    return ToolUse(call.tool_call_id, calls.name_of(call), calls.input_of(call) or {"title": calls.summary_of(call)})
