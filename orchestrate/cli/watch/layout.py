"""The overview: a heading, and the panes fitted into a window of any size."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from orchestrate.analysis.results import AgentResult
from orchestrate.cli.output.terminal import cell, duration, money, state_label
from orchestrate.cli.watch.panes import Pane, agents_pane, fitted, panes_of
from orchestrate.cli.watch.scene import Scene
from orchestrate.config.names import MERGE_QUEUE
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.approvals import Pending
from orchestrate.tasks.task import Status, Task

OVERVIEW_KEYS = (("↑↓", "move"), ("tab", "pane"), ("enter", "open"), ("m", "message"), ("s", "stop"), ("/", "find"))
_TWO_COLUMNS_FROM = 150
_ON_THE_RIGHT = ("Tasks", "Events")
_WEIGHTS = {"Agents": 3, "Tasks": 3, "Questions": 2}
_BAR: tuple[tuple[Status, str, str], ...] = (
    ("completed", "█", "green"),
    ("failed", "x", "red"),
    ("landing", "▓", "yellow"),
    ("in_progress", "▒", "cyan"),
)


@dataclass
class Place:
    """Where the user is in a pane. Once they have moved, the mark stays with its item as the list is reordered."""

    index: int = 0
    top: int = 0
    held: object = None


@dataclass
class Overview:
    focus: str = "Agents"
    search: str = ""
    chosen: Any = None
    """The item that was marked when the overview was last drawn. Keys act on what the user saw."""
    _panes: list[Pane] = field(default_factory=list)
    _places: dict[str, Place] = field(default_factory=dict)
    _focused: Pane | None = None

    def move(self, rows: int) -> None:
        if (pane := self._focused) and pane.items:
            place = self._place(pane)
            place.index = max(0, min(place.index + rows, len(pane.items) - 1))
            self.chosen = pane.items[place.index]
            place.held = _identity(self.chosen)

    def next_pane(self, step: int) -> None:
        if self._focused:
            self._focused = self._panes[(self._panes.index(self._focused) + step) % len(self._panes)]
            self.focus, self.search = self._focused.name, ""
            self.move(0)

    def lines(self, scene: Scene, width: int, height: int) -> list[Text]:
        self._arrange(scene)
        if not self._panes:
            return [Text("Nothing has happened yet.", "dim")]
        left = [pane for pane in self._panes if pane.name not in _ON_THE_RIGHT]
        right = [pane for pane in self._panes if pane.name in _ON_THE_RIGHT]
        if width < _TWO_COLUMNS_FROM or not (left and right):
            return self._column(self._panes, width, height)
        half = (width - 2) // 2
        sides = zip(self._column(left, half, height), self._column(right, width - 2 - half, height), strict=True)
        return [Text.assemble(fitted(one, half), "  ", other) for one, other in sides]

    def _arrange(self, scene: Scene) -> None:
        self._panes = [self._searched(pane) if pane.name == self.focus else pane for pane in panes_of(scene)]
        self._focused = next((pane for pane in self._panes if pane.name == self.focus), None)
        self._focused = self._focused or next(iter(self._panes), None)
        self.chosen = None
        if (pane := self._focused) and pane.items:
            place = self._place(pane)
            found = (index for index, item in enumerate(pane.items) if _identity(item) == place.held)
            place.index = min(next(found, place.index) if place.held else place.index, len(pane.items) - 1)
            self.chosen = pane.items[place.index]

    def start_search(self, words: str) -> None:
        self.focus, self.search = self._focused.name if self._focused else self.focus, words
        self._places.pop(self.focus, None)

    def _searched(self, pane: Pane) -> Pane:
        if not (words := self.search.casefold().split()):
            return pane
        items = [item for item in pane.items if all(word in pane.words(item).casefold() for word in words)]
        return replace(pane, items=items, summary=f"{len(items):,} with “{self.search}” · esc shows all")

    def _place(self, pane: Pane) -> Place:
        return self._places.setdefault(pane.name, Place())

    def _column(self, panes: Sequence[Pane], width: int, height: int) -> list[Text]:
        panes = list(panes)
        while len(panes) > 1 and 2 * len(panes) > height:  # Tab still reaches those that are left out.
            panes.remove(next(pane for pane in reversed(panes) if pane is not self._focused))
        rows = self._shares(panes, height - len(panes))
        lines = [line for pane in panes for line in self._pane_lines(pane, width, rows[pane.name])]
        return (lines + [Text()] * height)[:height]

    def _shares(self, panes: Sequence[Pane], total: int) -> dict[str, int]:
        """A row each, and the rest by weight to those that can use it."""
        rows = {pane.name: 1 for pane in panes}
        for _ in range(total - len(panes)):
            if wanting := [pane for pane in panes if rows[pane.name] < len(pane.items)]:
                neediest = min(wanting, key=lambda p: rows[p.name] / (_WEIGHTS.get(p.name, 1) + (p is self._focused)))
                rows[neediest.name] += 1
        return rows

    def _pane_lines(self, pane: Pane, width: int, rows: int) -> list[Text]:
        has_focus = pane is self._focused
        place = self._place(pane) if has_focus else Place()
        place.top = max(0, min(max(place.top, place.index - rows + 1), place.index, len(pane.items) - rows))
        shown = pane.items[place.top : place.top + rows]
        extent = (
            f"{place.top + 1:,}-{place.top + len(shown):,} of {len(pane.items):,}" if len(pane.items) > rows else ""
        )
        lines = [rule(cell(pane.name, "bold cyan" if has_focus else "bold"), pane.summary, extent, width)]
        for index, item in enumerate(shown, place.top):
            row = pane.draw(item, width - 2)
            is_marked = has_focus and index == place.index
            lines.append(Text(f"> {row.plain}", "reverse") if is_marked else Text.assemble("  ", row))
        return lines


@dataclass(frozen=True)
class Frame:
    """One picture of a run, for any rich console, with or without a terminal."""

    scene: Scene
    label: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width, top = options.max_width, heading(self.scene, options.max_width, self.label)
        body = Overview().lines(self.scene, width, (options.height or console.height) - len(top) - 1)
        yield from (*top, *body, key_line((*OVERVIEW_KEYS, ("?", "help"), ("q", "leave")), width))


def strip(scene: Scene, width: int, rows: int) -> list[Text]:
    """The little that fits below a job's lines: its totals, and its busiest agents."""
    pane = agents_pane(scene)
    tally = Text.assemble(progress_bar(scene, width), (" · Ctrl-C stops and keeps the work", "dim"))
    rest = [Text(f"and {len(pane.items) - rows} more agents", "dim")] if len(pane.items) > rows else []
    return [Text(), fitted(tally, width), *(pane.draw(agent, width) for agent in pane.items[:rows]), *rest]


def heading(scene: Scene, width: int, label: str = "") -> list[Text]:
    record = scene.record
    state = Text("killed", "red") if scene.was_killed else state_label(record.state)
    start = Text.assemble(cell(record.id, "bold"), " ", state, (f" ({label})" if label else "", "yellow"))
    lines = [Text.assemble(start, "  ", cell(record.prompt, "dim")), progress_bar(scene, width)]
    if scene.is_running and not record.base_is_checked and (doing := scene.activity.doing.get(MERGE_QUEUE)):
        lines.append(cell(f"Before any work, for {duration(scene.now - doing.since)}, the {doing.text}", "yellow"))
    if scene.was_killed:
        lines.append(cell(with_store_flag(f"Its process is gone. To go on: orchestrate resume {record.id}"), "yellow"))
    elif record.reason:
        lines.append(cell(record.reason, "yellow"))
    return [fitted(line, width) for line in lines]


def progress_bar(scene: Scene, width: int) -> Text:
    counts, total, budget = scene.board.counts, scene.board.counts.total(), scene.record.options.hard_budget
    facts = [
        Text(f"{counts['completed']:,}/{total:,} landed" if total else "", "bold"),
        Text(f"{counts['failed']:,} failed" if counts["failed"] else "", "red"),
        Text(duration(scene.seconds)),
        Text(money(scene.spending.total.cost_usd) + (f" of {money(budget)}" if budget else "")),
    ]
    tally = Text(" · ").join(filter(None, facts))
    if not total or (size := min(60, width // 3, width - tally.cell_len - 1)) < 5:
        return tally
    bar, passed = Text(), 0
    for status, character, style in _BAR:
        passed += counts[status]
        bar.append(character * (size * passed // total - len(bar)), style)
    return Text.assemble(bar, ("░" * (size - len(bar)), "dim"), " ", tally)


def rule(title: Text, summary: str, end: str, width: int) -> Text:
    end = end and f" {end}"
    line = Text.assemble(title, " ", cell(summary, "dim"), " " if summary else "")
    line.append("─" * (width - len(end) - line.cell_len), "dim")
    return fitted(Text.assemble(fitted(line, width - len(end)), (end, "dim")), width)


def key_line(keys: Sequence[tuple[str, str]], width: int) -> Text:
    """The last two say how to get help and how to get out, so a narrow window drops the others first."""
    hints = [Text.assemble((key, "bold"), (f" {purpose}", "dim")) for key, purpose in keys]
    while len(hints) > 2 and sum(hint.cell_len + 2 for hint in hints) - 2 > width:
        del hints[-3]
    return fitted(Text("  ").join(hints), width)


def _identity(item: object) -> object:
    return item.name if isinstance(item, AgentResult) else item.id if isinstance(item, Task | Pending) else item
