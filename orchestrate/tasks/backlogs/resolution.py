"""From a backlog's items to tasks: groups give way to their parts, and what cannot be done now is set aside."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from orchestrate.errors import UsageError
from orchestrate.formats import MAX_DEPTH
from orchestrate.tasks.backlogs.backlog import Backlog, Item, State, paragraphs
from orchestrate.tasks.limits import Expansion, check_task_count
from orchestrate.tasks.task import BoardError, TaskSpec, check_id
from orchestrate.text import listing, one_line, plural

_MOST_REASONS = 10


class Resolved(NamedTuple):
    tasks: tuple[TaskSpec, ...]
    left_out: dict[str, str]
    """The reason for each id."""
    notes: tuple[str, ...]


def resolve(backlog: Backlog) -> Resolved:
    """Every item becomes a task, is a group whose parts do, or is left out."""
    check_task_count(len(backlog.items))
    graph = _Graph(backlog.items)
    tasks, left_out = tuple(graph.tasks()), dict(graph.left_out())
    notes = [*backlog.notes, *_about_left_out(left_out)]
    if graph.missing:
        edges = listing(f"{waiter} on {one_line(blocker)}" for waiter, blocker in graph.missing)
        notes.append(f"Dependencies on what is not in the file are ignored: {edges}.")
    if tasks and all(task.already_done for task in tasks):
        notes.append("No task is left to do.")
    return Resolved(tasks, left_out, tuple(notes))


class _Graph:
    def __init__(self, items: list[Item]) -> None:
        self._items = _by_id(items)
        self._expansion = Expansion()
        self._ancestors = {item.id: self._ancestors_of(item) for item in items}
        self._states = {item.id: self._state_of(item) for item in items}
        self._parts: dict[str, list[str]] = defaultdict(list)
        for item in items:
            for ancestor in () if item.is_group else self._ancestors[item.id]:
                self._parts[ancestor.id].append(item.id)
        self.missing: dict[tuple[str, str], None] = {}
        self._blockers = {
            item.id: tuple(dict.fromkeys(self._blockers_of(item)))
            for item in items
            if not item.is_group and self._states[item.id].standing in ("open", "blocked")
        }
        self._hold_back()

    def tasks(self) -> Iterator[TaskSpec]:
        for item in self._items.values():
            if self._is_task(item.id):
                is_done = self._states[item.id].standing == "done"
                yield TaskSpec(
                    id=item.id,
                    subject=" ".join(item.subject.split()),
                    description=item.description if is_done else self._with_context(item),
                    blocked_by=tuple(filter(self._is_task, self._blockers.get(item.id, ()))),
                    files=item.files,
                    priority=item.priority,
                    metadata=item.metadata,
                    already_done=is_done,
                    checkbox=item.checkbox,
                )

    def left_out(self) -> Iterator[tuple[str, str]]:
        for item in self._items.values():
            standing, reason = self._states[item.id]
            if standing in ("held", "dropped"):
                yield item.id, reason
            elif (
                item.is_group and standing != "done" and not any(map(self._blockers.__contains__, self._parts[item.id]))
            ):
                yield item.id, "a parent with no open parts"

    def _is_task(self, item_id: str) -> bool:
        return not self._items[item_id].is_group and self._states[item_id].standing not in ("held", "dropped")

    def _ancestors_of(self, item: Item) -> list[Item]:
        ancestors: list[Item] = []
        child = item
        while child.parent is not None and (parent := self._items.get(child.parent)):
            if parent is item:
                raise UsageError(f"{item.id!r} is its own parent, which is a cycle. Give it another, or none.")
            if len(ancestors) == MAX_DEPTH:
                raise UsageError(
                    f"the parents of {item.id!r} form a cycle, or pass the limit of {MAX_DEPTH} levels. Flatten them."
                )
            ancestors.append(child := parent)
        self._expansion.add(dependencies=len(ancestors))
        return ancestors

    def _state_of(self, item: Item) -> State:
        if item.state.standing in ("open", "blocked"):
            for ancestor in self._ancestors[item.id]:
                if ancestor.state.standing == "held":
                    return State("held", "a part of what is left out")
        return item.state

    def _blockers_of(self, item: Item) -> Iterator[str]:
        """A part also waits for whatever its parents wait for."""
        lineage = [item, *self._ancestors[item.id]]
        own = {each.id for each in lineage}
        for waiter in lineage:
            self._expansion.add(dependencies=len(waiter.waits_for))
            for name in waiter.waits_for:
                if name not in self._items:
                    self.missing[waiter.id, name] = None
                elif name not in own and (waiter is item or not self._is_within(name, waiter)):
                    yield from (each for each in self._stands_for(name) if each != item.id)

    def _is_within(self, item_id: str, parent: Item) -> bool:
        return any(ancestor is parent for ancestor in self._ancestors[item_id])

    def _stands_for(self, item_id: str) -> list[str]:
        standing = self._states[item_id].standing
        if not self._items[item_id].is_group or standing in ("held", "dropped"):
            return [item_id]
        parts = self._parts[item_id]
        self._expansion.add(dependencies=len(parts))
        return [each for each in parts if standing != "done" or self._states[each].standing == "done"]

    def _hold_back(self) -> None:
        dependents: dict[str, list[str]] = defaultdict(list)
        for item_id, blockers in self._blockers.items():
            for blocker in blockers:
                dependents[blocker].append(item_id)
            if self._states[item_id].standing == "blocked" and not blockers:
                self._states[item_id] = State("held", "blocked by something that the file does not name")
        held = [item_id for item_id, state in self._states.items() if state.standing == "held"]
        while held:
            for dependent in dependents.pop(held.pop(), ()):
                self._states[dependent] = State("held", "waiting for what is left out")
                held.append(dependent)

    def _with_context(self, item: Item) -> str:
        context = [
            paragraphs(f"This task is one part of {each.id}: {each.subject}", each.description)
            for each in self._ancestors[item.id]
        ]
        self._expansion.add(characters=sum(map(len, context)))
        return paragraphs(item.description, *context)


def _by_id(items: list[Item]) -> dict[str, Item]:
    by_id: dict[str, Item] = {}
    for item in items:
        try:
            check_id(item.id)
        except BoardError as error:
            raise UsageError(str(error)) from error
        if by_id.setdefault(item.id, item) is not item:
            raise UsageError(f"the id {item.id!r} is repeated. Give each task its own.")
    return by_id


def _about_left_out(left_out: dict[str, str]) -> Iterator[str]:
    by_reason: dict[str, list[str]] = defaultdict(list)
    for item_id, reason in left_out.items():
        by_reason[reason].append(item_id)
    groups = list(by_reason.items())
    for reason, ids in groups[:_MOST_REASONS]:
        yield f"Left out ({reason}): {listing(ids)}."
    if rest := sum(len(ids) for _, ids in groups[_MOST_REASONS:]):
        yield f"Left out for other reasons, which --json gives: {plural(rest, 'item')}."
