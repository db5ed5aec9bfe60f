"""Opens the images and PDFs of a request, to refuse broken ones and to count the rest."""

import io
from functools import lru_cache
from typing import NamedTuple

from orchestrate.testing.errors import InvalidRequestError
from orchestrate.testing.schema import Document, Image

_PIXELS_PER_TOKEN = 750
_MOST_IMAGE_TOKENS = 4_784  # A larger image is scaled down.
_PAGE_TOKENS = 1_500


class Measure(NamedTuple):
    tokens: int
    """Of the pictures. A page of a PDF is one."""
    text_bytes: int = 0
    longest_side: int = 0
    pages: int = 0


def measure(block: Image | Document, path: str) -> Measure:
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
