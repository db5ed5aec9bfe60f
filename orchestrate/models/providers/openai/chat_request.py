"""A request in the form of OpenAI's chat completions."""

from collections.abc import Collection

import msgspec

from orchestrate.models.messages import Request
from orchestrate.models.providers.chat_state import state_in
from orchestrate.models.providers.openai.history import (
    Json,
    as_text,
    functions,
    image_urls,
    name_and_arguments,
    sent_id,
)
from orchestrate.models.providers.openai.quirks import Quirk

# Gemini refuses a call with no signature, and takes this for one that it did not make or that was summarised around.
_NOT_SIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_NO_REASONING = " "  # DeepSeek takes an empty string for a missing one.
_BEFORE_USER = "(I have the results, and will read the next message before I go on.)"


def chat_body(request: Request, quirks: Collection[Quirk]) -> Json:
    history = [msgspec.json.decode(message) for message in request.messages]
    messages: list[Json] = [{"role": "system", "content": "\n\n".join(request.system)}] if request.system else []
    for message in history:
        if message["role"] == "assistant":
            messages.append(_assistant(message["content"], request.model, quirks))
        else:
            _add_user(messages, message["content"], quirks)
    if "claude" in request.model.lower() and Quirk.NO_CACHE_CONTROL not in quirks:
        for message in (messages[0], messages[-1]):
            _mark_for_cache(message)
    body = {
        "model": request.model,
        "stream_options": request.streams and Quirk.NO_STREAM_OPTIONS not in quirks and {"include_usage": True},
        # The older name comes first: OpenAI refuses it aloud, where others ignore the newer one and have no limit.
        "max_completion_tokens" if Quirk.NO_MAX_TOKENS in quirks else "max_tokens": request.max_tokens,
        "reasoning_effort": request.effort,
        "tools": [{"type": "function", "function": function} for function in functions(request, history)],
        "messages": messages,
    }
    return {name: value for name, value in body.items() if value} | {"stream": request.streams}


def _assistant(blocks: list[Json], model: str, quirks: Collection[Quirk]) -> Json:
    text = "\n\n".join(block["text"] for block in blocks if block["type"] == "text")
    message: Json = {"role": "assistant"}
    extras: Json = {}
    for block in blocks:
        if (state := state_in(block)) and state.model == model and not state.item:
            extras = state.extras
            reasoning = {"reasoning_details": state.details} if state.details else {state.field: block["thinking"]}
            if Quirk.NO_REASONING not in quirks and any(reasoning.values()):
                message |= reasoning
    if Quirk.NEEDS_REASONING in quirks:
        message.setdefault("reasoning_content", message.get("reasoning", _NO_REASONING))
    calls = [_call(block, extras.get(block["id"])) for block in blocks if block["type"] == "tool_use"]
    if not calls:
        return message | {"content": text or "(no reply)"}
    if "gemini" in model.lower():
        calls[0].setdefault("extra_content", _NOT_SIGNED)
    return message | {"content": text or None, "tool_calls": calls}


def _call(block: Json, extra: object) -> Json:
    call = {"id": sent_id(block["id"]), "type": "function", "function": name_and_arguments(block)}
    return call | ({"extra_content": extra} if extra else {})


def _add_user(messages: list[Json], blocks: list[Json], quirks: Collection[Quirk]) -> None:
    sees, texts = Quirk.NO_IMAGES not in quirks, []
    for block in blocks:
        text = as_text(block, sees=sees)
        if block["type"] == "tool_result":
            messages.append({"role": "tool", "tool_call_id": sent_id(block["tool_use_id"]), "content": text})
        else:
            texts.append(text)
    images = [{"type": "image_url", "image_url": {"url": url}} for url in image_urls(blocks) if sees]
    last: Json = messages[-1] if messages else {"role": None}
    if (images or texts) and last["role"] == "tool" and Quirk.NO_USER_AFTER_TOOL in quirks:
        # Inside a result, the user's words could not be told from those of a file.
        messages.append(_assistant([{"type": "text", "text": _BEFORE_USER}], "", quirks))
    if images:
        messages.append({"role": "user", "content": [*images, *({"type": "text", "text": text} for text in texts)]})
    elif texts and last["role"] == "user" and isinstance(last["content"], str):
        last["content"] = "\n\n".join((last["content"], *texts))  # Some templates insist on turns.
    elif texts:
        messages.append({"role": "user", "content": "\n\n".join(texts)})


def _mark_for_cache(message: Json) -> None:
    """Claude caches only up to such a mark, which gateways like OpenRouter pass on."""
    if isinstance(message["content"], str):
        message["content"] = [{"type": "text", "text": message["content"]}]
    if message["content"]:
        message["content"][-1]["cache_control"] = {"type": "ephemeral"}
