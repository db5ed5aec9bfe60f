"""Builds a reply from the events of a Messages API stream."""

import json
import re
import secrets
from bisect import insort
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec

from orchestrate.models.errors import classify
from orchestrate.models.messages import CUT_SHORT, Block, RedactedThinking, Reply, Text, Thinking, ToolUse, Usage
from orchestrate.models.provider import Fault, ModelError, Progress
from orchestrate.models.providers.call_input import parse_object, read_input
from orchestrate.text import one_line, well_formed

_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("thinking", "signature"),
    "input_json_delta": ("tool_use", "partial_json"),
}
"""The kind of block that each belongs to, and the field that it adds to."""
# Gateways that translate from chat completions let its words through.
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_IDENTITY = ("id", "name")
_CUT = "This call was cut off by the output limit, so it did not run. Make it again in smaller pieces."
_MALFORMED = "This call did not run, because its input was not a valid JSON object. Make it again."


@dataclass(eq=False)
class _Draft:
    start: dict[str, Any]
    position: int
    pieces: dict[str, list[str]] = field(default_factory=dict)
    is_closed: bool = False
    call_id: str = ""
    """The server's, unless that is unfit or an earlier call of the reply has it."""

    @property
    def kind(self) -> str:
        return str(self.start.get("type"))

    @property
    def size(self) -> int:
        return len(json.dumps(self.start)) + sum(len(self.joined(name).encode()) for name in self.pieces)

    def joined(self, name: str) -> str:
        return well_formed(str(self.start.get(name) or "") + "".join(self.pieces.get(name, ())))

    def input(self) -> dict[str, Any] | None:
        """None if it is malformed."""
        try:
            pieces = [self.start.get("partial_json") or "", *self.pieces.get("partial_json", ())]
            return read_input(pieces) or read_input([json.dumps(self.start.get("input"))])
        except ValueError:
            return None

    def block(self) -> Block | None:
        """Blank text and unsigned thinking are left out: the service would refuse them on replay."""
        match self.kind:
            case "text" if (text := self.joined("text")).strip():
                return Text(text)
            case "thinking" if signature := self.joined("signature"):
                return Thinking(self.joined("thinking"), signature)
            case "redacted_thinking":
                return RedactedThinking(self.joined("data"))
            case "tool_use":
                return ToolUse(self.call_id, self.joined("name"), self.input() or {})
        return None


class ReplyBuilder:
    """Servers interleave blocks, reuse indexes, and add to a block that they have closed or never opened."""

    def __init__(self, model: str, progress: Progress) -> None:
        self._model = model
        self._progress = progress
        self._drafts: list[_Draft] = []
        self._at_index: dict[int, _Draft] = {}
        self._announced: list[ToolUse] = []
        self._has_text = False
        self._stop_reason: str | None = None
        self._stop_detail = ""
        self._error: ModelError | None = None

    def feed(self, data: str) -> None:
        """Never raises, so that the stream is always read to its end: httpx2 cannot close one that is abandoned."""
        with self._making_sense_of(data):
            if not self._error:
                self._handle(parse_object(data))

    def feed_whole(self, message: dict[str, Any]) -> None:
        """For a reply that was not streamed."""
        with self._making_sense_of(message):
            if message.get("type") == "error":
                self._handle(message)
                return
            self._handle({"type": "message_start", "message": message})
            content = message["content"] or []
            for index, block in enumerate([{"type": "text", "text": content}] if isinstance(content, str) else content):
                self._open(index, block)
            self._stop_reason = "end_turn"
            self._note_ending(message)

    def finish(self) -> Reply:
        if self._error:
            raise self._error
        if self._stop_reason is None:
            raise ModelError(Fault.TRANSIENT, "The reply broke off before it was complete.")
        drafts = [draft for draft in self._drafts if not self._is_echo(draft)]
        blocks = [draft.block() for draft in drafts]
        unusable = {draft.call_id: _MALFORMED for draft in drafts if draft.call_id and draft.input() is None}
        unusable |= {call.id: _MALFORMED for call in self._announced if call not in blocks}  # It changed once begun.
        if self._stop_reason in CUT_SHORT and drafts and drafts[-1].call_id:
            unusable[drafts[-1].call_id] = _CUT
        whole = tuple(filter(None, (block or _server_block(each) for block, each in zip(blocks, drafts, strict=True))))
        content, usage = tuple(filter(None, blocks)), self._progress.usage
        return Reply(self._model, content, self._stop_reason, usage, unusable, self._stop_detail, whole)

    @contextmanager
    def _making_sense_of(self, data: object) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError):
            self._error = ModelError(Fault.TRANSIENT, f"The reply held an event that makes no sense: {data!s:.200}")

    def _handle(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "message_start" if any(draft.pieces or draft.call_id for draft in self._drafts):  # A gateway's retry.
                self._error = ModelError(Fault.TRANSIENT, "The reply began again half-way.")
            case "message_start":
                self._note_usage((event.get("message") or {}).get("usage"))
                self._progress.on_begin()
            case "content_block_start":
                self._open(event.get("index") or 0, event["content_block"])
            case "content_block_delta" if event["delta"]["type"] in _DELTAS:
                self._add(event.get("index") or 0, event["delta"])
            case "content_block_stop" if draft := self._at_index.get(event.get("index") or 0):
                draft.is_closed = True
                self._announce_calls()
            case "message_delta":
                self._note_usage(event.get("usage"))
                self._note_ending(event.get("delta") or {})
            case "message_stop" if self._drafts and all(draft.is_closed for draft in self._drafts):
                self._stop_reason = self._stop_reason or ("tool_use" if self._calls else "end_turn")
            case "error":
                self._error = classify(None, event, self._model)
                if self._error.fault is Fault.OVERLOADED:  # Another error may be a gateway's, that has lost the stream.
                    self._progress.final_bytes = sum(draft.size for draft in self._drafts)

    @property
    def _calls(self) -> list[_Draft]:
        return [draft for draft in self._drafts if draft.call_id]

    def _open(self, index: int, start: dict[str, Any]) -> None:
        is_call = start.get("type") == "tool_use"
        if is_call and not start.get("name") and (calls := self._calls):  # It brings more of the last call's input.
            self._at_index[index] = calls[-1]
            return
        draft = _Draft(start, self._drafts[-1].position if index in self._at_index else index)
        if is_call:
            given = draft.joined("id")
            is_fit = re.fullmatch(r"[\w-]+", given, re.ASCII) and all(each.call_id != given for each in self._drafts)
            draft.call_id = given if is_fit else f"call_{secrets.token_hex(12)}"
        elif draft.kind == "text":
            self._pass_on("\n\n" * self._has_text + draft.joined("text"))
        insort(self._drafts, draft, key=lambda each: each.position)
        self._at_index[index] = draft

    def _add(self, index: int, delta: dict[str, Any]) -> None:
        kind, name = _DELTAS[delta["type"]]
        if not isinstance(piece := delta[name] or "", str):
            piece = json.dumps(piece)
        draft = self._at_index.get(index)
        if not (draft and draft.kind.endswith(kind)):
            draft = next((each for each in reversed(self._drafts) if each.kind == kind), None)
        if not draft and kind == "tool_use":
            raise ValueError("input for no call")
        if not draft:
            draft = _Draft({"type": kind}, index, is_closed=True)
            insort(self._drafts, draft, key=lambda each: each.position)
        draft.pieces.setdefault(name, []).append(piece)
        if name == "text":
            self._pass_on(piece)
        elif name == "thinking" and self._progress.on_thinking:
            self._progress.on_thinking(piece)

    def _pass_on(self, text: str) -> None:
        if self._progress.on_text and text:
            self._has_text = True
            self._progress.on_text(text)

    def _note_ending(self, fields: dict[str, Any]) -> None:
        if reason := fields.get("stop_reason"):
            self._stop_reason = _STOP_REASONS.get(reason, reason)
        self._stop_detail = _describe(fields.get("stop_details")) or self._stop_detail

    def _note_usage(self, usage: dict[str, Any] | None) -> None:
        """Counts are cumulative, so they replace what came before."""
        counts = {name: int(usage[name]) for name in Usage.__struct_fields__ if usage and usage.get(name) is not None}
        self._progress.usage = msgspec.structs.replace(self._progress.usage, **counts)
        if searches := ((usage or {}).get("server_tool_use") or {}).get("web_search_requests"):
            self._progress.searches = int(searches)

    def _announce_calls(self) -> None:
        """Strictly in order, so that no call starts ahead of an earlier one. An empty input may yet be filled."""
        for draft in self._calls[len(self._announced) :]:
            call = draft.block() if draft.is_closed else None
            if not (isinstance(call, ToolUse) and call.input) or self._is_echo(draft):
                return
            self._announced.append(call)
            self._progress.on_call(call)

    def _is_echo(self, draft: _Draft) -> bool:
        """Some gateways send a call twice under one id: the same again, or first without its input."""
        if not (draft.call_id and draft.start.get("id")):
            return False
        same = [each for each in self._calls if all(each.start.get(key) == draft.start.get(key) for key in _IDENTITY)]
        if len(same) == 1:
            return False
        inputs, own = [each.input() for each in same], draft.input()
        return same[inputs.index(own)] is not draft or (own == {} and any(inputs))


def _server_block(draft: _Draft) -> dict[str, Any] | None:
    if draft.start.get("type") not in ("server_tool_use", "web_search_tool_result"):
        return None
    try:
        return draft.start | {"input": parse_object(draft.joined("partial_json"))}
    except ValueError:  # A result comes whole.
        return draft.start


def _describe(details: object) -> str:
    fields = details if isinstance(details, dict) else {}
    return one_line(": ".join(str(fields[name]) for name in ("category", "explanation") if fields.get(name)), 300)
