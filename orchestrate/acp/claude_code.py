"""Claude Code's headless streaming mode, translated to the updates and permission requests of ACP."""

import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import trio

from orchestrate.acp import schema
from orchestrate.acp.client import Client
from orchestrate.acp.rpc import AUTH_REQUIRED, INTERNAL_ERROR, ConnectionLostError, RpcError, decode, read_lines
from orchestrate.concurrency import in_background

_KINDS = {
    "Bash": "execute",
    "Monitor": "execute",
    **dict.fromkeys(("Edit", "Write", "NotebookEdit"), "edit"),
    "Read": "read",
    **dict.fromkeys(("Glob", "Grep"), "search"),
    **dict.fromkeys(("WebFetch", "WebSearch"), "fetch"),
}


class _Block(msgspec.Struct):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None


class _Message(msgspec.Struct):
    content: list[_Block] | str = ""


class _Line(msgspec.Struct):
    type: str
    message: _Message | None = None
    parent_tool_use_id: str | None = None
    error: str | None = None
    request_id: str = ""
    request: dict[str, Any] = {}
    rate_limit_info: dict[str, Any] = {}
    is_error: bool = False
    result: str | None = None
    errors: list[str] = []
    stop_reason: str | None = None
    total_cost_usd: float | None = None
    usage: dict[str, Any] = {}


class ClaudeCodeClient(Client):
    _error: str | None = None

    def arguments(self, private_folder: Path) -> list[str]:
        """In this mode it would run the repository's hooks and servers with no question, so it gets only the user's."""
        server, config = self.server, private_folder / "mcp.json"
        entry = {"command": server.command, "args": server.args, "env": {v.name: v.value for v in server.env or ()}}
        config.write_bytes(msgspec.json.encode({"mcpServers": {server.name: {**entry, "alwaysLoad": True}}}))
        conversation = "--resume" if self.session else "--session-id"
        self.session = self.session or str(uuid.uuid4())
        return [
            *("--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
            *("--permission-mode", "default", "--permission-prompt-tool", "stdio"),
            *("--setting-sources", "user", "--strict-mcp-config", "--mcp-config", str(config)),
            *(conversation, self.session),
        ]

    async def serve(
        self, incoming: trio.abc.ReceiveStream, outgoing: trio.abc.SendStream, task_status: trio.TaskStatus[None]
    ) -> None:
        self._unsent, unsent = trio.open_memory_channel[bytes](float("inf"))
        answers, self._answers = trio.open_memory_channel[_Line](float("inf"))

        async def write() -> None:
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                async for line in unsent:
                    await outgoing.send_all(line)

        with answers:
            async with in_background(write) as nursery:
                task_status.started()
                async for text in read_lines(incoming):
                    try:
                        line = decode(text, _Line)
                    except ValueError:
                        continue
                    if line.type == "control_request":
                        nursery.start_soon(self._answer, line)
                    elif line.type in ("control_response", "result"):
                        answers.send_nowait(line)
                    else:
                        await self._pass_on(line)

    async def open(self) -> None:
        self._send(type="control_request", request_id="open", request={"subtype": "initialize"})
        self._check(await self._next_answer())

    async def prompt(self, text: str) -> schema.PromptResponse:
        self._error = self.limit_resets_at = None
        with suppress(trio.WouldBlock, trio.EndOfChannel):
            while True:  # News of a background command starts a turn of its own, whose result answers no prompt.
                self._answers.receive_nowait()
        self._send(type="user", message={"role": "user", "content": text})
        while (end := await self._next_answer()).type != "result":
            pass
        if end.total_cost_usd is not None:
            await self.listener.update(schema.UsageUpdate(0, 0, schema.Cost(end.total_cost_usd, "USD")))
        self._check(end)
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        tokens = schema.Tokens(*(end.usage.get(name) or 0 for name in names))
        return schema.PromptResponse("refusal" if end.stop_reason == "refusal" else "end_turn", tokens)

    def cancel(self) -> None:
        self._send(type="control_request", request_id="cancel", request={"subtype": "interrupt"})

    def _send(self, **fields: object) -> None:
        self._unsent.send_nowait(msgspec.json.encode(fields) + b"\n")

    async def _next_answer(self) -> _Line:
        try:
            return await self._answers.receive()
        except trio.EndOfChannel:
            raise ConnectionLostError("Its output ended before it answered.") from None

    def _check(self, answer: _Line) -> None:
        if answer.is_error:
            code = AUTH_REQUIRED if self._error == "authentication_failed" else INTERNAL_ERROR
            raise RpcError(code, answer.result or " ".join(answer.errors) or "It gave no reason.", self._error)

    async def _pass_on(self, line: _Line) -> None:
        if line.rate_limit_info.get("status") == "rejected":
            self.limit_resets_at = line.rate_limit_info.get("resetsAt")
        self._error = line.error if line.type == "assistant" else self._error
        blocks = line.message.content if line.message and isinstance(line.message.content, list) else []
        for block in blocks:
            if block.type == "text" and line.type == "assistant" and not (line.parent_tool_use_id or line.error):
                await self.listener.update(schema.AgentMessageChunk(schema.Content("text", f"{block.text}\n")))
            elif block.type == "tool_use":
                kind = _KINDS.get(block.name, "other")
                await self.listener.update(
                    schema.ToolCallStart(block.id, block.name, kind, "in_progress", raw_input=block.input)
                )
            elif block.type == "tool_result":
                status = "failed" if block.is_error else "completed"
                await self.listener.update(
                    schema.ToolCallUpdate(block.tool_use_id, status=status, raw_output=block.content)
                )

    async def _answer(self, line: _Line) -> None:
        asked, name = line.request, line.request.get("tool_name", "")
        response: dict[str, object] = {"subtype": "error", "error": "Only can_use_tool is supported."}
        if asked.get("subtype") == "can_use_tool":
            given, call_id = asked.get("input"), asked.get("tool_use_id") or line.request_id
            why = await self.listener.refusal(
                schema.ToolCall(call_id, name, _KINDS.get(name, "other"), raw_input=given)
            )
            answer = {"behavior": "deny", "message": why} if why else {"behavior": "allow", "updatedInput": given}
            response = {"subtype": "success", "response": answer}
        self._send(type="control_response", response={"request_id": line.request_id, **response})
