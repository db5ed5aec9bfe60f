"""Markdown checklists, such as spec-kit's `tasks.md`: their items, what those say, and the order that they imply."""

import heapq
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, pairwise
from typing import TYPE_CHECKING

from orchestrate.errors import UsageError
from orchestrate.formats import MAX_DEPTH
from orchestrate.tasks.backlogs.backlog import Backlog, Item, State, paragraphs
from orchestrate.tasks.backlogs.numbering import is_part_of, number_of
from orchestrate.tasks.limits import MAX_TASKS, Expansion, check_task_count
from orchestrate.tasks.task import Checkbox
from orchestrate.text import listing

if TYPE_CHECKING:
    from markdown_it.token import Token

_BOX = r"\[ ?+(?P<mark>[xX✓✔~/>!?-]?) ?\]\*?(?:[ \t\xa0]++(?=\S)|(?=\w))"
_ITEM = re.compile(_BOX)
ITEM_LINE = re.compile(rf"^(?P<indent>[ \t\xa0>]*+)(?:[-*+]|[0-9]{{1,9}}[.)])[ \t\xa0]*+{_BOX}", re.MULTILINE)
_BULLET_WITHOUT_SPACE = re.compile(rf"^[ \t>]*+[-*+](?={_BOX})", re.MULTILINE)
_LOOKALIKE = re.compile(rf"[ \t>*+\d.)-]*+{_BOX}")
_FRONT_MATTER = re.compile(r"\A\s*+---[ \t]*+\n(?=[\w-]++:).*?\n---[ \t]*+$", re.DOTALL | re.MULTILINE)
_SUBJECT_KEY = re.compile(r"""^[ \t{"'-]*+subject["']?[ \t]*+[:=]""", re.IGNORECASE | re.MULTILINE)
_TOO_MANY_BULLETS = re.compile(rf"^[ \t>]*+(?:[-*][ \t]++){{{MAX_DEPTH + 1}}}", re.MULTILINE)
_MOST_LEVELS = 2 * MAX_DEPTH  # A list and its item are a level each.
_MOST_LINES = 200_000  # The parser takes its time over each.

_ID = r"(?:[a-z]{1,10}+-?[0-9]{1,9}+[a-z]?|[0-9]{1,9}+(?=\.))(?>\.[0-9]{1,9}+){0,9}+(?!\w)"
_LEADING_ID = re.compile(rf"[*_`\[]*+(?P<id>{_ID})[*_`\]]*+[.:)]?[*_`]*+(?: [-\u2013\u2014])?(?: |$)", re.IGNORECASE)
_LEADING_LABEL = re.compile(r"[*`]*+\[(?P<label>P|US[0-9]{1,9})\](?!\()[*`]*+ ?", re.IGNORECASE)
_PARALLEL = re.compile(r" [*`]*+\[P\][*`]*+$", re.IGNORECASE)
_SPEC_KIT_ID = re.compile(r"T-?[0-9]", re.IGNORECASE)
_DEPENDS = re.compile(r"\b(?:depends(?: on)?|dependenc(?:y|ies)|blocked by|requires|after)\b", re.IGNORECASE)
_NAMED = re.compile(
    rf"(?>[ *`:,&+/]|and |tasks? )*+(?P<first>{_ID})(?: ?(?:[-\u2013\u2014]|\.\.|to|through) ?(?P<last>{_ID}))?",
    re.IGNORECASE,
)
_PATH = re.compile(r"(?<![^\s`(])[\w.-]++(?>/[\w.-]++)++")
_STRUCK_OUT = re.compile("~~([^~]++)~~")
_REVIEW_HEADING = re.compile("checklist|criteria|definition of done", re.IGNORECASE)


@dataclass(frozen=True)
class Box:
    """An item with a checkbox. Whatever is nested in it is its `details`: checkboxes too, but not numbered parts."""

    lines: range
    mark: str
    text: str
    details: str
    section: int
    """The same for the items under one heading."""
    heading: str
    context: str
    """The headings above it but the title, and the text that they open with."""
    marked_lines: list[int]
    """Those with its own box and the boxes of its steps."""


@dataclass
class _Heading:
    level: int
    title: str
    texts: list[str]


def is_checklist(text: str) -> bool:
    """A plan in YAML or TOML may have checkboxes too: indented, or in triple quotes, as a task's description."""
    if not _ITEM.search(text) or not (first := ITEM_LINE.search(text := _without_front_matter(text))):
        return False
    is_quoted = first["indent"] or any(quotes in text[: first.start()] for quotes in ('"""', "'''"))
    return not (is_quoted and _SUBJECT_KEY.search(text))


def open_marks_of(text: str) -> tuple[str, ...]:
    """Kiro marks a task that is under way or queued as other lists mark one that is set aside."""
    return ("", "/", "-", "~") if "_Requirements:" in text else ("", "/")


def unticked_in(text: str) -> bool:
    return any(not found["mark"] for found in ITEM_LINE.finditer(text))


def find_boxes(text: str) -> tuple[list[Box], list[int]]:
    """The items, and the numbers of the other lines that look like one, as in a code block or a comment."""
    text = _without_front_matter(text).replace("\xa0", " ")
    indents = [found["indent"] for found in islice(ITEM_LINE.finditer(text), MAX_TASKS + 1)]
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
    marked: list[int] = []
    for index, token in enumerate(tokens):
        if token.type != "inline":
            continue
        block, outer, line = tokens[index - 1], tokens[index - 2], _span(token)[0]
        box = _ITEM.match(token.content) if outer.type == "list_item_open" else None
        if line < read_up_to:
            marked += [line] if box and not _STRUCK_OUT.fullmatch(token.content, box.end()) else []
        elif box:
            start, read_up_to = _span(outer)
            parts = _lines_of_parts(tokens, index, token.content[box.end() :], read_up_to)
            own = (lines[number] for number in range(_span(block)[1], read_up_to) if number not in parts)
            details, read_up_to = textwrap.dedent("\n".join(own)).strip("\n").rstrip(), min(parts, default=read_up_to)
            context = paragraphs(*(text for heading in headings for text in heading.texts))
            expansion.add(characters=len(context))
            text = " ".join(token.content[box.end() :].split())
            heading, marked = headings[-1].title, [line]
            yield Box(range(start, read_up_to), box["mark"], text, details, section, heading, context, marked)
        elif block.type == "heading_open":
            level, section = int(block.tag[1:]), section + 1
            headings = [each for each in headings if each.level < level]
            headings.append(_Heading(level, token.content, [f"Section: {token.content}"] if level > 1 else []))
        elif token.content.startswith("**Input**"):  # Where spec-kit says that the design documents are.
            headings[0].texts.append(token.content)
        elif headings[-1].level > 1 and not (block.level and outer.type != "blockquote_open"):
            headings[-1].texts.append(token.content)


def _lines_of_parts(tokens: Sequence["Token"], index: int, text: str, end: int) -> set[int]:
    """Of the items such as 2.1 that are nested in the item 2, whose text is at `index`."""
    parts: set[int] = set()
    for later in range(index + 1, len(tokens)) if number_of(text) else ():
        if (token := tokens[later]).type != "inline":
            continue
        if _span(token)[0] >= end:
            break
        box = _ITEM.match(token.content) if (outer := tokens[later - 2]).type == "list_item_open" else None
        if box and is_part_of(token.content[box.end() :], text):
            parts.update(range(*_span(outer)))
    return parts


def _span(token: "Token") -> list[int]:
    assert token.map, "every block that opens has its lines"
    return token.map


@dataclass
class _Entry:
    box: Box
    id: str
    subject: str
    is_parallel: bool
    stories: list[str]
    state: State
    waits_for: list[str] = field(default_factory=list)
    parent: str | None = None
    is_group: bool = False


def read_checklist(text: str) -> Backlog:
    boxes, lookalikes = find_boxes(text)
    families = _id_families(boxes)
    open_marks = open_marks_of(text)
    entries = [_entry(box, families, open_marks) for box in boxes]
    _drop_reviews(entries)
    renamed = _give_ids(entries)
    half_done = _group_by_number(entries)
    expansion = Expansion()
    _read_dependencies(entries, expansion)
    _chain(_in_workable_order(entries), expansion)

    half_done += [each.id for each in entries if each.state.standing == "done" and unticked_in(each.box.details)]
    findings = {
        "Left out (a checkbox that is no item of a list, as in code or a comment)": [
            f"line {number}" for number in lookalikes
        ],
        "Repeated ids have been told apart": renamed,
        "These are ticked, so they count as done, though not all of their steps are": half_done,
    }
    notes = [f"{finding}: {listing(which)}." for finding, which in findings.items() if which]
    return Backlog(list(map(_item, entries, _checkboxes(boxes))), notes)


def written_id(text: str) -> str | None:
    """Only spec-kit's kind, which no ordinary word looks like."""
    found = _LEADING_ID.match(_labels(text)[1])
    return found["id"].upper() if found and _SPEC_KIT_ID.match(found["id"]) else None


def _checkboxes(boxes: Sequence[Box]) -> Iterator[Checkbox]:
    begin_another = {text for text, after in pairwise(sorted(box.text for box in boxes)) if after.startswith(text)}
    above: Counter[tuple[str, str]] = Counter()
    for box in boxes:
        yield Checkbox(box.text, box.heading, above[box.text, box.heading], is_ambiguous=box.text in begin_another)
        above[box.text, box.heading] += 1


def _labels(text: str) -> tuple[list[str], str]:
    labels, end = [], 0
    while found := _LEADING_LABEL.match(text, end):
        labels.append(found["label"].upper())
        end = found.end()
    return labels, text[end:]


def _family(item_id: str) -> str:
    return re.split("[0-9]", item_id, maxsplit=1)[0].upper()


def _id_families(boxes: Sequence[Box]) -> set[str]:
    """`API-1` is an id where there is an `API-2`. `S3` and `UTF-8` are mere words."""
    ids = {found["id"].upper() for box in boxes if (found := _LEADING_ID.match(_labels(box.text)[1]))}
    return {"T", "T-", *(family for family, count in Counter(map(_family, ids)).items() if count > 1)}


def _entry(box: Box, families: set[str], open_marks: Sequence[str]) -> _Entry:
    struck = _STRUCK_OUT.fullmatch(box.text)
    labels, text = _labels(struck[1] if struck else box.text)
    item_id = ""
    if (found := _LEADING_ID.match(text)) and _family(found["id"]) in families:
        item_id, (more, text) = found["id"], _labels(text[found.end() :])
        labels += more
    text, is_marked_last = _PARALLEL.subn("", text)
    stories = [label for label in labels if label != "P"]
    state = _state(box.mark, open_marks)
    if state.standing != "done" and (struck or _STRUCK_OUT.fullmatch(text)):
        state = State("dropped", "struck out")
    return _Entry(box, item_id, text or box.text, "P" in labels or bool(is_marked_last), stories, state)


def _state(mark: str, open_marks: Sequence[str]) -> State:
    if mark in open_marks:
        return State("open")
    return State("done") if mark in "xX✓✔" else State("held", f"marked [{mark}]")


def _drop_reviews(entries: Sequence[_Entry]) -> None:
    """Spec-kit's files end with lists for checking the tasks, which have no ids."""
    if any(_SPEC_KIT_ID.match(entry.id) for entry in entries):
        for _, group in groupby(entries, lambda entry: entry.box.section):
            section = list(group)
            if _REVIEW_HEADING.search(section[0].box.heading) and not any(entry.id for entry in section):
                for entry in section:
                    entry.state = State("dropped", f"no task id, under {section[0].box.heading[:60]!r}")


def _give_ids(entries: Sequence[_Entry]) -> list[str]:
    """An item with no id gets its position. Returns the ids that were made because of a repeat."""
    written = {entry.id.upper() for entry in entries}
    uses: Counter[str] = Counter()
    renamed = []
    for position, entry in enumerate(entries, 1):
        if not entry.id:
            entry.id = f"item-{position}" if str(position) in written else str(position)
        uses[entry.id.upper()] += 1
        if (count := uses[entry.id.upper()]) > 1:
            entry.id += f"~{count}"
            renamed.append(entry.id)
    return renamed


def _group_by_number(entries: Sequence[_Entry]) -> list[str]:
    """Makes 2 the parent of the 2.1 that follows it. Returns the ticked parents that have open parts."""
    above: list[_Entry] = []
    half_done: dict[str, None] = {}
    for entry in entries:
        while above and not is_part_of(entry.box.text, above[-1].box.text):
            above.pop()
        if above:
            entry.parent, above[-1].is_group = above[-1].id, True
            if entry.state.standing == "open" and above[-1].state.standing != "open":
                entry.state = above[-1].state
                half_done |= {above[-1].id: None} if entry.state.standing == "done" else {}
        above.append(entry)
    return list(half_done)


def _read_dependencies(entries: Sequence[_Entry], expansion: Expansion) -> None:
    positions = {entry.id.upper(): position for position, entry in enumerate(entries)}
    for entry in entries:
        for first, last in _named_in(f"{entry.subject}\n{entry.box.details}"):
            start, end = positions.get(first.upper()), positions.get(last.upper())
            if start is not None and end is not None:
                named = [each.id for each in entries[min(start, end) : max(start, end) + 1]]
            else:  # "After 1.5 seconds" names no task, but a T999 that is not there deserves a warning.
                named = [each for each in (first, last) if _SPEC_KIT_ID.match(each)]
            expansion.add(dependencies=len(named))
            entry.waits_for += [each for each in named if each != entry.id]


def _named_in(text: str) -> Iterator[tuple[str, str]]:
    """The first and the last id of each range that follows "depends on" or the like. One id is a range too."""
    for found in _DEPENDS.finditer(text):
        end = found.end()
        while named := _NAMED.match(text, end):
            yield named["first"], named["last"] or named["first"]
            end = named.end()


def _in_workable_order(entries: Sequence[_Entry]) -> list[_Entry]:
    """As written, except that an item which names a later one moves down to just after it."""
    positions = {entry.id: position for position, entry in enumerate(entries)}
    unmet = [0] * len(entries)
    dependents: dict[int, list[int]] = defaultdict(list)
    for position, entry in enumerate(entries):
        for blocker in positions.keys() & entry.waits_for if entry.state.standing == "open" else ():
            dependents[positions[blocker]].append(position)
            unmet[position] += 1
    free, ordered = [position for position, count in enumerate(unmet) if not count], []
    while free:
        ordered.append(entries[position := heapq.heappop(free)])
        for dependent in dependents[position]:
            unmet[dependent] -= 1
            if not unmet[dependent]:
                heapq.heappush(free, dependent)
    return ordered  # Those in a cycle are missing. They keep what they name, by which the cycle is reported.


def _chain(entries: Sequence[_Entry], expansion: Expansion) -> None:
    """Each step waits for the one before. A step is an item or a row of [P] items; with no [P] or number, a section."""
    has_marks = any(entry.is_parallel for entry in entries)

    def step_of(entry: _Entry) -> tuple[int, str]:
        is_ordered = has_marks or entry.id.partition("~")[0] == number_of(entry.box.text)
        return entry.box.section, entry.id if is_ordered and not entry.is_parallel else ""

    latest_open: list[str] = []
    latest_done: list[str] = []
    work = (entry for entry in entries if entry.state.standing in ("open", "done") and not entry.is_group)
    for _, group in groupby(work, step_of):
        step = list(group)
        still_open = [entry for entry in step if entry.state.standing == "open"]
        expansion.add(dependencies=len(still_open) * (len(latest_open) + len(latest_done)))
        for entry in still_open:
            entry.waits_for[:0] = [*latest_done, *latest_open]
        latest_open = [entry.id for entry in still_open] or latest_open  # The order holds across what is done.
        latest_done = [entry.id for entry in step if entry.state.standing == "done"]


def _item(entry: _Entry, checkbox: Checkbox) -> Item:
    paths = (path.rstrip(".") for path in _PATH.findall(entry.subject))
    stories = ", ".join(entry.stories)
    return Item(
        id=entry.id,
        subject=entry.subject,
        state=entry.state,
        description=paragraphs(entry.box.details, stories and f"User story: {stories}", entry.box.context),
        waits_for=entry.waits_for,
        parent=entry.parent,
        is_group=entry.is_group,
        files=tuple(dict.fromkeys(path for path in paths if "." in path.rpartition("/")[2])),
        metadata={"story": stories} if stories else {},
        checkbox=checkbox,
    )
