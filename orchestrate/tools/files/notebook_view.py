"""A notebook as the model sees it: cells with their names and outputs."""

import base64
import json
import re
from collections.abc import Iterator
from itertools import groupby

from orchestrate.models.messages import Content, Image, Text
from orchestrate.text import plural
from orchestrate.tools.contract import ToolError
from orchestrate.tools.files.notebook import Cell, Notebook, joined
from orchestrate.tools.pictures import picture_of

_PAGE_IMAGES = 10
_OUTPUT_CHARACTERS = 4_000
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXT_TYPES = ("text/markdown", "text/plain", "text/latex", "text/html")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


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
                yield _cut(_COLOUR.sub("", _text(output, data)).rstrip("\n"))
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
