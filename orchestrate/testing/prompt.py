"""A request as the model reads it: one flat run of tools, system text and message blocks.

Key order, `cache_control`, the boundaries between same-role messages, and the choice between a string and one text
block all vanish here, so neither signatures nor the cache can depend on them. A deferred tool is not among
the tools: it is read where a `tool_reference` names it.
"""

import hashlib
import io
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from orchestrate.testing.errors import InvalidRequestError
from orchestrate.testing.schema import Block, Cacheable, CountBody, Document, Image, Tool, ToolReference, ToolResult

BYTES_PER_TOKEN = 4

_canonical_json = msgspec.json.Encoder(order="deterministic").encode

_PIXELS_PER_TOKEN = 750
_MOST_IMAGE_TOKENS = 4_784  # A larger image is scaled down.
_PAGE_TOKENS = 1_500


class Part(NamedTuple):
    owner: str
    """The role of a message, or "tools", or "instructions" for the `system` parameter."""
    path: str
    item: Tool | Block
    encoded: bytes
    size: int
    """Its bytes, with each image and PDF counted as the text that would cost as much."""

    @classmethod
    def of(cls, owner: str, path: str, item: Tool | Block, tools: Mapping[str, Tool] | None = None) -> "Part":
        encoded, correction = _canonical_json(_normalised(item)), 0
        for block in unnest(item):
            if isinstance(block, Image | Document):
                cost = measure(block, path)
                correction += cost.tokens * BYTES_PER_TOKEN + cost.text_bytes - len(block.source.data) * 4 // 3
            elif isinstance(block, ToolReference):
                if not (tools and block.tool_name in tools):
                    raise InvalidRequestError(
                        f"{path}: Tool reference {block.tool_name!r} not found in available tools"
                    )
                encoded += _canonical_json(_normalised(tools[block.tool_name]))
        return cls(owner, path, item, encoded, len(encoded) + correction)

    @property
    def in_messages(self) -> bool:
        return self.owner not in ("tools", "instructions")

    def extend(self, digest: bytes) -> bytes:
        """Given the digest of a prefix, return that of the prefix followed by this part."""
        return hashlib.sha256(digest + self.owner.encode() + self.encoded).digest()


class Prompt:
    def __init__(self, body: CountBody) -> None:
        self.parts = list(_parts(body))
        self.tokens = tokens_in(sum(part.size for part in self.parts))
        self.media = [
            measure(item, part.path)
            for part in self.parts
            for item in unnest(part.item)
            if isinstance(item, Image | Document)
        ]
        self.image_count = sum(not each.pages for each in self.media)


def tokens_in(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


def unnest(item: Tool | Block) -> tuple[Tool | Block | ToolReference, ...]:
    """Return the blocks inside an item, then the item."""
    if isinstance(item, ToolResult) and isinstance(item.content, list):
        return (*item.content, item)
    return (item,)


def _parts(body: CountBody) -> Iterator[Part]:
    tools = {tool.name: tool for tool in body.tools}
    for index, tool in enumerate(body.tools):
        if not tool.defer_loading:
            yield Part.of("tools", f"tools.{index}", tool)
    for index, text in enumerate(body.system_blocks):
        yield Part.of("instructions", f"system.{index}", text)
    for number, message in enumerate(body.messages):
        for index, block in enumerate(message.blocks):
            yield Part.of(message.role, f"messages.{number}.content.{index}", block, tools)


def _normalised(item: Tool | Block) -> Tool | Block:
    if isinstance(item, ToolResult):
        content = [replace(block, cache_control=None) for block in item.blocks]
        return replace(item, content=content, is_error=item.is_error or msgspec.UNSET, cache_control=None)
    if isinstance(item, Cacheable) and item.cache_control:
        return replace(item, cache_control=None)
    return item


class Measure(NamedTuple):
    tokens: int
    """Of the pictures. A page of a PDF is one."""
    text_bytes: int = 0
    longest_side: int = 0
    pages: int = 0


def measure(block: Image | Document, path: str) -> Measure:
    """Opens an image or a PDF, to refuse a broken one and to count any other."""
    try:
        if isinstance(block, Image):
            return _measure_image(block.source.data, block.source.media_type)
        return _measure_pdf(block.source.data)
    except Exception as error:
        what = "Could not process image" if isinstance(block, Image) else "The PDF specified was not valid"
        raise InvalidRequestError(f"{path}: {what}: {error}") from None


@lru_cache(256)
def _measure_image(data: bytes, media_type: str) -> Measure:
    import PIL.Image

    with PIL.Image.open(io.BytesIO(data), formats=[media_type.removeprefix("image/")]) as image:
        image.load()
        tokens = -(-image.width * image.height // _PIXELS_PER_TOKEN)
        return Measure(min(tokens, _MOST_IMAGE_TOKENS), longest_side=max(image.size))


@lru_cache(64)
def _measure_pdf(data: bytes) -> Measure:
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(data))
    if reader.is_encrypted:
        raise ValueError("it is password protected")
    texts = [page.extract_text().encode(errors="replace") for page in reader.pages]
    return Measure(len(texts) * _PAGE_TOKENS, sum(map(len, texts)), pages=len(texts))
