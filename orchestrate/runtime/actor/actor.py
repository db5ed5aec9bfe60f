"""An agent as a member of a run. It is put together here, and takes its turns.

`me` is its entry in the run, `permissions` what it may do, and `workplace` where it works. Instructions, memory, MCP
servers, skills and hooks are features. None of these parts knows the actor.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AsyncExitStack
from functools import partial

from orchestrate.agents.agent import Agent
from orchestrate.agents.interfaces import Feature
from orchestrate.agents.transcript import Told
from orchestrate.agents.turn import Ending, TurnEnd
from orchestrate.concurrency import race
from orchestrate.events import TurnEnded
from orchestrate.extensions.definitions import Definition
from orchestrate.mailbox.mail import ShutdownRequest
from orchestrate.models.provider import ModelError
from orchestrate.runs.assignment import Assignment, Site
from orchestrate.runs.repository.shared import SharedRepository
from orchestrate.runs.roster import Member
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.background import BackgroundWork
from orchestrate.runtime.actor.consent import User
from orchestrate.runtime.actor.context_restore import restore_context
from orchestrate.runtime.actor.instructions import InstructionLoader
from orchestrate.runtime.actor.lost_files import LostFiles
from orchestrate.runtime.actor.mcp import AgentServers, Elicitor
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.actor.memory import Memory
from orchestrate.runtime.actor.outside.agent import OutsideAgent
from orchestrate.runtime.actor.outside.calls import OWN_TOOLS
from orchestrate.runtime.actor.outside.tool_server import TEAM_TOOLS
from orchestrate.runtime.actor.own_worktree import Isolation
from orchestrate.runtime.actor.permissions import AgentPermissions
from orchestrate.runtime.actor.shared_files import SharedFiles
from orchestrate.runtime.actor.skills import SkillSet
from orchestrate.runtime.actor.sync import SnapshotSync, WorktreeSync
from orchestrate.runtime.actor.workplace import Workplace
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.execution.mcp_access import McpAccess
from orchestrate.runtime.execution.models import halt_if_need_be
from orchestrate.runtime.hooks.agent import AgentHooks
from orchestrate.runtime.hooks.firing import hooks_of
from orchestrate.runtime.prompts.outside import briefing
from orchestrate.tasks.task import Task
from orchestrate.tools.contract import AnyTool, ToolError


class Actor(ABC):
    """Every kind of agent runs the same loop. A subclass says only what happens between turns."""

    def __init__(self, execution: Execution, member: Member, assignment: Assignment, site: Site) -> None:
        self.run = run = execution.run
        self.repository = repository = execution.repository
        self.store = store = run.store
        self.name = name = member.name
        self.callers_tools = execution.caller.tools
        self._is_pausing = False

        self.me = me = Membership(store, member, assignment, site, execution.places, run.worker)
        model = execution.models.for_agent(name, me.task_id)
        self.permissions = AgentPermissions(run, me, model)
        gate = self.permissions.gate
        self.background = BackgroundWork(store, name)
        self.workplace = workplace = Workplace(run, repository, me, gate, self.background.commands)
        self.agent = agent = Agent(
            name=name,
            transcript=store.transcript(name),
            mailbox=store.mailbox,
            toolbox=workplace.toolbox,
            model=model,
            catalogue=run.catalogue,
            emit=store.emit,
            restore_context=partial(restore_context, store, run.options.verify, name),
            context_window=run.options.context_window,
        )
        agent.toolbox.shows_results = run.record.kind != "run" and member.kind not in ("teammate", "reviewer")

        self.hooks = hooks = AgentHooks(execution, member, agent)
        self.user = User(me, hooks, run.can_ask, run.record.can_ask, execution.caller.answers_only_yes_or_no)
        gate.ask_user = self.user.decide if run.can_ask else None
        workplace.questions.notify = partial(hooks.notify, "permission_prompt")
        self.memory = Memory(store, run.policy, run.environment, run.record.project, agent)
        self.skills = SkillSet(run, me, self.permissions, agent, hooks)
        self.lost_files = LostFiles(agent, workplace, self.background.commands, hooks, store.scratch / name)
        self.shared_files = SharedFiles(me, agent, workplace)
        self.sync = WorktreeSync()
        if isinstance(repository, SharedRepository) and member.is_supervised:
            self.sync = SnapshotSync(run, repository, me, workplace, agent, self.background)
        self.isolation = Isolation(repository, me, workplace, self.sync, hooks, partial(hooks_of, execution))
        self.outside = OutsideAgent(execution, me, agent)
        reach, elicit = (
            McpAccess(run.policy, run.options.tools, member.kind, None),
            Elicitor(hooks, self.user, gate, store),
        )
        # The model reads what they have to say in this order.
        features: list[Feature] = [
            InstructionLoader(store, run.policy, run.environment, agent, hooks),
            workplace,
            self.memory,
            AgentServers(store, execution.servers.pool, reach, agent, elicit),
            self.skills,
            self.sync,
            hooks,
            self.lost_files,
            self.shared_files,
            self.outside,
        ]
        self._features = list(filter(self.uses, features))
        for feature in self._features:
            feature.attach()

    def uses(self, feature: Feature) -> bool:
        return True

    @abstractmethod
    async def work(self) -> None:
        """All that this kind of agent does. It starts from what the store holds, so to resume is to start."""

    async def set_status(self, task: Task, status: str, reason: str) -> str:
        """The model wants to start, complete or fail a task. Returns what to tell it."""
        raise ToolError(f"Only the teammate that holds task {task.id!r} can set it to {status}.")

    @property
    def has_given_up(self) -> bool:
        """Then no hook can send it back to work."""
        return False

    async def live(self) -> None:
        """Work until done or asked to shut down. Shutdown needs nothing from the model."""
        async with self.store.presence(self.name).held():
            try:
                for feature in self._features:
                    await feature.before_load()
                await self.agent.load()
                async with AsyncExitStack() as stack:
                    for feature in self._features:
                        await stack.enter_async_context(feature.running())
                    async with self.workplace.sandbox.running(), self.background.commands.running():
                        await race(self.work, self._wait_for_shutdown)
                await self.me.update_roster(phase="pausing" if self._is_pausing else "leaving")
            finally:
                self.me.give_up_place()

    def equip(self, tools: Iterable[AnyTool], role: Definition | None) -> None:
        """Take up a role, whose tools are already chosen."""
        is_outside = role and role.protocol
        self.agent.toolbox.offer(tool for tool in tools if not is_outside or tool.name in (*TEAM_TOOLS, *OWN_TOOLS))
        self._take_role(role, role)

    def _take_role(self, own: Definition | None, of_tools: Definition | None) -> None:
        """A fork has no role of its own. But it has its parent's tools, and so the hooks and limits that guard them."""
        self.permissions.take_role(own, of_tools.only_commands if of_tools else ())
        self.agent.effort = (own.effort if own else None) or self.me.assignment.effort or self.run.options.effort
        for feature in self._features:
            feature.take_role(of_tools)

    @property
    def max_turns(self) -> int:
        role, most = self.permissions.role, self.run.options.max_turns
        return min(most, (role.max_turns if role else None) or most)

    async def begin(
        self, model: str, prompt: str, first_words: str, mark: str | None = None, *, typed: str | None = None
    ) -> None:
        """Start a fresh conversation. `typed` is the part of `first_words` that is the user's message."""
        for feature in self._features:
            await feature.before_begin()
        system, outside = self.system_prompt(prompt), self.outside.role
        await self.agent.begin(outside.name if outside else model, () if outside else system, self.me.task_id())
        opening = [told for feature in self._features for told in await feature.opening()]
        if outside:  # It has a system prompt of its own.
            opening.insert(0, Told(briefing([outside.prompt, *system])))
        setting, heard = "\n".join(told.text for told in opening), [each for told in opening for each in told.mail_ids]
        await self.agent.tell(f"{setting}\n\n{self.with_mode(first_words)}", mark, heard=heard, prompt=typed)

    def system_prompt(self, prompt: str) -> list[str]:
        style = self.run.policy.extensions.style if self.me.member.is_leader else None
        return [part for part in (prompt, style, self.run.options.append_system_prompt) if part and part.strip()]

    async def turn(self) -> TurnEnd:
        """One turn of the model. If it meets a fault that stops the whole run, this never returns."""
        await self.me.resume()
        end = await self.agent.run_turn()
        while end.succeeded and not self.has_given_up and await self.hooks.refuse_stop():
            end = self.agent.hook_stop or await self.agent.run_turn()
        await self.hooks.report_failure(end)
        if end.error:
            await halt_if_need_be(end.error, self.run, self.me.member, self.agent.conversation.opening.model)
            # An outage stops a swarm, so that no task is blamed for it. A chat goes on, so its teammates wait.
            if end.error.closes_service and self.run.record.kind == "chat" and self.me.member.kind == "teammate":
                await self._wait_for_service(end.error)
                return await self.turn()
        if not self.is_out_of_turns(end):
            await self.close_turn(cut_short=not end.succeeded)
        return end

    async def turns_until_settled(self) -> TurnEnd:
        """Go on until the model is done and has heard from everything that it started in the background."""
        while (end := await self.turn()).succeeded and not self.agent.has_wrapped_up:
            if await self.background.is_running():
                await self.me.rest("waiting")
                await race(self.agent.wait_for_mail, self.background.wait)
            if not await self.agent.has_mail():
                break
        return end

    async def close_turn(self, *, cut_short: bool) -> None:
        await self.me.close_turn(self.agent.conversation, cut_short=cut_short)

    def is_out_of_turns(self, end: TurnEnd) -> bool:
        """Whether it was the user's `--max-turns` that ended the turn, so that a later execution may go on with it."""
        is_users_limit = end.ending is Ending.MAX_TURNS and self.max_turns == self.run.options.max_turns
        return is_users_limit and not self.me.member.is_child

    def with_mode(self, words: str) -> str:
        is_planning = self.permissions.mode == "plan" and self.me.member.kind not in ("lead", "coordinator", "reviewer")
        return f"{prompts.PLAN_MODE}\n\n{words}" if is_planning else words

    async def _wait_for_service(self, error: ModelError) -> None:
        """Until a turn of the main agent shows that the model service answers again."""
        await self.me.rest("waiting")
        _, cursor = await self.store.events.read()
        await self.store.warn(f"{self.name} has paused, and goes on once a message of yours is answered. {error}")
        while True:
            events, cursor = await self.store.events.wait(cursor)
            if any(isinstance(event, TurnEnded) and event.ending == "completed" for event in events):
                return

    async def _wait_for_shutdown(self) -> None:
        await self.store.mailbox.wait(self.name, lambda mail: isinstance(mail.body, ShutdownRequest))
