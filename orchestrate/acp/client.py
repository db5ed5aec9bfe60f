"""Driving another coding agent: what we need of it, and how that is done over ACP."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import trio

from orchestrate import __version__
from orchestrate.acp import schema
from orchestrate.acp.rpc import INTERNAL_ERROR, Connection, Method, RpcError


class Listener(Protocol):
    async def update(self, update: schema.Update) -> None: ...

    async def refusal(self, call: schema.ToolCall) -> str | None:
        """Why the agent may not make this call, if it may not."""


@dataclass
class Client(ABC):
    """For one process of the agent, and one conversation in it. Failures are `RpcError` and `ConnectionLostError`."""

    listener: Listener
    directory: Path
    server: schema.McpServer
    session: str | None
    """The agent's id for the conversation. If it is None, `open` starts a new one and sets it."""
    is_read_only: bool
    limit_resets_at: float | None = None
    """If the agent has met a usage limit, and has said when that ends."""

    def arguments(self, private_folder: Path) -> list[str]:
        """To add to the agent's command."""
        return []

    @abstractmethod
    async def serve(
        self, incoming: trio.abc.ReceiveStream, outgoing: trio.abc.SendStream, task_status: trio.TaskStatus[None]
    ) -> None:
        """Until the agent's output ends. The methods below need this to be running."""

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def prompt(self, text: str) -> schema.PromptResponse: ...

    @abstractmethod
    def cancel(self) -> None: ...


class AcpClient(Client):
    """It offers no file system and no terminal, so the agent acts only from inside its own sandbox."""

    _is_codex = False
    _codex_error: str | None = None
    """Codex's adapter reports a failed model call as a last message with no id, and ends the turn as usual."""

    async def serve(
        self, incoming: trio.abc.ReceiveStream, outgoing: trio.abc.SendStream, task_status: trio.TaskStatus[None]
    ) -> None:
        handlers = {schema.UPDATE: self._update, schema.REQUEST_PERMISSION: self._permit}
        self._connection = Connection(incoming, outgoing, handlers)  # type: ignore[arg-type]
        task_status.started()
        await self._connection.serve()

    async def open(self) -> None:
        request, directory = self._connection.request, str(self.directory)
        abilities = {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False}
        we = schema.Implementation("orchestrate", __version__)
        agent = await request(schema.INITIALIZE, schema.InitializeRequest(schema.VERSION, abilities, we))
        if agent.protocol_version != schema.VERSION:
            raise RpcError(INTERNAL_ERROR, f"It speaks version {agent.protocol_version} of ACP, and we speak only 1.")
        self._is_codex = bool(agent.agent_info and agent.agent_info.name.endswith("/codex-acp"))
        if self.session and (method := _way_to_resume(agent.agent_capabilities)):
            modes = (await request(method, schema.LoadSessionRequest(self.session, directory, [self.server]))).modes
        else:
            new = await request(schema.NEW_SESSION, schema.NewSessionRequest(directory, [self.server]))
            self.session, modes = new.session_id, new.modes
        # Some start in a mode in which they decide for themselves what is safe.
        offered = {mode.id for mode in modes.available_modes} if modes else set()
        wanted = ("read-only", "default") if self.is_read_only else ("default",)
        if mode := next((each for each in wanted if each in offered), None):
            await request(schema.SET_MODE, schema.SetModeRequest(self.session, mode))

    async def prompt(self, text: str) -> schema.PromptResponse:
        assert self.session
        self._codex_error, request = None, schema.PromptRequest(self.session, [schema.Content("text", text)])
        response = await self._connection.request(schema.PROMPT, request)
        if self._codex_error and response.stop_reason == "end_turn":
            raise RpcError(INTERNAL_ERROR, self._codex_error)
        return response

    def cancel(self) -> None:
        if self.session:
            self._connection.notify(schema.CANCEL, schema.CancelNotification(self.session))

    async def _update(self, notification: schema.SessionUpdate) -> None:
        update = notification.update
        if self._is_codex and isinstance(update, schema.AgentMessageChunk):
            is_error = not (update.message_id or (update.content.text or "").startswith("Warning:"))
            self._codex_error = update.content.text if is_error else None
        elif isinstance(update, schema.ToolCall):
            self._codex_error = None
        await self.listener.update(update)

    async def _permit(self, request: schema.PermissionRequest) -> schema.PermissionResponse:
        """Never "always": the agent would store that, and it would outlast the run."""
        wanted = "reject_once" if await self.listener.refusal(request.tool_call) else "allow_once"
        chosen = next((option.option_id for option in request.options if option.kind == wanted), None)
        return schema.PermissionResponse(schema.PermissionOutcome("selected" if chosen else "cancelled", chosen))


def _way_to_resume(
    able: schema.AgentCapabilities,
) -> Method[schema.LoadSessionRequest, schema.LoadSessionResponse] | None:
    if able.session_capabilities.get("resume") is not None:
        return schema.RESUME_SESSION
    return schema.LOAD_SESSION if able.load_session else None
