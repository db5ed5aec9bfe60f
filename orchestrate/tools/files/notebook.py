"""A Jupyter notebook: its cells as the model sees them, and changes to it.

A change replaces the JSON of one cell, and leaves every other byte as it was.
"""

import base64
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Self

from orchestrate.models.messages import Content, Image, Text
from orchestrate.text import listing, one_line, plural, without_colours
from orchestrate.tools.contract import ToolError
from orchestrate.tools.pictures import picture_of

Cell = dict[str, Any]

_SPACE = re.compile(r"\s*")
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_ESCAPED_LETTER = re.compile(r"(?<!\\)\\u(?!00[0-7])[0-9a-fA-F]{4}")
_decode_at = json.JSONDecoder().raw_decode
_PAGE_IMAGES = 10
_OUTPUT_CHARACTERS = 4_000
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXT_TYPES = ("text/markdown", "text/plain", "text/latex", "text/html")


class NotANotebookError(ToolError):
    pass


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def joined(lines: object) -> str:
    """The format allows a string or a list of lines wherever there is text."""
    return "".join(map(str, lines)) if isinstance(lines, list) else str(lines or "")


@dataclass(frozen=True)
class Notebook:
    text: str
    cells: list[Cell]
    has_ids: bool
    """Format 4.5 requires them, and earlier ones forbid them."""

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            whole = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise NotANotebookError(f"It is not valid JSON: {one_line(str(error))}.") from error
        cells = whole.get("cells") if isinstance(whole, dict) else None
        if not (isinstance(cells, list) and all(isinstance(cell, dict) for cell in cells)):
            raise NotANotebookError("It has no list of cells, so it is no notebook of format 4.")
        minor = whole.get("nbformat_minor")
        return cls(text, cells, isinstance(minor, int) and minor >= 5)

    @property
    def names(self) -> list[str]:
        """A cell goes by its id. One with no id, or none of its own, goes by its position."""
        ids = [cell["id"] if isinstance(cell.get("id"), str) else "" for cell in self.cells]
        uses = Counter([*ids, *(f"cell-{index}" for index, own in enumerate(ids) if not own)])
        return [own if own and uses[own] == 1 else f"cell-{index}" for index, own in enumerate(ids)]

    def index_of(self, name: str) -> int:
        if name not in (names := self.names):
            raise ToolError(f"There is no cell {name!r}. The cells are: {listing(names, 30) or 'none'}.")
        return names.index(name)

    def with_replaced(self, index: int, cell: Cell) -> str:
        return self._spliced(*self._spans()[1][index], self._written(cell))

    def with_inserted(self, index: int, cell: Cell) -> str:
        (opening, closing), spans = self._spans()
        written, comma = self._written(cell), f",{self._line_break(2)}"
        if not spans:
            return self._spliced(opening, closing, f"[{self._line_break(2)}{written}{self._line_break(1)}]")
        if index == 0:
            return self._spliced(spans[0][0], spans[0][0], written + comma)
        return self._spliced(spans[index - 1][1], spans[index - 1][1], comma + written)

    def without(self, index: int) -> str:
        whole, spans = self._spans()
        if len(spans) == 1:
            return self._spliced(*whole, "[]")
        if index == 0:
            return self._spliced(spans[0][0], spans[1][0], "")
        return self._spliced(spans[index - 1][1], spans[index][1], "")

    def _spliced(self, start: int, end: int, text: str) -> str:
        return self.text[:start] + text + self.text[end:]

    def _spans(self) -> tuple[tuple[int, int], list[tuple[int, int]]]:
        """Where the list of cells is in the text, and where each cell is."""
        members = list(self._values_in(self.text.index("{")))
        pairs = zip(members[::2], members[1::2], strict=True)
        whole = [value for (start, end), value in pairs if json.loads(self.text[start:end]) == "cells"][-1]
        return whole, list(self._values_in(whole[0]))

    def _values_in(self, opening: int) -> Iterator[tuple[int, int]]:
        """The items of the array that opens there, or the keys and values of the object."""
        end = opening + 1
        while self.text[start := _end_of(_BETWEEN_VALUES, self.text, end)] not in "]}":
            end = _decode_at(self.text, start)[1]
            yield start, end

    def _layout(self) -> tuple[str, str]:
        """The line ending, which is empty if all is on one line, and one level of indentation."""
        start = self.text.index("{") + 1
        before, line_feed, indent = self.text[start : _end_of(_SPACE, self.text, start)].rpartition("\n")
        return ("\r\n" if before.endswith("\r") else line_feed), (indent if line_feed else "")

    def _line_break(self, depth: int) -> str:
        ending, indent = self._layout()
        return ending + indent * depth

    def _written(self, cell: Cell) -> str:
        ending, indent = self._layout()
        escapes = self.text.isascii() and bool(_ESCAPED_LETTER.search(self.text))
        if not ending:
            return json.dumps(cell, ensure_ascii=escapes, separators=None if '"cells": ' in self.text else (",", ":"))
        return json.dumps(cell, ensure_ascii=escapes, indent=indent).replace("\n", self._line_break(2))


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def page_of(notebook: Notebook, name: str, first: int, limit: int, characters: int) -> Content:
    """Whole cells, from the `first`, until there are about so many characters or images."""
    count, parts, names = len(notebook.cells), list[str | Image](), notebook.names
    if not count:
        return f"{name} has no cells."
    if first > count:
        raise ToolError(f"{name} has only {plural(count, 'cell')}. Use an offset of at most {count}.")
    size = images = 0
    for index in range(first - 1, count):
        shown = list(_cell(notebook.cells[index], names[index]))
        size += sum(len(part) + 1 for part in shown if isinstance(part, str))
        images += sum(isinstance(part, Image) for part in shown)
        if parts and (index - first + 1 == limit or size > characters or images > _PAGE_IMAGES):
            parts.append(f"\n[Cells {first}-{index} of {count} shown. For more, use offset={index + 1}.]")
            break
        parts += shown
    return tuple(_blocks(parts))


def _blocks(parts: list[str | Image]) -> Iterator[Text | Image]:
    for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
        if is_text:
            yield Text("\n".join(map(str, run)))
        else:
            yield from (part for part in run if isinstance(part, Image))


def _cell(cell: Cell, name: str) -> Iterator[str | Image]:
    yield f'<cell id="{name}" type="{cell.get("cell_type")}">\n{joined(cell.get("source"))}'
    outputs, images = cell.get("outputs"), 0
    for output in outputs if isinstance(outputs, list) else ():
        if isinstance(output, dict):
            yield "<output>"
            data = output["data"] if isinstance(output.get("data"), dict) else {}
            if encoded := next((data[kind] for kind in _IMAGE_TYPES if kind in data), None):
                images += 1
                yield _image(joined(encoded)) if images <= _PAGE_IMAGES else "[One more image, left out.]"
            else:
                yield _cut(without_colours(_text(output, data)).rstrip("\n"))
            yield "</output>"
    yield "</cell>"


def _image(encoded: str) -> str | Image:
    try:
        return picture_of(base64.b64decode(encoded), "This output")[0]
    except ValueError:
        return "[This output is a damaged image.]"
    except ToolError as error:
        return f"[{error}]"


def _text(output: Cell, data: Cell) -> str:
    if output.get("output_type") == "error":
        trace = output.get("traceback")
        return "\n".join(
            [f"{output.get('ename')}: {output.get('evalue')}", *map(str, trace if isinstance(trace, list) else ())]
        )
    if "application/json" in data:  # Its plain text is often only the name of a class.
        return json.dumps(data["application/json"], ensure_ascii=False)
    if kind := next((kind for kind in _TEXT_TYPES if kind in data), None):
        return joined(data[kind])
    return f"[{', '.join(data)}]" if data else joined(output.get("text"))


def _cut(text: str) -> str:
    if (extra := len(text) - _OUTPUT_CHARACTERS) <= 0:
        return text
    half = _OUTPUT_CHARACTERS // 2
    return f"{text[:half]}\n[… {plural(extra, 'character')} left out …]\n{text[-half:]}"
