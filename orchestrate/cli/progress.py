"""Progress on stderr: a line per notable event and, on a terminal, a live picture of the run below them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice

from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from orchestrate import events
from orchestrate.cli.notable import describe, progress_line
from orchestrate.cli.terminal import STYLES, cell, console, duration, money, state_label
from orchestrate.runtime.results import AgentResult, Observer
from orchestrate.runtime.roster import MERGE_QUEUE
from orchestrate.runtime.run_store import RunStore
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import Task
from orchestrate.text import listing, one_line

_BUSIEST_FIRST = ("working", "waiting", "dead", "idle", "stopped")


class Progress:
    def __init__(self) -> None:
        self.console = console(stderr=True)
        self.is_animated = self.console.file.isatty() and not self.console.is_dumb_terminal
        self._live = self._new_live()
        self._activity: dict[str, str] = {}
        self._held_back: list[Text] | None = None

    async def note(self, event: events.Event) -> None:
        self._track_activity(event)
        if described := describe(event):
            line = progress_line(*described)
            if self._held_back is None:
                self.console.print(line, soft_wrap=True)
            else:
                self._held_back.append(line)

    async def redraw(self, store: RunStore, observer: Observer, seconds: float) -> None:
        agents, spending, board = await observer.agents(), await observer.spending(), await store.board.read()
        if self._held_back is None:
            headline = f"{duration(seconds)} · {money(spending.total.cost_usd)} · Ctrl-C stops and keeps the work"
            self._live.update(self._picture(headline, board, agents))
            self._live.start()
            self._live.refresh()

    def close(self) -> None:
        self._live.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the terminal to a question. Lines that come meanwhile are shown afterwards."""
        self._live.stop()
        self._live = self._new_live()  # The old one would erase as many lines as it last drew.
        lines: list[Text] = []
        self._held_back = lines
        try:
            yield
        finally:
            self._held_back = None
            for line in lines:
                self.console.print(line, soft_wrap=True)

    def _new_live(self) -> Live:
        return Live(
            console=self.console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )

    def _track_activity(self, event: events.Event) -> None:
        match event:
            case events.ModelCalled():
                last = self._activity.get(event.agent, "").removeprefix("thinking, after ")
                self._activity[event.agent] = f"thinking, after {last}" if last not in ("", "thinking") else "thinking"
            case events.ToolStarted():
                self._activity[event.agent] = f"{event.tool} {event.summary}"
            case events.HookStarted():
                self._activity[event.agent] = one_line(event.message)
            case events.Summarising():
                self._activity[event.agent] = "summarising its conversation"
            case events.TaskStarted() | events.Compacted():
                self._activity.pop(event.agent, None)
            case events.CommandStarted():
                self._activity[event.worktree] = f"{event.kind}: {event.command}"
            case events.CommandFinished():
                self._activity.pop(event.worktree, None)

    def _picture(self, headline: str, board: BoardState, agents: list[AgentResult]) -> RenderableType:
        rows = max(2, (self.console.height - 10) // 2)
        parts: list[RenderableType] = [Text(), _tally(board).append(cell(headline, "dim"))]
        if board.tasks:
            parts.append(_task_table(board, rows))
        table = _grid(last=Column(justify="right"))
        agents = sorted(agents, key=lambda agent: _BUSIEST_FIRST.index(agent.state))
        for agent in agents[:rows]:
            doing = self._activity.get(agent.name) if agent.state == "working" else None
            task = f"{agent.task}: " if agent.task and doing else agent.task or ""
            table.add_row(
                cell(agent.name, "bold"), state_label(agent.state), cell(task + (doing or "")), money(agent.cost_usd)
            )
        if len(agents) > rows:
            table.add_row("", "", cell(f"and {len(agents) - rows} more agents", "dim"), "")
        if checking := self._activity.get(MERGE_QUEUE):
            table.add_row(cell("merge queue", "bold"), state_label("working"), cell(checking), "")
        return Group(*parts, Text(), table)


def _tally(board: BoardState) -> Text:
    tally = Text(no_wrap=True, overflow="ellipsis")
    if board.tasks:
        tally.append(f"{board.counts['completed']}/{len(board.tasks)} landed", "bold").append(" · ", "dim")
    if board.counts["failed"]:
        tally.append(f"{board.counts['failed']} failed", STYLES["failed"]).append(" · ", "dim")
    return tally


def _task_table(board: BoardState, rows: int) -> Table:
    def with_status(status: str) -> Iterator[Task]:
        return (task for task in board.tasks.values() if task.status == status)

    shown = list(islice(chain(board.held.values(), *map(with_status, ("failed", "pending", "completed"))), rows))
    table = _grid(last=Column(style="dim", max_width=28))
    for task in shown:
        blockers = board.open_blockers(task)
        title = (task.status == "in_progress" and task.active_form) or task.subject
        aside = f"after {listing(blockers, 3)}" if blockers else task.owner
        table.add_row(cell(task.id, "bold"), state_label(task.status), cell(title), cell(aside))
    if len(board.tasks) > len(shown):
        table.add_row("", "", cell(f"and {len(board.tasks) - len(shown):,} more tasks", "dim"), "")
    return table


def _grid(*, last: Column) -> Table:
    return Table.grid(
        Column(min_width=11, max_width=20), Column(width=11), Column(ratio=1), last, padding=(0, 1), expand=True
    )
