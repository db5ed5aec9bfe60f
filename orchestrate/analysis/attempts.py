"""Each task's attempts, and the commands that judged them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from orchestrate import events
from orchestrate.analysis.timeline import Happening, Moment, Pause
from orchestrate.config.names import MERGE_QUEUE


@dataclass
class Check:
    """One run of a `setup` or `verify` command."""

    number: int
    kind: str
    command: str
    worktree: str
    tasks: tuple[str, ...]
    is_old: bool
    finished: events.CommandFinished | None = None
    output: str = ""


@dataclass
class Attempt:
    agent: str | None
    start: float
    end: float | None = None
    outcome: Literal["landed", "returned", "failed"] | None = None
    reason: str = ""
    checks: list[Check] = field(default_factory=list)
    reviews: list[events.Reviewed] = field(default_factory=list)


class Attempts:
    def __init__(self, moments: Iterable[Moment]) -> None:
        self.by_task: dict[str, list[Attempt]] = defaultdict(list)
        self.checks: list[Check] = []
        self._running: dict[str, Check] = {}
        self._held: dict[str, str] = {}
        self._queued: dict[str, None] = {}
        for now, happening in moments:
            self._note_task(now, happening)
            self._note_command(now, happening)

    def _note_task(self, now: float, event: Happening) -> None:
        match event:
            case events.TaskStarted():
                self._held = {agent: task for agent, task in self._held.items() if task != event.task}
                self._held[event.agent] = event.task
                self._current(event.task, now, event.agent)
            case events.ModelCalled() if event.agent in self._held:  # After a return, this begins the next one.
                self._current(self._held[event.agent], now, event.agent)
            case events.TaskSubmitted():
                self._queued[event.task] = None
            case events.Reviewed(task=str(task)):
                self._current(task, now).reviews.append(event)
            case events.TaskReturned():
                self._end(event.task, now, "returned", event.reason)
            case events.TaskLanded():
                self._end(event.task, now, "landed")
            case events.TaskFailed():
                self._end(event.task, now, "failed", event.error)

    def _note_command(self, now: float, event: Happening) -> None:
        match event:
            case events.CommandStarted():
                if event.worktree == MERGE_QUEUE:
                    tasks = event.tasks or tuple(self._queued)  # Older runs did not record them.
                else:
                    tasks = (self._held[event.worktree],) if event.worktree in self._held else ()
                check = Check(len(self.checks), event.kind, event.command, event.worktree, tasks, event.is_old_check)
                self._running[event.worktree] = check
                self.checks.append(check)
                for task in tasks:
                    self._current(task, now).checks.append(check)
            case events.CommandFinished() if event.worktree in self._running:
                self._running.pop(event.worktree).finished = event
            case Pause():
                self._running.clear()

    def _current(self, task: str, now: float, agent: str | None = None) -> Attempt:
        attempts = self.by_task[task]
        last = attempts[-1] if attempts else None
        if not last or last.outcome or agent not in (None, last.agent):
            attempts.append(Attempt(agent or (last.agent if last else None), now))
        return attempts[-1]

    def _end(self, task: str, now: float, outcome: Literal["landed", "returned", "failed"], reason: str = "") -> None:
        self._queued.pop(task, None)
        earlier = self.by_task[task]
        ran_out_of_attempts = outcome == "failed" and earlier and earlier[-1].outcome == "returned"
        if not ran_out_of_attempts:
            attempt = self._current(task, now)
            attempt.end, attempt.outcome, attempt.reason = now, outcome, reason
        if outcome != "returned" and earlier and self._held.get(agent := earlier[-1].agent or "") == task:
            del self._held[agent]
