"""An agent as a member of a run: it has a place, a state on the roster, control mail, and ways to wait."""

import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Unpack

import trio

from orchestrate.agents.agent import Agent
from orchestrate.agents.turn import Ending, TurnEnd
from orchestrate.checks.commands import ProjectCommands
from orchestrate.checks.sandboxing import new_sandbox
from orchestrate.concurrency import race, task_group
from orchestrate.config.names import LEAD, MAIN, RUNTIME
from orchestrate.extensions.definitions import Definition
from orchestrate.mailbox.mail import Notice, ShutdownRequest
from orchestrate.policy.access import Attempt
from orchestrate.policy.decision import Decision
from orchestrate.policy.gate import Gate
from orchestrate.policy.modes import Mode
from orchestrate.policy.rules import Rule
from orchestrate.runs.assignment import Assignment, Site
from orchestrate.runs.chat_mode import users_mode
from orchestrate.runs.repository.shared import SharedRepository
from orchestrate.runs.roster import Member, MemberUpdate, State
from orchestrate.runtime import prompts
from orchestrate.runtime.actor import consent, outages
from orchestrate.runtime.actor.context_restore import restore_context
from orchestrate.runtime.actor.instructions import InstructionLoader
from orchestrate.runtime.actor.lost_files import LostFiles
from orchestrate.runtime.actor.mcp import AgentServers
from orchestrate.runtime.actor.mcp_elicitation import Elicitor
from orchestrate.runtime.actor.membership import close_turn, publish_drafts, wait_for_background_work
from orchestrate.runtime.actor.memory import Memory
from orchestrate.runtime.actor.skills import SkillSet
from orchestrate.runtime.actor.sync import SnapshotSync, WorktreeSync
from orchestrate.runtime.actor.workplace import permissions_of, surroundings_of, workspace_of
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.execution.models import halt_if_need_be
from orchestrate.runtime.hooks.agent import AgentHooks
from orchestrate.runtime.hooks.calls import CallHooks
from orchestrate.store.semaphore import Release
from orchestrate.tasks.task import Task
from orchestrate.tools.background import BackgroundCommands
from orchestrate.tools.contract import AnyTool, ToolError
from orchestrate.tools.toolbox import Toolbox
from orchestrate.worktrees.worktree import Worktree


class Actor(ABC):
    """Every kind of agent runs the same loop. A subclass says only what happens between turns."""

    def __init__(self, execution: Execution, member: Member, assignment: Assignment, site: Site) -> None:
        self.execution = execution
        self.run = run = execution.run
        self.repository = execution.repository
        self.store = run.store
        self.member = member
        self.name = member.name
        self.assignment = assignment
        self.site = site
        self.task: Task | None = None
        self.max_turns = run.options.max_turns
        self.is_pausing = False
        self.has_clean_files = False
        """Known without `git status`, which looks at every file."""
        self.commands = BackgroundCommands(self._command_has_ended)
        self._sandbox = new_sandbox(run)
        self._release_place: Release | None = None
        self._resuming = trio.Lock()
        self._open_waits = 0
        self.role: Definition | None = None
        self.users_mode: Mode | None = None
        self.only_commands: Sequence[str] = ()
        self.skills = SkillSet(self)

        model = execution.models.for_agent(self.name, self._task_id)
        self.gate = Gate(
            permissions_of(self),
            grants=self._grants,
            classify=partial(consent.classify, run, member, model),
            ask_user=self._ask_user if run.can_ask else None,
            refresh=self._heed_users_mode if run.record.kind == "chat" and not member.is_leader else None,
        )
        self.agent = Agent(
            name=self.name,
            transcript=run.store.transcript(self.name),
            mailbox=run.store.mailbox,
            toolbox=Toolbox(self.name, workspace_of(self, self._sandbox), self.gate, run.store.emit),
            model=model,
            catalogue=run.catalogue,
            emit=run.store.emit,
            restore_context=partial(restore_context, run, self.name),
            context_window=run.options.context_window,
        )
        self.agent.toolbox.shows_results = run.record.kind != "run" and member.kind != "teammate"
        self.hooks = AgentHooks(execution, member, self.agent)
        self.agent.attach(self.hooks)
        self.instructions, self.memory = InstructionLoader(run, self.hooks), Memory(run, self.agent)
        self.agent.asides.sources += [
            self.instructions.asides,
            *([self.memory.asides] if run.policy.has_memory else []),
        ]
        self.servers = AgentServers(
            run,
            execution.servers.pool,
            member.kind,
            self.agent,
            Elicitor(self.hooks, execution.caller.answers_only_yes_or_no, self.waiting_for_user),
        )
        shared = self.repository if isinstance(self.repository, SharedRepository) and not member.is_leader else None
        self.sync = SnapshotSync(self, shared) if shared else WorktreeSync()
        self._present_worktree: Worktree | None = None
        self.lost_files = LostFiles(self.agent, self._worktree_in_use, self._set_up, run.store.scratch / self.name)
        self.agent.toolbox.around_call = self.lost_files.around_call
        self.commands.around_command = self.hooks.around_hooks = self.lost_files.changing
        self.agent.before_step.append(self.lost_files.before_step)

    @property
    def own_worktree(self) -> Worktree:
        """It may not exist, and the agent may work elsewhere."""
        return self.repository.worktree(self.name)

    @abstractmethod
    async def work(self) -> None:
        """The actor's life. It starts from whatever the store holds, so starting and going on are the same."""

    async def set_status(self, task: Task, status: str, reason: str) -> str:
        """The model wants to start, complete or fail a task. Returns what to tell it."""
        raise ToolError(f"Only the teammate that holds task {task.id!r} can set it to {status}.")

    async def live(self) -> None:
        """Work until done or asked to shut down. Shutdown needs nothing from the model."""
        async with self.store.presence(self.name).held():
            try:
                await self.sync.arrive()
                await self.agent.load()
                self.skills.start()
                async with (
                    self.sync.kept_up(),
                    self.hooks.engine.running(),
                    self._sandbox.running(),
                    self.commands.running(),
                ):
                    await race(self.work, self._wait_for_shutdown)
                await self.update_roster(phase="pausing" if self.is_pausing else "leaving")
            finally:
                self._give_up_place()

    def equip(self, tools: Iterable[AnyTool], role: Definition | None) -> None:
        """Take up a role. Its tools are already chosen; its mode can narrow what was inherited, never widen it."""
        options, self.role, self.memory.role = self.run.options, role, role
        self.take_guards_of(role.name if role else None)
        self.agent.toolbox.offer(tools)
        self.review_effort()
        self.max_turns = min(options.max_turns, (role.max_turns if role else None) or options.max_turns)

    def review_effort(self) -> None:
        of_role = self.role.effort if self.role else None
        self.agent.effort = self.skills.effort or of_role or self.assignment.effort or self.run.options.effort

    def take_guards_of(self, role: str | None) -> None:
        """The hooks and limits that go with a role's tools. A fork has those too."""
        definition = self.run.definition(role) if role else None
        self.only_commands = definition.only_commands if definition else ()
        self.review_permissions()
        self.hooks.take_role(role, self.skills.hooks)
        self.servers.take_role(definition)
        calls = CallHooks(self.hooks)
        self.agent.toolbox.hooks, self.gate.on_question = (
            (calls, calls.on_question) if calls.are_needed else (None, None)
        )

    @property
    def has_given_up(self) -> bool:
        """Then no hook can send it back to work."""
        return False

    @property
    def inherited_mode(self) -> Mode:
        return self.assignment.mode or self.run.mode

    def must_plan(self, role: Definition | None) -> bool:
        return self.assignment.must_plan or "plan" in (self.inherited_mode, role and role.permission_mode)

    @property
    def piece_of_work(self) -> str:
        """What the approval of a plan holds for."""
        return f"{self.task.id}/{self.task.fence}" if self.task else ""

    def review_permissions(self) -> None:
        """For whenever the role, the place, the task or the assignment has changed."""
        self.gate.permissions = permissions_of(self)

    def move_to(self, site: Site) -> None:
        """What the model has read stays read, since the new place is a copy of the old or the old of the new."""
        old = self.agent.toolbox.workspace
        self.site = site
        self.agent.toolbox.workspace = workspace_of(self, self._sandbox)
        self.review_permissions()
        self.agent.toolbox.workspace.take_over_from(old)

    async def begin(
        self, model: str, prompt: str, first_words: str, mark: str | None = None, *, typed: str | None = None
    ) -> None:
        """Start a fresh conversation. `typed` is the part of `first_words` that is the user's message."""
        await self.sync.forget_moves()
        await self.agent.begin(model, self.system_prompt(prompt), self._task_id())
        setting = await surroundings_of(self)
        from_hooks = self.hooks.conversation_begins()
        setting = "\n".join([setting, *(told.text for told in from_hooks)])
        heard = [news for told in from_hooks for news in told.mail_ids]
        await self.agent.tell(f"{setting}\n\n{self.with_mode(first_words)}", mark, heard=heard, prompt=typed)

    def with_mode(self, words: str) -> str:
        is_planning = self.gate.permissions.mode == "plan" and self.member.kind not in ("lead", "coordinator")
        return f"{prompts.PLAN_MODE}\n\n{words}" if is_planning else words

    async def tell_later(self, text: str) -> None:
        """For use in the middle of a tool call, or before the conversation has begun."""
        await self._notify_self(f"note/{secrets.token_hex(8)}", text)

    def system_prompt(self, prompt: str) -> list[str]:
        style = self.run.policy.extensions.style if self.member.is_leader else None
        return [part for part in (prompt, style, self.run.options.append_system_prompt) if part and part.strip()]

    async def turn(self) -> TurnEnd:
        """One turn of the model. If it meets a fault that stops the whole run, this never returns."""
        await self.resume()
        end = await self.agent.run_turn()
        while end.succeeded and not self.has_given_up and await self.hooks.object_to_stopping():
            end = self.agent.hook_stop or await self.agent.run_turn()
        if end.error:
            await self.hooks.turn_failed(end.error)
            await halt_if_need_be(end.error, self.run, self.member, self.agent.conversation.opening.model)
            if outages.pauses(end.error, self.run, self.member):
                await self.rest("waiting")
                await outages.wait_for_service(self.run, self.name, end.error)
                return await self.turn()
        if not self.is_out_of_turns(end):
            await close_turn(self, cut_short=not end.succeeded)
        return end

    def is_out_of_turns(self, end: TurnEnd) -> bool:
        """Whether it was the user's `--max-turns` that ended the turn, so that a later execution may go on with it."""
        is_users_limit = self.max_turns == self.run.options.max_turns
        return end.ending is Ending.MAX_TURNS and is_users_limit and not self.member.is_child

    async def turns_until_settled(self) -> TurnEnd:
        """Go on until the model is done and has heard from everything that it started in the background."""
        while (end := await self.turn()).succeeded and not self.agent.has_wrapped_up:
            if self.commands.any_running or (await self.store.roster.read()).running_children(self.name):
                await self.rest("waiting")
                await race(self.agent.wait_for_mail, partial(wait_for_background_work, self))
            if not await self.agent.has_mail():
                break
        return end

    async def resume(self) -> None:
        """Take a place, waiting for one if all are in use. The agent that the user talks to needs none."""
        async with self._resuming:
            if not self.member.is_leader and not self._release_place:
                self._release_place = await self.execution.places.acquire()
            await self.update_roster(state="working", phase="present")

    async def rest(self, state: State) -> None:
        """An agent that waits for others holds no place."""
        self._give_up_place()
        await self.update_roster(state=state, phase="present")

    @asynccontextmanager
    async def waiting(self, *, for_others: bool = False) -> AsyncIterator[None]:
        """Rest in the middle of a turn. Calls that run side by side may wait at the same time."""
        self._open_waits += 1
        try:
            if for_others:  # They may be waiting for its tasks.
                await publish_drafts(self)
            await self.rest("waiting")
            yield
        finally:
            self._open_waits -= 1
        if not self._open_waits:
            await self.resume()

    @asynccontextmanager
    async def waiting_for_user(self, notification: str) -> AsyncIterator[None]:
        async with self.waiting(), task_group() as nursery:
            nursery.start_soon(self.hooks.notify, "permission_prompt", notification)
            yield

    async def update_roster(self, **facts: Unpack[MemberUpdate]) -> None:
        worktree = self.site.worktree and str(self.store.worktrees / self.site.worktree)
        facts |= {"task": self._task_id(), "worktree": worktree, "pid": os.getpid(), "host": self.run.worker}
        if "due" in facts or any(getattr(self.member, name) != value for name, value in facts.items()):
            self.member = await self.store.amend_member(self.name, **facts)

    async def _heed_users_mode(self) -> None:
        """From the store, since this agent may be in another process than the one that was told."""
        mode = users_mode(await self.store.record.read(), await self.store.assignment(MAIN).read(), self.run.policy)
        if mode != self.users_mode:
            self.users_mode = mode
            self.review_permissions()

    def _worktree_in_use(self) -> Worktree | None:
        """Kept from step to step, for its `known_files`. The rest of it may be out of date."""
        if (name := self.site.worktree) in (None, LEAD):
            return None
        if name and not (self._present_worktree and self._present_worktree.path.name == name):
            self._present_worktree = self.repository.worktree(name)
        return self._present_worktree

    async def _set_up(self, worktree: Worktree) -> str | None:
        if (own := self.own_worktree).path != worktree.path:
            return None
        return await ProjectCommands(
            self.run, self.repository, self.name, own, self.agent.toolbox.workspace.environment
        ).set_up()

    async def _grants(self) -> Sequence[Rule]:
        return (await self.store.grants.read()).rules

    def _task_id(self) -> str | None:
        return self.task.id if self.task else None

    def _give_up_place(self) -> None:
        if self._release_place:
            self._release_place()
            self._release_place = None

    async def _notify_self(self, mail_id: str, text: str) -> None:
        await self.store.post(RUNTIME, self.name, mail_id, Notice(text))

    async def _command_has_ended(self, mail_id: str, text: str) -> None:
        await self.sync.save()  # Its call was answered long ago, so nothing would show that its work was lost.
        await self._notify_self(mail_id, text)

    async def _wait_for_shutdown(self) -> None:
        await self.store.mailbox.wait(self.name, lambda mail: isinstance(mail.body, ShutdownRequest))

    async def _ask_user(self, attempt: Attempt, question: Decision) -> Decision:
        async with self.waiting_for_user(f"{self.name} needs your permission for {attempt.tool}"):
            return await consent.ask_user(self.run, self.name, attempt, question)
