"""What both protocols make of a conversation's tools, calls and results."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from orchestrate.models.messages import Request

Json = dict[str, Any]

_MAX_NAME = 64


def functions(request: Request, history: list[Json]) -> Iterator[Json]:
    """A conversation that began on Claude may have deferred tools, and tools that the service runs."""
    blocks = (part for message in history for block in message["content"] for part in parts_of(block))
    loaded = {block["tool_name"] for block in blocks if block["type"] == "tool_reference"}
    for tool in msgspec.json.decode(request.tools):
        if "input_schema" in tool and (not tool.get("defer_loading") or tool["name"] in loaded):
            yield {"name": _short(tool["name"]), "description": tool["description"], "parameters": tool["input_schema"]}


def whole_names(request: Request) -> dict[str, str]:
    """Of the tools, by the names that the server is given. Rules, hooks and transcripts see only whole ones."""
    return {_short(tool["name"]): tool["name"] for tool in msgspec.json.decode(request.tools)}


def name_and_arguments(call: Json) -> Json:
    return {"name": _short(call["name"]), "arguments": msgspec.json.encode(call["input"]).decode()}


def sent_id(call_id: str) -> str:
    """Mistral takes only nine letters and digits, and the call may have been made by another provider's model."""
    return call_id if re.fullmatch("[A-Za-z0-9]{9}", call_id) else hashlib.sha256(call_id.encode()).hexdigest()[:9]


def parts_of(block: Json) -> list[Json]:
    if block["type"] != "tool_result":
        return [block]
    content = block.get("content", "")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def image_urls(blocks: list[Json]) -> list[str]:
    sources = (part["source"] for block in blocks for part in parts_of(block) if part["type"] == "image")
    return [f"data:{source['media_type']};base64,{source['data']}" for source in sources]


def as_text(block: Json, *, sees: bool) -> str:
    """Of a block in a user's message. Many servers take only text as a result, so images follow the results."""
    text = "\n".join(_part_as_text(part, sees) for part in parts_of(block))
    return f"Error: {text}" if block.get("is_error") else text or "(no output)"


def _part_as_text(part: Json, sees: bool) -> str:
    match part["type"]:
        case "text":
            return str(part["text"])
        case "tool_reference":
            return f"The tool {_short(part['tool_name'])} can now be called."
        case "image" if sees:
            return "(The image comes with the user's message.)"
        case kind:
            return f"(This model cannot be sent the {kind} that was here.)"


def _short(name: str) -> str:
    """An MCP tool's name can be twice as long as these servers take. Its end says most about it."""
    if len(name) <= _MAX_NAME:
        return name
    return f"{name[:20]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}_{name[30 - _MAX_NAME :]}"
