"""Where the task graph's boxes and arrows go: a column for each stage, left to right."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from orchestrate.analysis.facts import TaskStory
from orchestrate.tasks.graph import depths

_MOST_LABELLED = 48
_MOST_EDGES = 3_000
_MARGIN = 6


class Scale(NamedTuple):
    width: int
    height: int
    gap: int
    stage_gap: int
    rows: int
    """A stage with more tasks than this takes several columns."""


_LABELLED = Scale(width=232, height=54, gap=12, stage_gap=64, rows=12)
_COMPACT = Scale(width=13, height=13, gap=4, stage_gap=28, rows=20)


class Node(NamedTuple):
    story: TaskStory
    x: int
    y: int


class Edge(NamedTuple):
    is_critical: bool
    curve: str


@dataclass(frozen=True)
class Graph:
    scale: Scale
    width: int
    height: int
    stages: int
    nodes: list[Node]
    edges: list[Edge]
    edges_left_out: int

    @property
    def is_labelled(self) -> bool:
        return self.scale is _LABELLED


def lay_out(stories: Sequence[TaskStory]) -> Graph:
    scale = _LABELLED if len(stories) <= _MOST_LABELLED else _COMPACT
    known = {story.task.id for story in stories}  # A damaged board may have lost some.
    blockers = {story.task.id: [each for each in story.task.blocked_by if each in known] for story in stories}
    stage_of = depths(blockers)
    stages: dict[int, list[TaskStory]] = defaultdict(list)
    for story in stories:
        stages[stage_of[story.task.id]].append(story)

    across, down = scale.width + scale.gap, scale.height + scale.gap
    rows = min(scale.rows, max(map(len, stages.values()), default=0))
    nodes: dict[str, Node] = {}
    left = _MARGIN
    for _, stage in sorted(stages.items()):
        # Level with its blockers, so that few arrows cross.
        stage.sort(key=lambda story: fmean([nodes[each].y for each in blockers[story.task.id]] or [0]))
        top = _MARGIN + max(0, rows - len(stage)) * down // 2
        for index, story in enumerate(stage):
            column, row = divmod(index, rows)
            nodes[story.task.id] = Node(story, left + column * across, top + row * down)
        left += -(-len(stage) // rows) * across - scale.gap + scale.stage_gap

    edges = [_edge(nodes[each], node, scale) for key, node in nodes.items() for each in blockers[key]]
    edges.sort(key=lambda edge: edge.is_critical)  # The last are kept, and drawn on top.
    width, height = left - scale.stage_gap + _MARGIN, rows * down - scale.gap + 2 * _MARGIN
    left_out = max(0, len(edges) - _MOST_EDGES)
    return Graph(scale, width, height, len(stages), list(nodes.values()), edges[left_out:], left_out)


def _edge(blocker: Node, blocked: Node, scale: Scale) -> Edge:
    x1, y1 = blocker.x + scale.width, blocker.y + scale.height // 2
    x2, y2 = blocked.x, blocked.y + scale.height // 2
    bend = scale.stage_gap // 2
    curve = f"M{x1} {y1}C{x1 + bend} {y1} {x2 - bend} {y2} {x2} {y2}"
    return Edge(blocker.story.is_critical and blocked.story.is_critical, curve)
