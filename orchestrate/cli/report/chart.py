"""The timeline's rows and axis, with no more bars than a browser draws quickly."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from orchestrate.analysis.facts import RunAnalysis
from orchestrate.analysis.timeline import Span
from orchestrate.config.names import MERGE_QUEUE

_MOST_BARS = 12_000
_MOST_TICKS = 6
_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200, 86400)


class Holding(NamedTuple):
    task: str
    start: float
    end: float


class Row(NamedTuple):
    name: str
    bars: Sequence[Span]
    holdings: list[Holding]
    working_seconds: float


@dataclass(frozen=True)
class Chart:
    rows: dict[str, Row]
    row_numbers: dict[str, int]
    ticks: list[float]
    is_thinned: bool


def chart_of(facts: RunAnalysis) -> Chart:
    names = sorted(facts.lanes, key=lambda name: (name == MERGE_QUEUE, facts.lanes[name][0].start))
    total = sum(map(len, facts.lanes.values()))
    narrowest = facts.length * len(names) / _MOST_BARS if total > _MOST_BARS else 0
    rows = {name: _row(name, facts.lanes[name], narrowest) for name in names}
    step = next((each for each in _TICK_SECONDS if facts.length / each <= _MOST_TICKS), facts.length / _MOST_TICKS)
    ticks = [number * step for number in range(_MOST_TICKS + 1) if number * step < facts.length * 0.93]
    return Chart(rows, {name: number for number, name in enumerate(names)}, ticks, is_thinned=narrowest > 0)


def _row(name: str, spans: Sequence[Span], narrowest: float) -> Row:
    by_task = ((task, list(group)) for task, group in groupby(spans, key=lambda span: span.task))
    holdings = [Holding(task, group[0].start, group[-1].end) for task, group in by_task if task]
    working = sum(span.end - span.start for span in spans if span.kind != "waiting")
    return Row(name, _thinned(spans, narrowest), holdings, working)


def _thinned(spans: Sequence[Span], narrowest: float) -> list[Span]:
    """Neighbours that are too narrow become one bar, of the kind that took most of their time."""
    groups: list[list[Span]] = []
    for span in spans:
        has_room = groups and span.start - groups[-1][0].start < narrowest
        if has_room and span.end - span.start < narrowest:
            groups[-1].append(span)
        else:
            groups.append([span])
    return [group[0] if len(group) == 1 else _joined(group) for group in groups]


def _joined(spans: Sequence[Span]) -> Span:
    seconds: Counter[str] = Counter()
    for span in spans:
        seconds[span.kind] += round((span.end - span.start) * 1000)
    kind = max(spans, key=lambda span: seconds[span.kind]).kind
    return Span(spans[0].start, spans[-1].end, kind, f"{len(spans)} short steps", spans[0].task)
