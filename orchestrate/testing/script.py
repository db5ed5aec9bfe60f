"""What a script can tell the server to send."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, TypeAlias, get_args

from orchestrate.testing.request import Request

Interruption: TypeAlias = Literal["cut", "stall", "error"]


@dataclass(frozen=True)
class ToolCall:
    """A call to a tool. `raw_json`, which may be malformed, is streamed in place of the input."""

    name: str
    input: Mapping[str, object] = field(default_factory=dict)
    raw_json: str | None = None
    id: str | None = None
    """In place of a fresh one."""


@dataclass(frozen=True)
class Search:
    """A web search that the service makes. `results` are titles by URL; `error` is a code that replaces them."""

    query: str
    results: Mapping[str, str] = field(default_factory=dict)
    error: str | None = None


class Reply:
    """An assistant message, and how it is delivered.

    Args:
        text: Sent before the calls, unless empty.
        thinking: The text of the thinking block that opens the reply.
        searches: Made before the text. The request must declare the web search, and allow so many.
        stop_reason: Defaults to "tool_use" or "end_turn". "max_tokens" also cuts the last block half-way.
        category: Sent in `stop_details` when the stop reason is "refusal".
        delay: Seconds before the response begins.
        interruption: What follows the content instead of the end of the message. "cut" drops the connection,
            "stall" goes silent until the client leaves or the server stops, and "error" reports an overload.
        interleave: Bend the protocol as llama.cpp does, which includes mixing the events of parallel calls.
    """

    def __init__(
        self,
        text: str = "",
        *calls: ToolCall,
        thinking: str = "",
        searches: Sequence[Search] = (),
        stop_reason: str | None = None,
        category: str | None = None,
        delay: float = 0.0,
        interruption: Interruption | None = None,
        interleave: bool = False,
    ) -> None:
        if not isinstance(text, str) or not all(isinstance(call, ToolCall) for call in calls):
            raise TypeError('Reply takes its text and then its calls, as in Reply("", ToolCall(...), ToolCall(...))')
        if interruption is not None and interruption not in get_args(Interruption):
            raise ValueError(f"interruption must be one of {get_args(Interruption)}, not {interruption!r}")
        self.text = text
        self.calls = calls
        self.thinking = thinking
        self.searches = searches
        self.stop_reason = stop_reason or ("tool_use" if calls else "end_turn")
        self.category = category
        self.delay = delay
        self.interruption = interruption
        self.interleave = interleave


@dataclass(frozen=True)
class Failure:
    """An HTTP error in the service's format. `type` defaults from the status; `retry_after` is in seconds."""

    status: int
    message: str = ""
    _: KW_ONLY
    type: str | None = None
    code: str | None = None
    retry_after: float | None = None


Step: TypeAlias = Reply | Failure | ToolCall | list[ToolCall] | str
Script: TypeAlias = Callable[[Request], Step]


def in_order(*steps: Step | Script) -> Script:
    """Make a script that takes one step for each request, and raises when it has run out."""
    remaining = iter(steps)
    lock = threading.Lock()

    def script(request: Request) -> Step:
        with lock:
            step = next(remaining, None)
        if step is None:
            raise AssertionError(f"the script ran out after {len(steps)} step(s), at {request!r}")
        return step(request) if callable(step) else step

    return script


def approve(_request: Request) -> Step:
    return ToolCall("Verdict", {"approve": True})


def expand(step: Step) -> Reply | Failure:
    """Turn a shorthand into the reply that it stands for."""
    match step:
        case Reply() | Failure():
            return step
        case str():
            return Reply(step)
        case ToolCall():
            return Reply("", step)
        case list():
            return Reply("", *step)
    raise TypeError(f"a script must return a Reply, Failure, ToolCall, list of ToolCall or str, not {step!r}")
