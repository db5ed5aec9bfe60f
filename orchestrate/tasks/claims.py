"""Rules that move a task from claim to landing.

Whoever acts for a task presents the task as it was claimed. Its fence must still be the board's.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import attrgetter

from msgspec.structs import replace

from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import HELD, BoardError, ChangedCheck, Review, Status, Task, status_in_words
from orchestrate.text import listing

# How far down the ready list a claim looks for a task that shares no file with a running one.
_LOOK_AHEAD = 64


class ClaimLostError(BoardError):
    """The task was cancelled or given to someone else."""


def any_task(_: Task) -> bool:
    return True


def candidates(state: BoardState, agent: str, may_take: Callable[[Task], bool], group: str | None) -> Iterator[Task]:
    """The first ready tasks that the agent may take, best first. Those that share a file with a running one go last."""
    fitting = (task for task in state.ready() if task.assignee in (None, agent, group) and may_take(task))
    busy = [path for task in state.held.values() for path in task.files]
    crowded = []
    for task in islice(fitting, _LOOK_AHEAD):
        if _overlap(task.files, busy):
            crowded.append(task)
        else:
            yield task
    yield from crowded


def claim(state: BoardState, task_id: str, agent: str, group: str | None = None) -> Change:
    """What is assigned to the agent's `group` is open to it too."""
    task = state.get(task_id)
    if task.status in HELD or task.assignee not in (None, agent, group):
        raise BoardError(f"Task {task_id!r} is already claimed by {task.owner or task.assignee}.")
    if task.status != "pending":
        raise BoardError(f"Task {task_id!r} is already resolved: it {status_in_words(task.status)}.")
    if blockers := state.open_blockers(task):
        raise BoardError(f"Task {task_id!r} is blocked by {listing(blockers)}.")
    if task.drafted_by not in (None, agent):
        raise BoardError(f"Task {task_id!r} is blocked until {task.drafted_by} has finished planning.")
    check_is_free(state, agent)
    return Change((as_claimed(task, agent),))


def check_is_free(state: BoardState, agent: str) -> None:
    if current := state.held_by(agent):
        raise BoardError(f"{agent} is busy with task {current.id!r}. Finish that first.")


def as_claimed(task: Task, agent: str) -> Task:
    """This is also what a claim in a PostgreSQL journal means, so stored runs depend on it."""
    return replace(task, status="in_progress", owner=agent, drafted_by=None, fence=task.fence + 1)


def release(state: BoardState, claimed: Task) -> Change:
    """Hand a task back for someone else to claim."""
    task = _still_held(state, claimed, "in_progress")
    return Change((replace(task, status="pending", owner=None, fence=task.fence + 1),))


def submit(state: BoardState, claimed: Task, commit: str, result: str | None, message: str | None = None) -> Change:
    task = _still_held(state, claimed, "in_progress")
    task = replace(task, commit_message=message or task.commit_message)
    attempts = task.attempts + 1
    return Change(
        (replace(task, status="landing", submission=commit, result=result, attempts=attempts, feedback=None),)
    )


def submit_for(
    state: BoardState, task_id: str, author: str, commit: str, result: str | None, message: str | None = None
) -> Change:
    """Claim and submit in one step, for work that was done before it had a task."""
    task = state.get(task_id)
    if task.status in (*HELD, "completed"):
        raise BoardError(f"Task {task_id!r} {status_in_words(task.status)}.")
    task = replace(task, commit_message=message or task.commit_message)
    claimed = replace(task, owner=author, drafted_by=None, fence=task.fence + 1, attempts=task.attempts + 1, error=None)
    return Change((replace(claimed, status="landing", submission=commit, result=result, feedback=None),))


def send_back(state: BoardState, claimed: Task, feedback: str) -> Change:
    """Return work to its author. Work that is refused before it reaches the queue costs an attempt too."""
    task = _still_held(state, claimed, *HELD)
    attempts = task.attempts + (task.status == "in_progress")
    return Change((replace(task, status="in_progress", submission=None, feedback=feedback, attempts=attempts),))


def send_back_conflict(state: BoardState, claimed: Task, feedback: str, base: str) -> Change:
    """It costs an attempt only if it is built on the same commit as the last one that conflicted."""
    (task,) = send_back(state, claimed, feedback).tasks
    if base != task.conflict_base:
        task = replace(task, attempts=task.attempts - 1, lost_races=task.lost_races + 1, conflict_base=base)
    return Change((task,))


def send_back_changed_check(state: BoardState, claimed: Task, feedback: str, changed: ChangedCheck) -> Change:
    """It costs no attempt, since the change may be just what the task asks for."""
    (task,) = send_back(state, claimed, feedback).tasks
    return Change((replace(task, attempts=task.attempts - 1, lost_races=task.lost_races + 1, changed_check=changed),))


def record_review(state: BoardState, submitted: Task, review: Review, feedback: str) -> Change:
    """A refusal sends the work back in the same write. A review of work that has since left the queue is dropped."""
    task = state.get(submitted.id)
    turn = attrgetter("fence", "attempts", "lost_races", "submission")
    if not task.awaits_review or turn(task) != turn(submitted):
        return Change()
    if review.approved is False:
        (task,) = send_back(state, task, feedback).tasks
    return Change((replace(task, review=review),))


def complete(
    state: BoardState,
    claimed: Task,
    *,
    commit: str | None = None,
    verified: bool = False,
    changed_check: ChangedCheck | None = None,
) -> Change:
    task = replace(_still_held(state, claimed, *HELD), changed_check=changed_check)
    if not commit and task.earlier_commits:  # A redo that changed nothing.
        task, commit = replace(task, earlier_commits=task.earlier_commits[:-1]), task.earlier_commits[-1]
    return Change((replace(task, status="completed", commit=commit, verified=verified, feedback=None, branch=None),))


def fail(state: BoardState, claimed: Task, error: str) -> Change:
    return Change((replace(_still_held(state, claimed, "in_progress"), status="failed", error=error),))


def record_branch(state: BoardState, task_id: str, branch: str | None, commit: str | None = None) -> Change:
    """Say where unlanded work is kept. This needs no claim: it is how work that lost its claim is found again."""
    return Change((replace(state.get(task_id), branch=branch, kept=commit),))


def _still_held(state: BoardState, claimed: Task, *statuses: Status) -> Task:
    task = state.get(claimed.id)
    if task.fence != claimed.fence or task.status not in statuses:
        raise ClaimLostError(f"{claimed.owner} no longer holds task {task.id!r}, which {status_in_words(task.status)}.")
    return task


def _overlap(paths: Iterable[str], others: list[str]) -> bool:
    """Whether any two are the same file, or one is a folder that holds the other."""

    def as_folder(path: str) -> str:
        return path.removeprefix("./").rstrip("/*") + "/"

    pairs = ((as_folder(path), as_folder(other)) for path in paths for other in others)
    return any(path.startswith(other) or other.startswith(path) for path, other in pairs)
