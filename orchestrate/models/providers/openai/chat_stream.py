"""Builds a reply from the chunks of a chat completion."""

import re
from collections.abc import Callable, Iterator

from orchestrate.models.messages import Request, Usage
from orchestrate.models.provider import ModelError, Progress
from orchestrate.models.providers.chat_state import ChatState
from orchestrate.models.providers.openai.chat_calls import Calls
from orchestrate.models.providers.openai.history import Json
from orchestrate.models.providers.openai.reader import OpenAIReader, usage_of

_STOP_REASONS = {
    "length": "max_tokens",
    "max_tokens": "max_tokens",
    "model_length": "model_context_window_exceeded",
    "model_context_window_exceeded": "model_context_window_exceeded",
    "content_filter": "refusal",
    "malformed_function_call": "schema_enforcement_failed",
}
_BROKE_OFF = ("error", "network_error", "abort", "insufficient_system_resource")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_TEXT_OF_DETAIL = {"reasoning.text": "text", "reasoning.summary": "summary"}


class ChatReader(OpenAIReader):
    _whole_field = "choices"

    def __init__(self, request: Request, progress: Progress, classify: Callable[[object], ModelError]) -> None:
        super().__init__(request, progress, classify)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = _REASONING_FIELDS[0]
        self._details: list[Json] = []
        self._calls = Calls(self._names)
        self._finish_reason = ""

    def _take(self, data: Json) -> bool:
        choice = (data.get("choices") or [{}])[0]
        whole = None if self._has_begun else choice.get("message")  # After deltas, it would only repeat them.
        if has_moved := self._take_delta(choice.get("delta") or whole or {}):
            self._begin()
            self._usage, self.is_whole = Usage(), False  # A count or an end from before this was too early.
        if usage := data.get("usage"):
            self._usage = usage_of(usage)
        if reason := choice.get("finish_reason"):
            self.is_whole = True
            if self._finish_reason in ("", "stop", "tool_calls"):  # Some give one with each call.
                self._finish_reason = reason.lower()
        return has_moved

    def _take_delta(self, delta: Json) -> bool:
        content = delta.get("content") or delta.get("refusal") or ""
        text = "".join(part.get("text", "") for part in content) if isinstance(content, list) else str(content)
        self._text.append(text)
        self._show(text)
        if delta.get("refusal"):
            self._finish_reason = "content_filter"
        if field := next(filter(delta.get, _REASONING_FIELDS), None):
            self._reasoning_field = field
            self._reasoning.append(str(delta[field]))
            self._show_thinking(self._reasoning[-1])
        for detail in (details := delta.get("reasoning_details") or ()):
            self._take_detail(detail)
        older_form = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for piece in (pieces := delta.get("tool_calls") or older_form):
            self._calls.take(piece)
        return bool(content or field or details or pieces)

    def _take_detail(self, piece: Json) -> None:
        """OpenRouter streams a block's text in pieces and then its signature, which holds only for the whole."""
        last, text = self._details[-1] if self._details else {}, _TEXT_OF_DETAIL.get(piece.get("type", ""))
        is_same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
        if text and is_same and not (last.get("signature") and piece.get(text)):
            joined = (last.get(text) or "") + (piece.get(text) or "")
            last |= {name: value for name, value in piece.items() if value} | {text: joined}
        else:
            self._details.append(piece)

    def _blocks(self) -> Iterator[Json]:
        calls = [(call.extra, self._tool_use(call.name, call.arguments)) for call in self._calls.whole()]
        extras = {block["id"]: extra for extra, block in calls if extra}
        if self._reasoning or self._details or extras:
            state = ChatState(self._request.model, extras, self._reasoning_field, self._details)
            yield state.as_block("".join(self._reasoning))
        yield {"type": "text", "text": "".join(self._text)}
        yield from (block for _, block in calls)

    def _stop_reason(self, *, has_calls: bool) -> str | None:
        if not (self._has_begun or self._finish_reason) or self._finish_reason in _BROKE_OFF:
            return None
        if self._finish_reason == "tool_calls" and not has_calls and self._request.streams:
            return None  # Many servers find calls with another parser in a stream, and that one has lost it.
        words = re.split(r"[:\s]+", self._finish_reason)  # Gemini adds a cause, as in `content_filter: SAFETY`.
        usual = "tool_use" if has_calls or self._finish_reason == "tool_calls" else "end_turn"
        return next((ours for theirs, ours in _STOP_REASONS.items() if theirs in words), usual)
