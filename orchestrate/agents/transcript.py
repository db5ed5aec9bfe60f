"""The records of an agent's transcript. Replaying them in order rebuilds its conversation byte for byte."""

import time

import msgspec

from orchestrate.models.messages import Block, ToolResult, ToolSchema, Usage
from orchestrate.tools.workspace import Traces


class _Record(msgspec.Struct, frozen=True, kw_only=True, tag_field="type"):
    at: float = msgspec.field(default_factory=time.time)


class Began(_Record, frozen=True, tag="began"):
    """A fresh conversation. Its system prompt and tools are fixed from here on."""

    model: str
    system: tuple[str, ...]
    tools: tuple[ToolSchema, ...]
    task: str | None = None


class Told(_Record, frozen=True, tag="told"):
    text: str
    mail_ids: tuple[str, ...] = ()
    """Of the mail and other news in the text, so that none is shown twice."""
    mark: str | None = None
    """The runtime's note to itself of how far it has got, written in one step with the text."""


class Inherited(_Record, frozen=True, tag="inherited"):
    """A fork's start: its parent's messages, a result for each call that is open in the last, and its directive."""

    messages: tuple[msgspec.Raw, ...]
    results: tuple[ToolResult, ...]
    text: str


class Reconfigured(_Record, frozen=True, tag="reconfigured"):
    """The model, the system prompt or the tools changed, which voids the thinking so far."""

    model: str
    system: tuple[str, ...]
    tools: tuple[ToolSchema, ...]


class Replied(_Record, frozen=True, tag="replied"):
    model: str
    content: tuple[Block, ...]
    stop_reason: str
    usage: Usage
    unusable_calls: dict[str, str] = {}
    """Ids of calls that must not run, each with the reason."""


class Resulted(_Record, frozen=True, tag="resulted"):
    result: ToolResult
    denied: bool = False
    traces: Traces = Traces()


class ThinkingDropped(_Record, frozen=True, tag="thinking_dropped"):
    """The service rejected the thinking so far, so none of it is sent again."""


class Settled(_Record, frozen=True, tag="settled"):
    """The agent has answered, and waits for the user's next message."""


Record = Began | Told | Inherited | Reconfigured | Replied | Resulted | ThinkingDropped | Settled
