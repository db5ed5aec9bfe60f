"""The lists that make up the view. Only the rows in sight are drawn, so a list's length costs next to nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from orchestrate.analysis.notable import Notable
from orchestrate.analysis.results import AgentResult
from orchestrate.cli.output.terminal import STYLES, cell, duration, money
from orchestrate.cli.watch.activity import Letter
from orchestrate.cli.watch.scene import Scene
from orchestrate.config.names import MERGE_QUEUE
from orchestrate.runs.approvals import Pending
from orchestrate.tasks.task import Task
from orchestrate.text import listing

STANDINGS = {
    "in progress": "cyan",
    "landing": "yellow",
    "failed": "red",
    "ready": "blue",
    "blocked": "dim",
    "draft": "dim",
    "landed": "green",
    "cancelled": "dim",
    "done before": "dim",
}
"""A task's status, with `pending` told apart by what it waits for. In the order of the board."""
_BUSIEST_FIRST = ("working", "waiting", "dead", "idle", "stopped")
_WORTH_TIMING_SECONDS = 5
_NEARLY_FULL = 0.8
_ROOMY = 60


@dataclass(frozen=True)
class Pane:
    name: str
    summary: str
    items: Sequence[Any]
    draw: Callable[[Any, int], Text]
    """An item, at a width."""
    words: Callable[[Any], str] = str
    """What a search looks through."""


def panes_of(scene: Scene) -> list[Pane]:
    """Those that have something to show."""
    every = (
        Pane("Questions", "a answers", scene.questions, _question_row),
        agents_pane(scene),
        tasks_pane(scene),
        _queue_pane(scene),
        Pane("Mail", "", list(reversed(scene.activity.mail)), _letter_row),
        Pane("Events", "", scene.news[::-1], _news_row),
    )
    return [pane for pane in every if pane.items]


def fitted(text: Text, width: int) -> Text:
    """Exactly this many cells."""
    if width <= 0:
        return Text()
    line = Text.assemble(text)
    line.truncate(width, overflow="ellipsis", pad=True)
    return line


def standing(scene: Scene, task: Task) -> str:
    if task.already_done:
        return "done before"
    if task.status != "pending":
        return "landed" if task.status == "completed" else task.status.replace("_", " ")
    return "draft" if task.drafted_by else "blocked" if scene.board.open_blockers(task) else "ready"


def agents_pane(scene: Scene) -> Pane:
    agents = sorted(scene.agents, key=lambda agent: _BUSIEST_FIRST.index(agent.state))
    states = [agent.state for agent in agents]
    summary = " · ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
    widths = _widest([agent.name for agent in agents]), _widest([agent.task or "" for agent in agents])
    return Pane(
        "Agents", summary, agents, partial(_agent_row, scene, widths), lambda a: f"{a.name} {a.state} {a.task or ''}"
    )


def tasks_pane(scene: Scene) -> Pane:
    groups: dict[str, list[Task]] = {name: [] for name in STANDINGS}
    for task in scene.board.tasks.values():
        groups[standing(scene, task)].append(task)
    return Pane(
        "Tasks",
        " · ".join(f"{len(group):,} {name}" for name, group in groups.items() if group and name != "landed"),
        [task for group in groups.values() for task in group],
        partial(_task_row, scene, min(24, max(map(len, scene.board.tasks), default=0))),
        lambda task: f"{task.id} {standing(scene, task)} {task.subject} {task.owner or ''}",
    )


def _queue_pane(scene: Scene) -> Pane:
    waiting = [task for task in scene.board.held.values() if task.status == "landing"]

    def row(task: Task, width: int) -> Text:
        about = cell(f"{task.owner}, attempt {max(1, task.attempts)}", "dim")
        return _row(width, [(cell(task.id, "bold"), min(cell_len(task.id), width // 4))], cell(task.subject), about)

    return Pane("Merge queue", _doing(scene, MERGE_QUEUE) or f"{len(waiting)} waiting", waiting, row)


def _agent_row(scene: Scene, widths: tuple[int, int], agent: AgentResult, width: int) -> Text:
    task = scene.board.tasks.get(agent.task or "")
    if any(question.agent == agent.name for question in scene.questions):
        doing = cell("waits for your answer", "magenta")
    elif agent.state == "waiting" and task and task.status == "landing":
        doing = cell("waits for the merge queue", "dim")
    else:
        doing = cell(_doing(scene, agent.name) if agent.state == "working" else "")
    columns = [(cell(agent.name, "bold"), min(widths[0], width // 4)), (cell(agent.state, STYLES[agent.state]), 7)]
    columns.append((cell(agent.task), min(widths[1], width // 6) if width >= _ROOMY else 0))
    hosts = _widest([each.host for each in scene.agents if each.host])
    columns.append((cell(agent.host, "dim"), min(hosts, width // 6)))
    context = scene.activity.context.get(agent.name)
    used = f"{context.tokens / 1000:.0f}k {context.share:>3.0%}" if context else ""
    figures = Text.assemble(
        (f"{used:>9}", "yellow" if context and context.share >= _NEARLY_FULL else "dim") if width >= _ROOMY else "",
        f" {'$?' if agent.cost_usd is None else money(agent.cost_usd):>8}",
    )
    return _row(width, columns, doing, figures)


def _task_row(scene: Scene, id_width: int, task: Task, width: int) -> Text:
    state, board = standing(scene, task), scene.board
    if state == "landed":
        notes = [task.commit[:8] if task.commit else "no changes", "" if task.verified else "unverified"]
    elif blockers := board.open_blockers(task):
        notes = [f"after {listing(blockers, 2)}"]
    else:
        blocked = board.blocks(task.id)
        notes = [task.owner or task.assignee or "", f"blocks {listing(blocked, 2)}" if blocked else ""]
    columns = [
        (cell(task.id, "bold"), min(max(id_width, cell_len(task.id)), 24, width // 5)),
        (cell(state, STANDINGS[state]), 11),
    ]
    title = (task.status == "in_progress" and task.active_form) or task.subject
    return _row(width, columns, cell(title), cell(", ".join(filter(None, notes)), "dim"))


def _question_row(question: Pending, width: int) -> Text:
    asked = question.questions[0].question if question.questions else f"{question.tool} {question.detail}"
    return fitted(Text.assemble(cell(question.agent, "bold"), "  ", cell(asked, "magenta")), width)


def _letter_row(letter: Letter, width: int) -> Text:
    parties = cell(f"{letter.sender} → {listing(letter.recipients, 2)}", "bold")
    return fitted(Text.assemble(_clock(letter.at), parties, "  ", cell(letter.summary)), width)


def _news_row(news: Notable, width: int) -> Text:
    return fitted(Text.assemble(_clock(news.at), fitted(cell(news.label, news.style), 9), " ", cell(news.text)), width)


def _doing(scene: Scene, name: str) -> str:
    if not (scene.is_running and (doing := scene.activity.doing.get(name))):
        return ""
    seconds = scene.now - doing.since
    return f"{duration(seconds)}: {doing.text}" if seconds >= _WORTH_TIMING_SECONDS else doing.text


def _row(width: int, columns: Sequence[tuple[Text, int]], main: Text, aside: Text) -> Text:
    """Fixed columns, then `main` in what is left by an `aside` at the right edge."""
    start = Text().join(fitted(text, size).append("  ") for text, size in columns if size)
    room = width - start.cell_len
    aside_width = min(aside.cell_len, max(room // 2, room - main.cell_len - 1))
    return fitted(Text.assemble(start, fitted(main, room - aside_width - 1), " ", fitted(aside, aside_width)), width)


def _widest(names: Sequence[str]) -> int:
    return min(24, max(map(cell_len, names), default=0))


def _clock(at: float) -> Text:
    return Text(f"{datetime.fromtimestamp(at):%H:%M:%S} ", "dim")
