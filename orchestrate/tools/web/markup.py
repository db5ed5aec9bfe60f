"""What a server sent, as text. These functions are for a trio worker thread, and stop when it is cancelled."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

import trio
from bs4 import BeautifulSoup, ParserRejectedMarkup, ProcessingInstruction, Tag
from bs4.dammit import EncodingDetector
from markdownify import ATX, MarkdownConverter

from orchestrate.text import decode_text, one_line, well_formed
from orchestrate.tools.contract import ToolError
from orchestrate.tools.pdf import is_pdf, text_of_pdf
from orchestrate.tools.web.download import Download

_PDF_PAGES = 100
_MOST_TAGS = 200_000  # Each takes about a kilobyte of memory.
_LOOKS_LIKE_HTML = re.compile(r"\s*<(!doctype html|html|head|body)\b", re.IGNORECASE)
_UNSEEN = ("script", "style", "template", "svg", "iframe", "object")
# HTML lets a page leave out these end tags, and minifiers do. Python's parser would nest each element in the last.
_ENDS = {
    "p": {"p"},
    "li": {"li"},
    "dt": {"dt", "dd"},
    "dd": {"dt", "dd"},
    "td": {"td", "th"},
    "th": {"td", "th"},
    "tr": {"tr"},
    "tbody": {"thead", "tbody"},
    "tfoot": {"thead", "tbody"},
}
_CONTAINERS = {"table", "ul", "ol", "dl", "blockquote"}
_LEVELS_SEARCHED = 20
# Controls, and the tag characters, which a model reads and a person cannot see.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\U000e0000-\U000e007f]")


def text_of(page: Download) -> str:
    if is_pdf(page.body):
        text = text_of_pdf(page.body, str(page.url), _PDF_PAGES)
    else:
        text = decode_text(page.body, _declared_codecs(page), "replace")
        if "\0" in text[:8_000]:
            raise ToolError(f"{page.url} is binary ({one_line(page.media_type, 60) or 'of no stated type'}).")
        if "html" in page.media_type or (not page.media_type and _LOOKS_LIKE_HTML.match(text)):
            text = _markdown(text, str(page.url))
    return _INVISIBLE.sub("", well_formed(text))


def _declared_codecs(page: Download) -> Iterator[str]:
    """The header's charset, then the one that the page names."""
    in_page = EncodingDetector.find_declared_encoding(page.body[:4_096], is_html="html" in page.media_type)
    for label in filter(None, (page.charset, in_page)):
        with suppress(LookupError, ValueError):
            codec = codecs.lookup(label).name
            if codec not in ("punycode", "unicode-escape", "raw-unicode-escape"):  # Python's own, and no charsets.
                yield "cp1252" if codec in ("ascii", "iso8859-1") else codec


def _markdown(html: str, url: str) -> str:
    try:
        soup = _Soup(f"<html>{html}", "html.parser")  # Or it warns of text that resembles XML or a file's name.
    except ParserRejectedMarkup:
        return html
    for unseen in (*soup(_UNSEEN), *(each for each in soup.descendants if isinstance(each, ProcessingInstruction))):
        unseen.extract()
    for base in soup("base", href=True, limit=1):
        with suppress(ValueError):
            url = urljoin(url, str(base["href"]))
    for element in soup(("a", "img")):
        _make_absolute(element, "href" if element.name == "a" else "src", url)
    for title in soup("title", limit=1):
        title.name = "h1"
    try:
        return (
            _Converter(heading_style=ATX, escape_asterisks=False, escape_underscores=False).convert_soup(soup).strip()
        )
    except RecursionError:  # Tags that are never closed nest without end.
        return soup.get_text("\n", strip=True)


def _make_absolute(element: Tag, attribute: str, url: str) -> None:
    """So that the model can fetch it. Inline data would only fill its window."""
    address = ""
    with suppress(ValueError, KeyError):
        address = urljoin(url, str(element[attribute]))
    element[attribute] = address if address.startswith(("http:", "https:", "mailto:")) else ""


class _Soup(BeautifulSoup):
    _tags = 0

    def handle_starttag(self, name: str, *arguments: Any, **options: Any) -> Tag | None:
        trio.from_thread.check_cancelled()
        self._tags += 1
        if self._tags > _MOST_TAGS:
            raise ToolError(f"The page has over {_MOST_TAGS:,} elements, which is too many to read.")
        for outer in reversed(self.tagStack[-_LEVELS_SEARCHED:]) if name in _ENDS else ():
            if outer.name in _CONTAINERS:
                break
            if outer.name in _ENDS[name]:
                self.handle_endtag(outer.name)
                break
        return super().handle_starttag(name, *arguments, **options)


class _Converter(MarkdownConverter):
    def process_tag(self, *arguments: Any, **options: Any) -> Any:
        trio.from_thread.check_cancelled()
        return super().process_tag(*arguments, **options)  # type: ignore[misc]
