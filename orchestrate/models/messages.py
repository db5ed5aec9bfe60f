"""What is sent to a model and what comes back, in the shapes of the Messages API."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import msgspec

from orchestrate.text import plural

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


class Base64(_Block, frozen=True, tag="base64"):
    media_type: str
    data: str


class Image(_Block, frozen=True, tag="image"):
    """Of this and of a `Document`, the service is sent only the source: see `media.sendable`."""

    source: Base64
    width: int
    height: int

    @property
    def placeholder(self) -> str:
        return f"[Image, {self.width}x{self.height}]"


class Document(_Block, frozen=True, tag="document"):
    source: Base64
    pages: int
    text: str
    """For a model that takes no PDF."""

    @property
    def placeholder(self) -> str:
        return f"[PDF, {plural(self.pages, 'page')}]"


class ToolReference(_Block, frozen=True, tag="tool_reference"):
    """Loads a tool that is declared with `defer_loading`."""

    tool_name: str

    @property
    def placeholder(self) -> str:
        return f"[Tool {self.tool_name}]"


Media = Image | Document
Attachment = Media | ToolReference
Content = str | tuple[Text | Attachment, ...]
"""What a tool gives."""


class ToolResult(_Block, frozen=True, tag="tool_result"):
    tool_use_id: str
    content: Content
    is_error: bool = False

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content if isinstance(part, Text))

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        return () if isinstance(self.content, str) else tuple(p for p in self.content if not isinstance(p, Text))

    @property
    def shown(self) -> str:
        """For people: the text, with a placeholder for each attachment."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text if isinstance(part, Text) else part.placeholder for part in self.content)

    def with_text(self, text: str) -> Self:
        """The attachments stay."""
        if text == self.text:
            return self
        words = (Text(text),) if text.strip() else ()
        return msgspec.structs.replace(self, content=(*words, *self.attachments) if self.attachments else text)


Block = Text | Thinking | RedactedThinking | ToolUse | ToolResult | Image | Document


class Message(msgspec.Struct, frozen=True, omit_defaults=True):
    role: Literal["user", "assistant"]
    content: tuple[Block, ...]
    has_media: bool = False
    """It follows from the content. It comes last, so that an encoded message shows it without being read."""

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "has_media", any(media_in(self.content)))


class ToolSchema(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    description: str
    input_schema: dict[str, Any]
    defer_loading: bool = False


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
    """Already encoded, so a long conversation costs a copy per call and not a walk. See `media.sendable`."""
    max_tokens: int
    effort: str | None = None
    most_searches: int = 0
    """If `tools` holds the service's web search, the limit that is set there."""
    is_dispensable: bool = False
    """If the budget has no room for it, the run goes on without."""
    is_plain: bool = False
    """Known to hold no image, PDF or `ChatState`, so nobody need look."""
    thinks: bool = False
    """The model is asked to think, and to show a summary. Otherwise it does as it does by default."""
    streams: bool = True
    """If not, the server is asked for the whole reply at once."""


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
    whole: tuple[Block | dict[str, Any], ...] = ()
    """The content, with the calls and results of the service's own tools in their places."""

    @property
    def text(self) -> str:
        return text_of(self.content)

    @property
    def calls(self) -> list[ToolUse]:
        return [block for block in self.content if isinstance(block, ToolUse)]


def media_in(blocks: Iterable[Block]) -> Iterator[Media]:
    for block in blocks:
        for part in block.attachments if isinstance(block, ToolResult) else (block,):
            if isinstance(part, Media):
                yield part


def text_of(content: Sequence[Block]) -> str:
    return "\n\n".join(block.text for block in content if isinstance(block, Text)).strip()


def size_of(text: str) -> int:
    """The bytes that it takes up in a request."""
    return len(msgspec.json.encode(Text(text)))
