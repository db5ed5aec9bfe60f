"""A request in the form of OpenAI's Responses API. The service stores nothing, so each holds the whole conversation."""

from collections.abc import Collection, Iterator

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

_FEWEST_TOKENS = 16  # The service refuses a lower limit.


def responses_body(request: Request, quirks: Collection[Quirk]) -> Json:
    history = [msgspec.json.decode(message) for message in request.messages]
    items: list[Json] = []
    for message in history:
        if message["role"] == "assistant":
            items += _assistant(message["content"], request.model)
        else:
            items += _user(message["content"], sees=Quirk.NO_IMAGES not in quirks)
    # A summary shows that a long think is going on.
    reasoning = {"effort": request.effort, "summary": request.thinks and Quirk.NO_SUMMARY not in quirks and "auto"}
    body = {
        "model": request.model,
        "max_output_tokens": max(request.max_tokens, _FEWEST_TOKENS),
        "reasoning": {name: value for name, value in reasoning.items() if value},
        "include": Quirk.NO_ENCRYPTED_REASONING not in quirks and ["reasoning.encrypted_content"],
        # Strict mode, which is the default here, would make the model fill in every optional argument.
        "tools": [{"type": "function", **function, "strict": False} for function in functions(request, history)],
        "instructions": "\n\n".join(request.system),
        "input": items,
    }
    return {name: value for name, value in body.items() if value} | {"stream": request.streams, "store": False}


def _assistant(blocks: list[Json], model: str) -> list[Json]:
    """No item has its id, which the service would look for among those that it has stored."""
    items: list[Json] = []
    message: Json = {}
    for block in blocks:
        if block["type"] == "text":
            items.append({"type": "message", "role": "assistant", "content": block["text"], **message})
            message = {}
        elif block["type"] == "tool_use":
            items.append({"type": "function_call", "call_id": sent_id(block["id"]), **name_and_arguments(block)})
        elif (state := state_in(block)) and state.model == model and state.item:
            if state.item["type"] == "message":
                message = state.item
            else:
                items.append(state.item)
    while items and items[-1]["type"] == "reasoning":  # It is refused if it led to nothing.
        items.pop()
    return items


def _user(blocks: list[Json], *, sees: bool) -> Iterator[Json]:
    content = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in image_urls(blocks) if sees]
    for block in blocks:
        text = as_text(block, sees=sees)
        if block["type"] == "tool_result":
            yield {"type": "function_call_output", "call_id": sent_id(block["tool_use_id"]), "output": text}
        else:
            content.append({"type": "input_text", "text": text})
    if content:
        yield {"type": "message", "role": "user", "content": content}
