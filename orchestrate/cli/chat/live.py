"""The part of the screen that keeps changing: work under way, the queue, and the status line."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from orchestrate.analysis.live_output import last_lines, last_lines_of
from orchestrate.analysis.results import AgentResult
from orchestrate.cli.chat import calls
from orchestrate.cli.chat.frame import Frame
from orchestrate.cli.chat.page import Hanging, Page
from orchestrate.cli.chat.prompt import MARK
from orchestrate.cli.chat.story import Story
from orchestrate.cli.output.terminal import duration, money, plain
from orchestrate.cli.watch.scene import Scene
from orchestrate.config.names import MAIN
from orchestrate.control.chat import ChatSettings, ContextUse, Queued
from orchestrate.runs.store import RunStore
from orchestrate.text import one_line, plural

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MOST_LISTED = 5
_ROWS_FOR_INPUT = 6
_MODE_STYLES = {"plan": "cyan", "acceptEdits": "green", "auto": "yellow", "bypassPermissions": "bold red"}


@dataclass(frozen=True)
class Facts:
    """What the store said at the last look."""

    scene: Scene
    settings: ChatSettings
    context: ContextUse
    queued: list[Queued]

    @property
    def busy_agents(self) -> list[AgentResult]:
        return [each for each in self.scene.agents if each.name != MAIN and each.state in ("working", "waiting")]


def draw_frame(page: Page, store: RunStore, story: Story, facts: Facts) -> Frame:
    parts = [*_running(store, story, Path(facts.scene.record.directory)), *_waiting(story, facts)]
    lines = [*story.reply.unfinished(), *page.draw(*parts)]
    is_busy = bool(story.turn_began_at or story.shell or _queued(story, facts))
    in_view = lines[-max(1, page.rows - _ROWS_FOR_INPUT) :]
    return Frame(tuple(in_view), page.draw(_status(story, facts, page.columns))[0], is_busy=is_busy)


def queue_lines(texts: Sequence[str], label: str) -> Iterator[RenderableType]:
    for text in texts[:_MOST_LISTED]:
        yield Hanging(f"{MARK} ", calls.clipped(f"{label}{one_line(text, 300)}", "dim"), "dim")
    if len(texts) > _MOST_LISTED:
        yield plain(f"  and {len(texts) - _MOST_LISTED:,} more", "dim")


def spinning(text: str, aside: str = "") -> Hanging:
    line = calls.clipped(text, "cyan").append(f"  {aside}", "dim default")
    return Hanging(f"{_SPINNER[int(time.time() * 10) % len(_SPINNER)]} ", line, "cyan")


def _running(store: RunStore, story: Story, directory: Path) -> Iterator[RenderableType]:
    if story.shell and (lines := last_lines_of(Path(story.shell.output), 2 * calls.OUTPUT_LINES)):
        yield calls.below(calls.output_lines(lines))
    if story.running:
        yield Text()
    for started in list(story.running.values())[:_MOST_LISTED]:
        yield calls.heading(started.tool, started.summary, directory, "dim", "○")
        if started.tool == "Bash" and (lines := last_lines(store, started, calls.OUTPUT_LINES)):
            yield calls.below(calls.output_lines(lines))


def _waiting(story: Story, facts: Facts) -> Iterator[RenderableType]:
    parts: list[RenderableType] = []
    queued = _queued(story, facts)
    if began := story.turn_began_at or (story.shell and story.shell.at):
        can_detach = any(each.tool in ("Bash", "Agent") for each in story.running.values())
        keys = "Esc interrupts" + (" · Ctrl-B runs it in the background" if can_detach else "")
        parts.append(spinning(_verb(story), f"{duration(time.time() - began)} · {keys}"))
        parts += [calls.clipped(f"  {story.thought}", "dim")] if story.thought else []
    elif story.has_started and queued and queued[0].is_control:
        control = queued.pop(0)
        parts.append(spinning("Summarising" if story.is_summarising else one_line(control.text), "Esc interrupts"))
    is_under_way, agents = bool(parts), facts.busy_agents
    if queued and not story.has_started:
        parts.append(spinning("Connecting"))
    for agent in agents[:_MOST_LISTED]:
        doing = facts.scene.activity.doing.get(agent.name) if agent.state == "working" else None
        line = calls.clipped(f"{agent.name}  ", "bold").append(
            plain(doing.text if doing else agent.state, "not bold dim")
        )
        parts.append(Hanging("◇ ", line, "cyan"))
    if len(agents) > _MOST_LISTED:
        parts.append(plain(f"  and {len(agents) - _MOST_LISTED:,} more (/agents)", "dim"))
    parts += queue_lines([each.text for each in queued], "queued: " if is_under_way else "")
    yield from [Text(), *parts] if parts else []


def _verb(story: Story) -> str:
    if story.running or story.shell:
        return "Running"
    return "Writing" if story.reply.text else "Summarising" if story.is_summarising else "Thinking"


def _queued(story: Story, facts: Facts) -> list[Queued]:
    """Events are ahead of the last look."""
    return [each for each in facts.queued if each.id not in story.taken_up]


def _status(story: Story, facts: Facts, columns: int) -> Text:
    """In a narrow window the model goes first. The mode stays longest."""
    settings, context = facts.settings, facts.context
    counts = {"agent": len(facts.busy_agents), "command": len(story.in_background)}
    running = " and ".join(plural(count, noun) for noun, count in counts.items() if count)
    is_nearly_full = context.used > 0.85 * context.compacts_at
    model = plain(settings.model + (" as coordinator" if settings.is_coordinator else ""), "dim")
    parts = [
        plain(f"{settings.mode} mode", _MODE_STYLES.get(settings.mode, "dim")),
        plain(f"context {context.used / context.window:.0%}", "yellow" if is_nearly_full else "dim"),
        plain(money(facts.scene.spending.total.cost_usd), "dim"),
        *([plain(f"{running} running", "cyan")] if running else []),
    ]
    choices = ([model, *parts], parts, [parts[0], *parts[2:]], parts[:1])
    lines = (Text("  ") + Text.assemble((" · ", "dim")).join(choice) for choice in choices)
    return next((line for line in lines if line.cell_len < columns), parts[0])
