"""Rules that shape the board: adding, wiring, retrying and removing tasks.

A rule is a pure function from the board's state to a change. It raises `BoardError` to refuse.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count

from msgspec.structs import asdict, replace

from orchestrate.tasks.graph import describe_cycle, find_cycle
from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import BoardError, Task, TaskSpec, TooManyTasksError, check_id, status_in_words


def add(
    state: BoardState,
    specs: Sequence[TaskSpec],
    *,
    creator: str | None = None,
    origin: str | None = None,
    reviewer: str | None = None,
    blocks: Collection[str] = (),
) -> Change:
    """Add tasks, all or none. They are drafts until their creator, or `reviewer`, publishes them."""
    if origin and (replayed := tuple(task for task in state.tasks.values() if task.origin == origin)):
        return Change(replayed)
    numbers = _free_numbers(state, {spec.id for spec in specs})
    added: dict[str, Task] = {}
    for spec in specs:
        task_id = spec.id or next(numbers)
        check_id(task_id)
        if state.was_used(task_id) or task_id in added:
            raise BoardError(f"The id {task_id!r} is taken, and ids are never reused. Choose another.")
        fields = asdict(replace(spec, id=task_id, blocked_by=tuple(dict.fromkeys(spec.blocked_by))))
        start = {"status": "completed"} if spec.already_done else {"drafted_by": creator or reviewer}
        added[task_id] = Task(**(fields | start), creator=creator, origin=origin)
    dependents = (_editable(state, each) for each in blocks)
    return _wired(state, added | {task.id: replace(task, blocked_by=(*task.blocked_by, *added)) for task in dependents})


def add_for_agent(state: BoardState, spec: TaskSpec, *, creator: str, origin: str, most_later: int) -> Change:
    (task,) = add(state, [spec], creator=creator, origin=origin).tasks
    return Change((task if task.id in state.tasks else counted(state, task, most_later),))


def counted(state: BoardState, task: Task, most_later: int) -> Task:
    """For an agent's new task. All that is added before any task has been started is the first plan, and is free."""
    if not any(each.owner or each.feedback for each in state.tasks.values()):  # A retry leaves only feedback.
        return task
    if count_added_later(state) >= most_later:
        raise TooManyTasksError("Agents have added as many tasks as the user allows (--max-new-tasks).")
    return replace(task, added_later=True)


def count_added_later(state: BoardState) -> int:
    return sum(task.added_later for task in state.tasks.values())


def attribute_all(state: BoardState, creator: str) -> Change:
    """Unlike a creator that is given to `add`, this makes no drafts."""
    return Change(tuple(replace(task, creator=creator) for task in state.tasks.values()))


def publish(state: BoardState, agent: str) -> Change:
    return Change(tuple(replace(task, drafted_by=None) for task in state.drafts.values() if task.drafted_by == agent))


def withdraw(state: BoardState, agent: str) -> Change:
    """For an agent that was cut short: the tasks it made may be half wired, so they are cancelled."""
    error = f"{agent} was cut short while planning it."
    drafts = publish(state, agent).tasks
    return Change(tuple(replace(t, status="cancelled", error=error) if t.creator == agent else t for t in drafts))


def unassign(state: BoardState, agent: str) -> Change:
    """For an agent that has gone: what was reserved for it is open to all."""
    reserved = (task for task in state.tasks.values() if task.assignee == agent and task.status != "completed")
    return Change(tuple(replace(task, assignee=None) for task in reserved) if agent in state.assignees else ())


def edit(
    state: BoardState,
    task_id: str,
    *,
    fields: Mapping[str, object] | None = None,
    add_blocked_by: Collection[str] = (),
    add_blocks: Collection[str] = (),
    remove_blocked_by: Collection[str] = (),
    remove_blocks: Collection[str] = (),
) -> Change:
    """Change a task's text, assignee or edges. Every task that would change must not be under way or done."""
    changed: dict[str, Task] = {}
    if fields or add_blocked_by or remove_blocked_by:
        task = replace(_editable(state, task_id), **(fields or {}))
        if task.review and task.review.approved and task.description != state.get(task_id).description:
            task = replace(task, review=None)  # Or the same work would pass for what is asked now.
        changed[task_id] = _rewired(task, add_blocked_by, remove_blocked_by)
    for other in add_blocks:
        changed[other] = _rewired(changed.get(other) or _editable(state, other), add=[task_id])
    for other in remove_blocks:
        changed[other] = _rewired(changed.get(other) or _editable(state, other), remove=[task_id])
    return _wired(state, changed)


def retry(state: BoardState, task_id: str, by: str | None = None) -> Change:
    """Give a failed or cancelled task a fresh set of attempts."""
    task = state.get(task_id)
    if task.status not in ("pending", "failed", "cancelled"):
        raise BoardError(
            f"Task {task_id!r} {status_in_words(task.status)}. Only a failed or cancelled task can be retried."
        )
    fresh = replace(task, status="pending", owner=None, attempts=0, error=None, changed_check=None, drafted_by=by)
    feedback = task.error or task.feedback  # The next author is told what went wrong.
    return Change((replace(fresh, feedback=feedback, is_dropped=False),))


def cancel(state: BoardState, task_id: str, reason: str | None = None) -> Change:
    """Call a task off, taking its claim away if it has one. Its dependents stay blocked."""
    task = state.get(task_id)
    if task.status in ("landing", "completed"):
        raise BoardError(f"Task {task_id!r} {status_in_words(task.status)}, so it is too late to cancel it.")
    return Change(
        (replace(task, status="cancelled", drafted_by=None, fence=task.fence + 1, error=reason or task.error),)
    )


def delete(state: BoardState, task_id: str) -> Change:
    """Remove a task that was never started, and its edges with it."""
    if state.get(task_id).owner or state.get(task_id).branch:
        raise BoardError(f"Task {task_id!r} has been worked on, so it stays on the board. Cancel it instead.")
    freed = (_rewired(state.tasks[each], remove=[task_id]) for each in state.blocks(task_id))
    return Change(tuple(freed), deleted=(task_id,))


def _editable(state: BoardState, task_id: str) -> Task:
    task = state.get(task_id)
    if task.status not in ("pending", "failed", "cancelled"):
        raise BoardError(
            f"Task {task_id!r} {status_in_words(task.status)}, so it can no longer be changed. Add a follow-up task."
        )
    return task


def _rewired(task: Task, add: Collection[str] = (), remove: Collection[str] = ()) -> Task:
    blockers = dict.fromkeys((*task.blocked_by, *add))
    return replace(task, blocked_by=tuple(each for each in blockers if each not in remove))


def _wired(state: BoardState, changed: Mapping[str, Task]) -> Change:
    """The change, if every edge leads to a task and none closes a cycle."""

    def blockers_of(task_id: str) -> Sequence[str]:
        return (changed.get(task_id) or state.get(task_id)).blocked_by

    if cycle := find_cycle(changed, blockers_of):
        raise BoardError(f"That would make a cycle: {describe_cycle(cycle)}.")
    return Change(tuple(changed.values()))


def _free_numbers(state: BoardState, reserved: Collection[str]) -> Iterator[str]:
    return (number for number in map(str, count(1)) if not state.was_used(number) and number not in reserved)
