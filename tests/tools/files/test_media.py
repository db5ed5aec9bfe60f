import base64
import io
import random
import struct
import zlib

import PIL.Image
import pypdf
import pytest

from orchestrate.tools.contract import ToolError
from tests.support.media import pdf, picture


def opened(image):
    return PIL.Image.open(io.BytesIO(base64.b64decode(image.source.data)), formats=[image.source.media_type[6:]])


def turned():
    exif = PIL.Image.Exif()
    exif[274] = 6
    return picture(kind="JPEG", exif=exif)


def claiming(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    return picture()[:12] + header + struct.pack(">I", zlib.crc32(header)) + picture()[33:]


async def test_an_image_is_told_by_its_content_and_made_fit_to_send(agent):
    PIL.Image.frombytes("RGB", (700, 700), random.Random(0).randbytes(3 * 700**2)).save(noise := io.BytesIO(), "BMP")
    cases = [
        *((picture(kind=kind), (40, 30)) for kind in ("PNG", "GIF", "WEBP", "TIFF")),
        (picture(kind="JPEG", mode="CMYK"), (40, 30)),
        (turned(), (30, 40)),
        (picture((9000, 2)), (2000, 1)),
        (noise.getvalue(), (700, 700)),
        (picture(mode="I;16", colour=128 * 257), (40, 30)),
    ]
    for data, size in cases:
        agent.put({"notes.txt": data})
        _, image = await agent("Read", file_path="notes.txt")
        assert (opened(image).size, (image.width, image.height)) == (size, size)
        assert len(image.source.data) < 1_400_000
        assert not opened(image).getexif()
    assert opened(image).getpixel((0, 0)) == (128, 128, 128)
    agent.put({"a.png": "BMW is text"})
    assert await agent("Read", file_path="a.png") == "1\tBMW is text"


async def test_a_pdf_gives_the_pages_that_are_asked_for(agent):
    agent.put({"a": pdf(*(f"p{number}" for number in range(1, 26))), "locked": pdf("p1", password="")})
    cases = [("a", None, range(1, 11)), ("a", 3, [3]), ("a", "2, 23-", [2, 23, 24, 25]), ("locked", "1-9", [1])]
    for name, pages, numbers in cases:
        _, document = await agent("Read", file_path=name, pages=pages)
        sent = pypdf.PdfReader(io.BytesIO(base64.b64decode(document.source.data)))
        assert not sent.is_encrypted
        assert [page.extract_text() for page in sent.pages] == [f"p{number}" for number in numbers]
        assert document.text == "\n\n".join(f"[Page {number}]\np{number}" for number in numbers)
    for pages, words in {
        "1-21": "At most 20",
        "26": "are 1-25",
        "0": "are 1-25",
        "5-2": "no page",
        "x": "like",
    }.items():
        with pytest.raises(ToolError, match=words):
            await agent("Read", file_path="a", pages=pages)


async def test_what_cannot_be_shown_is_an_error(agent):
    cases = [
        (picture((400, 400))[:-400], "damaged"),
        (picture()[:10], "damaged"),
        *((claiming(side), "million pixels") for side in (9_000, 10_000, 100_000)),
        (pdf("a", password="secret"), "needs a password"),
        (pdf("a")[:200], "damaged PDF"),
        (pdf(), "no pages"),
    ]
    for data, words in cases:
        agent.put({"a": data})
        with pytest.raises(ToolError, match=words):
            await agent("Read", file_path="a")
