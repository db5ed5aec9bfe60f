"""Builds a reply from the events of a Messages API stream."""

import json
import re
import secrets
from dataclasses import dataclass, field
from typing import Any

import msgspec

from orchestrate.models.errors import classify
from orchestrate.models.messages import CUT_SHORT, Block, RedactedThinking, Reply, Text, Thinking, ToolUse, Usage
from orchestrate.models.provider import Fault, ModelError, Progress
from orchestrate.text import one_line, well_formed

_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
_CUT = "This call was cut off by the output limit, so it did not run. Make it again in smaller pieces."
_MALFORMED = "This call did not run, because its input was not a valid JSON object. Make it again."


@dataclass
class _Draft:
    start: dict[str, Any]
    pieces: dict[str, list[str]] = field(default_factory=dict)
    block: Block | None = None
    is_closed: bool = False

    @property
    def size(self) -> int:
        return len(json.dumps(self.start)) + sum(len(self.joined(name).encode()) for name in self.pieces)

    def joined(self, name: str) -> str:
        return well_formed((self.start.get(name) or "") + "".join(self.pieces.get(name, ())))


class ReplyBuilder:
    """Blocks are tracked by index, since some servers interleave them."""

    def __init__(self, model: str, progress: Progress) -> None:
        self._model = model
        self._progress = progress
        self._drafts: dict[int, _Draft] = {}
        self._announced = 0
        self._has_text = False
        self._call_ids: set[str] = set()
        self._unusable: dict[str, str] = {}
        self._stop_reason: str | None = None
        self._stop_detail = ""
        self._error: ModelError | None = None

    def feed(self, data: str) -> None:
        """Never raises, so that the stream is always read to its end: httpx2 cannot close one that is abandoned."""
        try:
            if not self._error:
                self._handle(_parse(data))
        except (ValueError, LookupError, TypeError, AttributeError):
            self._error = ModelError(Fault.TRANSIENT, f"The reply held an event that makes no sense: {data[:200]}")

    def finish(self) -> Reply:
        if self._error:
            raise self._error
        if self._stop_reason is None:
            raise ModelError(Fault.TRANSIENT, "The reply broke off before it was complete.")
        drafts = [self._close(self._drafts[index]) for index in sorted(self._drafts)]
        if self._stop_reason in CUT_SHORT and drafts and isinstance(last := drafts[-1].block, ToolUse):
            self._unusable[last.id] = _CUT
        content = tuple(draft.block for draft in drafts if draft.block)
        whole = tuple(block for draft in drafts if (block := draft.block or _server_block(draft)))
        usage = self._progress.usage
        return Reply(self._model, content, self._stop_reason, usage, self._unusable, self._stop_detail, whole)

    def _handle(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "message_start":
                self._note_usage(event["message"].get("usage"))
                self._progress.on_begin()
            case "content_block_start":
                self._drafts[event["index"]] = _Draft(event["content_block"])
                if event["content_block"].get("type") == "text":
                    self._pass_on("\n\n" * self._has_text + (event["content_block"].get("text") or ""))
            case "content_block_delta" if name := _DELTA_FIELDS.get(event["delta"]["type"]):
                self._drafts[event["index"]].pieces.setdefault(name, []).append(event["delta"][name])
                if name == "text":
                    self._pass_on(event["delta"][name])
            case "content_block_stop":
                self._close(self._drafts[event["index"]])
                self._announce_calls()
            case "message_delta":
                self._note_usage(event.get("usage"))
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                self._stop_detail = _describe(event["delta"].get("stop_details")) or self._stop_detail
            case "error":
                self._error = classify(None, event, self._model)
                if self._error.fault is Fault.OVERLOADED:  # Another error may be a gateway's, that has lost the stream.
                    self._progress.final_bytes = sum(draft.size for draft in self._drafts.values())

    def _pass_on(self, text: str) -> None:
        if self._progress.on_text and text and isinstance(text, str):
            self._has_text = True
            self._progress.on_text(text)

    def _note_usage(self, usage: dict[str, Any] | None) -> None:
        """Counts are cumulative, so they replace what came before."""
        counts = {name: int(usage[name]) for name in Usage.__struct_fields__ if usage and usage.get(name) is not None}
        self._progress.usage = msgspec.structs.replace(self._progress.usage, **counts)
        if searches := ((usage or {}).get("server_tool_use") or {}).get("web_search_requests"):
            self._progress.searches = int(searches)

    def _announce_calls(self) -> None:
        """Strictly in order, so that no call starts ahead of an earlier one."""
        while (draft := self._drafts.get(self._announced)) and draft.is_closed:
            if isinstance(draft.block, ToolUse):
                if draft.block.id in self._unusable:
                    return
                self._progress.on_call(draft.block)
            self._announced += 1

    def _close(self, draft: _Draft) -> _Draft:
        """Blank text and unsigned thinking are left out: the service would refuse them on replay."""
        if not draft.is_closed:
            draft.is_closed = True
            match draft.start.get("type"):
                case "text" if (text := draft.joined("text")).strip():
                    draft.block = Text(text)
                case "thinking" if signature := draft.joined("signature"):
                    draft.block = Thinking(draft.joined("thinking"), signature)
                case "redacted_thinking":
                    draft.block = RedactedThinking(draft.joined("data"))
                case "tool_use":
                    draft.block = self._tool_use(draft)
        return draft

    def _tool_use(self, draft: _Draft) -> ToolUse:
        call_id = draft.joined("id")
        if not re.fullmatch(r"[\w-]+", call_id, re.ASCII) or call_id in self._call_ids:
            call_id = f"call_{secrets.token_hex(12)}"
        self._call_ids.add(call_id)
        try:
            arguments = _parse(draft.joined("partial_json").strip() or json.dumps(draft.start.get("input") or {}))
        except ValueError:
            arguments = {}
            self._unusable[call_id] = _MALFORMED
        return ToolUse(call_id, draft.joined("name"), arguments)


def _server_block(draft: _Draft) -> dict[str, Any] | None:
    if draft.start.get("type") not in ("server_tool_use", "web_search_tool_result"):
        return None
    try:
        return draft.start | {"input": _parse(draft.joined("partial_json"))}
    except ValueError:  # A result comes whole.
        return draft.start


def _describe(details: object) -> str:
    fields = details if isinstance(details, dict) else {}
    return one_line(": ".join(str(fields[name]) for name in ("category", "explanation") if fields.get(name)), 300)


def _parse(data: str) -> dict[str, Any]:
    try:
        try:
            return msgspec.json.decode(data, type=dict[str, Any])
        except msgspec.DecodeError:  # Perhaps a lone surrogate, which only the standard library reads.
            repaired = well_formed(json.dumps(json.loads(data), ensure_ascii=False))
            return msgspec.json.decode(repaired, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError("not a JSON object") from error
