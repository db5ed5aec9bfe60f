"""Backlog.md: a Markdown file for each task, with front matter, in the folders `tasks` and `completed`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrate.errors import UsageError
from orchestrate.formats import as_written, parse_spelled
from orchestrate.tasks.backlogs.backlog import PRIORITIES, Backlog, Item, Record, State, with_distinct_ids
from orchestrate.tasks.limits import MAX_PLAN_BYTES, check_task_count
from orchestrate.text import MB, listing, read_user_file

_FRONT_MATTER = re.compile(r"\s*+---[ \t]*+\n(?P<fields>.*?)^---[ \t]*+$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^(?P<key>\w++)[ \t]*+:(?P<value>.*+(?>\n(?!\w++[ \t]*+:).*+)*+)", re.MULTILINE)
_TEXTS = ("id", "title", "status", "priority", "parent_task_id")
_LISTS = ("dependencies", "labels", "references")
_SECTION = re.compile(r"^##[ \t]++(Description|Acceptance Criteria)", re.IGNORECASE | re.MULTILINE)
_MARKER = re.compile(r"^[ \t]*+<!-- [A-Z_:]++ -->[ \t]*+\n?", re.MULTILINE)
_NUMBERED_ID = re.compile(r"(?:(?P<prefix>[a-z]++)-)?(?P<number>[0-9]{1,9}+(?>\.[0-9]{1,9}+)*+)")


def is_task_file(text: str) -> bool:
    """A checklist may have front matter with an id and a title too."""
    if not (found := _FRONT_MATTER.match(text)):
        return False
    keys = {field["key"].lower() for field in _FIELD.finditer(found["fields"])}
    is_like_a_task = {"status", "created_date"} <= keys or _SECTION.search(text)
    return {"id", "title"} <= keys and bool(is_like_a_task)


def read_task_file(text: str) -> Backlog:
    return _linked([_item(text, "its front matter")], [])


def tasks_folder_in(folder: Path) -> Path:
    """The user may name the project, its `backlog` folder, or the `tasks` folder in that."""
    places = (folder / name for name in ("backlog/tasks", ".backlog/tasks", "tasks"))
    return next(filter(Path.is_dir, places), folder)


def read_task_folder(folder: Path) -> Backlog:
    """Drafts and the archive are no work. Completed tasks are read because others may depend on them."""
    completed = _files_in(folder.resolve().parent / "completed") if folder.resolve().name == "tasks" else []
    files = _files_in(folder)
    check_task_count(len(files) + len(completed))
    if sum(path.stat().st_size for path in (*files, *completed)) > MAX_PLAN_BYTES:
        raise UsageError(f"its files are larger than the limit of {MAX_PLAN_BYTES // MB} MB. Archive some.")
    others: list[str] = []

    def items(paths: Iterable[Path]) -> Iterable[Item]:
        for path in paths:
            if _has_id(text := read_user_file(path, max_bytes=MAX_PLAN_BYTES)):
                yield _item(text, path.name)
            elif path.name.lower() != "readme.md":
                others.append(path.name)

    if not (current := list(items(files))):
        raise UsageError("it is a folder with no tasks of Backlog.md. Name a plan file, or a `backlog` folder.")
    ids = {item.id.lower() for item in current}
    done = [replace(item, state=State("done")) for item in items(completed) if item.id.lower() not in ids]
    return _linked([*done, *current], [f"Left out (no front matter with an id): {listing(others)}."] if others else [])


def _files_in(folder: Path) -> list[Path]:
    """`task-2` comes before `task-10`."""

    def place(path: Path) -> tuple[list[int], str]:
        return [int(digits) for digits in re.findall("[0-9]+", path.name.partition(" ")[0])], path.name

    return sorted((path for path in folder.glob("*.md") if path.is_file() and path.name[0] != "."), key=place)


def _has_id(text: str) -> bool:
    found = _FRONT_MATTER.match(text)
    return bool(found and re.search(r"(?im)^id[ \t]*:", found["fields"]))


def _item(text: str, place: str) -> Item:
    found = _FRONT_MATTER.match(text)
    assert found
    try:
        fields = ((field["key"].lower(), field["value"]) for field in _FIELD.finditer(found["fields"]))
        record = Record({key: _value(key, value) for key, value in fields if key in (*_TEXTS, *_LISTS)})
        item_id, title = record.required("id"), record.required("title")
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from error
    dependencies, labels, references = ([as_written(each) or "" for each in record.several(key)] for key in _LISTS)
    body = re.sub(r"\n{3,}", "\n\n", _MARKER.sub("", text[found.end() :])).strip()
    return Item(
        id=item_id,
        subject=title,
        state=record.state(),
        description=f"{body}\n\nReferences: {', '.join(references)}" if references else body,
        waits_for=[name for each in dependencies for name in re.findall(r"[^,\s]+", each)],
        parent=record.text("parent_task_id") or None,
        priority=PRIORITIES.get(record.text("priority").lower(), 0),
        metadata={"labels": labels} if labels else {},
    )


def _value(key: str, written: str) -> object:
    """Field by field, since `assignee: @ann` and a title with a colon are common, and are not YAML."""
    if key in _TEXTS and not written.lstrip().startswith(("'", '"', ">", "|")):
        words = " ".join((written if key == "title" else written.partition(" #")[0]).split())
        return "" if words in ("null", "~") else words
    try:
        parsed = parse_spelled(f"{key}:{written}", Path("front matter.yaml"), max_bytes=MB)
    except UsageError as error:
        if key == "dependencies":
            raise UsageError("'dependencies' cannot be read. Write it like [task-1, task-2].") from error
        return written.strip()
    return parsed.get(key) if isinstance(parsed, dict) else None


def _linked(items: Sequence[Item], notes: list[str]) -> Backlog:
    """One task may be called `TASK-7`, `task-007` or `7`, and still `task-7` after the prefix has been changed."""
    known = {_spelling(item.id): item.id for item in items}
    by_number = {number: item_id for (_, number), item_id in known.items()}

    def resolved(name: str) -> str:
        prefix, number = _spelling(name)
        return known.get((prefix, number)) or (prefix in ("", "task") and by_number.get(number)) or name

    linked = [
        replace(
            item,
            id=resolved(item.id),
            waits_for=list(map(resolved, item.waits_for)),
            parent=item.parent and resolved(item.parent),
        )
        for item in items
    ]
    # A parent is work of its own once its subtasks are done: it has its own criteria.
    unfinished = {item.parent for item in linked if item.state.standing not in ("done", "dropped")}
    return with_distinct_ids([replace(item, is_group=item.id in unfinished) for item in linked], notes)


def _spelling(name: str) -> tuple[str, str]:
    if not (found := _NUMBERED_ID.fullmatch(name.lower())):
        return name.lower(), name.lower()
    return found["prefix"] or "", ".".join(str(int(part)) for part in found["number"].split("."))
