"""The shape of a request body. Whatever is not declared here is refused."""

import json
import re
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import UNSET, Meta, UnsetType

from orchestrate.testing.errors import NOT_MODELLED, InvalidRequestError

Ttl: TypeAlias = Literal["5m", "1h"]
ToolName: TypeAlias = Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_-]{1,128}\Z")]
CallId: TypeAlias = Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_-]+\Z")]

_UNMODELLED_FIELDS = frozenset(
    {
        "allowed_callers",
        "block_binding",
        "compaction",
        "container",
        "context_management",
        "diagnostics",
        "format",
        "inference_geo",
        "mcp_servers",
        "service_tier",
        "speed",
        "stop_sequences",
        "strict",
    }
)


class Shape(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """Decoded JSON has no cycles, so the collector need not walk the thousands of these in a long conversation."""


class CacheControl(Shape):
    type: Literal["ephemeral"]
    ttl: Ttl = "5m"


class Cacheable(Shape, kw_only=True):
    cache_control: CacheControl | None = None


class Text(Cacheable, tag="text"):
    text: str
    citations: None = None


class ImageSource(Shape):
    type: Literal["base64"]
    media_type: Literal["image/jpeg", "image/png", "image/gif", "image/webp"]
    data: Annotated[bytes, Meta(min_length=1, max_length=10 * 2**20 * 3 // 4)]  # 10 MB as base64


class Image(Cacheable, tag="image"):
    source: ImageSource


class DocumentSource(Shape):
    type: Literal["base64"]
    media_type: Literal["application/pdf"]
    data: Annotated[bytes, Meta(min_length=1)]


class Document(Cacheable, tag="document"):
    source: DocumentSource
    title: str | None = None
    context: str | None = None


class ToolReference(Cacheable, tag="tool_reference"):
    tool_name: ToolName


ResultBlock: TypeAlias = Text | Image | Document | ToolReference


class Thinking(Shape, tag="thinking"):
    thinking: str
    signature: str


class ToolUse(Cacheable, tag="tool_use"):
    id: CallId
    name: ToolName
    input: dict[str, Any]
    caller: None = None
    toolset_name: None = None


class ToolResult(Cacheable, tag="tool_result"):
    tool_use_id: CallId
    content: str | list[ResultBlock] = ""
    is_error: bool | UnsetType = UNSET
    status: Literal["running", "completed", "failed"] | UnsetType = UNSET

    @property
    def blocks(self) -> list[ResultBlock]:
        if isinstance(self.content, str):
            return [Text(self.content)] if self.content else []
        return self.content


class ServerToolUse(Cacheable, tag="server_tool_use"):
    id: Annotated[str, Meta(pattern=r"^srvtoolu_[a-zA-Z0-9_]+\Z")]
    name: Literal["web_search"]
    input: dict[str, Any]


class SearchHit(Shape, tag="web_search_result"):
    url: str
    title: str
    encrypted_content: str
    page_age: str | None = None


class SearchError(Shape, tag="web_search_tool_result_error"):
    error_code: str


class SearchResult(Cacheable, tag="web_search_tool_result"):
    tool_use_id: CallId
    content: list[SearchHit] | SearchError


Block: TypeAlias = Text | Image | Document | Thinking | ToolUse | ToolResult | ServerToolUse | SearchResult


class Message(Shape):
    role: Literal["user", "assistant", "system"]
    content: str | list[Block]

    @property
    def blocks(self) -> list[Block]:
        return [Text(self.content)] if isinstance(self.content, str) else self.content


class Tool(Cacheable):
    """The client's own tool, or the web search. `validation` knows which fields go with which."""

    name: ToolName
    input_schema: dict[str, Any] | UnsetType = UNSET
    description: str = ""
    type: Literal["custom", "web_search_20250305"] | None = None
    defer_loading: bool = False
    max_uses: Annotated[int, Meta(gt=0)] | None = None
    allowed_domains: list[str] | None = None
    blocked_domains: list[str] | None = None
    eager_input_streaming: bool | None = None
    input_examples: list[dict[str, Any]] | UnsetType = UNSET

    @property
    def is_search(self) -> bool:
        return self.type == "web_search_20250305"


class ToolChoice(Shape):
    type: Literal["auto", "any", "tool", "none"]
    name: str | UnsetType = UNSET
    disable_parallel_tool_use: bool = False


class ThinkingConfig(Shape):
    type: Literal["adaptive", "between_tools", "disabled", "enabled"]
    budget_tokens: Annotated[int, Meta(ge=1024)] | UnsetType = UNSET
    display: Literal["summarized", "omitted"] | None = None

    @property
    def is_on(self) -> bool:
        return self.type in ("adaptive", "enabled")


class OutputConfig(Shape):
    effort: str | None = None


class Metadata(Shape):
    user_id: str | None = None


class CountBody(Cacheable):
    model: str
    messages: Annotated[list[Message], Meta(min_length=1, max_length=100_000)]
    system: str | list[Text] = ""
    tools: list[Tool] = msgspec.field(default_factory=list)
    tool_choice: ToolChoice | UnsetType = UNSET
    thinking: ThinkingConfig | UnsetType = UNSET
    output_config: OutputConfig = msgspec.field(default_factory=OutputConfig)

    @property
    def system_blocks(self) -> list[Text]:
        if isinstance(self.system, str):
            return [Text(self.system)] if self.system else []
        return self.system


class CreateBody(CountBody, kw_only=True):
    max_tokens: Annotated[int, Meta(ge=0)]
    stream: bool = False
    metadata: Metadata | UnsetType = UNSET
    temperature: Annotated[float, Meta(ge=0, le=1)] | UnsetType = UNSET
    top_p: Annotated[float, Meta(ge=0, le=1)] | UnsetType = UNSET
    top_k: Annotated[int, Meta(ge=0)] | UnsetType = UNSET


BodyT = TypeVar("BodyT", bound=CountBody)


def parse(raw: bytes, shape: type[BodyT]) -> BodyT:
    try:
        return msgspec.json.decode(raw, type=shape)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(_in_the_words_of_the_service(str(error))) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        reason = "no low surrogate in string" if _has_lone_surrogate(raw) else error
        raise InvalidRequestError(f"The request body is not valid JSON: {reason}") from None


def _in_the_words_of_the_service(complaint: str) -> str:
    problem, _, location = complaint.partition(" - at `$")
    path = re.findall(r"\w+", location)
    if field := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
        path.append(field[1])
        problem = NOT_MODELLED if field[1] in _UNMODELLED_FIELDS else "Extra inputs are not permitted"
    elif field := re.fullmatch(r"Object missing required field `(.*)`", problem):
        path.append(field[1])
        problem = "Field required"
    elif path[-1:] == ["type"] and (value := re.fullmatch(r"Invalid (?:enum )?value (.*)", problem)):
        problem = f"{value[1]} is invalid, or {NOT_MODELLED}"
    return f"{'.'.join(path) or 'body'}: {problem}"


def _has_lone_surrogate(raw: bytes) -> bool:
    """The standard library decodes lone surrogates, which tells them apart from other broken JSON."""
    try:
        json.dumps(json.loads(raw), ensure_ascii=False).encode()
    except ValueError as error:
        return isinstance(error, UnicodeEncodeError)
    return False
