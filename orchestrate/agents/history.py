"""Pure functions on encoded messages. None of them parts a call from its result."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from orchestrate.agents.framing import notice
from orchestrate.models.media import weight, with_media_replaced
from orchestrate.models.messages import (
    Block,
    Media,
    Message,
    RedactedThinking,
    Text,
    Thinking,
    ToolReference,
    ToolResult,
    ToolUse,
    size_of,
)
from orchestrate.text import plural

_decode = msgspec.json.Decoder(Message).decode
_NOTHING_SAID = Text("(no reply)")


def encode(value: object) -> Raw:
    return Raw(msgspec.json.encode(value))


def blocks_in(messages: Iterable[Raw]) -> Iterator[Block]:
    for message in messages:
        yield from _decode(message).content


def is_thinking(block: Block) -> bool:
    return isinstance(block, Thinking | RedactedThinking)


def replayable(content: Sequence[Block], new_ids: Mapping[str, str]) -> Raw:
    """A reply as the service takes it back: it refuses an odd name, blank text, and a message that says nothing."""

    def fitted(call: ToolUse) -> ToolUse:
        name = re.sub(r"[^\w-]", "_", call.name, flags=re.ASCII)[:128] or "unnamed"
        return ToolUse(new_ids.get(call.id, call.id), name, call.input)

    blocks = [fitted(block) if isinstance(block, ToolUse) else block for block in content]
    blocks = [block for block in blocks if not isinstance(block, Text) or block.text.strip()]
    if all(map(is_thinking, blocks)):
        blocks.append(_NOTHING_SAID)
    return encode(Message("assistant", tuple(blocks)))


def mended(encoded: Raw) -> Raw:
    """A stored message, which may be a reply that says nothing."""
    message = _decode(encoded)
    return replayable(message.content, {}) if all(map(is_thinking, message.content)) else encoded.copy()


def without_thinking(encoded: Raw) -> Raw:
    message = _decode(encoded)
    return encode(Message(message.role, tuple(block for block in message.content if not is_thinking(block))))


def without_references(result: ToolResult) -> ToolResult:
    """A result that loads tools holds nothing else."""
    has_any = any(isinstance(each, ToolReference) for each in result.attachments)
    return replace(result, content=result.shown) if has_any else result


def unbound(encoded: Raw) -> Raw:
    """Without all that ties a message to the request's tools: thinking, and references to deferred tools."""
    message = _decode(encoded)
    blocks = (without_references(block) if isinstance(block, ToolResult) else block for block in message.content)
    return encode(Message(message.role, tuple(block for block in blocks if not is_thinking(block))))


def with_results_replaced(messages: Iterable[Raw], call_ids: Collection[str], text: str) -> Iterator[Raw]:
    """Thinking before the first change stays valid, and the rest is dropped."""

    def replaced(block: Block) -> Block:
        return (
            replace(block, content=text) if isinstance(block, ToolResult) and block.tool_use_id in call_ids else block
        )

    has_changed = False
    for encoded in messages:
        message = _decode(encoded)
        content = tuple(replaced(block) for block in message.content if not (has_changed and is_thinking(block)))
        has_changed |= content != message.content
        yield encode(Message(message.role, content)) if has_changed else encoded


def without_media(messages: Iterable[Raw], count: int, text: str) -> list[Raw]:
    """The first `count` images and PDFs give way to a placeholder and `text`. All thinking is dropped."""
    numbers = itertools.count()

    def dropped(media: Media) -> Media | Text:
        return Text(f"{media.placeholder} {text}") if next(numbers) < count else media

    return [
        encode(Message(message.role, tuple(with_media_replaced(block, dropped) for block in message.content)))
        for message in map(_decode, map(without_thinking, messages))
    ]


def latest_turns(messages: Sequence[Raw]) -> Iterator[tuple[int, int]]:
    """The index of each reply, newest first, with the size of the tail that would start there."""
    size = 0
    for index in reversed(range(len(messages))):
        size += weight(messages[index])
        if _decode(messages[index]).role == "assistant":
            yield index, size


def abridged(messages: Sequence[Raw], most: int) -> list[Raw]:
    """The first message and the latest turns, in about `most` bytes. No one block may crowd out the rest."""
    first, *rest = (_with_blocks_cut(without_thinking(message), most // 4) for message in messages)
    start = min((index for index, size in latest_turns(rest) if size <= most - weight(first)), default=len(rest))
    if not start:
        return [first, *rest]
    gap = Text(notice(f"Left out here, for lack of room: {plural(start, 'message')}."))
    return [encode(Message("user", (*_decode(first).content, gap))), *rest[start:]]


def _with_blocks_cut(encoded: Raw, most: int) -> Raw:
    def cut(text: str) -> str:
        characters = len(text) * most // size_of(text)
        if characters >= len(text):
            return text
        return f"{text[: characters // 2]}\n[… left out …]\n{text[len(text) - characters // 2 :]}"

    def shortened(block: Block) -> Block:
        match block:
            case Text():
                return Text(cut(block.text))
            case ToolResult():
                return block.with_text(cut(block.text))
            case ToolUse() if len(arguments := msgspec.json.encode(block.input)) > most:
                return replace(block, input={"abridged": cut(arguments.decode())})
        return block

    message = _decode(encoded)
    blocks = (with_media_replaced(block, lambda media: Text(media.placeholder)) for block in message.content)
    return encode(Message(message.role, tuple(map(shortened, blocks))))
