"""An agent's entry in its run: what it was assigned, what the roster says of it, and how it waits for others."""

import os
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Unpack

import trio

from orchestrate.agents.conversation import Conversation
from orchestrate.config.names import RUNTIME
from orchestrate.mailbox.mail import Notice
from orchestrate.runs.assignment import Assignment, AssignmentUpdate, Site
from orchestrate.runs.roster import Member, MemberUpdate, OpenQuestion, State
from orchestrate.runs.store import RunStore
from orchestrate.store.semaphore import Release, Semaphore
from orchestrate.tasks import planning
from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import Task


class Membership:
    def __init__(
        self, store: RunStore, member: Member, assignment: Assignment, site: Site, places: Semaphore, host: str | None
    ) -> None:
        """`places` are the run's `-j`. `host` is the worker that this process is, if any."""
        self.store = store
        self.name = member.name
        self.member = member
        self.assignment = assignment
        self.site = site
        self.task: Task | None = None
        self.on_change: Callable[[], None] = lambda: None
        """Called when it has another task or another site."""
        self._host = host
        self._places = places if member.is_supervised and not member.is_guest else None
        self._release_place: Release | None = None
        self._resuming = trio.Lock()
        self._open_waits = 0

    def task_id(self) -> str | None:
        return self.task.id if self.task else None

    @property
    def piece_of_work(self) -> str:
        """What the approval of a plan holds for."""
        return f"{self.task.id}/{self.task.fence}" if self.task else ""

    def hold(self, task: Task | None) -> None:
        """Another task, none, or a newer copy of the same."""
        before, self.task = self.task_id(), task
        if self.task_id() != before:
            self.on_change()

    def move(self, site: Site) -> None:
        self.site = site
        self.on_change()

    async def amend_assignment(self, **facts: Unpack[AssignmentUpdate]) -> None:
        """This also takes in what others have written to it."""
        self.assignment = await self.store.amend_assignment(self.name, **facts)

    async def wait_for_assignment(self, is_wanted: Callable[[Assignment], bool]) -> None:
        self.assignment = await self.store.assignment(self.name).until(lambda now: now if is_wanted(now) else None)

    async def update_roster(self, **facts: Unpack[MemberUpdate]) -> None:
        worktree = self.site.worktree and str(self.store.worktrees / self.site.worktree)
        facts |= {"task": self.task_id(), "worktree": worktree, "pid": os.getpid(), "host": self._host}
        if "due" in facts or any(getattr(self.member, name) != value for name, value in facts.items()):
            self.member = await self.store.amend_member(self.name, **facts)

    async def resume(self) -> None:
        """Take a place, waiting for one if all are in use. Leaders, reviewers and guests need none."""
        async with self._resuming:
            if self._places and not self._release_place:
                self._release_place = await self._places.acquire()
            await self.update_roster(state="working", phase="present")

    async def rest(self, state: State) -> None:
        """An agent that waits for others holds no place."""
        self.give_up_place()
        await self.update_roster(state=state, phase="present")

    def give_up_place(self) -> None:
        if self._release_place:
            self._release_place()
            self._release_place = None

    @asynccontextmanager
    async def waiting(self, *, for_others: bool = False) -> AsyncIterator[None]:
        """Rest in the middle of a turn. Calls that run side by side may wait at the same time."""
        self._open_waits += 1
        try:
            if for_others:  # They may be waiting for its tasks.
                await self.publish_drafts()
            await self.rest("waiting")
            yield
        finally:
            self._open_waits -= 1
        if not self._open_waits:
            await self.resume()

    async def tell_later(self, text: str) -> None:
        """Tell the model by mail: in the middle of a tool call, or before the conversation has begun."""
        await self.store.post(RUNTIME, self.name, f"note/{secrets.token_hex(8)}", Notice(text))

    async def publish_drafts(self, *, cut_short: bool = False) -> None:
        if (await self.store.board.read()).drafts:
            unfinished = _keep_own_drafts if self.member.is_leader else planning.withdraw
            await self.store.board.commit(unfinished if cut_short else planning.publish, self.name)

    async def close_turn(self, conversation: Conversation, *, cut_short: bool) -> None:
        """Publish its draft tasks and close open questions, so that nobody is left waiting."""
        await self.publish_drafts(cut_short=cut_short)
        await self.update_roster(question=None)
        for asker in (await self.store.roster.read()).members.values():
            question = asker.question
            if question and question.mail_id in conversation.mail_seen and await self._owes(asker.name, question):
                words = conversation.last_words or "(nothing)"
                text = f"{self.name} ended its turn without sending you an answer. Its last words were:\n{words}"
                await self.store.post(RUNTIME, asker.name, f"unanswered/{question.mail_id}", Notice(text))

    async def _owes(self, asker: str, question: OpenQuestion) -> bool:
        is_parent = self.member.is_child and asker == self.member.parent  # Then its report is the answer.
        if is_parent or self.name not in question.recipients:
            return False
        # In this order, because the asker takes its question back before it reads the mail that ends its wait.
        has_mail = any(mail.wakes_model for mail in await self.store.mailbox.unread(asker))
        return not has_mail and (await self.store.roster.read()).members[asker].question == question


def _keep_own_drafts(state: BoardState, leader: str) -> Change:
    """A leader that was cut short goes on with them in a later execution. The user's tasks need not wait for that."""
    return Change(tuple(task for task in planning.publish(state, leader).tasks if task.creator != leader))
