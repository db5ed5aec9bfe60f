"""The methods and messages of ACP version 1 that we use. Fields that are not listed here are ignored."""

from typing import Any, Literal

import msgspec

from orchestrate.acp.rpc import Method

VERSION = 1


class Wire(msgspec.Struct, rename="camel", omit_defaults=True, frozen=True):
    pass


class Empty(Wire, frozen=True):
    pass


class Resource(Wire, frozen=True):
    uri: str
    text: str | None = None
    blob: str | None = None
    mime_type: str | None = None


class Content(Wire, frozen=True):
    type: str
    """text, image, audio, resource_link or resource. It says which of the other fields are there."""
    text: str | None = None
    data: str | None = None
    mime_type: str | None = None
    uri: str | None = None
    name: str | None = None
    resource: Resource | None = None


class ToolContent(Wire, frozen=True):
    type: str
    """content, diff or terminal."""
    content: Content | None = None
    path: str | None = None
    old_text: str | None = None
    new_text: str | None = None


class Location(Wire, frozen=True):
    path: str
    line: int | None = None


class ToolCall(Wire, frozen=True):
    """In an update or a permission request, None means unchanged."""

    tool_call_id: str
    title: str | None = None
    kind: str | None = None
    """read, edit, delete, move, search, execute, think, fetch, switch_mode or other."""
    status: str | None = None
    """pending, in_progress, completed or failed."""
    content: list[ToolContent] | None = None
    locations: list[Location] | None = None
    raw_input: Any = None
    raw_output: Any = None
    meta: Any = msgspec.field(default=None, name="_meta")


class PlanEntry(Wire, frozen=True):
    content: str
    priority: str
    """high, medium or low."""
    status: str
    """pending, in_progress or completed."""


class Cost(Wire, frozen=True):
    amount: float
    currency: str


class Command(Wire, frozen=True):
    name: str
    description: str


class _Update(Wire, frozen=True, tag_field="sessionUpdate"):
    pass


class UserMessageChunk(_Update, frozen=True, tag="user_message_chunk"):
    content: Content


class AgentMessageChunk(_Update, frozen=True, tag="agent_message_chunk"):
    content: Content
    message_id: str | None = None


class AgentThoughtChunk(_Update, frozen=True, tag="agent_thought_chunk"):
    content: Content


class ToolCallStart(ToolCall, frozen=True, tag_field="sessionUpdate", tag="tool_call"):
    pass


class ToolCallUpdate(ToolCall, frozen=True, tag_field="sessionUpdate", tag="tool_call_update"):
    pass


class Plan(_Update, frozen=True, tag="plan"):
    entries: list[PlanEntry]


class CommandsUpdate(_Update, frozen=True, tag="available_commands_update"):
    available_commands: list[Command]


class ModeUpdate(_Update, frozen=True, tag="current_mode_update"):
    current_mode_id: str


class UsageUpdate(_Update, frozen=True, tag="usage_update"):
    used: int
    """Tokens in the context."""
    size: int
    cost: Cost | None = None
    """Of the whole session so far."""


Update = (
    UserMessageChunk
    | AgentMessageChunk
    | AgentThoughtChunk
    | ToolCallStart
    | ToolCallUpdate
    | Plan
    | CommandsUpdate
    | ModeUpdate
    | UsageUpdate
)


class SessionUpdate(Wire, frozen=True):
    session_id: str
    update: Update


class Implementation(Wire, frozen=True):
    name: str
    version: str
    title: str | None = None


class InitializeRequest(Wire, frozen=True):
    protocol_version: int
    client_capabilities: dict[str, Any] = {}
    client_info: Implementation | None = None


class AgentCapabilities(Wire, frozen=True):
    load_session: bool = False
    prompt_capabilities: dict[str, Any] = {}
    mcp_capabilities: dict[str, Any] = {}
    session_capabilities: dict[str, Any] = {}
    """An agent that has `session/resume` says so with the key `resume`."""


class InitializeResponse(Wire, frozen=True):
    protocol_version: int
    agent_capabilities: AgentCapabilities = msgspec.field(default_factory=AgentCapabilities)
    agent_info: Implementation | None = None


class NamedValue(Wire, frozen=True):
    name: str
    value: str


class McpServer(Wire, frozen=True):
    """One that is started has `command`, `args` and `env`, even if empty. Others have `type`, `url` and `headers`."""

    name: str
    command: str | None = None
    args: list[str] | None = None
    env: list[NamedValue] | None = None
    type: str | None = None
    url: str | None = None
    headers: list[NamedValue] | None = None


class Mode(Wire, frozen=True):
    id: str
    name: str
    description: str | None = None


class Modes(Wire, frozen=True):
    current_mode_id: str
    available_modes: list[Mode]


class NewSessionRequest(Wire, frozen=True):
    cwd: str
    mcp_servers: list[McpServer]


class NewSessionResponse(Wire, frozen=True):
    session_id: str
    modes: Modes | None = None


class LoadSessionRequest(Wire, frozen=True):
    session_id: str
    cwd: str
    mcp_servers: list[McpServer] | None = None


class LoadSessionResponse(Wire, frozen=True):
    modes: Modes | None = None


class SetModeRequest(Wire, frozen=True):
    session_id: str
    mode_id: str


class PromptRequest(Wire, frozen=True):
    session_id: str
    prompt: list[Content]


class Tokens(Wire, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None


class PromptResponse(Wire, frozen=True):
    stop_reason: str
    """end_turn, max_tokens, max_turn_requests, refusal or cancelled."""
    usage: Tokens | None = None


class CancelNotification(Wire, frozen=True):
    session_id: str


class PermissionOption(Wire, frozen=True):
    option_id: str
    name: str
    kind: str
    """allow_once, allow_always, reject_once or reject_always."""


class PermissionRequest(Wire, frozen=True):
    session_id: str
    tool_call: ToolCall
    options: list[PermissionOption]


class PermissionOutcome(Wire, frozen=True):
    outcome: Literal["selected", "cancelled"]
    option_id: str | None = None


class PermissionResponse(Wire, frozen=True):
    outcome: PermissionOutcome


# The client sends these.
INITIALIZE = Method("initialize", InitializeRequest, InitializeResponse)
NEW_SESSION = Method("session/new", NewSessionRequest, NewSessionResponse)
LOAD_SESSION = Method("session/load", LoadSessionRequest, LoadSessionResponse)
RESUME_SESSION = Method("session/resume", LoadSessionRequest, LoadSessionResponse)
SET_MODE = Method("session/set_mode", SetModeRequest, Empty)
PROMPT = Method("session/prompt", PromptRequest, PromptResponse)
CANCEL: Method[CancelNotification, None] = Method("session/cancel", CancelNotification)

# The agent sends these.
UPDATE: Method[SessionUpdate, None] = Method("session/update", SessionUpdate)
REQUEST_PERMISSION = Method("session/request_permission", PermissionRequest, PermissionResponse)
