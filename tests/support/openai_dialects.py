"""OpenAI's two protocols, and the rules of some servers that speak them, for the front in `dialects.py`.

Requests are translated to the Messages API, and its events back. Signed thinking travels as encrypted content or as
`reasoning_details`, so the scripted server checks that it returns unchanged and in its place.
"""

import json
import re
from itertools import pairwise

CACHE = {"cache_control": {"type": "ephemeral"}}
_CHAT_FIELDS = {"model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "reasoning_effort"}
_RESPONSES_FIELDS = {"model", "stream", "store", "max_output_tokens", "reasoning", "include", "instructions"}
_FINISH_REASONS = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
_INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}


def refusal(server, body):
    """What that server would say to the request, if it would not take it."""
    return (
        _refusal_of_items(body["input"]) if "input" in body else _refusal_of_messages(server, body.get("messages", ()))
    )


def _refusal_of_messages(server, messages):
    replies = [each for each in messages if each["role"] == "assistant"]
    if server == "mistral":
        if any((one["role"], other["role"]) == ("tool", "user") for one, other in pairwise(messages)):
            return "Unexpected role 'user' after role 'tool'"
        for call in (call for each in replies for call in each.get("tool_calls", ())):
            if not re.fullmatch("[a-zA-Z0-9]{9}", call["id"]):
                return f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
        for field in ("reasoning_content", "cache_control"):
            if f'"{field}"' in json.dumps(messages):
                return str({"detail": [{"loc": ["body", "messages", field], "msg": "Extra inputs are not permitted"}]})
    if server == "deepseek" and not all(each.get("reasoning_content") for each in replies):
        return "The `reasoning_content` in the thinking mode must be passed back to the API."
    if not all(each["content"] or each.get("tool_calls") for each in replies):
        return "Assistant message must have either content or tool_calls, but not none."
    return None


def _refusal_of_items(items):
    for item, following in pairwise([*items, {"role": "user"}]):
        if "id" in item:
            return f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false."
        if item["type"] == "reasoning" and following.get("role") == "user":
            return "Item of type 'reasoning' was provided without its required following item."
    return None


def from_chat(server, body):
    assert body.keys() - _CHAT_FIELDS <= {"messages", "tools"}
    assert body["stream"] or "stream_options" not in body
    messages = [_message(each) for each in body["messages"]]
    system = [block for each in messages if each["role"] == "system" for block in each["content"]]
    return _request(
        body,
        body.get("max_tokens") or body["max_completion_tokens"],
        body.get("reasoning_effort"),
        [tool["function"] for tool in body.get("tools", ())],
        system,
        [each for each in messages if each["role"] != "system"],
        caches_unasked=server != "openrouter",
    )


def from_responses(body):
    assert body.keys() - _RESPONSES_FIELDS <= {"input", "tools"}
    assert body["store"] is False
    assert all(tool["strict"] is False for tool in body.get("tools", ()))
    messages = []
    for role, blocks in map(_item, body["input"]):
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += blocks
    system = _blocks(body.get("instructions"))
    effort = body.get("reasoning", {}).get("effort")
    return _request(body, body["max_output_tokens"], effort, body.get("tools", ()), system, messages)


def _request(body, max_tokens, effort, functions, system, messages, caches_unasked=True):
    tools = [{"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in functions]
    translated = {
        "model": body["model"],
        "stream": True,
        "max_tokens": max_tokens,
        "output_config": effort and {"effort": effort},
        "tools": tools,
        "system": [block | CACHE for block in system] if caches_unasked else system,
        "messages": messages,
    }
    return {name: value for name, value in translated.items() if value} | (CACHE if caches_unasked else {})


def _message(message):
    blocks = _blocks(message["content"])
    if message["role"] == "tool":
        [text] = blocks
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text["text"]}
        return {"role": "user", "content": [result | (CACHE if "cache_control" in text else {})]}
    thinking = [
        _thinking(each.get("text", ""), each.get("signature", "")) for each in message.get("reasoning_details", ())
    ]
    calls = [_tool_use(call["id"], call["function"]) for call in message.get("tool_calls", ())]
    return {"role": message["role"], "content": [*thinking, *blocks, *calls]}


def _item(item):
    match item["type"]:
        case "reasoning":
            assert isinstance(item["summary"], list)
            return "assistant", [_thinking(*json.loads(item["encrypted_content"]))]
        case "function_call":
            return "assistant", [_tool_use(item["call_id"], item)]
        case "function_call_output":
            return "user", [{"type": "tool_result", "tool_use_id": item["call_id"], "content": item["output"]}]
    return item["role"], _blocks(item["content"])


def _thinking(text, signature):
    return {"type": "thinking", "thinking": text, "signature": signature}


def _tool_use(call_id, function):
    return {"type": "tool_use", "id": call_id, "name": function["name"], "input": json.loads(function["arguments"])}


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else [_part(part) for part in content or ()]


def _part(part):
    if "text" in part:
        return part | {"type": "text"}
    url = part["image_url"] if part["type"] == "input_image" else part["image_url"]["url"]
    media_type, data = re.fullmatch("data:(.+);base64,(.+)", url).groups()
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def as_chunks(server, events):
    calls, detail = [], {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    for event in events:
        match event:
            case {"content_block": {"type": "tool_use", "id": call_id, "name": name}, "index": index}:
                calls.append(index)
                yield chunk(tool_calls=[{"index": len(calls) - 1, "id": call_id, "function": {"name": name}}])
            case {"delta": {"partial_json": piece}, "index": index}:
                yield chunk(tool_calls=[{"index": calls.index(index), "function": {"arguments": piece}}])
            case {"delta": {"text": text}}:
                yield chunk(content=text)
            case {"delta": {"thinking": text}} if server == "openrouter":
                yield chunk(reasoning=text, reasoning_details=[detail | {"text": text}])
            case {"delta": {"signature": signature}} if server == "openrouter":
                yield chunk(reasoning_details=[detail | {"signature": signature}])
            case {"delta": {"thinking": text}}:
                yield chunk(reasoning_content=text)
            case {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}:
                yield chunk(_FINISH_REASONS[reason])
                yield {"choices": [], "usage": _usage(usage, "prompt_tokens", "completion_tokens")}
                yield "[DONE]"
            case {"type": "error", "error": {"message": message}}:
                yield {"error": {"message": message, "code": 503}}


def as_completion(chunks):
    """Of a request that is not streamed."""
    *choices, usage, _ = chunks
    deltas, calls = [each["choices"][0]["delta"] for each in choices], {}
    for piece in (piece for delta in deltas for piece in delta.get("tool_calls", ())):
        call = calls.setdefault(piece.pop("index"), piece | {"function": {**piece["function"], "arguments": ""}})
        call["function"]["arguments"] += piece["function"].get("arguments", "")
    message = {name: "".join(delta.get(name, "") for delta in deltas) for name in ("content", "reasoning_content")}
    choice = {
        "message": message | {"tool_calls": [*calls.values()]},
        "finish_reason": choices[-1]["choices"][0]["finish_reason"],
    }
    return usage | {"choices": [choice]}


def as_response_events(events):
    blocks, items = {}, {}
    for event in events:
        at = {"output_index": (index := event.get("index"))}
        match event:
            case {"type": "message_start"}:
                yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
            case {"content_block": block}:
                blocks[index] = block
                yield {"type": "response.output_item.added", "item": _output_item(index, block), **at}
            case {"type": "content_block_delta", "delta": {"type": _, **fields}}:
                [(name, piece)] = fields.items()
                blocks[index][name] = blocks[index].get(name, "") + piece
                kinds = {
                    "text": "output_text",
                    "thinking": "reasoning_summary_text",
                    "partial_json": "function_call_arguments",
                }
                if name in kinds:
                    yield {"type": f"response.{kinds[name]}.delta", "delta": piece, **at}
            case {"type": "content_block_stop"}:
                items[index] = _output_item(index, blocks[index])
                yield {"type": "response.output_item.done", "item": items[index], **at}
            case {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}:
                status = "incomplete" if reason in _INCOMPLETE else "completed"
                response = {
                    "status": status,
                    "error": None,
                    "incomplete_details": {"reason": _INCOMPLETE.get(reason)},
                    "output": [items[index] for index in sorted(items)],
                    "usage": _usage(usage, "input_tokens", "output_tokens"),
                }
                yield {"type": f"response.{status}", "response": response}
            case {"type": "error", "error": {"message": message}}:
                error = {"code": "server_is_overloaded", "message": message}
                yield {"type": "response.failed", "response": {"status": "failed", "error": error}}


def _output_item(index, block):
    match block["type"]:
        case "thinking":
            summary = [{"type": "summary_text", "text": block["thinking"]}]
            hidden = json.dumps([block["thinking"], block["signature"]])
            return {"id": f"rs_{index}", "type": "reasoning", "summary": summary, "encrypted_content": hidden}
        case "text":
            content = [{"type": "output_text", "text": block["text"]}]
            return {"id": f"msg_{index}", "type": "message", "role": "assistant", "content": content}
    call = {"call_id": block["id"], "name": block["name"], "arguments": block.get("partial_json", "")}
    return {"id": f"fc_{index}", "type": "function_call", **call}


def _usage(usage, prompt, output):
    read, written = usage["cache_read_input_tokens"], usage.get("cache_creation_input_tokens", 0)
    return {
        prompt: usage["input_tokens"] + read + written,
        output: usage["output_tokens"],
        f"{prompt}_details": {"cached_tokens": read, "cache_write_tokens": written},
    }
