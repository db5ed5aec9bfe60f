"""Builds a reply from the chunks of a chat completion, by converting them to Messages API stream events."""

import json
import re
import secrets
import string
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import httpx2
import msgspec

from orchestrate.models.messages import Reply, Request, Usage
from orchestrate.models.provider import Fault, ModelError, Progress
from orchestrate.models.providers.chat_request import whole_names
from orchestrate.models.providers.chat_state import ChatState
from orchestrate.models.providers.stream import ReplyBuilder

Json = dict[str, Any]

_THINKING, _TEXT, _FIRST_CALL = range(3)
_STOP_REASONS = {
    "length": "max_tokens",
    "model_length": "model_context_window_exceeded",
    "content_filter": "refusal",
    "malformed_function_call": "schema_enforcement_failed",
}
_BROKE_OFF = ("error", "abort", "insufficient_system_resource")


def _new_id() -> str:
    """Servers leave ids out, or use the same in every reply. Mistral's templates take only this shape."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


@dataclass
class _Call:
    index: object
    given_id: object
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: object = None
    id: str = field(default_factory=_new_id)

    def is_followed_by(self, given_id: object, function: Json) -> bool:
        """Whether a piece that has this call's index, or none, begins another call all the same."""
        if given_id and self.given_id and given_id != self.given_id and function.get("name"):
            return True
        if not (function.get("name") and self.name):
            return False
        if function["name"] != self.name:
            return True
        try:  # Some repeat the name in every piece.
            return bool(json.loads("".join(self.arguments)) is not None and function.get("arguments"))
        except ValueError:
            return False


class ChatReader:
    def __init__(self, request: Request, progress: Progress, classify: Callable[[object], ModelError]) -> None:
        self._request, self._classify, self._progress = request, classify, progress
        self._builder = ReplyBuilder(request.model, progress)
        self._reasoning: list[str] = []
        self._calls: list[_Call] = []
        self._usage = Usage()
        self._finish_reason = ""
        self._error: ModelError | None = None
        self._has_begun = self.is_whole = self.is_over = False
        self._tell("content_block_start", index=_TEXT, content_block={"type": "text"})

    def take(self, event: httpx2.ServerSentEvent) -> bool:
        if event.data.strip() == "[DONE]":
            self.is_whole = self.is_over = True
            return False
        try:
            chunk = json.loads(event.data)
            if not (event.event == "error" or chunk.get("error") or chunk.get("object") == "error"):
                return self._take_chunk(chunk)
            self._error = self._classify(chunk)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
            self._error = ModelError(Fault.TRANSIENT, f"The reply held a chunk that makes no sense: {event.data[:200]}")
        if self._has_begun:  # It was not turned away: what it wrote may be billed, and was never counted.
            self._error.status = None
        self.is_whole = self.is_over = True
        return False

    def take_whole(self, body: Json) -> bool:
        return False

    def finish(self) -> Reply:
        if self._error:
            raise self._error
        if not (self.is_whole and (self._has_begun or self._finish_reason)) or self._finish_reason in _BROKE_OFF:
            raise ModelError(Fault.TRANSIENT, "The reply broke off before it was complete.")
        self._progress.usage = self._usage
        extras = {call.id: call.extra for call in self._calls if call.extra}
        if self._reasoning or extras:
            signature = ChatState(self._request.model, extras).as_signature()
            block = {"type": "thinking", "thinking": "".join(self._reasoning), "signature": signature}
            self._tell("content_block_start", index=_THINKING, content_block=block)
        names = whole_names(self._request)
        for index, call in enumerate(self._calls, _FIRST_CALL):
            name = re.sub(r"[^\w-]", "_", call.name.strip(), flags=re.ASCII)[:128] or "unnamed"
            name = names.get(name, name)
            block = {"type": "tool_use", "id": call.id, "name": name, "partial_json": "".join(call.arguments)}
            self._tell("content_block_start", index=index, content_block=block)
        stop_reason = next((ours for theirs, ours in _STOP_REASONS.items() if self._ended_with(theirs)), None)
        self._tell("message_delta", delta={"stop_reason": stop_reason or ("tool_use" if self._calls else "end_turn")})
        return self._builder.finish()

    def _ended_with(self, reason: str) -> bool:
        """Gemini adds a cause, as in `content_filter: SAFETY`."""
        return reason in re.split(r"[:\s]+", self._finish_reason)

    def _take_chunk(self, chunk: Json) -> bool:
        choice = (chunk.get("choices") or [{}])[0]
        if has_moved := self._take_delta(choice.get("delta") or {}):
            if not self._has_begun:
                self._progress.on_begin()
            self._has_begun, self._usage = True, Usage()  # A count from before this is not the whole bill.
        if usage := chunk.get("usage"):
            self._usage = _usage(usage)
        if reason := choice.get("finish_reason"):
            self.is_whole = True
            if self._finish_reason in ("", "stop", "tool_calls"):  # Some give one with each call.
                self._finish_reason = reason.lower()
        return has_moved

    def _take_delta(self, delta: Json) -> bool:
        text = delta.get("content") or delta.get("refusal")
        if isinstance(text, list):
            text = "".join(part.get("text", "") for part in text)
        if text:
            self._tell("content_block_delta", index=_TEXT, delta={"type": "text_delta", "text": str(text)})
        if delta.get("refusal"):
            self._finish_reason = "content_filter"
        if reasoning := delta.get("reasoning_content"):
            self._reasoning.append(str(reasoning))
        for piece in delta.get("tool_calls") or ():
            self._take_call(piece)
        return bool(text or reasoning or delta.get("reasoning") or delta.get("tool_calls"))

    def _take_call(self, piece: Json) -> None:
        index, given_id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        alike = [call for call in self._calls if index is None or call.index == index]
        call = next((each for each in reversed(alike) if given_id and each.given_id == given_id), None)
        call = call or (alike[-1] if alike else None)
        if call is None or call.is_followed_by(given_id, function):
            self._calls.append(call := _Call(index, given_id))
        call.name = call.name or str(function.get("name") or "")
        call.extra = msgspec.json.decode(json.dumps(piece.get("extra_content"))) or call.extra
        if (arguments := function.get("arguments")) is not None:
            call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    def _tell(self, kind: str, **fields: object) -> None:
        self._builder.feed(json.dumps({"type": kind, **fields}))


def _usage(given: Json) -> Usage:
    """Half a count is taken for none, so that the budget assumes the worst."""
    prompt, details = int(given.get("prompt_tokens") or 0), given.get("prompt_tokens_details") or {}
    # Gemini and Grok bill reasoning, and count it only in the total.
    output = max(int(given.get("completion_tokens") or 0), int(given.get("total_tokens") or 0) - prompt)
    if prompt <= 0 or output <= 0:
        return Usage()
    read = min(max(int(details.get("cached_tokens") or given.get("prompt_cache_hit_tokens") or 0), 0), prompt)
    written = min(max(int(details.get("cache_write_tokens") or 0), 0), prompt - read)
    return Usage(prompt - read - written, output, read, written)
