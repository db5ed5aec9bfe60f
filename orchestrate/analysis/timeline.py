"""What each agent, and the merge queue, was doing at every moment, on a clock that stops between executions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from orchestrate import events
from orchestrate.budget.ledger import Charge
from orchestrate.config.names import MAIN, MERGE_QUEUE
from orchestrate.text import listing

Kind = Literal["model", "tool", "check", "upkeep", "waiting"]
"""`upkeep` is the runtime's own work, such as worktrees, snapshots and merges."""

_TOOLS_THAT_WAIT = ("Agent", "TaskOutput", "Merge")


@dataclass(frozen=True)
class CallEdge:
    """The start or the end of a model call, from the ledger."""

    at: float
    agent: str
    is_start: bool


@dataclass(frozen=True)
class Pause:
    """The run's process ended, and another took the run up this much later."""

    seconds: float


Happening = events.Event | CallEdge | Pause
Moment = tuple[float, Happening]

# The user can cause these while no process drives the run.
_NO_SIGN_OF_LIFE = (events.TaskAdded, events.MailSent, events.Warned)


def on_one_clock(
    log: Sequence[events.Event], charges: Sequence[Charge], started_at: float, ended_at: float | None
) -> tuple[list[Moment], float]:
    """Each happening with its time in seconds of running, and the run's length. A killed run has no `ended_at`."""
    happenings: list[events.Event | CallEdge] = [*log, *_edges(charges)]
    happenings.sort(key=lambda each: each.at)
    moments: list[Moment] = []
    origin = alive_at = started_at
    has_worked = is_checking = False
    for each in happenings:
        # The check of the base comes before `RunStarted`, and starts again if it was cut off.
        starts_check = isinstance(each, events.CommandStarted) and each.worktree == MERGE_QUEUE and not has_worked
        if (isinstance(each, events.RunStarted) and has_worked) or (starts_check and is_checking):
            _clamp_times(moments, alive_at - origin)
            moments.append((alive_at - origin, Pause(each.at - alive_at)))
            origin += each.at - alive_at
        if isinstance(each, events.CommandStarted | events.CommandFinished):
            is_checking = starts_check
        has_worked = has_worked or isinstance(each, events.RunStarted | events.ModelCalled)
        if not isinstance(each, _NO_SIGN_OF_LIFE):
            alive_at = max(alive_at, each.at)
        moments.append((max(0.0, each.at - origin), each))
    length = max(alive_at, ended_at or 0) - origin
    _clamp_times(moments, length)
    return moments, length


def _edges(charges: Sequence[Charge]) -> Iterator[CallEdge]:
    for charge in charges:
        if charge.ended_at is not None:
            yield CallEdge(charge.ended_at - charge.seconds, charge.agent, is_start=True)
            yield CallEdge(charge.ended_at, charge.agent, is_start=False)


def _clamp_times(moments: list[Moment], end: float) -> None:
    """What the user did after an execution counts as done at its end."""
    for index in reversed(range(len(moments))):
        if moments[index][0] <= end:
            return
        moments[index] = (end, moments[index][1])


class Doing(NamedTuple):
    kind: Kind
    label: str


class Span(NamedTuple):
    start: float
    end: float
    kind: Kind
    label: str
    task: str | None


_MODEL = Doing("model", "Model call")
_UPKEEP = Doing("upkeep", "Worktree and bookkeeping")


@dataclass
class _Lane:
    spans: list[Span] = field(default_factory=list)
    since: float = 0.0
    task: str | None = None
    step: Doing | None = None
    """What it does until its next event. That is all that is known of a call which the ledger does not time."""
    timed_calls: int = 0
    tools: dict[str, Doing] = field(default_factory=dict)
    command: Doing | None = None
    background: Doing | None = None
    """What it does when it does nothing else."""

    @property
    def doing(self) -> Doing | None:
        if self.timed_calls:
            return _MODEL
        tool = min(self.tools.values(), key=lambda each: each.kind == "waiting", default=None)
        return self.command or (self.step if self.step is not _UPKEEP else None) or tool or self.step or self.background

    def advance(self, now: float) -> None:
        if now > self.since and (doing := self.doing):
            span, last = Span(self.since, now, *doing, self.task), self.spans[-1] if self.spans else None
            if last and last.end == span.start and last[2:] == span[2:]:
                self.spans[-1] = last._replace(end=now)
            else:
                self.spans.append(span)
        self.since = now

    def take_step(self, step: Doing | None) -> None:
        """No tool outlasts its turn, though not every one has an event for its end."""
        self.step = step
        self.tools.clear()

    def turn_to_tools(self, step: Doing) -> None:
        """Shows that the reply before it did not end the turn."""
        if self.spans and (last := self.spans[-1]).kind == "model" and last.end < self.since:
            self.spans.append(Span(last.end, self.since, *_UPKEEP, self.task))
        self.step = step

    def stop(self) -> None:
        self.take_step(None)
        self.task, self.timed_calls, self.command, self.background = None, 0, None, None


def lanes_of(moments: Iterable[Moment], length: float) -> dict[str, list[Span]]:
    """The spans of a lane are in order and do not overlap. Between them it was idle."""
    timeline = _Timeline()
    for now, happening in moments:
        timeline.note(now, happening)
    timeline.note(length, Pause(0))
    return {name: lane.spans for name, lane in timeline.lanes.items() if lane.spans}


class _Timeline:
    def __init__(self) -> None:
        self.lanes: dict[str, _Lane] = {}
        self._now = 0.0
        self._holders: dict[str, str] = {}
        self._queued: dict[str, None] = {}
        self._in_review: set[str | None] = set()

    def note(self, now: float, happening: Happening) -> None:
        self._now = now
        if isinstance(happening, Pause):
            for name in self.lanes:
                self._lane(name).stop()
            self._in_review.clear()
            self._update_queue()
        else:
            self._note_model(happening)
            self._note_tool(happening)
            self._note_task(happening)

    def _lane(self, name: str) -> _Lane:
        """Brought up to the present, so that it can be changed."""
        lane = self.lanes.get(name) or self.lanes.setdefault(name, _Lane())
        lane.advance(self._now)
        return lane

    def _note_model(self, event: Happening) -> None:
        match event:
            case events.ModelCalled() | events.Summarising():
                self._lane(event.agent).take_step(_MODEL)
            case CallEdge():
                lane = self._lane(event.agent)
                lane.timed_calls = max(0, lane.timed_calls + (1 if event.is_start else -1))
                if lane.step is not _UPKEEP:
                    lane.step = None
            case events.ModelRetried():
                self._lane(event.agent).take_step(Doing("waiting", f"To try again after: {event.error}"))
            case events.AgentSaid() if (lane := self._lane(event.agent)).step is _MODEL:
                lane.step = None
            case events.TurnEnded():
                self._lane(MAIN).take_step(None)
            case events.AgentEnded():
                self._lane(event.agent).stop()

    def _note_tool(self, event: Happening) -> None:
        match event:
            case events.PermissionAsked():
                self._lane(event.agent).turn_to_tools(Doing("waiting", f"For an answer about {event.tool}"))
            case events.ToolStarted():
                (lane := self._lane(event.agent)).turn_to_tools(_UPKEEP)
                kind: Kind = "waiting" if event.tool in _TOOLS_THAT_WAIT else "tool"
                lane.tools[event.call] = Doing(kind, f"{event.tool} {event.summary}")
            case events.ToolFinished(tool="Verdict", is_error=False):
                pass  # The review is over already.
            case events.ToolFinished() | events.ToolDenied():
                (lane := self._lane(event.agent)).turn_to_tools(_UPKEEP)
                lane.tools.pop(event.call, None)
            case events.CommandStarted():
                judged = f" for {listing(event.tasks, 5)}" if event.tasks else ""
                self._lane(event.worktree).command = Doing("check", event.command + judged)
            case events.CommandFinished() | events.CommandCancelled():
                self._lane(event.worktree).command = None

    def _note_task(self, event: Happening) -> None:
        match event:
            case events.TaskStarted():
                self._holders[event.task] = event.agent
                self._hold(event.task, takes_it=True)
            case events.TaskSubmitted():
                self._queued[event.task] = None
                self._hold(event.task)
            case events.ReviewStarted():
                lane = self._lane(event.agent)
                lane.task, lane.background = event.task, _UPKEEP
                self._in_review.add(event.task)
            case events.Reviewed():
                self._lane(event.agent).stop()
                self._in_review.discard(event.task)
            case events.TaskReturned():
                self._queued.pop(event.task, None)
                self._hold(event.task)
            case events.TaskLanded() | events.TaskFailed():
                self._queued.pop(event.task, None)
                if (name := self._holders.pop(event.task, None)) and self.lanes[name].task == event.task:
                    self._lane(name).stop()
            case _:
                return
        self._update_queue()

    def _hold(self, task: str, *, takes_it: bool = False) -> None:
        if (name := self._holders.get(task)) and (takes_it or self.lanes[name].task == task):
            (lane := self._lane(name)).take_step(None)
            lane.task = task
            lane.background = Doing("waiting", "For the merge queue") if task in self._queued else _UPKEEP

    def _update_queue(self) -> None:
        has_work = not self._in_review.issuperset(self._queued)
        self._lane(MERGE_QUEUE).background = Doing("upkeep", "Merging") if has_work else None
