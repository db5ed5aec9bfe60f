"""The rules that a well-shaped request can still break."""

from collections.abc import Iterable, Mapping
from itertools import groupby

from msgspec import UNSET

from orchestrate.testing.answer import seal
from orchestrate.testing.errors import NOT_MODELLED, InvalidRequestError
from orchestrate.testing.models import Model
from orchestrate.testing.prompt import Part, Prompt, unnest
from orchestrate.testing.schema import (
    CountBody,
    CreateBody,
    Document,
    Image,
    Message,
    SearchResult,
    ServerToolUse,
    Text,
    Thinking,
    Tool,
    ToolResult,
    ToolUse,
)

_CURRENT_VERSION = "2026-10-21"
_VERSIONS = (_CURRENT_VERSION, "2023-06-01")
_BLOCKS_BY_ROLE = {
    "user": (Text, Image, Document, ToolResult),
    "assistant": (Text, Thinking, ToolUse, ServerToolUse, SearchResult),
    "system": (Text,),
}


def check_headers(headers: Mapping[str, str]) -> None:
    version = headers.get("anthropic-version")
    if version is None:
        raise InvalidRequestError("anthropic-version: header is required")
    if version not in _VERSIONS:
        raise InvalidRequestError(f"anthropic-version: {version!r} is not a valid version")
    if betas := headers.get("anthropic-beta"):
        raise InvalidRequestError(f"anthropic-beta: {betas} is {NOT_MODELLED}")


def check_input(body: CountBody, prompt: Prompt, model: Model) -> None:
    """Check what creating a message and counting its tokens have in common."""
    _check_tools(body.tools)
    _check_tool_choice(body, model)
    _check_thinking(body, model)
    _check_effort(body, model)
    _check_roles(body.messages, model)
    for part in prompt.parts:
        _check_part(part)
    _check_pairing(part for part in prompt.parts if part.in_messages)
    _check_media(prompt, model)


def check_generation(body: CreateBody, prompt: Prompt, model: Model, version: str) -> None:
    """Check what only matters when the model is to reply."""
    rules = model.rules
    if body.max_tokens > rules.max_tokens:
        raise InvalidRequestError(
            f"max_tokens: {body.max_tokens} > {rules.max_tokens}, "
            f"which is the maximum allowed number of output tokens for {model.id}"
        )
    if body.thinking and body.thinking.budget_tokens and body.thinking.budget_tokens >= body.max_tokens:
        raise InvalidRequestError("`max_tokens` must be greater than `thinking.budget_tokens`")
    _check_sampling(body, model, version)
    if prompt.tokens > rules.context_window:
        raise InvalidRequestError(f"prompt is too long: {prompt.tokens} tokens > {rules.context_window} maximum")


def check_prefill(body: CreateBody, model: Model) -> None:
    if body.messages[-1].role == "assistant" and not model.rules.accepts_prefill:
        raise InvalidRequestError("This model does not support assistant message prefill. End with a user message.")


def _check_sampling(body: CreateBody, model: Model, version: str) -> None:
    for name, value in (("temperature", body.temperature), ("top_p", body.top_p), ("top_k", body.top_k)):
        if value is UNSET:
            continue
        if version == _CURRENT_VERSION:
            raise InvalidRequestError(f"{name}: not supported in API version {version}")
        if not model.rules.accepts_sampling and (name, value) != ("temperature", 1):
            raise InvalidRequestError(f"{name}: not supported for this model")


def _check_media(prompt: Prompt, model: Model) -> None:
    limit = 600 if model.rules.context_window > 200_000 else 100
    if prompt.image_count > limit:
        raise InvalidRequestError(f"messages: too many images: {prompt.image_count} > {limit} maximum")
    if sum(each.pages for each in prompt.media) > limit:
        raise InvalidRequestError(f"messages: A maximum of {limit} PDF pages may be provided.")
    pixels = 2_000 if prompt.image_count > 20 else 8_000
    if any(each.longest_side > pixels for each in prompt.media):
        raise InvalidRequestError(f"messages: image dimensions exceed max allowed size: {pixels} pixels")


def _check_tools(tools: list[Tool]) -> None:
    if len({tool.name for tool in tools}) < len(tools):
        raise InvalidRequestError("tools: Tool names must be unique")
    if tools and all(tool.defer_loading for tool in tools):
        raise InvalidRequestError("tools: At least one tool must have defer_loading=false")
    for index, tool in enumerate(tools):
        if tool.defer_loading and tool.cache_control:
            raise InvalidRequestError(f"tools.{index}: a deferred tool cannot have cache_control")
        (_check_search_tool if tool.is_search else _check_own_tool)(tool, f"tools.{index}")


def _check_own_tool(tool: Tool, path: str) -> None:
    if (tool.max_uses, tool.allowed_domains, tool.blocked_domains) != (None, None, None):
        raise InvalidRequestError(f"{path}: Extra inputs are not permitted")
    if tool.input_schema is UNSET:
        raise InvalidRequestError(f"{path}.input_schema: Field required")
    if tool.input_schema.get("type") != "object":
        raise InvalidRequestError(f"{path}.input_schema.type: Input should be 'object'")
    if tool.input_schema.keys() & {"oneOf", "allOf", "anyOf"}:
        raise InvalidRequestError(f"{path}.input_schema: oneOf, allOf and anyOf are not supported at the top level")


def _check_search_tool(tool: Tool, path: str) -> None:
    if tool.name != "web_search":
        raise InvalidRequestError(f"{path}.name: Input should be 'web_search'")
    if tool.description or tool.input_schema is not UNSET:
        raise InvalidRequestError(f"{path}: Extra inputs are not permitted")
    if tool.allowed_domains is not None and tool.blocked_domains is not None:
        raise InvalidRequestError(f"{path}: `allowed_domains` and `blocked_domains` cannot both be set")
    if any("://" in domain for domain in tool.allowed_domains or tool.blocked_domains or ()):
        raise InvalidRequestError(f"{path}: a domain must not include a scheme")


def _check_tool_choice(body: CountBody, model: Model) -> None:
    choice = body.tool_choice
    if choice is UNSET:
        return
    if (choice.type == "tool") == (choice.name is UNSET):
        raise InvalidRequestError("tool_choice.name: required for the type 'tool', and not permitted otherwise")
    if choice.type in ("auto", "none"):
        return
    if not model.rules.accepts_forced_tools:
        raise InvalidRequestError(f"tool_choice: type {choice.type!r} is not supported for this model")
    if body.thinking and body.thinking.type == "enabled":
        raise InvalidRequestError("tool_choice: thinking may not be enabled when tool use is forced")
    if not any(choice.name in (UNSET, tool.name) for tool in body.tools):
        raise InvalidRequestError("tool_choice: the forced tool is not among `tools`")


def _check_thinking(body: CountBody, model: Model) -> None:
    thinking = body.thinking
    if thinking is UNSET:
        return
    if thinking.type not in model.rules.thinking_types:
        raise InvalidRequestError(f"thinking.type: {thinking.type!r} is not supported for this model")
    if thinking.type == "enabled" and not thinking.budget_tokens:
        raise InvalidRequestError("thinking.budget_tokens: Field required")
    if thinking.type != "enabled" and thinking.budget_tokens:
        raise InvalidRequestError("thinking.budget_tokens: Extra inputs are not permitted")
    if thinking.display and not thinking.is_on:
        raise InvalidRequestError("thinking.display: Extra inputs are not permitted")


def _check_effort(body: CountBody, model: Model) -> None:
    effort = body.output_config.effort
    if effort is not None and effort not in model.rules.efforts:
        raise InvalidRequestError(f"output_config.effort: {effort!r} is not supported for this model")
    thinking_is_off = body.thinking and not body.thinking.is_on
    if thinking_is_off and effort in ("xhigh", "max") and model.rules.must_think_above_high_effort:
        raise InvalidRequestError(f"output_config.effort: {effort!r} with thinking off is not supported for this model")


def _check_roles(messages: list[Message], model: Model) -> None:
    if messages[0].role != "user":
        raise InvalidRequestError("messages.0: the first message must use the 'user' role")
    previous = "user"
    for number, message in enumerate(messages):
        role = message.role
        if message.content == [] and (role != "assistant" or number < len(messages) - 1):
            raise InvalidRequestError(f"messages.{number}.content: {role} messages must be non-empty")
        if role == "system" and not model.accepts_system_role:
            raise InvalidRequestError(f"messages.{number}: the 'system' role is not supported for this model")
        if (previous, role) in (("assistant", "system"), ("system", "user")):
            raise InvalidRequestError(
                f"messages.{number}: a 'system' message must follow a user turn, "
                "and be last or precede an assistant turn"
            )
        previous = role


def _check_part(part: Part) -> None:
    item = part.item
    if part.in_messages and not isinstance(item, _BLOCKS_BY_ROLE[part.owner]):
        kind = item.__struct_config__.tag
        raise InvalidRequestError(f"{part.path}: `{kind}` blocks are not permitted in {part.owner} messages")
    for block in unnest(item):
        if isinstance(block, Text) and not block.text.strip():
            rule = "must contain non-whitespace text" if block.text else "must be non-empty"
            raise InvalidRequestError(f"{part.path}: text content blocks {rule}")
    hits = item.content if isinstance(item, SearchResult) and isinstance(item.content, list) else ()
    if any(hit.encrypted_content != seal(hit.url) for hit in hits):
        raise InvalidRequestError(f"{part.path}: Invalid `encrypted_content` in `search_result` block")
    if isinstance(item, ToolResult) and item.status:
        if item.is_error is not UNSET:
            raise InvalidRequestError(f"{part.path}: `status` and `is_error` cannot both be set")
        if item.status == "running":
            raise InvalidRequestError(f"{part.path}: status 'running' needs async tools, which are {NOT_MODELLED}")


def _check_pairing(parts: Iterable[Part]) -> None:
    seen: set[str] = set()
    unanswered: dict[str, str] = {}  # The path of each call, by id.
    for role, turn in groupby(parts, key=lambda part: part.owner):
        for part in turn:
            if isinstance(part.item, ToolUse):
                if part.item.id in seen:
                    raise InvalidRequestError(f"{part.path}: `tool_use` ids must be unique")
                seen.add(part.item.id)
                unanswered[part.item.id] = part.path
            elif isinstance(part.item, ToolResult):
                if not unanswered.pop(part.item.tool_use_id, None):
                    raise InvalidRequestError(
                        f"{part.path}: unexpected `tool_use_id` {part.item.tool_use_id}. "
                        "Each `tool_result` must be the only answer to a `tool_use` in the previous turn."
                    )
            elif role != "assistant":
                _require_answered(unanswered)
        if role != "assistant":
            _require_answered(unanswered)
    _require_answered(unanswered)


def _require_answered(unanswered: dict[str, str]) -> None:
    if unanswered:
        raise InvalidRequestError(
            f"{next(iter(unanswered.values()))}: `tool_use` ids were found without `tool_result` blocks "
            f"immediately after: {', '.join(unanswered)}"
        )
