"""What a chat completions server wants back with a reply of its own: its reasoning, and Gemini's thought signatures.

It is kept in the reply's thinking block. So it is stored, and dropped when a conversation is rewritten, as Claude's is.
"""

from typing import Any

import msgspec

_PREFIX = "chat-completions:"


class ChatState(msgspec.Struct, frozen=True):
    model: str
    """No other model is sent any of it."""
    extras: dict[str, Any] = {}
    """The `extra_content` of each call, by the call's id."""

    def as_signature(self) -> str:
        return _PREFIX + msgspec.json.encode(self).decode()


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
