"""An MCP client as a guest teammate. The run's side is `runtime/roles/guest.py`. They share only the store."""

from contextlib import suppress
from functools import partial
from typing import Literal, Self

import msgspec
import trio

from orchestrate.agents.transcript import Began, Replied, Told
from orchestrate.analysis.observer import Observer
from orchestrate.concurrency import race
from orchestrate.config.names import RUNTIME
from orchestrate.control import steering
from orchestrate.errors import UsageError
from orchestrate.mailbox.mail import Idle, Message, Notice
from orchestrate.runs import marks
from orchestrate.runs.assignment import Declaration
from orchestrate.runs.roster import Member, Roster, join, wake
from orchestrate.runs.store import RunStore
from orchestrate.runtime.roles.runners.guest import connection
from orchestrate.store.lease import LeaseLostError
from orchestrate.store.log import LogReader
from orchestrate.tasks import claims
from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import ANY_GUEST, Task, status_in_words
from orchestrate.text import check_agent_name

Status = Literal["work", "preparing", "checking", "landed", "failed", "lost", "paused"]


class TaskReport(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where the guest's task stands, and what the guest should do about it."""

    status: Status
    task: str
    message: str
    worktree: str | None = None
    commit: str | None = None
    branch: str | None = None


class GuestMail(msgspec.Struct, frozen=True, omit_defaults=True):
    sender: str = msgspec.field(name="from")
    text: str
    awaits_reply: bool = False


class GuestClient:
    def __init__(self, store: RunStore, name: str) -> None:
        self.store = store
        self.name = name
        self._claimed: Task | None = None
        self._transcript = LogReader(store.transcript(name))
        self._mark = ""
        self._unanswered: list[str] = []
        self._has_left = trio.Event()

    @classmethod
    async def join_run(cls, store: RunStore, stem: str, nursery: trio.Nursery) -> Self:
        """The guest is there until it leaves, or `nursery` or this process ends. Its name is `stem` and a number."""
        await _check_takes_guests(store)
        check_agent_name(stem)

        def admit(roster: Roster) -> Roster:
            return join(roster, Member(name=roster.unused_name(stem), kind="teammate", is_guest=True, state="stopped"))

        *_, name = (await store.roster.update(admit)).members
        guest = cls(store, name)
        await nursery.start(guest._stay_connected)  # First, or the run would take it for gone.
        await store.roster.update(partial(wake, name=name))
        return guest

    async def has_left(self) -> bool:
        return self._has_left.is_set() or (await self._member()).has_left

    async def claim(self, task_id: str | None) -> None:
        await _check_takes_guests(self.store)
        member, board = await self._member(), self.store.board

        def claim_named(state: BoardState, task_id: str) -> Change:
            if not (task := state.get(task_id)).assignee and not member.may_take(task):
                raise UsageError(f"Task {task_id!r} is for an agent of the type {task.agent}. Claim another.")
            return claims.claim(state, task_id, self.name, ANY_GUEST)

        if held := (await board.read()).held_by(self.name):
            raise UsageError(f"You hold task {held.id!r}. Submit it or give it up first; my_task shows it.")
        if task_id is not None:
            (self._claimed,) = await board.commit(claim_named, task_id)
            return
        kept = await board.claim_next(self.name, lambda task: bool(task.assignee), ANY_GUEST)
        if not (claimed := kept or await board.claim_next(self.name, member.may_take)):
            raise UsageError("No task is ready for you. Call wait_for_news, and try again if the run is still going.")
        self._claimed = claimed

    async def declare(self, status: str, words: str) -> None:
        """Submit the task or give it up. The declaration names this claim and attempt, so it counts for no other."""
        task, report = await self._look()
        if report.status != "work":
            raise UsageError(f"Task {task.id} is not waiting for you. {report.message}")
        await self.store.amend_assignment(self.name, declared=Declaration(marks.attempt_at(task), status, words))

    async def task_report(self, seconds: float) -> TaskReport:
        """Waits while it is the run's turn."""
        task, report = await self._look()
        with trio.move_on_after(seconds):
            while report.status in ("preparing", "checking"):
                await self._wait_for_change(task)
                task, report = await self._look()
        return report

    async def wait_for_mail(self) -> None:
        await self.store.mailbox.wait(self.name, lambda mail: mail.wakes_model)

    async def read_mail(self) -> list[GuestMail]:
        unread = [mail for mail in await self.store.mailbox.unread(self.name) if not mail.is_control]
        if unread:
            await self.store.mailbox.acknowledge(self.name, [mail.id for mail in unread])
        return [
            GuestMail(mail.sender, mail.body.text, isinstance(mail.body, Message) and mail.body.awaits_reply)
            for mail in unread
            if isinstance(mail.body, Message | Notice | Idle)
        ]

    async def leave(self) -> None:
        await steering.stop(self.store, self.name, by=self.name)
        self._has_left.set()

    async def _stay_connected(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        with suppress(LeaseLostError):  # The run was resumed, which removes every guest.
            async with connection(self.store, self.name).held():
                task_status.started()
                await self._has_left.wait()

    async def _member(self) -> Member:
        return (await self.store.roster.read()).members[self.name]

    async def _look(self) -> tuple[Task, TaskReport]:
        if self._claimed is None:
            raise UsageError("You have claimed no task. Call claim_task.")
        is_running, member = await self.store.presence(RUNTIME).is_held(), await self._member()
        task = (await self.store.board.read()).tasks.get(self._claimed.id) or self._claimed
        if member.has_left and task.status == "in_progress" and task.fence == self._claimed.fence:
            (task,) = await self.store.board.commit(
                claims.release, task
            )  # It was claimed just as the guest was removed.
        if task.fence != self._claimed.fence:
            why = f"It is no longer yours: it {status_in_words(task.status)}. Do no more of it."
            return task, TaskReport("lost", task.id, why, branch=task.branch)
        if task.status == "completed":
            return task, TaskReport("landed", task.id, "It has landed. Claim another, or leave.", commit=task.commit)
        if task.status not in ("in_progress", "landing"):
            return task, TaskReport("failed", task.id, f"It has failed. {task.error}", branch=task.branch)
        if member.is_gone or not is_running:
            why = f"The run has stopped. Your work is kept, and the user can go on: orchestrate resume {self.store.id}"
            return task, TaskReport("paused", task.id, why)
        return task, await self._whose_turn(task)

    async def _whose_turn(self, task: Task) -> TaskReport:
        declared, attempt = (await self.store.assignment(self.name).read()).declared, marks.attempt_at(task)
        await self._catch_up()
        if self._mark == attempt and self._unanswered and not (declared and declared.attempt == attempt):
            return TaskReport("work", task.id, "\n\n".join(self._unanswered), (await self._member()).worktree)
        if marks.is_about(self._mark, task):
            return TaskReport("checking", task.id, "Your work is being checked. Change nothing, and call my_task.")
        return TaskReport("preparing", task.id, "Your worktree is being set up. Call my_task.")

    async def _catch_up(self) -> None:
        for record in await self._transcript.read_new():
            if isinstance(record, Began | Replied):
                self._unanswered = []
            elif isinstance(record, Told):
                self._mark = record.mark or self._mark
                self._unanswered += filter(None, [record.text])

    async def _wait_for_change(self, task: Task) -> None:
        store = self.store
        await race(
            partial(store.transcript(self.name).wait, self._transcript.cursor),
            partial(store.board.until, lambda state: state.tasks.get(task.id) != task),
            partial(store.roster.until, lambda roster: roster.members[self.name].is_gone),
            store.presence(RUNTIME).until_free,
        )


async def _check_takes_guests(store: RunStore) -> None:
    record = await Observer(store).record()
    if record.state != "running":
        raise UsageError(f"Run {store.id} is not running: it has {record.state}. {record.reason or ''}".strip())
    if record.options.dry_run or record.options.permission_mode == "plan":
        raise UsageError(f"Run {store.id} is a dry run or in plan mode, so it takes no guests.")
    if record.plan_awaits_approval:
        raise UsageError(f"The user has not yet approved the plan of run {store.id}. Call wait_for_news.")
