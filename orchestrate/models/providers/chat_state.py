"""What a server of OpenAI's protocols wants back with a reply of its own, such as its reasoning and signatures.

It is kept in the reply's thinking block. So it is stored, and dropped when a conversation is rewritten, as Claude's is.
"""

import json
from typing import Any

import msgspec

from orchestrate.text import well_formed

_PREFIX = "chat-completions:"


class ChatState(msgspec.Struct, frozen=True, omit_defaults=True):
    model: str
    """No other model is sent any of it."""
    extras: dict[str, Any] = {}
    """The `extra_content` of each call, by the call's id."""
    field: str = "reasoning_content"
    """The name under which the block's text came."""
    details: list[dict[str, Any]] = []
    """OpenRouter's `reasoning_details`, which go back in place of that text."""
    item: dict[str, Any] = {}
    """From the Responses API: a reasoning item, or the fields of the message that follows."""

    def as_block(self, thinking: str) -> dict[str, Any]:
        # Through the standard library, since a server's text may hold a lone surrogate.
        encoded = well_formed(json.dumps(msgspec.to_builtins(self), ensure_ascii=False))
        return {"type": "thinking", "thinking": thinking, "signature": _PREFIX + encoded}


def state_in(block: dict[str, Any]) -> ChatState | None:
    signature = block["signature"] if block["type"] == "thinking" else ""
    return msgspec.json.decode(signature[len(_PREFIX) :], type=ChatState) if signature.startswith(_PREFIX) else None


def may_hold_chat_state(encoded: bytes | msgspec.Raw) -> bool:
    return _PREFIX.encode() in bytes(encoded)


def without_chat_state(body: bytes) -> bytes:
    """For a Messages API request, which is refused if it holds a signature that Anthropic did not make."""
    if not may_hold_chat_state(body):
        return body
    fields = msgspec.json.decode(body)
    for message in fields["messages"]:
        message["content"] = [block for block in message["content"] if not state_in(block)]
    return msgspec.json.encode(fields)
