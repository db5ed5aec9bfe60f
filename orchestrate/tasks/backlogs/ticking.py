"""Ticking boxes in a Markdown checklist. Every other byte of the file stays as it is."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile

from orchestrate.tasks.backlogs.checklist import ITEM_LINE, Box, find_boxes, open_marks_of, written_id
from orchestrate.tasks.backlogs.numbering import is_part_of
from orchestrate.tasks.task import Checkbox
from orchestrate.text import BYTE_ORDER_MARKS, decode_text

_LINE_END = re.compile(r"(\r\n|\r|\n)")
_BOX = re.compile(r"\[[^\]]*\]")

ItemLine = tuple[str, int]
"""A line with its box empty, and which of the lines like that it is."""


class ChecklistFile:
    def __init__(self, data: bytes) -> None:
        self._mark, self._codec = next(
            ((mark, codec) for mark, codec in BYTE_ORDER_MARKS if data.startswith(mark)), (b"", "utf-8")
        )
        try:
            text = data[len(self._mark) :].decode(self._codec)
        except UnicodeDecodeError:
            self._mark, self._codec = b"", "cp1252"
            text = data.decode(self._codec, "surrogateescape")
        parts = _LINE_END.split(text)
        self._lines, self._ends = parts[::2], [*parts[1::2], ""]

    def __bytes__(self) -> bytes:
        text = "".join(line + end for line, end in zip(self._lines, self._ends, strict=True))
        return self._mark + text.encode(self._codec, "surrogateescape")

    def tick(self, checkbox: Checkbox) -> bool:
        """With the steps that are nested in it. Returns False if the item is no longer there."""
        text = "\n".join(map(_unticked, self._lines))
        if self._codec == "cp1252":  # That keeps any bytes, but the words must be read as the plan's were.
            text = decode_text(text.encode(self._codec, "surrogateescape"), errors="replace")
        if not (box := _find(boxes := _boxes(text), checkbox)):
            return False
        open_marks = open_marks_of(text)
        for each, parts in [(box, []), *_parents(boxes, box)]:
            if all(_mark_of(self._lines[part.lines.start]) not in open_marks for part in parts):
                for index in each.marked_lines:
                    if _mark_of(self._lines[index]) in open_marks:
                        self._lines[index] = _marked(self._lines[index], "x")
        return True

    def marks(self) -> dict[ItemLine, str]:
        return {name: _mark_of(self._lines[index]) or "" for index, name in self._items()}

    def set_marks(self, marks: Mapping[ItemLine, str]) -> None:
        """`marks` is from another version of the file."""
        for index, name in list(self._items()):
            if name in marks:
                self._lines[index] = _marked(self._lines[index], marks[name])

    def _items(self) -> Iterator[tuple[int, ItemLine]]:
        seen: Counter[str] = Counter()
        for index, line in enumerate(map(_unticked, self._lines)):
            if _mark_of(line) is not None:
                seen[line] += 1
                yield index, (line, seen[line])


def _marked(line: str, mark: str) -> str:
    return _BOX.sub(f"[{mark or ' '}]", line, count=1)


def _unticked(line: str) -> str:
    return line if _mark_of(line) is None else _marked(line, "")


def _mark_of(line: str) -> str | None:
    item = ITEM_LINE.match(line.replace("\xa0", " "))
    return item["mark"] if item else None


@lru_cache(maxsize=1)
def _boxes(unticked: str) -> list[Box]:
    """From one landing to the next only ticks change, as a rule, so a long list is parsed once."""
    return find_boxes(unticked)[0]


def _find(boxes: Sequence[Box], wanted: Checkbox) -> Box | None:
    """By its words. If it or its heading has been reworded, by what still tells it from every other."""
    alike = [box for box in boxes if box.text == wanted.text]
    if twins := [box for box in alike if box.heading == wanted.heading]:
        return twins[wanted.twins_above] if wanted.twins_above < len(twins) else None
    alike = alike or [box for box in boxes if box.text.startswith(f"{wanted.text} ")]  # A note was added.
    if not alike and (item_id := written_id(wanted.text)):
        alike = [box for box in boxes if written_id(box.text) == item_id]
    return alike[0] if len(alike) == 1 and not wanted.is_ambiguous else None


def _parents(boxes: Sequence[Box], box: Box) -> Iterator[tuple[Box, list[Box]]]:
    """Each with all its parts, the nearest first."""
    for index in reversed(range(boxes.index(box))):
        if is_part_of(box.text, (parent := boxes[index]).text):
            parts = list(takewhile(lambda each: is_part_of(each.text, parent.text), boxes[index + 1 :]))
            if box in parts:
                yield parent, parts
