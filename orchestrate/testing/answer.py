"""From a scripted reply to the message that a model would have produced, whole or as server-sent events."""

import hashlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from orchestrate.testing.models import Model, Usage
from orchestrate.testing.prompt import BYTES_PER_TOKEN, tokens_in
from orchestrate.testing.request import Json
from orchestrate.testing.schema import (
    CreateBody,
    SearchError,
    SearchHit,
    SearchResult,
    ServerToolUse,
    Text,
    Thinking,
    Tool,
    ToolUse,
)
from orchestrate.testing.script import Reply, Search
from orchestrate.testing.signatures import Binding

_TOKENS_PER_HIT = 1_000
"""The text of the page, which the model reads and the client does not get."""

_LONGEST_DELTA = 4096


class Output(NamedTuple):
    block: Thinking | Text | ToolUse | ServerToolUse | SearchResult
    source: str
    """What the model wrote. For a call this is JSON, which may be cut or malformed."""


class _Draft(NamedTuple):
    kind: type[Thinking | Text | ToolUse]
    source: str
    tool_name: str = ""
    call_id: str | None = None


@dataclass(frozen=True)
class Answer:
    reply: Reply
    model: Model
    outputs: list[Output]
    stop_reason: str
    usage: Usage

    def message(self) -> Json:
        return {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": self.model.id,
            "content": [output.block for output in self.outputs],
            "usage": self.reported_usage(),
            **self.ending(),
        }

    def ending(self) -> Json:
        refusal = {"type": "refusal", "category": self.reply.category, "explanation": None}
        details = refusal if self.stop_reason == "refusal" else None
        return {"stop_reason": self.stop_reason, "stop_sequence": None, "stop_details": details}

    def reported_usage(self) -> Json:
        usage: Json = self.usage.counts()
        if self.usage.searches:
            usage["server_tool_use"] = {"web_search_requests": self.usage.searches}
        if self.reply.interleave:
            del usage["cache_creation_input_tokens"]
        else:
            usage["cache_creation"] = {
                "ephemeral_5m_input_tokens": self.usage.written_5m,
                "ephemeral_1h_input_tokens": self.usage.written_1h,
            }
        return usage


def new_id(kind: str) -> str:
    return f"{kind}_scripted_{secrets.token_hex(10)}"


def compose(reply: Reply, body: CreateBody, model: Model, binding: Binding, usage: Usage) -> Answer:
    thinks = body.thinking.is_on if body.thinking else model.rules.thinks_by_default
    drafts = list(_drafts(reply, thinks=thinks))
    if reply.stop_reason == "max_tokens" and drafts:
        last = drafts[-1]
        drafts[-1] = last._replace(source=last.source[: (len(last.source) + 1) // 2])
    kept = list(_within(body.max_tokens, drafts))
    stop_reason = reply.stop_reason if kept == drafts else "max_tokens"

    usage = replace(usage, output=min(sum(map(_tokens, kept)), body.max_tokens))
    if reply.interleave:
        # llama.cpp has no count for cache writes: they are plain input.
        usage = Usage(usage.uncached + usage.written, usage.read, output=usage.output)
    outputs = [Output(_block(draft, binding), draft.source) for draft in kept]
    thoughts, searches = sum(draft.kind is Thinking for draft in kept), list(_searches(reply, body))
    outputs[thoughts:thoughts] = searches
    found = [each.content for each, _ in searches if isinstance(each, SearchResult) and isinstance(each.content, list)]
    usage = replace(usage, uncached=usage.uncached + _TOKENS_PER_HIT * sum(map(len, found)), searches=len(found))
    return Answer(reply, model, outputs, stop_reason, usage)


def _searches(reply: Reply, body: CreateBody) -> Iterator[Output]:
    for number, search in enumerate(reply.searches, 1):
        call = ServerToolUse(new_id("srvtoolu"), "web_search", {"query": search.query})
        yield Output(call, msgspec.json.encode(call.input).decode())
        yield Output(_search_result(search, call.id, number, body.tools), "")


def _drafts(reply: Reply, *, thinks: bool) -> Iterator[_Draft]:
    if thinks or reply.thinking:
        yield _Draft(Thinking, reply.thinking)
    if reply.text:
        yield _Draft(Text, reply.text)
    for call in reply.calls:
        source = msgspec.json.encode(dict(call.input)).decode() if call.raw_json is None else call.raw_json
        yield _Draft(ToolUse, source, call.name, call.id)


def _within(budget: int, drafts: list[_Draft]) -> Iterator[_Draft]:
    for draft in drafts:
        if budget <= 0:
            return
        yield draft._replace(source=draft.source.encode()[: budget * BYTES_PER_TOKEN].decode(errors="ignore"))
        budget -= _tokens(draft)


def _tokens(draft: _Draft) -> int:
    return tokens_in(len(draft.source.encode()))


def _block(draft: _Draft, binding: Binding) -> Thinking | Text | ToolUse:
    if draft.kind is Thinking:
        return Thinking(draft.source, binding.sign(draft.source))
    if draft.kind is Text:
        return Text(draft.source)
    try:
        arguments = msgspec.json.decode(draft.source, type=dict[str, Any])
    except msgspec.DecodeError:
        arguments = {}
    return ToolUse(draft.call_id or new_id("toolu"), draft.tool_name, arguments)


def _search_result(search: Search, call_id: str, number: int, tools: list[Tool]) -> SearchResult:
    """`number` counts the reply's searches from 1."""
    tool = next((tool for tool in tools if tool.is_search), None)
    if tool is None:
        raise ValueError("the reply searches the web, but the request has no such tool")
    if error := "max_uses_exceeded" if number > (tool.max_uses or number) else search.error:
        return SearchResult(call_id, SearchError(error))
    hits = [SearchHit(url, title, seal(url)) for url, title in search.results.items() if _is_let_through(url, tool)]
    return SearchResult(call_id, hits)


def seal(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()


def _is_let_through(url: str, tool: Tool) -> bool:
    listed = tool.allowed_domains or tool.blocked_domains or ()
    return any(f".{urlsplit(url).hostname}".endswith(f".{domain}") for domain in listed) == bool(tool.allowed_domains)


def content_events(answer: Answer) -> Iterator[Json]:
    """Yield everything up to the end of the last block, which is where an interruption strikes."""
    message: Json = answer.message() | dict.fromkeys(answer.ending()) | {"content": []}
    message["usage"]["output_tokens"] = min(answer.usage.output, 1)
    message["usage"].pop("server_tool_use", None)
    yield {"type": "message_start", "message": message}
    yield {"type": "ping"}
    interleaved: list[Iterator[Json]] = []
    for index, output in enumerate(answer.outputs):
        if answer.reply.interleave and isinstance(output.block, ToolUse):
            interleaved.append(_block_events(index, output, omit_input=True))
        else:
            yield from _block_events(index, output, omit_input=False)
    yield from filter(None, chain.from_iterable(zip_longest(*interleaved)))


def closing_events(answer: Answer) -> Iterator[Json]:
    usage = answer.reported_usage()
    usage.pop("cache_creation", None)
    yield {"type": "message_delta", "delta": answer.ending(), "usage": usage}
    yield {"type": "message_stop"}


def _block_events(index: int, output: Output, *, omit_input: bool) -> Iterator[Json]:
    block, source = output
    start: Json
    match block:
        case Thinking():
            start = {"type": "thinking", "thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(source)]
            deltas.append({"type": "signature_delta", "signature": block.signature})
        case Text():
            start = {"type": "text", "text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(source)]
        case SearchResult():
            start, deltas = msgspec.to_builtins(block), []
        case ToolUse() | ServerToolUse():
            start = {"type": block.__struct_config__.tag, "id": block.id, "name": block.name}
            if not omit_input:
                start["input"] = {}
            # The service opens with an empty delta, and sends no other for a call without arguments.
            pieces = [""] if source == "{}" else ["", *_pieces(source)]
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


def _pieces(source: str) -> list[str]:
    size = min(len(source) // 3 + 1, _LONGEST_DELTA)
    return [source[start : start + size] for start in range(0, len(source), size)]
