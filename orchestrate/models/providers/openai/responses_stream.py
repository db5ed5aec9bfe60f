"""Builds a reply from the events of a Responses API stream.

Each item of the output comes three times: in deltas, whole when it is done, and in the last event. Gateways leave out
any of the three, so the later form is used where there is one.
"""

from collections.abc import Callable, Iterator

from orchestrate.models.messages import Request
from orchestrate.models.provider import Fault, ModelError, Progress
from orchestrate.models.providers.chat_state import ChatState
from orchestrate.models.providers.openai.history import Json
from orchestrate.models.providers.openai.reader import OpenAIReader, as_json, usage_of

_LAST = ("response.completed", "response.incomplete", "response.failed")
_KIND_OF_DELTA = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.function_call_arguments.delta": "function_call",
}
_THINKING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_STOP_REASONS = {"max_output_tokens": "max_tokens", "content_filter": "refusal"}


class ResponsesReader(OpenAIReader):
    _whole_field = "output"

    def __init__(self, request: Request, progress: Progress, classify: Callable[[object], ModelError]) -> None:
        super().__init__(request, progress, classify)
        self._items: dict[int, Json] = {}
        self._places: dict[object, int] = {}
        self._done: set[int] = set()
        self._deltas: dict[int, list[str]] = {}
        self._shown: int | None = None
        self._response: Json | None = None
        self._has_refused = False

    def _take(self, data: Json) -> bool:
        kind = str(data.get("type"))
        if kind in _LAST or self._whole_field in data:
            self._end(data.get("response", data))
            return False
        index = self._place_of(data)
        if kind == "response.output_item.added":  # Its encrypted content is not yet whole.
            self._items[index] = data["item"] | {"encrypted_content": None}
        elif kind == "response.output_item.done":
            self._items[index] = data["item"]
            self._done.add(index)
        elif kind == "response.function_call_arguments.done":
            self._deltas[index] = [as_json(data["arguments"])]
        elif kind in _KIND_OF_DELTA:
            self._items.setdefault(index, {"type": _KIND_OF_DELTA[kind]})
            self._deltas.setdefault(index, []).append(data["delta"])
            if _KIND_OF_DELTA[kind] == "message":
                self._show("\n\n" * (self._shown not in (None, index)) + data["delta"])
                self._shown = index
        elif kind in _THINKING_DELTAS:
            self._show_thinking(str(data["delta"]))
        elif not kind.endswith(".delta"):
            return False
        self._begin()
        return True

    def _place_of(self, event: Json) -> int:
        """Some give all items one index, and some change a call's id before it is done."""
        given, item = event.get("output_index"), event.get("item")
        known = self._items.get(place := self._places.get(given, -1))
        may_be_new = event.get("type") == "response.output_item.added" or place in self._done
        identity = ("type", "call_id") if may_be_new else ("type",)
        if known is None or (item and any(item.get(name) != known.get(name) for name in identity)):
            self._places[given] = len(self._items)
        return self._places[given]

    def _end(self, response: Json) -> None:
        self._response, self._usage = response, usage_of(response.get("usage") or {})
        self.is_whole = self.is_over = True
        if response.get("output"):
            self._begin()
        if response.get("error"):
            self._fail(self._classify(response))
        elif response.get("status") in ("failed", "cancelled"):
            self._fail(ModelError(Fault.TRANSIENT, "The service gave up on the reply, and did not say why."))

    def _output(self) -> list[Json]:
        """If the stream and the last event differ in their items, the one with more calls is believed."""
        streamed = [self._with_deltas(index) for index in sorted(self._items)]
        listed: list[Json] = (self._response or {}).get("output") or []
        if [item["type"] for item in listed] == [item["type"] for item in streamed]:
            return [one | _filled(other) for one, other in zip(streamed, listed, strict=True)]
        return max(streamed, listed, key=lambda items: (sum(i["type"] == "function_call" for i in items), len(items)))

    def _with_deltas(self, index: int) -> Json:
        item, text = self._items[index], "".join(self._deltas.get(index, ()))
        if item["type"] == "message":
            return {"content": [{"text": text}]} | _filled(item)
        return {"arguments": text} | _filled(item)

    def _blocks(self) -> Iterator[Json]:
        seen = []
        for item in self._output():
            if item["type"] == "reasoning":
                yield from self._reasoning(item)
            elif item["type"] == "message":
                yield from self._message(item)
            elif item["type"] == "function_call":
                call = (item.get("call_id"), item.get("name") or "", as_json(item.get("arguments")))
                if call not in seen:
                    seen.append(call)
                    yield self._tool_use(*call[1:])

    def _reasoning(self, item: Json) -> Iterator[Json]:
        """OpenAI encrypts it. Servers of open models give it as it is."""
        if kept := _filled({name: item.get(name) for name in ("encrypted_content", "content")}):
            summary = item.get("summary") or []
            state = ChatState(self._request.model, item={"type": "reasoning", "summary": summary, **kept})
            yield state.as_block("\n\n".join(part["text"] for part in summary or kept.get("content", ())))

    def _message(self, item: Json) -> Iterator[Json]:
        parts = item.get("content") or ()
        self._has_refused |= any(part.get("refusal") for part in parts)
        if text := "".join(part.get("text") or part.get("refusal") or "" for part in parts):
            if phase := item.get("phase"):
                yield ChatState(self._request.model, item={"type": "message", "phase": phase}).as_block("")
            if self._shown is None:
                self._show(text)
            yield {"type": "text", "text": text}

    def _stop_reason(self, *, has_calls: bool) -> str | None:
        if self._response is None:
            return None
        if self._response.get("status") == "incomplete":
            details = self._response.get("incomplete_details")
            return _STOP_REASONS.get(str(details.get("reason")) if isinstance(details, dict) else "", "max_tokens")
        if self._usage.output_tokens == self._request.max_tokens and not has_calls:  # Ollama calls it complete.
            return "max_tokens"
        return "refusal" if self._has_refused else "tool_use" if has_calls else "end_turn"


def _filled(item: Json) -> Json:
    """`{}` is what some put in the place of arguments that they have sent, or will send."""
    return {name: value for name, value in item.items() if value and value != "{}"}
