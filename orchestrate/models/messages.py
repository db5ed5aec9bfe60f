"""What is sent to a model and what comes back, in the shapes of the Messages API."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

CUT_SHORT = ("max_tokens", "model_context_window_exceeded")
"""The stop reasons of a reply that the model had not finished."""


class _Block(msgspec.Struct, frozen=True, tag_field="type", omit_defaults=True):
    pass


class Text(_Block, frozen=True, tag="text"):
    text: str


class Thinking(_Block, frozen=True, tag="thinking"):
    thinking: str
    signature: str


class RedactedThinking(_Block, frozen=True, tag="redacted_thinking"):
    data: str


class ToolUse(_Block, frozen=True, tag="tool_use"):
    id: str
    name: str
    input: dict[str, Any]


class ToolResult(_Block, frozen=True, tag="tool_result"):
    tool_use_id: str
    content: str
    is_error: bool = False


Block = Text | Thinking | RedactedThinking | ToolUse | ToolResult


class Message(msgspec.Struct, frozen=True):
    role: Literal["user", "assistant"]
    content: tuple[Block, ...]


class ToolSchema(msgspec.Struct, frozen=True):
    name: str
    description: str
    input_schema: dict[str, Any]


class Usage(msgspec.Struct, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(sum, zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)))

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_input_tokens + self.cache_creation_input_tokens


@dataclass(frozen=True)
class Request:
    model: str
    system: Sequence[str]
    tools: msgspec.Raw
    messages: Sequence[msgspec.Raw]
    """Already encoded, so a long conversation costs a copy per call and not a walk."""
    max_tokens: int
    effort: str | None = None


@dataclass(frozen=True)
class Reply:
    model: str
    content: tuple[Block, ...]
    """Fit to be sent back as it is."""
    stop_reason: str
    usage: Usage
    unusable_calls: Mapping[str, str] = field(default_factory=dict)
    """Ids of calls that must not run, each with the reason."""
    stop_detail: str = ""
    """What the service adds to the stop reason, such as the category of a refusal."""

    @property
    def text(self) -> str:
        return text_of(self.content)

    @property
    def calls(self) -> list[ToolUse]:
        return [block for block in self.content if isinstance(block, ToolUse)]


def text_of(content: Sequence[Block]) -> str:
    return "\n\n".join(block.text for block in content if isinstance(block, Text)).strip()
