"""Takes pages out of a PDF. They are written afresh, so the service never meets the original's damage or password."""

import base64
import io
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import trio

from orchestrate.models.messages import Base64, Content, Document, Text
from orchestrate.text import MB, one_line, plural, well_formed
from orchestrate.tools.contract import ToolError

if TYPE_CHECKING:
    from pypdf import PageObject

MOST_PAGES = 20
_PAGES_UNASKED = 10
_MOST_BYTES = 8 * MB
_RANGE = re.compile(r"\s*([0-9]{1,9})\s*(?:(-)\s*([0-9]{1,9})?\s*)?")

# With no handler at all, each of its complaints about a file would be printed on the user's terminal.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def is_pdf(head: bytes) -> bool:
    return head.startswith(b"%PDF-")


def excerpt_of(data: bytes, name: str, wanted: str | None) -> Content:
    """The `wanted` pages, such as "2-5,9", or else the first few. For a trio worker thread, like `text_of_pdf`."""
    import pypdf

    with _opened(data, name) as pages:
        numbers = _numbers(wanted, len(pages)) if wanted else range(1, min(len(pages), _PAGES_UNASKED) + 1)
        about = f"{name}: PDF, {plural(len(pages), 'page')}."
        if len(numbers) < len(pages):
            about += f" Shown: {', '.join(map(str, numbers))}. For others, use `pages`."
        text, writer = _text(pages, numbers), pypdf.PdfWriter()
        for number in numbers:
            writer.add_page(pages[number - 1], excluded_keys=["/B"])
        writer.write(buffer := io.BytesIO())
    if buffer.tell() > _MOST_BYTES:
        return f"{about} These pages take over {_MOST_BYTES // MB} MB, so here is only their text.\n{text}"
    return Text(about), Document(
        Base64("application/pdf", base64.b64encode(buffer.getvalue()).decode()), len(numbers), text
    )


def text_of_pdf(data: bytes, name: str, most_pages: int) -> str:
    with _opened(data, name) as pages:
        rest = f"\n\n[{plural(len(pages) - most_pages, 'more page')} left out.]" if len(pages) > most_pages else ""
        return _text(pages, range(1, min(len(pages), most_pages) + 1)) + rest


@contextmanager
def _opened(data: bytes, name: str) -> Iterator[Sequence["PageObject"]]:
    """A PDF is parsed bit by bit as it is used, so damage can show anywhere in the block, and as any exception."""
    import pypdf

    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):  # Many are encrypted only to forbid printing.
            raise ToolError(f"{name} needs a password. Ask the user for a copy without one.")
        if not reader.pages:
            raise ToolError(f"{name} has no pages.")
        yield reader.pages
    except ToolError:
        raise
    except Exception as error:
        raise ToolError(f"{name} is a damaged PDF, or one that cannot be read: {one_line(str(error), 200)}") from error


def _numbers(wanted: str, count: int) -> list[int]:
    numbers: dict[int, None] = {}
    for part in wanted.split(","):
        if not (found := _RANGE.fullmatch(part)):
            raise ToolError(f'pages is {one_line(wanted)!r}. Write it like "3", "1-5" or "2,7-9".')
        first, last = int(found[1]), int(found[3] or (count if found[2] else found[1]))
        if not 1 <= first <= min(last, count):
            raise ToolError(f"There is no page {part.strip()}. The pages are 1-{count}.")
        numbers |= dict.fromkeys(range(first, min(last, count) + 1))
        if len(numbers) > MOST_PAGES:
            raise ToolError(f"At most {MOST_PAGES} pages can be read at a time. There are {count}.")
    return list(numbers)


def _text(pages: Sequence["PageObject"], numbers: Sequence[int]) -> str:
    def text(page: "PageObject") -> str:
        found = page.extract_text(visitor_text=lambda *_: trio.from_thread.check_cancelled())
        return well_formed(found).strip() or "(It has no text. It may be a scan.)"

    return "\n\n".join(f"[Page {number}]\n{text(pages[number - 1])}" for number in numbers)
