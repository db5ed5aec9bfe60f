"""The records of an agent's transcript. Replaying them in order rebuilds its conversation byte for byte."""

import time

import msgspec

from orchestrate.models.messages import Block, ToolResult, ToolSchema, Usage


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


class Replied(_Record, frozen=True, tag="replied"):
    model: str
    content: tuple[Block, ...]
    stop_reason: str
    usage: Usage


class Resulted(_Record, frozen=True, tag="resulted"):
    result: ToolResult
    denied: bool = False


class ThinkingDropped(_Record, frozen=True, tag="thinking_dropped"):
    """The service rejected the thinking so far, so none of it is sent again."""


Record = Began | Told | Replied | Resulted | ThinkingDropped
