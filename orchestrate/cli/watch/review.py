"""The view of `orchestrate review`: one task at a time, with keys to keep, drop or redo it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rich.text import Text

from orchestrate.cli.output.terminal import plain
from orchestrate.cli.watch.controls import Action, Controls
from orchestrate.cli.watch.field import Field
from orchestrate.cli.watch.pages import DiffPage, Page
from orchestrate.cli.watch.scene import Scene
from orchestrate.control.drop import DropPlan, drop_tasks, finish_cut_off_drop, plan_drop
from orchestrate.control.redo import redo_task
from orchestrate.errors import OrchestrateError
from orchestrate.runs.store import RunStore
from orchestrate.text import listing, one_line


@dataclass
class Decisions:
    """It outlives the view, so that what was done can be told however the view ends."""

    task_ids: Sequence[str]
    position: int = 0
    outcomes: dict[str, str] = field(default_factory=dict)

    @property
    def is_finished(self) -> bool:
        return self.position == len(self.task_ids)


class ReviewControls(Controls):
    """A drop or a redo is carried out at once, so leaving early loses no decision."""

    def __init__(
        self,
        decisions: Decisions,
        environment: Mapping[str, str],
        store: RunStore,
        scene: Scene,
        start: Callable[[Action], None],
        *,
        is_inside: bool,
    ) -> None:
        super().__init__(store, scene, start, is_inside=is_inside)
        self._decisions, self._environment = decisions, environment
        self._is_busy = False
        self._go_to(decisions.position)

    async def press(self, key: str, text: str) -> None:
        if self._is_busy or self.wants_to_leave:
            return
        is_reading = len(self._pages) == 1 and not self._field
        await super().press("keep" if key == "k" and is_reading else key, text)  # Elsewhere, k scrolls up.

    @property
    def _task_id(self) -> str:
        return self._decisions.task_ids[self._decisions.position]

    def _keys(self) -> Sequence[tuple[str, str]]:
        if self._is_busy or self.wants_to_leave:
            return (("^C", "leave"),)
        if len(self._pages) > 1:
            return (("↑↓", "scroll"), ("esc", "back"))
        task = self.scene.board.tasks.get(self._task_id)
        has_landed = bool(task and task.status == "completed")
        choices = (("k", "keep"), ("d", "drop"), ("r", "redo")) if has_landed else (("k", "next"), ("r", "retry"))
        return (*choices, ("←", "previous"), ("↑↓ space", "scroll"), ("q", "leave"))

    def _command(self, key: str) -> None:
        if key in ("up", "down", "pageup", "pagedown", "home", "end"):
            super()._command(key)
        elif len(self._pages) > 1:
            if key in ("q", "c-m"):
                self._back()
        elif key in ("keep", "right"):
            self._go_on()
        elif key == "left":
            self._go_to(max(0, self._decisions.position - 1))
        elif key == "d":
            self._while_busy(self._ask_to_drop)
        elif key == "r" and self._task().status == "completed":
            self._ask_for_feedback()
        elif key == "r":
            self._confirm_retry()
        elif key == "q":
            self.wants_to_leave = True

    def _back(self) -> None:
        del self._pages[1:]
        self._field = None

    def _go_to(self, position: int) -> None:
        decisions = self._decisions
        decisions.position, self.wants_to_leave = position, position == len(decisions.task_ids)
        if not self.wants_to_leave:
            page = DiffPage(self._store, self._task_id, with_text=True)
            page.title = f"Task {position + 1} of {len(decisions.task_ids)}: {self._task_id}"
            self._pages = [page]

    def _go_on(self) -> None:
        """To the next task that has not gone with a dropped one."""
        ids, outcomes = self._decisions.task_ids, self._decisions.outcomes
        task = self.scene.board.tasks.get(self._task_id)
        if task and task.status == "completed":
            outcomes.setdefault(task.id, "kept")
        later = range(self._decisions.position + 1, len(ids))
        self._go_to(next((each for each in later if outcomes.get(ids[each]) != "dropped"), len(ids)))

    async def _retry(self, task_id: str) -> str:
        notice = await super()._retry(task_id)
        self._decisions.outcomes[task_id] = "reopened"
        self._go_on()
        return notice

    def _ask_for_feedback(self) -> None:
        async def submit(feedback: str) -> None:
            if feedback.strip():
                await redo_task(self._store, self._task_id, feedback)  # If it is refused, the text stays.
                self._decisions.outcomes[self._task_id] = "reopened"
                self._field, self.notice = None, f"Reopened {self._task_id}."
                self._go_on()

        self._field = Field(f"What should the author of {self._task_id} change?", submit)

    async def _ask_to_drop(self) -> str:
        await finish_cut_off_drop(self._store, Path.cwd())
        plan = await plan_drop(self._store, Path.cwd(), self._task_id)
        why = plan.reverts_because
        how = f"The branch gets a revert, since {why}." if why else "The branch is rewritten."
        tasks = [plain(f"  {task.id}: {one_line(task.subject)}") for task in plan.tasks]
        self._pages.append(Page("This drops", [*tasks, Text(), plain(f"{how} The dropped work is kept on a branch.")]))

        async def start() -> str:
            self._while_busy(partial(self._drop, plan))
            return "Checking what is left…"

        self._confirm(f"Drop {listing(task.id for task in plan.tasks)}?", start)
        return ""

    async def _drop(self, plan: DropPlan) -> str:
        def announce(text: str) -> None:
            async def tell() -> str:
                return text if self._is_busy else self.notice

            self._start(tell)  # That also wakes the view.

        dropped = await drop_tasks(self._store, Path.cwd(), self._environment, plan, announce)
        self._decisions.outcomes |= dict.fromkeys(dropped.dropped, "dropped")
        self._go_on()
        return f"Dropped {listing(dropped.dropped)}."

    def _while_busy(self, action: Action) -> None:
        """Keys do nothing meanwhile. A refusal gets a page, since it may hold the output of a check."""

        async def carry_out() -> str:
            try:
                return await action()
            except OrchestrateError as error:
                self._pages[1:] = [Page(f"{self._task_id} was not dropped", [plain(str(error))])]
                return ""
            finally:
                self._is_busy = False

        self._is_busy = True
        self._start(carry_out)
