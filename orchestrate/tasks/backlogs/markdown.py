"""Finding the items of a Markdown checklist."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from orchestrate.errors import UsageError
from orchestrate.formats import MAX_DEPTH
from orchestrate.tasks.backlogs.backlog import paragraphs
from orchestrate.tasks.limits import MAX_TASKS, Expansion, check_task_count

if TYPE_CHECKING:
    from markdown_it.token import Token

_BOX = r"\[ ?+(?P<mark>[xX✓✔~/>!?-]?) ?\]\*?(?:[ \t\xa0]++(?=\S)|(?=\w))"
_ITEM = re.compile(_BOX)
_ITEM_LINE = re.compile(rf"^(?P<indent>[ \t\xa0>]*+)(?:[-*+]|[0-9]{{1,9}}[.)])[ \t\xa0]*+{_BOX}", re.MULTILINE)
_BULLET_WITHOUT_SPACE = re.compile(rf"^[ \t>]*+[-*+](?={_BOX})", re.MULTILINE)
_LOOKALIKE = re.compile(rf"[ \t>*+\d.)-]*+{_BOX}")
_FRONT_MATTER = re.compile(r"\A\s*+---[ \t]*+\n(?=[\w-]++:).*?\n---[ \t]*+$", re.DOTALL | re.MULTILINE)
_SUBJECT_KEY = re.compile(r"""^[ \t{"'-]*+subject["']?[ \t]*+[:=]""", re.IGNORECASE | re.MULTILINE)
_TOO_MANY_BULLETS = re.compile(rf"^[ \t>]*+(?:[-*][ \t]++){{{MAX_DEPTH + 1}}}", re.MULTILINE)
_MOST_LEVELS = 2 * MAX_DEPTH  # A list and its item are a level each.
_MOST_LINES = 200_000  # The parser takes its time over each.


@dataclass(frozen=True)
class Box:
    """An item with a checkbox. Whatever is nested in it, further checkboxes too, is its `details`."""

    lines: range
    mark: str
    text: str
    details: str
    section: int
    """The same for the items under one heading."""
    heading: str
    context: str
    """The headings above it but the title, and the text that they open with."""


@dataclass
class _Heading:
    level: int
    title: str
    texts: list[str]


def is_checklist(text: str) -> bool:
    """A plan in YAML or TOML may have checkboxes too: indented, or in triple quotes, as a task's description."""
    if not _ITEM.search(text) or not (first := _ITEM_LINE.search(text := _without_front_matter(text))):
        return False
    is_quoted = first["indent"] or any(quotes in text[: first.start()] for quotes in ('"""', "'''"))
    return not (is_quoted and _SUBJECT_KEY.search(text))


def unticked_in(text: str) -> bool:
    return any(not found["mark"] for found in _ITEM_LINE.finditer(text))


def find_boxes(text: str) -> tuple[list[Box], list[int]]:
    """The items, and the numbers of the other lines that look like one, as in a code block or a comment."""
    text = _without_front_matter(text).replace("\xa0", " ")
    indents = [found["indent"] for found in islice(_ITEM_LINE.finditer(text), MAX_TASKS + 1)]
    check_task_count(len(indents))
    if text.count("\n") > _MOST_LINES:
        raise UsageError(f"it has more lines than the limit of {_MOST_LINES:,} for a checklist. Split it.")
    text = _BULLET_WITHOUT_SPACE.sub(r"\g<0> ", text)  # Or the item would become part of the one above.
    margin = min(indents, key=len, default="")
    lines = [line.removeprefix(margin) for line in text.split("\n")]  # Or an indented list would be read as code.
    boxes = list(_boxes(_parse("\n".join(lines)), lines))
    taken = {index for box in boxes for index in box.lines}
    return boxes, [index + 1 for index, line in enumerate(lines) if index not in taken and _LOOKALIKE.match(line)]


def _without_front_matter(text: str) -> str:
    return _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), text, count=1)


def _parse(text: str) -> list["Token"]:
    from markdown_it import MarkdownIt

    if bullets := _TOO_MANY_BULLETS.search(text):  # The parser would scan that line again at every level.
        raise _too_deep(text.count("\n", 0, bullets.start()))
    parser = MarkdownIt("commonmark", {"maxNesting": _MOST_LEVELS + 2}).disable(["inline", "reference"])
    tokens = parser.parse(text)
    if deep := next((token for token in tokens if token.nesting == 1 and token.level > _MOST_LEVELS), None):
        raise _too_deep(_span(deep)[0])
    return tokens


def _too_deep(index: int) -> UsageError:
    return UsageError(f"line {index + 1} is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")


def _boxes(tokens: Sequence["Token"], lines: Sequence[str]) -> Iterator[Box]:
    headings, expansion = [_Heading(0, "", [])], Expansion()
    section = read_up_to = 0
    for index, token in enumerate(tokens):
        if token.type != "inline" or _span(token)[0] < read_up_to:
            continue
        block, outer = tokens[index - 1], tokens[index - 2]
        if outer.type == "list_item_open" and (box := _ITEM.match(token.content)):
            start, read_up_to = _span(outer)
            details = textwrap.dedent("\n".join(lines[_span(block)[1] : read_up_to])).strip("\n").rstrip()
            context = paragraphs(*(text for heading in headings for text in heading.texts))
            expansion.add(characters=len(context))
            text = " ".join(token.content[box.end() :].split())
            yield Box(range(start, read_up_to), box["mark"], text, details, section, headings[-1].title, context)
        elif block.type == "heading_open":
            level, section = int(block.tag[1:]), section + 1
            headings = [each for each in headings if each.level < level]
            headings.append(_Heading(level, token.content, [f"Section: {token.content}"] if level > 1 else []))
        elif token.content.startswith("**Input**"):  # Where spec-kit says that the design documents are.
            headings[0].texts.append(token.content)
        elif headings[-1].level > 1 and not (block.level and outer.type != "blockquote_open"):
            headings[-1].texts.append(token.content)


def _span(token: "Token") -> list[int]:
    assert token.map, "every block that opens has its lines"
    return token.map
