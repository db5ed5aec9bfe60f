"""Makes an image fit to be sent. One that the service refused would be refused again in every later request."""

import base64
import io
import warnings
from typing import TYPE_CHECKING

from orchestrate.models.messages import Base64, Image
from orchestrate.text import one_line
from orchestrate.tools.contract import ToolError

if TYPE_CHECKING:
    import PIL.Image

MOST_PIXELS = 64_000_000
_LONGEST_SIDE = 2_000  # The service's limit in a request with more than 20 images.
_MOST_BYTES = 1_000_000  # Every later request carries it.
# Pillow knows many more, and some of those it hands to other programs.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
_SIGNATURES = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")

# What is wrong with a file is told to the model, and would otherwise be printed across the user's screen too.
warnings.filterwarnings("ignore", module=r"PIL\.")


def is_picture(head: bytes) -> bool:
    is_webp = head.startswith(b"RIFF") and head[8:12] == b"WEBP"
    is_bitmap = head.startswith(b"BM") and head[6:10] == bytes(4)
    return head.startswith(_SIGNATURES) or is_webp or is_bitmap


def picture_of(data: bytes, name: str) -> tuple[Image, str]:
    """The image, and its description for the model. It blocks, and raises `ToolError` for what cannot be shown.

    The image is always encoded afresh, so the service never meets the oddities or the metadata of the original.
    """
    import PIL.Image

    too_large = ToolError(f"{name} has over {MOST_PIXELS // 10**6} million pixels. Make a smaller copy and read that.")
    try:
        with PIL.Image.open(io.BytesIO(data), formats=_FORMATS) as original:
            if original.width * original.height > MOST_PIXELS:
                raise too_large
            kind, longest, is_animated = original.format, max(original.size), getattr(original, "is_animated", False)
            description = f"{kind} image, {original.width}x{original.height}"
            image = _encoded(_upright(original), is_photo=kind in ("JPEG", "MPO"))
    except ToolError:
        raise
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning):
        raise too_large from None
    except PIL.UnidentifiedImageError:
        raise ToolError(f"{name} is damaged, or is not one of: {', '.join(_FORMATS)}.") from None
    except Exception as error:  # Each decoder has its own ways to fail.
        raise ToolError(f"{name} is a damaged image: {one_line(str(error), 200)}") from error
    if max(image.width, image.height) < longest:
        description += f", shown at {image.width}x{image.height}"
    return image, description + (", first frame only" if is_animated else "")


def _upright(original: "PIL.Image.Image") -> "PIL.Image.Image":
    from PIL import ImageOps

    original.draft(None, (_LONGEST_SIDE, _LONGEST_SIDE))
    picture = ImageOps.exif_transpose(original)
    if picture.mode.startswith("I;16"):  # Converting would clip it to white.
        picture = picture.convert("I").point(lambda value: value / 257)
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.info.clear()
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return picture


def _encoded(picture: "PIL.Image.Image", *, is_photo: bool) -> Image:
    """Lossless if that is small enough, since most of these are screenshots."""
    lossy = "WEBP" if picture.mode == "RGBA" else "JPEG"
    kind = lossy if is_photo else "PNG"
    while True:
        picture.save(buffer := io.BytesIO(), kind, quality=85)
        if buffer.tell() <= _MOST_BYTES:
            return Image(Base64(f"image/{kind.lower()}", base64.b64encode(buffer.getvalue()).decode()), *picture.size)
        if kind == lossy:
            picture.thumbnail((max(picture.size) * 3 // 4,) * 2)
        kind = lossy
