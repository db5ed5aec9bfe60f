"""An agent as a member of a run: it has a place, a state on the roster, control mail, and ways to wait."""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import trio

from orchestrate.agents.agent import Agent
from orchestrate.agents.briefing import surroundings
from orchestrate.agents.turn import TurnEnd
from orchestrate.concurrency import race
from orchestrate.mailbox.mail import Notice, PermissionAnswer, PermissionRequest, ShutdownRequest
from orchestrate.models.provider import Fault
from orchestrate.models.retry import Model
from orchestrate.policy.gate import Gate, Question, Refusal, Territory
from orchestrate.runtime.commands import command_environment
from orchestrate.runtime.home import user_home
from orchestrate.runtime.ledger import MeteredProvider
from orchestrate.runtime.roster import RUNTIME, Member, State, amend
from orchestrate.runtime.run import Run
from orchestrate.store.semaphore import Release
from orchestrate.tasks import planning
from orchestrate.tasks.task import Task
from orchestrate.tools.contract import AnyTool, ToolError
from orchestrate.tools.toolbox import Toolbox
from orchestrate.tools.workspace import Workspace
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import Git
from orchestrate.worktrees.worktree import Worktree


class Actor(ABC):
    """Every kind of agent runs the same loop. A subclass says only what happens between turns."""

    needs_place = True
    """Whether it counts against `-j`."""

    def __init__(self, run: Run, member: Member, tools: Iterable[AnyTool], worktree: Worktree | None) -> None:
        assert run.provider, "a run connects to its provider before it starts agents"
        self.run = run
        self.store = run.store
        self.member = member
        self.name = member.name
        self.task: Task | None = None
        self._release_place: Release | None = None
        self._resuming = trio.Lock()
        self._open_waits = 0

        workspace, territory = self._ground(worktree)
        self.gate = Gate(run.rules, territory, self._ask_user if run.record.can_ask else None)
        metered = MeteredProvider(run.provider, run.store.ledger, run.catalogue, self.name, self._task_id)
        self.agent = Agent(
            name=self.name,
            transcript=run.store.transcript(self.name),
            mailbox=run.store.mailbox,
            toolbox=Toolbox(self.name, tools, workspace, self.gate, run.emit),
            model=Model(metered, run.throttle, run.options.fallback_model),
            catalogue=run.catalogue,
            emit=run.emit,
            effort=run.options.effort,
        )

    @abstractmethod
    async def work(self) -> None:
        """The actor's life. It ends by returning, or is cancelled at shutdown."""

    async def set_status(self, task: Task, status: str, reason: str) -> str:
        """The model wants to start, complete or fail a task. Returns what to tell it."""
        raise ToolError(f"Only the teammate that holds task {task.id!r} can set it to {status}.")

    async def live(self) -> None:
        """Work until done or asked to shut down. Shutdown needs nothing from the model, so it always succeeds."""
        async with self.store.presence(self.name).held():
            try:
                await self.agent.load()
                await self.update_roster(pid=os.getpid())
                await race(self.work, self._wait_for_shutdown)
            finally:
                self._give_up_place()
                with trio.move_on_after(5, shield=True):
                    await self.update_roster(state="stopped")

    async def begin(self, model: str, prompt: str, first_words: str) -> None:
        """Start a fresh conversation."""
        system = [part for part in (prompt, self.run.options.append_system_prompt) if part and part.strip()]
        await self.agent.begin(model, system, self._task_id())
        git: Git | None
        if self._worktree:
            project, git = self.run.repository.checkout.root, self._worktree.git
        else:
            checkout = await Checkout.around(self.run.directory)
            project, git = self.run.directory, checkout.git if checkout else None
        root = self.agent.toolbox.workspace.root
        await self.agent.tell(await surroundings(self.name, root, project, user_home(self.run.environment), git))
        await self.agent.tell(first_words)

    async def turn(self) -> TurnEnd:
        """One turn of the model. If it meets a fault that stops the whole run, this never returns."""
        await self.resume()
        end = await self.agent.run_turn()
        if end.error and end.stops_run:
            request = ShutdownRequest(end.explanation, misconfigured=end.error.fault is not Fault.SPEND_LIMIT)
            await self.store.post(self.name, RUNTIME, f"halt/{self.name}", request)
            await trio.sleep_forever()
        await self.close_turn(cut_short=not end.succeeded)
        return end

    async def close_turn(self, *, cut_short: bool) -> None:
        """Leave nobody waiting: not for this agent's draft tasks, and not for its answer."""
        await self.store.board.commit(planning.withdraw if cut_short else planning.publish, self.name)
        while self.agent.owes_reply:
            asker, question = self.agent.owes_reply.popitem()
            words = self.agent.conversation.last_words or "(nothing)"
            text = f"{self.name} ended its turn without sending you an answer. Its last words were:\n{words}"
            await self.store.post(RUNTIME, asker, f"unanswered/{question}", Notice(text))

    async def resume(self) -> None:
        """Take a place, waiting for one if all are in use."""
        async with self._resuming:
            if self.needs_place and not self._release_place:
                self._release_place = await self.store.places.acquire()
            await self.update_roster(state="working")

    async def rest(self, state: State) -> None:
        """An agent that waits for others holds no place."""
        self._give_up_place()
        await self.update_roster(state=state)

    @asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        """Rest in the middle of a turn. Calls that run side by side may wait at the same time."""
        self._open_waits += 1
        try:
            await self.rest("waiting")
            yield
        finally:
            self._open_waits -= 1
        if not self._open_waits:
            await self.resume()

    async def update_roster(self, **facts: Any) -> None:
        facts |= {"task": self._task_id(), "worktree": self._worktree and str(self._worktree.path)}
        if any(getattr(self.member, name) != value for name, value in facts.items()):
            roster = await self.store.roster.update(lambda roster: amend(roster, self.name, **facts))
            self.member = roster.members[self.name]

    def move_to(self, worktree: Worktree) -> None:
        self.agent.toolbox.workspace, self.gate.territory = self._ground(worktree)

    def _ground(self, worktree: Worktree | None) -> tuple[Workspace, Territory]:
        self._worktree = worktree
        root: Path = worktree.path if worktree else self.run.directory
        environment = command_environment(self.run, self.name, self.member.slot, root if worktree else None)
        scratch = self.store.scratch / self.name
        territory = Territory(root, self.run.home.path, scratch, self.store.outputs, confined=worktree is not None)
        return Workspace(root, root, environment, self.store.outputs / self.name), territory

    def _task_id(self) -> str | None:
        return self.task.id if self.task else None

    def _give_up_place(self) -> None:
        if self._release_place:
            self._release_place()
            self._release_place = None

    async def _wait_for_shutdown(self) -> None:
        requests = await self.store.mailbox.wait(self.name, lambda mail: isinstance(mail.body, ShutdownRequest))
        await self.store.mailbox.acknowledge(self.name, [mail.id for mail in requests])

    async def _ask_user(self, question: Question) -> Refusal | None:
        request_id = f"permission/{question.call_id}"
        async with self.waiting():
            await self.store.post(self.name, RUNTIME, request_id, PermissionRequest(question.tool, question.detail))
            mail, *_ = await self.store.mailbox.wait(
                self.name, lambda mail: isinstance(mail.body, PermissionAnswer) and mail.body.request_id == request_id
            )
            await self.store.mailbox.acknowledge(self.name, [mail.id])
        assert isinstance(mail.body, PermissionAnswer)
        return None if mail.body.allowed else Refusal(f"the user said no. {mail.body.reason}".strip())
