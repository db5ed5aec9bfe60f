"""A request in the form of OpenAI's chat completions."""

import hashlib
from collections.abc import Collection, Iterator
from typing import Any, Literal

import msgspec

from orchestrate.models.messages import Request
from orchestrate.models.providers.chat_state import state_in

Json = dict[str, Any]
Feature = Literal["max_tokens", "stream_options", "image"]
"""Parts of a request that some servers refuse, each under the word that such a refusal holds."""

# Gemini refuses a call with no signature, and takes this for one that it did not make or that was summarised around.
_NOT_SIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_MAX_NAME = 64


def chat_body(request: Request, refused: Collection[Feature]) -> Json:
    history = [msgspec.json.decode(message) for message in request.messages]
    messages: list[Json] = [{"role": "system", "content": "\n\n".join(request.system)}] if request.system else []
    for message in history:
        if message["role"] == "assistant":
            messages.append(_assistant(message["content"], request.model))
        else:
            _add_user(messages, message["content"], sees="image" not in refused)
    body = {
        "model": request.model,
        "stream": True,
        "stream_options": "stream_options" not in refused and {"include_usage": True},
        # The older name comes first: OpenAI refuses it aloud, where others ignore the newer one and have no limit.
        "max_completion_tokens" if "max_tokens" in refused else "max_tokens": request.max_tokens,
        "reasoning_effort": request.effort,
        "tools": list(_tools(msgspec.json.decode(request.tools), history)),
        "messages": messages,
    }
    return {name: value for name, value in body.items() if value}


def whole_names(request: Request) -> dict[str, str]:
    """Of the tools, by the names that the server is given. Rules, hooks and transcripts see only whole ones."""
    return {_short(tool["name"]): tool["name"] for tool in msgspec.json.decode(request.tools)}


def _short(name: str) -> str:
    """An MCP tool's name can be twice as long as these servers take. Its end says most about it."""
    if len(name) <= _MAX_NAME:
        return name
    return f"{name[:20]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}_{name[30 - _MAX_NAME :]}"


def features_of(body: Json) -> list[Feature]:
    names: tuple[Feature, ...] = ("max_tokens", "stream_options")
    has_image = any(isinstance(message["content"], list) for message in body["messages"])
    images: list[Feature] = ["image"] if has_image else []
    return [*(name for name in names if name in body), *images]


def _tools(tools: list[Json], history: list[Json]) -> Iterator[Json]:
    """A conversation that began on Claude may have deferred tools, and tools that the service runs."""
    blocks = (part for message in history for block in message["content"] for part in _parts(block))
    loaded = {block["tool_name"] for block in blocks if block["type"] == "tool_reference"}
    for tool in tools:
        if "input_schema" in tool and (not tool.get("defer_loading") or tool["name"] in loaded):
            function = {
                "name": _short(tool["name"]),
                "description": tool["description"],
                "parameters": tool["input_schema"],
            }
            yield {"type": "function", "function": function}


def _assistant(blocks: list[Json], model: str) -> Json:
    text = "\n\n".join(block["text"] for block in blocks if block["type"] == "text")
    message: Json = {"role": "assistant", "content": text}
    extras: Json = {}
    for block in blocks:
        if (state := state_in(block)) and state.model == model:
            extras = state.extras
            message |= {"reasoning_content": block["thinking"]} if block["thinking"] else {}
    calls = [_call(block, extras.get(block["id"])) for block in blocks if block["type"] == "tool_use"]
    if not calls:
        return message | {"content": text or "(no reply)"}
    if "gemini" in model.lower():
        calls[0].setdefault("extra_content", _NOT_SIGNED)
    return message | {"content": text or None, "tool_calls": calls}


def _call(block: Json, extra: object) -> Json:
    function = {"name": _short(block["name"]), "arguments": msgspec.json.encode(block["input"]).decode()}
    return {"id": block["id"], "type": "function", "function": function} | ({"extra_content": extra} if extra else {})


def _add_user(messages: list[Json], blocks: list[Json], *, sees: bool) -> None:
    """A tool's message holds only text, so its images follow in the user's."""
    texts, images = [], []
    for block in blocks:
        parts = _parts(block)
        images += [part["source"] for part in parts if sees and part["type"] == "image"]
        text = "\n".join(_as_text(part, sees) for part in parts)
        if block["type"] == "tool_result":
            text = f"Error: {text}" if block.get("is_error") else text or "(no output)"
            messages.append({"role": "tool", "tool_call_id": block["tool_use_id"], "content": text})
        else:
            texts.append(text)
    if images:
        urls = (f"data:{source['media_type']};base64,{source['data']}" for source in images)
        content = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        messages.append({"role": "user", "content": [*content, *({"type": "text", "text": text} for text in texts)]})
    elif texts and messages and messages[-1]["role"] == "user" and isinstance(messages[-1]["content"], str):
        messages[-1]["content"] = "\n\n".join((messages[-1]["content"], *texts))  # Some templates insist on turns.
    elif texts:
        messages.append({"role": "user", "content": "\n\n".join(texts)})


def _parts(block: Json) -> list[Json]:
    if block["type"] != "tool_result":
        return [block]
    content = block.get("content", "")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _as_text(part: Json, sees: bool) -> str:
    match part["type"]:
        case "text":
            return str(part["text"])
        case "tool_reference":
            return f"The tool {_short(part['tool_name'])} can now be called."
        case "image" if sees:
            return "(The image comes with the user's message.)"
        case kind:
            return f"(This model cannot be sent the {kind} that was here.)"
