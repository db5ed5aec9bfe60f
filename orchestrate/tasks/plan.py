"""Plans in our own format, turned into tasks whose ids and dependencies are sound."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from orchestrate.errors import UsageError
from orchestrate.formats import as_written, plain
from orchestrate.formats.fields import Keys, describe_value, fold_key, read_system_text, read_text, read_trimmed
from orchestrate.tasks.graph import describe_cycle, find_cycle
from orchestrate.tasks.limits import check_task_count
from orchestrate.tasks.task import TaskSpec, check_id
from orchestrate.text import check_agent_name, did_you_mean, listing, one_line

PRIORITIES = {"high": 1, "medium": 0, "low": -1}

_MOST_IDS_TO_SUGGEST_FROM = 2_000
_OTHER_TOOLS_KEYS = {
    **dict.fromkeys(("title", "name", "summary"), "subject"),
    **dict.fromkeys(("dependson", "dependencies", "deps", "needs", "after"), "blockedBy"),
    "assignee": "owner",
}
_KEY_WITHOUT_SPACE = re.compile("(id|subject):[^ ]", re.IGNORECASE)
_PLAN_SHAPE = "A plan is a list of tasks, or an object with a 'tasks' list."


class Plan(msgspec.Struct, frozen=True):
    tasks: tuple[TaskSpec, ...]
    verify: str | None = None
    setup: str | None = None
    left_out: dict[str, str] = {}
    """Of another tool's backlog: the ids that did not become tasks, each with the reason."""
    notes: tuple[str, ...] = ()
    checklist: str | None = None
    """The file that it was read from, if that is a Markdown checklist."""


class _Entry(NamedTuple):
    """A task as the file gives it: it may lack an id, and may name the tasks that wait for it."""

    position: int
    task: TaskSpec
    blocks: tuple[str, ...]


def plan_from(data: object, source: str) -> Plan:
    with naming(source):
        plan = _convert(data)
        check_acyclic(plan.tasks)
    return plan


@contextmanager
def naming(source: str | Path) -> Iterator[None]:
    """Puts the source in front of an error in its content."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from error


def read_task_fields(written: dict[str, object]) -> dict[str, Any]:
    """A task's keys as a plan spells them, checked and turned into the fields of `TaskSpec`, and `blocks`."""
    return {_SPEC_FIELDS.get(key, key): value for key, value in _TASK_KEYS.read(written).items()}


def _convert(data: object) -> Plan:
    if not isinstance(data, dict | list | None):
        raise UsageError(f"found only {describe_value(data)}. {_PLAN_SHAPE}")
    fields = _PLAN_KEYS.read(data if isinstance(data, dict) else {"tasks": data})
    items = fields.pop("tasks", [])
    check_task_count(len(items))
    entries = [_entry(position, item) for position, item in enumerate(items, 1) if item is not None]
    if not entries:
        raise UsageError(f"the plan has no tasks. Add at least one. {_PLAN_SHAPE}")
    return Plan(_link(_number(entries)), **fields)


def _entry(position: int, item: object) -> _Entry:
    written = item if isinstance(item, dict) else {"subject": item}
    try:
        if isinstance(item, str) and _KEY_WITHOUT_SPACE.match(item):
            raise UsageError("this reads as a subject, not as a key. Put an ordinary space after the colon.")
        fields = read_task_fields(written)
        if "subject" not in fields:
            raise UsageError("'subject' is missing or blank. Say in a line what the task is.")
    except UsageError as error:
        raise UsageError(f"{_label(position, written)}: {error}") from error
    blocks = fields.pop("blocks", ())
    return _Entry(position, TaskSpec(**fields), blocks)


def _label(position: int, written: dict[str, object]) -> str:
    texts = {fold_key(key): as_written(value) for key, value in written.items()}
    name = one_line(texts.get("id") or texts.get("subject") or "", 60)
    return f"task {position} ({name!r})" if name else f"task {position}"


def _number(entries: list[_Entry]) -> list[_Entry]:
    """Give each task without an id its position or, if that is a written id, the next number that no task wants."""
    written: dict[str, int] = {}
    for position, task, _ in entries:
        if task.id and (first := written.setdefault(task.id, position)) != position:
            raise UsageError(f"the id {task.id!r} is repeated, on tasks {first} and {position}. Give each its own.")
    wanted = {task.id or str(position) for position, task, _ in entries}
    numbered, spare = [], 0
    for position, task, blocks in entries:
        if not task.id and str(position) in written:
            spare = max(spare, position) + 1
            while str(spare) in wanted:
                spare += 1
            task = replace(task, id=str(spare))
        numbered.append(_Entry(position, task if task.id else replace(task, id=str(position)), blocks))
    return numbered


def _link(entries: list[_Entry]) -> tuple[TaskSpec, ...]:
    """Fold each `blocks` into the other task's blockers."""
    blockers = {task.id: list(task.blocked_by) for _, task, _ in entries}
    for _, task, blocks in entries:
        _check_references(task.id, "blockedBy", task.blocked_by, blockers)
        _check_references(task.id, "blocks", blocks, blockers)
        for blocked in blocks:
            blockers[blocked].append(task.id)
    return tuple(replace(task, blocked_by=tuple(dict.fromkeys(blockers[task.id]))) for _, task, _ in entries)


def _check_references(task_id: str, key: str, others: tuple[str, ...], known: Mapping[str, object]) -> None:
    if task_id in others:
        raise UsageError(f"task {task_id!r} depends on itself, which is a cycle. Remove it from its own {key!r}.")
    if unknown := [one_line(other) for other in others if other not in known]:
        candidates = known.keys() - {task_id} if len(known) <= _MOST_IDS_TO_SUGGEST_FROM else ()
        hint = " Write several ids as a list." if "," in unknown[0] else did_you_mean(unknown[0], sorted(candidates))
        names = listing(map(repr, unknown))
        raise UsageError(f"task {task_id!r} has an unknown id in {key!r}: {names}.{hint or ' Add or remove it.'}")


def check_acyclic(tasks: tuple[TaskSpec, ...]) -> None:
    blockers = {task.id: task.blocked_by for task in tasks}
    if cycle := find_cycle(blockers, blockers.__getitem__):
        raise UsageError(f"the tasks form a cycle: {describe_cycle(cycle)}. Remove one of these dependencies.")


def _command(value: object) -> str:
    if "\xa0" in (command := read_system_text(value)):
        raise UsageError("it holds a no-break space (U+00A0), at which a shell does not split. Use an ordinary one.")
    return command


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _id(value: object) -> str:
    check_id(task_id := read_trimmed(value))
    return task_id


def _several(read: Callable[[object], str]) -> Callable[[object], tuple[str, ...]]:
    return lambda value: tuple(read(item) for item in _list(value) if item not in (None, ""))


def _priority(value: object) -> int:
    word = (as_written(value) or "").strip().lower()
    if word in PRIORITIES:
        return PRIORITIES[word]
    if number := re.fullmatch(r"([-+]?[0-9]{1,18})(\.0+)?", word):
        return int(number[1])
    raise UsageError(f"found {describe_value(value)}. Use an integer of up to 18 digits, or high, medium or low.")


def _switch(value: object) -> bool:
    if (word := (as_written(value) or "").strip().lower()) not in ("true", "false", "yes", "no"):
        raise UsageError(f"found {describe_value(value)}. Use true or false.")
    return word in ("true", "yes")


def _metadata(value: object) -> object:
    if not isinstance(value, dict):
        raise UsageError(f"expected an object, found {describe_value(value)}. Give each value a key.")
    return plain(value)


_PLAN_KEYS = Keys("plan", _OTHER_TOOLS_KEYS, tasks=_list, verify=_command, setup=_command)
_TASK_KEYS = Keys(
    "task",
    _OTHER_TOOLS_KEYS,
    id=_id,
    subject=read_trimmed,
    description=read_text,
    blockedBy=_several(_id),
    blocks=_several(_id),
    files=_several(read_system_text),
    verify=_command,
    changesChecks=_switch,
    agent=read_trimmed,
    model=read_trimmed,
    owner=lambda value: check_agent_name(read_trimmed(value)),
    priority=_priority,
    metadata=_metadata,
    activeForm=read_trimmed,
)
_SPEC_FIELDS = {
    "blockedBy": "blocked_by",
    "changesChecks": "changes_checks",
    "owner": "assignee",
    "activeForm": "active_form",
}
