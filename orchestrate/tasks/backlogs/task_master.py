"""Task Master's `tasks.json`: a list of tasks under each tag or, in older files, just one list."""

from collections.abc import Iterator
from dataclasses import replace

from orchestrate.errors import UsageError
from orchestrate.formats import plain
from orchestrate.formats.fields import read_trimmed
from orchestrate.tasks.backlogs.backlog import PRIORITIES, Backlog, Item, Record, with_distinct_ids
from orchestrate.tasks.limits import check_task_count
from orchestrate.text import did_you_mean, listing, one_line

_MASTER = "master"
_SECTIONS = {"details": "Details", "testStrategy": "How to test it", "acceptanceCriteria": "Acceptance criteria"}


def tags_of(data: object) -> dict[str, list[object]] | None:
    """The tasks under each tag, or None if this is not a file of Task Master's."""
    if not isinstance(data, dict) or Record(data).has("verify", "setup"):
        return None
    holders = {_MASTER: data} | {tag: each for tag, each in data.items() if isinstance(each, dict)}
    tags = {tag: record.several("tasks") for tag, each in holders.items() if (record := Record(each)).has("tasks")}
    firsts = [Record(tasks[0]) for tasks in tags.values() if tasks and isinstance(tasks[0], dict)]
    if any(task.has("subject", "blockedBy", "verify") for task in firsts):
        return None
    is_theirs = any(task.has("title") and task.has("status", "subtasks", "details", "testStrategy") for task in firsts)
    return tags if is_theirs else None


def read_task_master(tags: dict[str, list[object]], wanted: str | None) -> Backlog:
    filled = [tag for tag, tasks in tags.items() if tasks]
    tag = _chosen(tags, filled, wanted)
    check_task_count(len(tags[tag]))
    items = list(_items(tags[tag], None))
    others = listing(one_line(each) for each in filled if each != tag)
    note = f"This is the tag {one_line(tag)!r}. Left out, unless --tag picks one: {others}."
    return with_distinct_ids(items, [note] if others else [])


def _chosen(tags: dict[str, list[object]], filled: list[str], wanted: str | None) -> str:
    name = wanted or (filled[0] if len(tags) == 1 else _MASTER)
    tag = name if name in tags else next((each for each in tags if each.lower() == name.lower()), name)
    if tag not in filled:
        problem = f"the tag {tag!r} has no tasks." if tag in tags else f"there is no tag {one_line(tag)!r}."
        hint = did_you_mean(tag, filled) if wanted else ""
        raise UsageError(f"{problem}{hint} Give --tag one of: {listing(map(one_line, filled), 30)}.")
    return tag


def _items(entries: list[object], parent: Item | None) -> Iterator[Item]:
    read: list[tuple[Item, list[object]]] = []
    for position, written in enumerate(entries, 1):
        try:
            record = Record({"title": written} if parent and isinstance(written, str) else written)
            read.append((_item(record, position, parent), record.several("subtasks")))
        except UsageError as error:
            place = f"subtask {position} of task {one_line(parent.id)!r}" if parent else f"task {position}"
            raise UsageError(f"{place}: {error}") from error
    siblings = {item.id for item, _ in read}
    for item, subtasks in read:
        if parent:
            item = replace(item, waits_for=[_in_full(each, parent, siblings, item) for each in item.waits_for])
        yield item
        yield from _items(subtasks, item)


def _item(record: Record, position: int, parent: Item | None) -> Item:
    item_id, state = next(filter(None, map(_name, record.several("id"))), str(position)), record.state()
    if parent and not item_id.startswith(f"{parent.id}."):
        item_id = f"{parent.id}.{item_id}"
    if parent and parent.state.standing in ("done", "dropped") and state.standing not in ("done", "dropped"):
        state = parent.state  # Subtasks are often not ticked off one by one.
    return Item(
        id=item_id,
        subject=record.required("title"),
        state=state,
        description=record.description(_SECTIONS),
        waits_for=[_name(each) for each in record.several("dependencies")],
        parent=parent.id if parent else None,
        is_group=bool(record.several("subtasks")),
        priority=PRIORITIES.get(record.text("priority").lower(), parent.priority if parent else 0),
    )


def _name(written: object) -> str:
    """Some programs write the number 1 as 1.0. But 2.10 is a subtask, and not 2.1."""
    number = plain(written)
    return str(int(number)) if isinstance(number, float) and number.is_integer() else read_trimmed(written)


def _in_full(name: str, parent: Item, siblings: set[str], waiter: Item) -> str:
    """A bare number is a sibling, if there is such a one."""
    sibling = f"{parent.id}.{name}"
    return sibling if sibling in siblings and sibling != waiter.id else name
