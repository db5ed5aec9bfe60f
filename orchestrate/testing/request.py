"""What a script, or a test afterwards, can ask about a request."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import msgspec

Json = dict[str, Any]

_SUMMARY_REQUEST = '<notice kind="summary-request">'


@dataclass(frozen=True)
class ToolResult:
    text: str
    is_error: bool
    attachments: tuple[Json, ...] = ()
    """Its images, documents and tool references."""


class Request:
    """One accepted request. Wherever several pieces of text make one string, newlines join them."""

    def __init__(self, raw: bytes, headers: dict[str, str], wait: Callable[[float], None] = time.sleep) -> None:
        self.raw = raw
        self.wait = wait
        """For a slow script: pings the client and sleeps so many seconds. Raises `OSError` if the client has left."""
        self.headers = headers
        """Names are in lower case."""
        self.usage: dict[str, int] = {}
        """The four token counts billed. Empty until the reply begins, and for good if none does."""

    def __repr__(self) -> str:
        return f"<Request to {self.model}, turn {self.turn}: {self.latest[:80]!r}>"

    @cached_property
    def body(self) -> Json:
        return msgspec.json.decode(self.raw, type=Json)

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def system(self) -> str:
        return _text_of(self.body.get("system", ""))

    @property
    def tool_names(self) -> list[str]:
        return [tool["name"] for tool in self.body.get("tools", ())]

    @property
    def messages(self) -> list[Json]:
        messages: list[Json] = self.body["messages"]
        return messages

    @property
    def turn(self) -> int:
        """The number of assistant messages so far."""
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def prompt(self) -> str:
        """The text of the first user turn."""
        return _text_of(_blocks_in(takewhile(lambda message: message["role"] == "user", self.messages)))

    @property
    def latest(self) -> str:
        """The text and tool results since the last assistant message."""
        return _text_of(self._latest_blocks())

    @property
    def text(self) -> str:
        """The text and tool results of all messages."""
        return _text_of(_blocks_in(self.messages))

    @property
    def results(self) -> list[ToolResult]:
        """The tool results since the last assistant message, in the order sent."""
        return [
            ToolResult(
                _text_of([block]),
                block.get("is_error", False) or block.get("status") == "failed",
                tuple(_attachments_in([block])),
            )
            for block in self._latest_blocks()
            if block["type"] == "tool_result"
        ]

    @property
    def attachments(self) -> list[Json]:
        """The images, documents and tool references of all messages."""
        return list(_attachments_in(_blocks_in(self.messages)))

    @property
    def wants_summary(self) -> bool:
        """Whether an agent is compacting its conversation, and asks for a summary in place of its next step."""
        last = list(self._latest_blocks())[-1:]
        return any(block["type"] == "text" and block["text"].startswith(_SUMMARY_REQUEST) for block in last)

    @property
    def wants_verdict(self) -> bool:
        """Whether it is a reviewer's."""
        return b'"Verdict"' in self.raw and "Verdict" in self.tool_names  # Most requests need not be decoded.

    def _latest_blocks(self) -> Iterator[Json]:
        newest_first = list(takewhile(lambda message: message["role"] != "assistant", reversed(self.messages)))
        return _blocks_in(reversed(newest_first))


def _blocks_in(messages: Iterable[Json]) -> Iterator[Json]:
    for message in messages:
        content = message["content"]
        yield from [{"type": "text", "text": content}] if isinstance(content, str) else content


def _attachments_in(blocks: Iterable[Json]) -> Iterator[Json]:
    for block in blocks:
        if block["type"] in ("image", "document", "tool_reference"):
            yield block
        elif block["type"] == "tool_result" and isinstance(block.get("content"), list):
            yield from _attachments_in(block["content"])


def _text_of(content: str | Iterable[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(
        block["text"] if block["type"] == "text" else _text_of(block.get("content", ""))
        for block in content
        if block["type"] in ("text", "tool_result")
    )
