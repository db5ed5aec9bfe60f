"""What opens over the overview: a task, a transcript, a question, the help."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.text import Text

from orchestrate.analysis.delivery import Delivery
from orchestrate.analysis.task_work import work_of
from orchestrate.budget.ledger import Total
from orchestrate.cli.output.diffs import coloured_patch
from orchestrate.cli.output.questions import question_lines
from orchestrate.cli.output.terminal import cell, money, plain
from orchestrate.cli.output.transcripts import as_text
from orchestrate.cli.watch.layout import rule
from orchestrate.cli.watch.panes import STANDINGS, standing
from orchestrate.cli.watch.scene import Scene
from orchestrate.errors import OrchestrateError
from orchestrate.runs.approvals import Pending
from orchestrate.runs.store import RunStore
from orchestrate.tasks.task import Task
from orchestrate.text import listing, plural

_Position = tuple[int, int]
"""A paragraph, and a line in it."""

HELP = (
    ("↑ ↓ j k", "Move, or scroll. Also PgUp, PgDn, Home (g) and End (G)"),
    ("tab", "Go to the next pane; shift-tab to the one before"),
    ("enter", "Open the marked task, transcript, question, mail or event"),
    ("t", "Open the transcript of the marked agent, or of a task's owner"),
    ("f", "In a transcript: show long prompts and results whole"),
    ("m", "Write to that agent; M writes to the whole team"),
    ("s", "Stop that agent, after a confirmation"),
    ("d", "Show the diff of the marked task, or of an agent's task"),
    ("r", "Retry that task, if it has failed or was cancelled; c cancels it"),
    ("a", "Answer the oldest open question"),
    ("/", "Show only the rows of this pane that hold some words"),
    ("esc", "Go back"),
    ("q", "Go back, or leave `orchestrate watch`. The run goes on"),
    ("D", "Inside `run`, detach: the run goes on without this terminal"),
    ("ctrl-c", "Leave `orchestrate watch`. Inside `run`, stop the run and keep the work"),
)


class Page:
    """Text that scrolls. Only what is in sight is wrapped, so its length does not matter."""

    agent: str | None = None
    """Whom the keys act on while this is open."""
    task_id: str | None = None
    _must_be_read = False

    def __init__(self, title: str, paragraphs: Sequence[Text] = ()) -> None:
        self.title = title
        self.paragraphs = list(paragraphs)
        self.top: _Position | None = (0, 0)
        """None keeps the end in sight as the text grows."""
        self._scroll = 0
        self._can_follow = False
        self._wrapped: dict[int, tuple[Text, int, Sequence[Text]]] = {}

    async def refresh(self, scene: Scene) -> None:
        pass

    def move(self, rows: int) -> None:
        self._scroll += rows

    def jump(self, *, to_end: bool) -> None:
        self.top, self._scroll = None if to_end else (0, 0), 0

    def lines(self, console: Console, width: int, height: int) -> list[Text]:
        window = _Window(self, console, width)
        last_top = window.moved((len(self.paragraphs), 0), -(height - 1))
        top = min(last_top, window.moved(min(self.top or last_top, last_top), self._scroll))
        self.top, self._scroll = None if top == last_top and self._can_follow else top, 0
        state = "↓ more below" if top < last_top else "following" if self._can_follow else ""
        lines = window.lines_from(top, height - 1)
        if top < last_top and self._must_be_read and len(lines) > 1:
            lines[-1] = Text("↓ There is more. Scroll with ↓ or PgDn before you answer.", "bold yellow")
        return [rule(cell(self.title, "bold cyan"), "", state, width), *lines]

    def wrapped(self, index: int, console: Console, width: int) -> Sequence[Text]:
        paragraph, known = self.paragraphs[index], self._wrapped.get(index)
        if not known or known[0] is not paragraph or known[1] != width:
            known = self._wrapped[index] = (paragraph, width, list(paragraph.wrap(console, width, overflow="fold")))
        return known[2]


@dataclass(frozen=True)
class _Window:
    page: Page
    console: Console
    width: int

    def moved(self, start: _Position, rows: int) -> _Position:
        index, line = start[0], start[1] + rows
        while line < 0 and index > 0:
            index -= 1
            line += len(self._lines(index))
        while index < len(self.page.paragraphs) and line >= len(self._lines(index)):
            index, line = index + 1, line - len(self._lines(index))
        return index, max(0, line)

    def lines_from(self, top: _Position, count: int) -> list[Text]:
        (index, skipped), lines = top, list[Text]()
        while index < len(self.page.paragraphs) and len(lines) < skipped + count:
            lines += self._lines(index)
            index += 1
        return lines[skipped : skipped + count]

    def _lines(self, index: int) -> Sequence[Text]:
        return self.page.wrapped(index, self.console, self.width)


def help_page() -> Page:
    return Page("Keys", [Text.assemble((f"{keys:<9}", "bold"), purpose) for keys, purpose in HELP])


class TranscriptPage(Page):
    def __init__(self, store: RunStore, agent: str) -> None:
        super().__init__(f"Transcript of {agent}")
        self.agent, self.top, self._can_follow = agent, None, True
        self._name, self._log, self._cursor, self._is_full = agent, store.transcript(agent), 0, False

    def toggle_full(self) -> None:
        self._is_full, self._cursor = not self._is_full, 0
        self.top = self.top and (self.top[0], 0)

    async def refresh(self, scene: Scene) -> None:
        kept = self.paragraphs if self._cursor else []
        records, self._cursor = await self._log.read(self._cursor)
        new = (text for each in records for text in as_text(self._name, each, full=self._is_full, for_more="f"))
        self.paragraphs = [*kept, *new]


class TaskPage(Page):
    def __init__(self, task_id: str) -> None:
        super().__init__(f"Task {task_id}")
        self.task_id = self._id = task_id

    async def refresh(self, scene: Scene) -> None:
        self.paragraphs = list(self._describe(scene))

    def _describe(self, scene: Scene) -> Iterator[Text]:
        board = scene.board
        if not (task := board.tasks.get(self._id)):
            yield Text("It has been deleted.")
            return
        self.agent, state = task.owner, standing(scene, task)
        yield from (
            plain(task.subject, "bold"),
            Text(),
            Text.assemble(("Status    ", "dim"), (state, STANDINGS[state])),
        )
        facts = {
            "Owner": task.owner or task.assignee,
            "Attempts": task.attempts,
            "Cost": money(scene.spending.by_task.get(task.id, Total()).cost_usd),
            "Files": ", ".join(task.files),
            "Check": task.verify,
            "Commit": task.commit and f"{task.commit[:8]}, {'verified' if task.verified else 'unverified'}",
            "Kept on": task.branch,
        }
        yield from (Text.assemble((f"{name:<10}", "dim"), plain(str(fact))) for name, fact in facts.items() if fact)
        for title, ids in (("Waits for", task.blocked_by), ("Blocks", board.blocks(task.id))):
            yield from (Text(), Text(title, "bold")) if ids else ()
            for other in map(board.get, ids):
                state = standing(scene, other)
                yield Text.assemble(cell(other.id), "  ", (state, STANDINGS[state]), "  ", cell(other.subject))
        texts = {
            "Description": task.description,
            "Sent back": task.feedback,
            "Review": task.review and "\n".join(task.review.findings or ["Approved."] * task.is_approved),
            "Error": task.error,
            "Result": task.result,
        }
        for title, text in texts.items():
            yield from (Text(), Text(title, "bold"), plain(text)) if text else ()


def review_lines(scene: Scene, task: Task) -> Iterator[Text]:
    """What to know of a task before reading its diff. Whatever calls for care is in yellow or red."""
    state, review = "dropped" if task.is_dropped else standing(scene, task), task.review
    facts = [Text(state, STANDINGS.get(state, "dim"))]
    if task.status == "completed":
        facts.append(Text("verified") if task.verified else Text("unverified", "yellow"))
        facts.append(Text("approved by its reviewer") if task.is_approved else Text("not reviewed", "yellow"))
    facts.append(Text(plural(task.attempts, "attempt") if task.attempts > 1 else ""))
    facts.append(Text(money(scene.spending.by_task.get(task.id, Total()).cost_usd)))
    yield from (plain(task.subject, "bold"), Text(" · ").join(filter(None, facts)))
    changed = task.changed_check
    sections = (
        ("Description", "bold", task.description),
        ("You asked for", "bold", "\n".join(f"- {redo.feedback}" for redo in task.redos)),
        ("Its author says", "bold", task.result),
        ("Error", "bold red", task.error),
        ("The reviewer's notes", "bold yellow", review and "\n".join(f"- {each}" for each in review.findings)),
        (
            "It changed the check. As that stood before, it fails",
            "bold yellow",
            changed and f"Changed: {listing(changed.files)}\n{changed.output}",
        ),
    )
    for title, style, text in sections:
        yield from (Text(), Text(title, style), plain(text.strip())) if text else ()


class DiffPage(Page):
    def __init__(self, store: RunStore, task_id: str, *, with_text: bool = False) -> None:
        super().__init__(f"Diff of {task_id}")
        self.task_id = self._id = task_id
        self._store, self._with_text = store, with_text
        self._shown: Task | None = None

    async def refresh(self, scene: Scene) -> None:
        if not (task := scene.board.tasks.get(self._id)):
            self.paragraphs = [Text("It has been deleted.")]
        elif task != self._shown:
            self._shown, self.agent = task, task.owner
            text = [*review_lines(scene, task), Text()] if self._with_text else []
            self.paragraphs = [*text, *await self._diff(task)]

    async def _diff(self, task: Task) -> list[Text]:
        try:
            work = await work_of(await Delivery.of(self._store, Path.cwd()), task)
            lines = [plain(work.note, "yellow"), Text()] if work.note else []
            for number, part in enumerate(work.parts, 1):
                lines += [Text(f"Change {number} of {len(work.parts)}", "bold reverse")] if work.parts[1:] else []
                for patch in (await part.patch(stat=True), await part.patch(to_read=True)):
                    lines += [*coloured_patch(patch), Text()]
        except OrchestrateError as error:
            return [plain(str(error), "red")]
        return lines


class QuestionPage(Page):
    _must_be_read = True

    def __init__(self, pending: Pending, typed: Sequence[str] = ()) -> None:
        """`typed` answers the parts before this one."""
        super().__init__("Question", question_lines(pending, len(typed)))
        self.pending, self.typed = pending, typed
