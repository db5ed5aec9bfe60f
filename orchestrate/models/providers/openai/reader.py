"""What reading a reply takes in both protocols. It ends as Messages API blocks, which `ReplyBuilder` checks."""

import json
import re
import secrets
import string
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import httpx2

from orchestrate.models.messages import Reply, Request, Usage
from orchestrate.models.provider import Fault, ModelError, Progress
from orchestrate.models.providers.openai.history import Json, whole_names
from orchestrate.models.providers.stream import ReplyBuilder

_NONSENSE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)


class OpenAIReader(ABC):
    _whole_field: str
    """What a reply that is not streamed has."""

    def __init__(self, request: Request, progress: Progress, classify: Callable[[object], ModelError]) -> None:
        self._request, self._progress, self._classify = request, progress, classify
        self._names = whole_names(request)
        self._usage = Usage()
        self._error: ModelError | None = None
        self._has_begun = self.is_whole = self.is_over = False

    @abstractmethod
    def _take(self, data: Json) -> bool:
        """Whether that was progress."""

    @abstractmethod
    def _blocks(self) -> Iterator[Json]: ...

    @abstractmethod
    def _stop_reason(self, *, has_calls: bool) -> str | None:
        """None if the reply broke off."""

    def take(self, event: httpx2.ServerSentEvent) -> bool:
        if event.data.strip() == "[DONE]":
            self.is_whole = self.is_over = True
            return False
        with self._making_sense_of(event.data):
            data = json.loads(event.data)
            if event.event != "error" and not _is_error(data):
                return self._take(data)
            self._fail(self._classify(data))
        return False

    def take_whole(self, body: Json) -> bool:
        with self._making_sense_of(body):
            if _is_error(body):
                self._fail(self._classify(body))
            elif self._whole_field in body:
                self._take(body)
            else:
                return False
        self.is_whole = self.is_over = True
        return True

    def finish(self) -> Reply:
        if self._error:
            raise self._error
        try:
            blocks = list(self._blocks())
        except _NONSENSE as error:
            raise ModelError(Fault.TRANSIENT, f"The reply makes no sense ({error!r}).") from error
        stop_reason = self._stop_reason(has_calls=any(block["type"] == "tool_use" for block in blocks))
        if self.is_whole:
            self._progress.usage = self._usage
        if not (self.is_whole and stop_reason):
            raise ModelError(Fault.TRANSIENT, "The reply broke off before it was complete.")
        builder = ReplyBuilder(self._request.model, Progress(lambda _: None, self._usage))
        builder.feed_whole({"content": blocks, "stop_reason": stop_reason})
        return builder.finish()

    @contextmanager
    def _making_sense_of(self, data: object) -> Iterator[None]:
        try:
            yield
        except _NONSENSE:
            self._fail(ModelError(Fault.TRANSIENT, f"The reply held a chunk that makes no sense: {data!s:.200}"))

    def _begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._progress.on_begin()

    def _show(self, text: str) -> None:
        if text and self._progress.on_text:
            self._progress.on_text(text)

    def _show_thinking(self, text: str) -> None:
        if self._progress.on_thinking:
            self._progress.on_thinking(text)

    def _fail(self, error: ModelError) -> None:
        if self._has_begun:  # It was not turned away: what it wrote may be billed, and was never counted.
            error.status = None
        self._error = error
        self.is_whole = self.is_over = True

    def _tool_use(self, name: str, arguments: str) -> Json:
        """Servers leave ids out, or use the same in every reply, so each call gets a new one."""
        call_id = "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
        return {"type": "tool_use", "id": call_id, "name": self._tool_named(name), "partial_json": arguments}

    def _tool_named(self, given: str) -> str:
        """A server may leave pieces of the model's template on a name, as in `functions.Read:0` or `Read<|call|>`."""
        bare = re.sub(r"^functions\.|:\d+$|<\|.*", "", given.strip())
        return self._names.get(bare) or re.sub(r"[^\w-]", "_", bare, flags=re.ASCII)[:128] or "unnamed"


def _is_error(data: Json) -> bool:
    return bool(data.get("error")) or "error" in (data.get("object"), data.get("type"))


def usage_of(given: Json) -> Usage:
    """Half a count is taken for none, so that the budget assumes the worst."""
    prompt = int(given.get("prompt_tokens") or given.get("input_tokens") or 0)
    output = int(given.get("completion_tokens") or given.get("output_tokens") or 0)
    # Gemini and Grok bill reasoning, and count it only in the total.
    output = max(output, int(given.get("total_tokens") or 0) - prompt)
    if prompt <= 0 or output <= 0:
        return Usage()
    details = given.get("prompt_tokens_details") or given.get("input_tokens_details") or {}
    read = min(max(int(details.get("cached_tokens") or given.get("prompt_cache_hit_tokens") or 0), 0), prompt)
    written = min(max(int(details.get("cache_write_tokens") or 0), 0), prompt - read)
    return Usage(prompt - read - written, output, read, written)


def as_json(arguments: object) -> str:
    """The protocols want a string, and some servers send the object."""
    return arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)
