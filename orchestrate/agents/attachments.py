"""Keeps the images and PDFs of a conversation within what its model, its window and one request can take."""

from collections.abc import Sequence

from msgspec.structs import replace

from orchestrate.agents.window import Window
from orchestrate.models.catalogue import Abilities
from orchestrate.models.media import stand_in, weight_of_block, with_media_replaced
from orchestrate.models.messages import Document, Media, Text, ToolResult

# Pictures (a page of a PDF is one) and bytes of base64. The strictest services take 100 and 20 MB in a request.
_IN_A_REQUEST = (100, 18_000_000)
_AT_ONCE = (50, 12_000_000)
_WEIGHT_AT_ONCE = 400_000


def admitted(result: ToolResult, unread: Sequence[Media], abilities: Abilities, window: Window) -> ToolResult:
    """The result, with text in place of whatever the model cannot take, or not together with what is `unread`."""
    taken = list(unread)

    def admit(media: Media) -> Media | Text:
        if not (abilities.documents if isinstance(media, Document) else abilities.images):
            return stand_in(media)
        together = [*taken, media]
        if not _is_within(together, _AT_ONCE) or sum(map(weight_of_block, together)) > window.scaled(_WEIGHT_AT_ONCE):
            return stand_in(media, "there is no room for so much at once. Ask for less")
        taken.append(media)
        return media

    changed = with_media_replaced(result, admit)
    assert isinstance(changed, ToolResult)
    return changed if changed.attachments else replace(changed, content=changed.text)


def surplus(media: Sequence[Media]) -> int:
    """How many of the oldest must go. It is more than the least, since each such rewrite voids the cache."""
    if _is_within(media, _IN_A_REQUEST):
        return 0
    return next(count for count in range(len(media) + 1) if _is_within(media[count:], _AT_ONCE))


def _is_within(media: Sequence[Media], limits: tuple[int, int]) -> bool:
    pictures = sum(each.pages if isinstance(each, Document) else 1 for each in media)
    return pictures <= limits[0] and sum(len(each.source.data) for each in media) <= limits[1]
