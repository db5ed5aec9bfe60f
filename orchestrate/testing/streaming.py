"""An answer as server-sent events."""

from collections.abc import Iterator
from itertools import chain, zip_longest

import msgspec

from orchestrate.testing.answer import Answer, Output
from orchestrate.testing.request import Json
from orchestrate.testing.schema import SearchResult, ServerToolUse, Text, Thinking, ToolUse

_LONGEST_DELTA = 4096


def content_events(answer: Answer) -> Iterator[Json]:
    """Yield everything up to the end of the last block, which is where an interruption strikes."""
    message: Json = answer.message() | dict.fromkeys(answer.ending()) | {"content": []}
    message["usage"]["output_tokens"] = min(answer.usage.output, 1)
    message["usage"].pop("server_tool_use", None)
    yield {"type": "message_start", "message": message}
    yield {"type": "ping"}
    interleaved: list[Iterator[Json]] = []
    for index, output in enumerate(answer.outputs):
        if answer.reply.interleave and isinstance(output.block, ToolUse):
            interleaved.append(_block_events(index, output, omit_input=True))
        else:
            yield from _block_events(index, output, omit_input=False)
    yield from filter(None, chain.from_iterable(zip_longest(*interleaved)))


def closing_events(answer: Answer) -> Iterator[Json]:
    usage = answer.reported_usage()
    usage.pop("cache_creation", None)
    yield {"type": "message_delta", "delta": answer.ending(), "usage": usage}
    yield {"type": "message_stop"}


def encode(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event))


def _block_events(index: int, output: Output, *, omit_input: bool) -> Iterator[Json]:
    block, source = output
    start: Json
    match block:
        case Thinking():
            start = {"type": "thinking", "thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(source)]
            deltas.append({"type": "signature_delta", "signature": block.signature})
        case Text():
            start = {"type": "text", "text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(source)]
        case SearchResult():
            start, deltas = msgspec.to_builtins(block), []
        case ToolUse() | ServerToolUse():
            start = {"type": block.__struct_config__.tag, "id": block.id, "name": block.name}
            if not omit_input:
                start["input"] = {}
            # The service opens with an empty delta, and sends no other for a call without arguments.
            pieces = [""] if source == "{}" else ["", *_pieces(source)]
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


def _pieces(source: str) -> list[str]:
    size = min(len(source) // 3 + 1, _LONGEST_DELTA)
    return [source[start : start + size] for start in range(0, len(source), size)]
