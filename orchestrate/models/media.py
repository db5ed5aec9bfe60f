"""Images and PDFs in a conversation: what they cost, and the form in which the service takes them."""

import math
from collections.abc import Callable, Iterable, Sequence

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from orchestrate.models.messages import Block, Document, Image, Media, Message, Text, ToolResult, media_in

_PIXELS_PER_TOKEN = 750
_PATCH_PIXELS = 28  # A thin image is paid for in whole patches.
_PAGE_TOKENS = 1_600  # The service reads a page as a picture, besides its text.
_BYTES_PER_TOKEN = 4
_MARK = b'"has_media":true}'

_decode = msgspec.json.Decoder(Message).decode


def has_media(message: Raw) -> bool:
    return memoryview(message)[-len(_MARK) :] == _MARK


def all_media(messages: Iterable[Raw]) -> list[Media]:
    return [media for message in messages if has_media(message) for media in media_in(_decode(message).content)]


def weight(message: Raw) -> int:
    """Its bytes, with each image and PDF counted as the text that would cost as much."""
    return len(message) + _correction(_decode(message).content) if has_media(message) else len(message)


def weight_of_block(block: Block) -> int:
    return len(msgspec.json.encode(block)) + _correction([block])


def with_media_replaced(block: Block, change: Callable[[Media], Media | Text]) -> Block:
    if isinstance(block, ToolResult) and not isinstance(block.content, str):
        return replace(block, content=tuple(change(p) if isinstance(p, Media) else p for p in block.content))
    return change(block) if isinstance(block, Media) else block


def stand_in(media: Media, why: str = "this model cannot take it") -> Text:
    if isinstance(media, Image):
        return Text(f"{media.placeholder} It is left out, because {why}.")
    return Text(f"{media.placeholder} Only its text is shown, because {why}.\n{media.text}")


def sendable(messages: Sequence[Raw], *, images: bool = True, documents: bool = True) -> list[Raw]:
    """In the Messages API's own form, with a stand-in for each kind of media that is switched off."""

    def on_the_wire(part: object) -> object:
        if isinstance(part, ToolResult) and not isinstance(part.content, str):
            return msgspec.to_builtins(replace(part, content="")) | {"content": list(map(on_the_wire, part.content))}
        if not isinstance(part, Media):
            return part
        is_taken = documents if isinstance(part, Document) else images
        return {"type": part.__struct_config__.tag, "source": part.source} if is_taken else stand_in(part)

    def converted(message: Message) -> Raw:
        return Raw(msgspec.json.encode({"role": message.role, "content": list(map(on_the_wire, message.content))}))

    return [converted(_decode(message)) if has_media(message) else message for message in messages]


def _correction(blocks: Iterable[Block]) -> int:
    return sum(_picture_tokens(media) * _BYTES_PER_TOKEN - len(media.source.data) for media in media_in(blocks))


def _picture_tokens(media: Media) -> int:
    if isinstance(media, Document):
        return media.pages * _PAGE_TOKENS
    width, height = (math.ceil(side / _PATCH_PIXELS) * _PATCH_PIXELS for side in (media.width, media.height))
    return math.ceil(width * height / _PIXELS_PER_TOKEN)
