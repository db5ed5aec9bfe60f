"""Beads' `issues.jsonl`: an issue per line. `bd export` prints the same."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from orchestrate.errors import UsageError
from orchestrate.formats.fields import fold_key
from orchestrate.tasks.backlogs.backlog import Backlog, Item, Record, State
from orchestrate.text import did_you_mean, listing, one_line, plural

_SECTIONS = {"design": "Design", "acceptance_criteria": "Acceptance criteria", "notes": "Notes"}
_GROUPS = ("epic", "molecule", "milestone")
_NOT_WORK = ("message", "event", "agent", "role", "rig", "slot", "convoy", "merge-request")
_CONDITIONAL_EDGES = ("waits-for", "conditional-blocks")
_LOOSE_EDGES = (
    "related relates-to discovered-from replies-to duplicates supersedes tracks until caused-by validates "
    "authored-by assigned-to approved-by attests delegated-from"
)
_EDGES = {fold_key(each): each for each in ("blocks", "parent-child", *_CONDITIONAL_EDGES, *_LOOSE_EDGES.split())}
_MOST_STRANGE_EDGES = 10
_USUAL_PRIORITY = 2
_CHILD_ID = re.compile(r"(?P<parent>.+)\.[0-9]+")
_EXPORT = "bd export | orchestrate run --plan -"


def is_issue(data: object) -> bool:
    return isinstance(data, dict) and (record := Record(data)).has("issue_type") and not record.has("subject")


def refuse_database(path: Path) -> None:
    """For what is in `.beads` and is no export: a folder, a database, or a file that is missing or empty."""
    if ".beads" in path.parts and not (path.is_file() and path.suffix not in ("", ".db") and path.stat().st_size):
        raise UsageError(f"{path} is not an export of Beads, which keeps its issues in a Dolt database. Try: {_EXPORT}")


def about_staleness(path: Path) -> tuple[str, ...]:
    is_beside_dolt = path.parent.name == ".beads" and any(path.parent.glob("*dolt/"))
    return (
        f"{path.name}: Beads keeps its issues in Dolt, so this may be out of date. Try: {_EXPORT}",
    ) * is_beside_dolt


def read_beads(entries: Iterable[tuple[str, object]]) -> Backlog:
    """`entries` holds each record with its place in the file."""
    items: dict[str, Item] = {}
    updated_at: dict[str, str] = {}
    repeated: dict[str, None] = {}
    having: dict[str, dict[str, None]] = defaultdict(dict)
    others = 0
    for place, written in entries:
        try:
            record = Record(written)
            if record.has("_schema") or (record.has("_type") and not record.has("title")):
                others += 1
                continue
            edges = [_edge(each) for each in record.several("dependencies")]
            item = _item(record, edges)
        except UsageError as error:
            raise UsageError(f"{place}, read as an issue of Beads: {error}") from error
        for relation, _ in edges if item.state.standing in ("open", "blocked") else ():
            having[one_line(relation, 40)][item.id] = None
        if item.id in items:  # A merge in git leaves both sides' lines.
            repeated[item.id] = None
        if (time := record.text("updated_at")) >= updated_at.get(item.id, ""):
            items[item.id], updated_at[item.id] = item, time
    notes = [f"Left out (no issue, such as a memory): {plural(others, 'line')}."] if others else []
    if repeated:
        notes.append(f"Of issues that are there more than once, the latest is used: {listing(repeated)}.")
    return Backlog(list(items.values()), [*notes, *_about_edges(having)])


def _about_edges(having: dict[str, dict[str, None]]) -> Iterator[str]:
    """`having` holds the open issues by the types of their edges. A type may be the user's own, and so is no error."""
    if conditional := {each: None for relation in _CONDITIONAL_EDGES for each in having.get(relation, ())}:
        yield f"Only 'blocks' edges block here, so these may start sooner than in Beads: {listing(conditional)}."
    for relation in islice((each for each in having if fold_key(each) not in _EDGES), _MOST_STRANGE_EDGES):
        hint = did_you_mean(relation, _EDGES.values())
        yield f"The edge type {relation!r} is not known, so it does not block {listing(having[relation])}.{hint}"


def _item(record: Record, edges: list[tuple[str, str]]) -> Item:
    subject, kind = record.required("title"), record.text("issue_type").lower()
    priority = re.fullmatch(r"[Pp]?([0-9])(?:\.0)?", record.text("priority"))
    metadata = {"type": kind, "labels": [each for each in record.several("labels") if isinstance(each, str)]}
    child = _CHILD_ID.fullmatch(item_id := record.required("id"))  # Its id may be all that names its parent.
    return Item(
        id=item_id,
        subject=subject,
        state=_state(record, kind),
        description=record.description(_SECTIONS),
        waits_for=[other for relation, other in edges if relation == "blocks"],
        parent=next(
            (other for relation, other in edges if relation == "parent-child"), child["parent"] if child else None
        ),
        is_group=kind in _GROUPS,
        priority=_USUAL_PRIORITY - int(priority[1]) if priority else 0,
        metadata={key: value for key, value in metadata.items() if value},
    )


def _edge(written: object) -> tuple[str, str]:
    if isinstance(written, str):
        return "blocks", written.strip()
    edge = Record(written)
    relation = edge.text("type") or "blocks"
    return _EDGES.get(fold_key(relation), relation), edge.required("depends_on_id")


def _state(record: Record, kind: str) -> State:
    state = record.state()
    if record.is_set("is_template"):
        return State("held", "a template")
    if kind in _NOT_WORK:
        return State("dropped", f"the type {one_line(kind)!r} is not work")
    if state.standing in ("done", "dropped"):
        return state
    if kind == "gate":
        return State("held", "a gate that is still shut")
    if record.is_set("ephemeral") or record.is_set("pinned") or record.text("status").lower() == "pinned":
        return State("dropped", "pinned or ephemeral")
    return state
