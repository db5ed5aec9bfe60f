"""The chain of work that set a run's length.

It is found backwards from the last work done. Wherever a lane took up work after a rest, the chain passes to
whatever ended that rest. So it follows a wait for a busy merge queue as it does a dependency.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from orchestrate import events
from orchestrate.analysis.timeline import Happening, Kind, Moment, Span
from orchestrate.config.names import MERGE_QUEUE
from orchestrate.runs.roster import Roster
from orchestrate.tasks.task import Task


class Leg(NamedTuple):
    """A part of the path that lies in one lane."""

    lane: str
    start: float
    end: float
    tasks: list[str]
    seconds: dict[Kind, float]


class _Stretch(NamedTuple):
    start: float
    end: float


class _Signal(NamedTuple):
    """Something that gave a lane cause to work."""

    at: float
    source: str


def critical_path(
    moments: Iterable[Moment], lanes: Mapping[str, Sequence[Span]], tasks: Mapping[str, Task], roster: Roster
) -> list[Leg]:
    """The legs are in order and do not overlap. In the time between two, nothing on the path was at work."""
    work = {name: stretches for name, spans in lanes.items() if (stretches := _stretches(spans))}
    signals = _Signals(work, tasks, roster).by_lane(moments)
    chain: list[tuple[str, float, float]] = []
    cause = _last_to_work(work, float("inf"))
    while cause:
        lane, stretches = cause.source, work[cause.source]
        index = bisect_left(stretches, (cause.at,)) - 1
        start, end = stretches[index].start, min(stretches[index].end, cause.at)
        if chain and chain[-1][0] == lane:
            end = chain.pop()[2]
        chain.append((lane, start, end))
        rested_since = stretches[index - 1].end if index else 0.0
        signal = _latest(signals[lane], rested_since, start)
        if signal and signal.source in work and work[signal.source][0].start < signal.at:
            cause = signal
        else:  # The user woke it, or a timer, or the run's start.
            cause = _Signal(rested_since, lane) if index else _last_to_work(work, start)
    return [_leg(lane, lanes[lane], start, end) for lane, start, end in reversed(chain)]


def _stretches(spans: Iterable[Span]) -> list[_Stretch]:
    stretches: list[_Stretch] = []
    for span in spans:
        if span.kind != "waiting":
            goes_on = stretches and stretches[-1].end == span.start
            stretches.append(_Stretch(stretches.pop().start if goes_on else span.start, span.end))
    return stretches


def _last_to_work(work: Mapping[str, Sequence[_Stretch]], before: float) -> _Signal | None:
    ends = (_Signal(each.end, lane) for lane, stretches in work.items() for each in stretches if each.end <= before)
    return max(ends, default=None)


def _latest(signals: Sequence[_Signal], since: float, until: float) -> _Signal | None:
    index = bisect_right(signals, until, key=lambda signal: signal.at)
    return signals[index - 1] if index and signals[index - 1].at >= since else None


def _leg(lane: str, spans: Sequence[Span], start: float, end: float) -> Leg:
    inside = spans[bisect_right(spans, start, key=lambda span: span.end) : bisect_left(spans, (end,))]
    seconds: dict[Kind, float] = defaultdict(float)
    for span in inside:
        seconds[span.kind] += min(span.end, end) - max(span.start, start)
    seconds["waiting"] += max(0.0, end - start - sum(seconds.values()))
    return Leg(lane, start, end, list(dict.fromkeys(span.task for span in inside if span.task)), dict(seconds))


class _Signals:
    def __init__(self, work: Mapping[str, Sequence[_Stretch]], tasks: Mapping[str, Task], roster: Roster) -> None:
        self._work, self._tasks = work, tasks
        self._parents = {member.name: member.parent for member in roster.members.values() if member.parent}
        self._teammates = {member.name for member in roster.members.values() if member.kind == "teammate"}
        self._leaders = [member.name for member in roster.members.values() if member.is_leader]
        self._holders: dict[str, str] = {}
        self._added: dict[str, float] = {}
        self._landed: dict[str, float] = {}

    def by_lane(self, moments: Iterable[Moment]) -> dict[str, list[_Signal]]:
        signals: dict[str, list[_Signal]] = defaultdict(list)
        for now, happening in moments:
            for lane, signal in (*self._of_agents(now, happening), *self._of_tasks(now, happening)):
                signals[lane].append(signal)
        for each in signals.values():
            each.sort()
        return signals

    def _of_agents(self, now: float, event: Happening) -> Iterator[tuple[str, _Signal]]:
        match event:
            case events.AgentSpawned():
                yield event.agent, _Signal(now, event.parent)
            case events.MailSent():
                yield event.recipient, _Signal(now, event.sender)
            case events.AgentEnded() if event.agent in self._parents:
                yield self._parents[event.agent], _Signal(now, event.agent)
            case events.AgentSaid() if event.agent in self._teammates and event.agent in self._parents:
                yield self._parents[event.agent], _Signal(now, event.agent)  # Its last words go to its parent.
            case events.ReviewStarted():
                causes = [self._holders[event.task]] if event.task in self._holders else self._leaders
                yield from ((event.agent, _Signal(now, cause)) for cause in causes)
            case events.Reviewed():
                woken = [MERGE_QUEUE, self._holders.get(event.task, MERGE_QUEUE)] if event.task else self._leaders
                yield from ((lane, _Signal(now, event.agent)) for lane in woken)
            case events.ToolStarted(tool="Merge"):
                yield MERGE_QUEUE, _Signal(now, event.agent)

    def _of_tasks(self, now: float, event: Happening) -> Iterator[tuple[str, _Signal]]:
        match event:
            case events.TaskAdded():
                self._added[event.task] = now
            case events.TaskStarted():
                self._holders[event.task] = event.agent
                yield from ((event.agent, signal) for signal in self._what_freed(event.task, now))
            case events.TaskSubmitted() if event.task in self._holders:
                yield MERGE_QUEUE, _Signal(now, self._holders[event.task])
            case events.TaskReturned() | events.TaskLanded():
                if isinstance(event, events.TaskLanded):
                    self._landed[event.task] = now
                holder = self._holders.get(event.task)
                is_news = isinstance(event, events.TaskLanded) or not holder
                for lane in filter(None, [holder, *(self._leaders if is_news else ())]):
                    yield lane, _Signal(now, MERGE_QUEUE)
            case events.TaskFailed() if event.task in self._holders:
                yield from ((lane, _Signal(now, self._holders[event.task])) for lane in self._leaders)

    def _what_freed(self, task_id: str, now: float) -> Iterator[_Signal]:
        if not (task := self._tasks.get(task_id)):
            return
        yield from (_Signal(self._landed[each], MERGE_QUEUE) for each in task.blocked_by if each in self._landed)
        if task_id in self._added:  # A task is a draft until the turn that made it ends.
            creator, added = task.creator or "", self._added[task_id]
            turn_end = next((each.end for each in self._work.get(creator, ()) if each.end >= added), added)
            yield _Signal(min(turn_end, now), creator)
