"""Everything that a report tells, gathered from a run's store."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import trio

from orchestrate import events
from orchestrate.analysis.attempts import Attempt, Attempts, Check
from orchestrate.analysis.critical_path import Leg, critical_path
from orchestrate.analysis.delivery import Delivery
from orchestrate.analysis.diffs import Diff, FileDiff, task_diffs
from orchestrate.analysis.observer import Observer
from orchestrate.analysis.results import AgentResult, ChangedCheckResult, Unconfirmed, changed_checks, review_cost
from orchestrate.analysis.timeline import Kind, Moment, Pause, Span, lanes_of, on_one_clock
from orchestrate.budget.ledger import Spending, Total
from orchestrate.errors import OrchestrateError
from orchestrate.processes.shell import excerpt
from orchestrate.runs.record import RunRecord
from orchestrate.runs.store import RunStore
from orchestrate.tasks.task import Task


@dataclass(frozen=True)
class _Allowance:
    """Characters that are shared out, so that a large run still makes a page that opens quickly."""

    total: int
    least: int
    most: int

    def each_of(self, count: int) -> int:
        return max(self.least, min(self.most, self.total // max(count, 1)))


_DIFFS = _Allowance(total=2_000_000, least=2_000, most=60_000)
_FAILING_OUTPUT = _Allowance(total=1_000_000, least=1_000, most=16_000)
_PASSING_OUTPUT = _Allowance(total=500_000, least=400, most=4_000)


@dataclass(frozen=True)
class TaskStory:
    task: Task
    spent: Total
    attempts: list[Attempt]
    diffs: list[Diff]
    is_critical: bool


@dataclass(frozen=True)
class RunAnalysis:
    """Its times are seconds of running: the pauses between executions are left out."""

    record: RunRecord
    folder: Path
    length: float
    pauses: list[tuple[float, Pause]]
    agents: list[AgentResult]
    lanes: dict[str, list[Span]]
    path: list[Leg]
    spending: Spending
    unconfirmed: Unconfirmed
    tasks: list[TaskStory]
    why_no_diffs: str | None
    checks: list[Check]
    edits: list[FileDiff]
    """Those made outside any task, as in a job or a chat."""
    messages: list[tuple[float, events.MailSent | events.Warned]]

    goal_reviews: list[events.Reviewed]

    @property
    def changed_checks(self) -> list[ChangedCheckResult]:
        return changed_checks(story.task for story in self.tasks)

    @property
    def review_cost(self) -> float | None:
        return review_cost(self.agents)

    @property
    def was_killed(self) -> bool:
        return self.record.state != "running" and self.record.ended_at is None

    @property
    def path_seconds(self) -> dict[Kind, float]:
        """The whole length, by what the critical path was doing."""
        kinds: tuple[Kind, ...] = ("model", "tool", "check", "upkeep")
        seconds = {kind: sum(leg.seconds.get(kind, 0) for leg in self.path) for kind in kinds}
        return seconds | {"waiting": max(0.0, self.length - sum(seconds.values()))}


async def analyse_run(store: RunStore, directory: Path) -> RunAnalysis:
    observer = Observer(store)
    record, agents = await observer.record(), await observer.agents()
    (log, _), (charges, _) = await store.events.read(), await store.ledger.read()
    tasks, roster = (await store.board.read()).own_work(), await store.roster.read()
    spending = await observer.spending()

    ended_at = time.time() if record.state == "running" else record.ended_at
    moments, length = on_one_clock(log, charges, record.started_at, ended_at)
    lanes, attempts = lanes_of(moments, length), Attempts(moments)
    path = critical_path(moments, lanes, tasks, roster)
    critical = {task for leg in path for task in leg.tasks}
    with_changes = [task for task in tasks.values() if task.commits or task.branch]
    diffs, why_no_diffs = await _diffs(store, directory, with_changes)
    await trio.to_thread.run_sync(_read_outputs, attempts.checks, store.outputs)
    return RunAnalysis(
        record=record,
        folder=store.folder,
        length=length,
        pauses=[(now, each) for now, each in moments if isinstance(each, Pause)],
        agents=agents,
        lanes=lanes,
        path=path,
        spending=spending,
        unconfirmed=await observer.unconfirmed(),
        tasks=[
            TaskStory(
                task, spending.by_task.get(key, Total()), attempts.by_task[key], diffs.get(key, []), key in critical
            )
            for key, task in tasks.items()
        ],
        why_no_diffs=why_no_diffs,
        checks=attempts.checks,
        edits=_edits(moments),
        goal_reviews=[each for each in log if isinstance(each, events.Reviewed) and each.task is None],
        messages=[(now, each) for now, each in moments if isinstance(each, events.MailSent | events.Warned)],
    )


async def _diffs(store: RunStore, directory: Path, tasks: Sequence[Task]) -> tuple[dict[str, list[Diff]], str | None]:
    if not tasks:
        return {}, None
    try:
        return await task_diffs(await Delivery.of(store, directory), tasks, _DIFFS.each_of(len(tasks))), None
    except OrchestrateError as error:
        return {}, str(error)


def _read_outputs(checks: Sequence[Check], outputs: Path) -> None:
    failures = sum(1 for check in checks if check.finished and not check.finished.passed)
    showings = sum(max(1, len(check.tasks)) for check in checks)  # A batch's check stands under each of its tasks.
    for check in checks:
        if check.finished:
            limit = _PASSING_OUTPUT.each_of(showings) if check.finished.passed else _FAILING_OUTPUT.each_of(failures)
            # The run's folder may have moved since, and a link in it must not put another file on the page.
            path = (outputs / check.worktree / Path(check.finished.output).name).resolve()
            is_there = path.is_relative_to(outputs.parent.resolve() / outputs.name) and path.is_file()
            check.output = excerpt(path, limit) if is_there else "[The output is no longer there.]"


def _edits(moments: Iterable[Moment]) -> list[FileDiff]:
    paths: dict[tuple[str, str], str] = {}
    edits = []
    for _, event in moments:
        if isinstance(event, events.ToolStarted):
            paths[event.agent, event.call] = event.summary
        elif isinstance(event, events.ToolFinished) and event.diff:
            path = paths.get((event.agent, event.call), "")
            is_cut = event.diff.count("\n+") + event.diff.count("\n-") < event.added + event.removed
            edits.append(FileDiff(path, f"by {event.agent}", event.added, event.removed, event.diff, is_cut))
    return edits
