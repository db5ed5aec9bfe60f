"""What is on the screen, and what each key does about it."""

import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import trio
from rich.console import Console
from rich.text import Text

from orchestrate.analysis.notable import Notable
from orchestrate.analysis.results import AgentResult
from orchestrate.cli.output.questions import question_prompt, read_answer
from orchestrate.cli.output.terminal import cell, plain
from orchestrate.cli.watch.activity import Letter
from orchestrate.cli.watch.field import Field
from orchestrate.cli.watch.layout import OVERVIEW_KEYS, Overview, heading, key_line
from orchestrate.cli.watch.pages import DiffPage, Page, QuestionPage, TaskPage, TranscriptPage, help_page
from orchestrate.cli.watch.scene import Scene
from orchestrate.control import steering
from orchestrate.errors import OrchestrateError
from orchestrate.runs import approvals
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.approvals import Pending
from orchestrate.runs.home import Home
from orchestrate.runs.store import RunStore
from orchestrate.tasks.task import Task, status_in_words
from orchestrate.text import listing, plural

QUIET_SECONDS = 0.5
"""A question takes no key until it has been in sight for this long, with no key pressed."""
_ENTER = ("c-m", "c-j")
_MOVES = {"up": -1, "down": 1, "pageup": -10, "pagedown": 10}
_ALIASES = {"k": "up", "j": "down", "g": "home", "G": "end", " ": "pagedown", "c-j": "c-m"}

_CAN_RETRY, _CAN_CANCEL = ("failed", "cancelled"), ("pending", "in_progress", "failed")

Action = Callable[[], Awaitable[str]]
"""Something slow that the user asked for. Returns what to tell them."""


def _task_keys(task: Task) -> Sequence[tuple[str, str]]:
    keys = {("d", "diff"): True, ("r", "retry"): task.status in _CAN_RETRY, ("c", "cancel"): task.status in _CAN_CANCEL}
    return [key for key, applies in keys.items() if applies]


class Controls:
    def __init__(self, store: RunStore, scene: Scene, start: Callable[[Action], None], *, is_inside: bool) -> None:
        """`is_inside` the process that drives the run: questions then open by themselves, and to leave is to detach."""
        self.scene = scene
        self.notice = ""
        self.wants_to_leave = False
        self.can_detach = False
        self.deaf_until = -math.inf
        self._store, self._start, self._is_inside = store, start, is_inside
        self._overview = Overview()
        self._pages: list[Page] = []
        self._field: Field | None = None
        self._put_off: set[str] = set()

    async def update(self, scene: Scene) -> None:
        self.scene = scene
        if self._question and self._question.pending not in scene.questions:
            self._back()
            self.notice = "That question is no longer asked."
        self._put_off &= {question.id for question in scene.questions}
        waiting = [question for question in scene.questions if question.id not in self._put_off]
        if self._is_inside and waiting and not (self._field or self._question):
            self._ask(QuestionPage(waiting[0]))
        for page in self._pages[-1:]:
            await page.refresh(scene)

    def lines(self, console: Console, width: int, height: int, label: str) -> list[Text]:
        top, bottom = heading(self.scene, width, label), self._footer(console, width)
        room = max(2, height - len(top) - len(bottom))
        if self._pages:
            body = self._pages[-1].lines(console, width, room)
        else:
            body = self._overview.lines(self.scene, width, room)
        return [*top, *body, *[Text()] * (room - len(body)), *bottom][-height:]

    def note_painted(self) -> None:
        """A question's quiet time counts from when it could first be seen."""
        if self.deaf_until == math.inf:
            self.deaf_until = trio.current_time() + QUIET_SECONDS

    async def press(self, key: str, text: str) -> None:
        self.notice = ""
        try:
            if key == "escape":
                self._back()
            elif key in _MOVES and self._pages:
                self._pages[-1].move(_MOVES[key])
            elif self._question and trio.current_time() < self.deaf_until:
                self.deaf_until = max(self.deaf_until, trio.current_time() + QUIET_SECONDS)
            elif self._field and key in _ENTER:
                await self._field.submit(self._field.buffer.text)
            elif self._field:
                self._field.edit(key, text)
            else:
                self._command(_ALIASES.get(key, key))
        except OrchestrateError as error:
            self.notice = str(error)

    @property
    def _question(self) -> QuestionPage | None:
        return page if self._pages and isinstance(page := self._pages[-1], QuestionPage) else None

    def _footer(self, console: Console, width: int) -> list[Text]:
        notice = self.notice
        if not notice and self._pages and not self._question and self.scene.questions:
            notice = f"{plural(len(self.scene.questions), 'open question')}: press a to answer."
        lines = list(cell(notice, "yellow").wrap(console, width, overflow="fold", no_wrap=False)) if notice else []
        if self._question and trio.current_time() < self.deaf_until:
            return [*lines, Text("…", "dim"), Text(), Text()]
        if self._field:
            keys = (("↑↓", "scroll"), ("enter", "answer"), ("esc", "later")) if self._question else ()
            keys_line = key_line(keys or (("enter", "confirm"), ("esc", "cancel")), width)
            return [*lines, *self._field.lines(console, width), keys_line]
        return [*lines, key_line(self._keys(), width)]

    def _keys(self) -> Sequence[tuple[str, str]]:
        if not self._pages:
            way_out = ("^C", "stop run") if self._is_inside else ("q", "leave")
            detach = [("D", "detach")] if self.can_detach else []
            about_task = _task_keys(task) if isinstance(task := self._overview.chosen, Task) else ()
            return (*detach, *OVERVIEW_KEYS[:3], *about_task, *OVERVIEW_KEYS[3:], ("?", "help"), way_out)
        page = self._pages[-1]
        own = (("G", "follow"), ("f", "full")) if isinstance(page, TranscriptPage) else (("t", "transcript"),)
        about_agent = (*own, ("m", "message"), ("s", "stop")) if page.agent else ()
        about_task = _task_keys(task) if (task := self.scene.board.tasks.get(page.task_id or "")) else ()
        about_task = about_task[isinstance(page, DiffPage) :]
        return (("↑↓", "scroll"), *about_task, *about_agent, ("?", "help"), ("esc", "back"))

    def _command(self, key: str) -> None:
        page = self._pages[-1] if self._pages else None
        commands: dict[str, Callable[[], object]] = {
            **{name: partial((page or self._overview).move, rows) for name, rows in _MOVES.items()},
            "t": lambda: self._pages.append(TranscriptPage(self._store, self._agent())),
            "m": lambda: self._write_to(self._agent()),
            "M": lambda: self._write_to(steering.TEAM),
            "s": lambda: self._confirm_stop(self._agent()),
            "d": lambda: self._pages.append(DiffPage(self._store, self._task().id)),
            "r": self._confirm_retry,
            "c": self._confirm_cancel,
            "a": self._answer_oldest,
            "?": lambda: self._pages.append(help_page()),
            "D": self._detach,
            "q": self._back if page else self._leave,
        }
        if page:
            commands |= {"home": partial(page.jump, to_end=False), "end": partial(page.jump, to_end=True)}
            commands |= {"d": lambda: None} if isinstance(page, DiffPage) else {}
            commands |= {"f": page.toggle_full, "t": lambda: None} if isinstance(page, TranscriptPage) else {}
        else:
            commands |= {
                "home": partial(self._overview.move, -(10**9)),
                "end": partial(self._overview.move, 10**9),
                "c-i": partial(self._overview.next_pane, 1),
                "s-tab": partial(self._overview.next_pane, -1),
                "c-m": self._open,
                "/": self._find,
            }
        if key in commands:
            commands[key]()

    def _back(self) -> None:
        if self._question:
            self._put_off.add(self._question.pending.id)
            self._pages.pop()
        elif self._pages and not self._field:
            self._pages.pop()
        elif not self._field and self._overview.search:
            self._overview.start_search("")
        self._field = None

    def _leave(self) -> None:
        self.wants_to_leave = not self._is_inside
        self.notice = "The run lives in this terminal. Ctrl-C stops it and keeps the work."
        self.notice += " D detaches it." if self.can_detach else ""

    def _detach(self) -> None:
        if self.can_detach and self.scene.record.plan_awaits_approval:
            raise OrchestrateError("The plan will need your answer here. You can detach after that.")
        self._leave()
        self.wants_to_leave |= self.can_detach

    def _open(self) -> None:
        match item := self._overview.chosen:
            case AgentResult():
                self._pages.append(TranscriptPage(self._store, item.name))
            case Task():
                self._pages.append(TaskPage(item.id))
            case Pending():
                self._ask(QuestionPage(item))
            case Letter():
                self._pages.append(Page(f"{item.sender} to {listing(item.recipients)}", [plain(item.summary)]))
            case Notable():
                self._pages.append(Page(item.label, [plain(item.text)]))

    def _agent(self) -> str:
        match item := self._pages[-1] if self._pages else self._overview.chosen:
            case AgentResult():
                return item.name
            case Task(owner=str(name)) | Page(agent=str(name)) | Pending(agent=name):
                return name
        raise OrchestrateError("Mark an agent first, or a task that has an owner.")

    def _task(self) -> Task:
        match self._pages[-1] if self._pages else self._overview.chosen:
            case Task(id=name) | Page(task_id=str(name)) | AgentResult(task=str(name)):
                return self.scene.board.get(name)
        raise OrchestrateError("Mark a task first, or an agent that has one.")

    def _find(self) -> None:
        async def submit(words: str) -> None:
            self._field = None
            self._overview.start_search(words)

        self._field = Field("Show the rows of this pane that hold:", submit)

    def _write_to(self, name: str) -> None:
        async def submit(text: str) -> None:
            if text.strip():
                sent = await steering.send(self._store, name, text)  # If it is refused, the text stays.
                self.notice = f"{'Queued for' if sent.queued else 'Sent to'} {listing(sent.to, 5)}."
                self.notice += " The mail waits until the run is resumed." if sent.queued else ""
            self._field = None

        self._field = Field(f"Message to {'the whole team' if name == steering.TEAM else name}:", submit)

    def _confirm_stop(self, name: str) -> None:
        agent = next((each for each in self.scene.agents if each.name == name), None)
        if not (self.scene.is_running and agent) or agent.state in ("stopped", "dead"):
            raise OrchestrateError(f"{name} is not running.")
        whom = f"{name}, and so the whole run" if agent.kind in ("main", "lead", "coordinator") else name

        async def stop() -> str:
            stopped = await steering.stop(self._store, name)
            return f"{stopped.agent or 'The run'} has stopped."

        async def start() -> str:
            self._start(stop)
            return f"Stopping {name}…"

        self._confirm(f"Stop {whom}? The work is kept.", start)

    def _confirm_retry(self) -> None:
        if (task := self._task()).status not in _CAN_RETRY:
            raise OrchestrateError(
                f"Task {task.id} {status_in_words(task.status)}. Only a failed or cancelled task can be retried."
            )
        self._confirm(f"Retry {task.id}, with a fresh set of attempts?", partial(self._retry, task.id))

    async def _retry(self, task_id: str) -> str:
        await self._editor.retry(task_id)
        later = "" if self.scene.is_running else f" To have it done: orchestrate resume {self._store.id}"
        return f"Reopened {task_id}.{with_store_flag(later)}"

    def _confirm_cancel(self) -> None:
        if (task := self._task()).status not in _CAN_CANCEL:
            raise OrchestrateError(f"Task {task.id} {status_in_words(task.status)}, so it cannot be cancelled.")

        async def cancel() -> str:
            waiting = (await self._editor.cancel(task.id)).blocks
            return f"Cancelled {task.id}." + (f" These cannot start without it: {listing(waiting)}." if waiting else "")

        self._confirm(f"Cancel {task.id}? Its work is kept on a branch.", cancel)

    @property
    def _editor(self) -> steering.BoardEditor:
        return steering.BoardEditor(Home(self._store.home_path), self._store)

    def _confirm(self, question: str, action: Action) -> None:
        async def submit(typed: str) -> None:
            self._back()
            if typed.strip().lower() in ("y", "yes"):
                self.notice = await action()

        self._field = Field(f"{question} [y]es or [n]o:", submit)

    def _answer_oldest(self) -> None:
        if not self.scene.questions:
            raise OrchestrateError("There is no open question.")
        self._ask(QuestionPage(self.scene.questions[0]))

    def _ask(self, page: QuestionPage) -> None:
        async def submit(line: str) -> None:
            if not line.strip():
                return
            typed = (*page.typed, line)
            self._back()
            if len(typed) < len(page.pending.questions):
                self._ask(QuestionPage(page.pending, typed))
            elif page.pending in await approvals.pending(self._store):
                await approvals.answer(self._store, page.pending, read_answer(page.pending, typed))
                self._put_off.discard(page.pending.id)
                self.notice = f"Answered {page.pending.agent}."

        self._pages.append(page)
        self._field = Field(question_prompt(page.pending, len(page.typed)), submit)
        self.deaf_until = math.inf
