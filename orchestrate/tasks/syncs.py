"""Rules for a sync: a task that starts in the merge queue, and goes to an agent only if it cannot land as it is."""

from collections.abc import Collection
from itertools import count

from msgspec.structs import replace

from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import HELD, Sync, Task


def syncs_on(state: BoardState) -> list[Task]:
    return [task for task in state.tasks.values() if task.sync]


def open_syncs(state: BoardState) -> list[Task]:
    return [task for task in syncs_on(state) if task.status in ("pending", *HELD)]


def upstream_commits(state: BoardState) -> tuple[str, ...]:
    """Whether or not they have landed: the board may hear of that later than git does."""
    return tuple(task.sync.commit for task in state.tasks.values() if task.sync and task.sync.is_upstream)


def sync_of(tasks: Collection[Task], commit: str) -> Task | None:
    return next((task for task in tasks if task.sync and task.sync.commit == commit), None)


def add(state: BoardState, sync: Sync, agent: str | None) -> Change:
    """A commit that is on its way already gets no second task."""
    if same := sync_of(open_syncs(state), sync.commit):
        return Change((same,))
    task = Task(
        id=next(name for number in count(1) if not state.was_used(name := f"sync-{number}")),
        subject=f"Merge {sync.label} at {sync.commit[:8]}",
        description=(
            f"Bring the commits of {sync.label} into the run's branch. Keep what both sides meant to do, "
            "and change only what it takes to make them work together."
        ),
        agent=agent,
        priority=1 + max((each.priority for each in state.tasks.values()), default=0),
        status="landing",
        submission=sync.commit,
        sync=sync,
    )
    return Change((task,))


def hand_to_agent(state: BoardState, task_id: str, why: str) -> Change:
    return Change((replace(state.get(task_id), status="pending", submission=None, feedback=why),))


def fail(state: BoardState, task_id: str, error: str) -> Change:
    return Change((replace(state.get(task_id), status="failed", submission=None, error=error),))


def supersede(state: BoardState, task_id: str, by: str) -> Change:
    """A later sync has brought its commit in. One that an agent holds goes on, since it may mend more."""
    if (task := state.get(task_id)).status not in ("pending", "failed"):
        return Change()
    return Change((replace(task, status="cancelled", error=f"Task {by} has merged its commit."),))
