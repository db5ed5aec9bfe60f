"""The first agent of a run: a swarm's lead, a coordinator, or the main agent of `exec`.

It works, then sleeps until there is mail, a failed task or nothing left running. It ends when it has heard everything.
"""

from collections.abc import Callable
from functools import partial

import trio

from orchestrate.agents.briefing import ENGINEER_PROMPT
from orchestrate.agents.framing import notice
from orchestrate.agents.transcript import Settled
from orchestrate.agents.turn import Ending, TurnEnd
from orchestrate.concurrency import race
from orchestrate.config.names import LEAD, MAIN
from orchestrate.mailbox.mail import Idle
from orchestrate.runs.assignment import Assignment, Site
from orchestrate.runs.roster import Kind, Member, Roster, amend, join
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.hooks.agent import PromptRefusedError
from orchestrate.runtime.prompts.board import describe_board
from orchestrate.runtime.roles.forking import FORKED
from orchestrate.runtime.roles.news_of_move import news_of_move
from orchestrate.runtime.roles.quiet import wait_until_quiet
from orchestrate.runtime.roles.restarts import Restarts, describe_crash, is_crash
from orchestrate.runtime.roles.todo_reminder import remind_to_verify
from orchestrate.runtime.tools.slash_commands import TypedCommands
from orchestrate.runtime.tools.structured_output import StructuredOutput
from orchestrate.runtime.tools.toolset import Toolset
from orchestrate.tasks import claims
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import Task
from orchestrate.tools.contract import ToolError

# A lead that answers every drained board with more tasks would never let the run end.
MAX_ROUNDS = 10
_TASKS_SHOWN = 100


class RoleChangedError(Exception):
    """The first agent has become a coordinator or has ceased to be one, and has to start again as that."""


async def lead(
    execution: Execution, make: Callable[[Execution, Member, Assignment], "Leader"] | None = None
) -> TurnEnd:
    """Be the run's first agent, and return how its last turn ended."""
    run = execution.run
    name, restarts = LEAD if run.record.kind == "run" else MAIN, Restarts()
    while True:
        kind: Kind = "lead" if name == LEAD else "coordinator" if run.options.coordinator else "main"
        role = run.options.lead_agent if name == LEAD else run.options.agent
        roster = await run.store.roster.update(partial(_with_leader, Member(name=name, kind=kind, role=role)))
        leader = (make or Leader)(execution, roster.members[name], await run.store.assignment(name).read())
        try:
            await leader.live()
        except RoleChangedError:
            continue
        except Exception as error:
            if not is_crash(error) or (pause := restarts.next_pause(None)) is None:
                raise
            await run.store.warn(f"{name} has died, and will be restarted. {describe_crash(run.store, name, error)}")
            await trio.sleep(pause)
        else:
            await leader.me.update_roster(state="stopped")
            return leader.end


def _with_leader(leader: Member, roster: Roster) -> Roster:
    if leader.name in roster.members:
        return amend(roster, leader.name, state="waiting", kind=leader.kind)
    return join(roster, leader)


class Leader(Actor):
    def __init__(
        self, execution: Execution, member: Member, assignment: Assignment, input_closed: trio.Event | None = None
    ) -> None:
        """With `input_closed`, it stays for more mail until that is set."""
        run, repository = execution.run, execution.repository
        self._view = None if member.kind == "main" else repository.worktree(LEAD)
        site = Site(str(self._view.path), LEAD) if self._view else Site(run.record.directory)
        super().__init__(execution, member, assignment, site)
        self.end = TurnEnd(Ending.COMPLETED)
        self._input_closed = input_closed
        self._role = run.definition(member.role) if member.role else None
        self._output = StructuredOutput(run, self.agent, run.options.json_schema) if run.options.json_schema else None
        self._rounds = self._landed = 0
        self._work_counted = 0
        if member.kind != "lead":
            self.agent.on_checkpoint = run.store.recorder(run.record.directory).mark
            self.agent.asides.sources.append(partial(news_of_move, run.record))
        self.agent.before_step.append(partial(remind_to_verify, self.agent))
        self._toolset = Toolset(self)
        self._typed_commands = TypedCommands(self.agent, self.skills, self._toolset.skill, execution.servers.prompts)
        self.agent.before_step.append(self._typed_commands.take)
        self._equip()

    @property
    def first_prompt(self) -> str:
        return self.run.record.prompt or ""

    async def work(self) -> None:
        try:
            await self._take_up_conversation()
            await self._tell_waiting_prompts()
        except PromptRefusedError as error:
            self.end = TurnEnd(Ending.HOOK_STOPPED, detail=str(error))
            await self.run.amend(result=None, ending=self.end.ending)
            return
        while True:
            self.agent.calls_left = self.max_turns
            while await self._take_turn() and await self._wait_for_news():
                pass
            if not self.end.succeeded or not await self._wait_for_user():
                return

    async def set_status(self, task: Task, status: str, reason: str) -> str:
        """A main agent's edits are already in the user's files, so for its own tasks the board is only a checklist."""
        if self._view:
            return await super().set_status(task, status, reason)
        board = self.store.board
        completes = status == "completed" and task.status != "completed"
        if completes and (refusal := await self.hooks.refusal_of("TaskCompleted", task)):
            raise ToolError(f"Task {task.id} is not completed. {refusal}")
        if task.status != "in_progress" or task.owner != self.name:
            (task,) = await board.commit(claims.claim, task.id, self.name)
        if status == "completed":
            await board.commit(claims.complete, task)
        elif status == "failed":
            await board.commit(claims.fail, task, reason)
        return f"Task {task.id} is {status}."

    async def _take_up_conversation(self) -> None:
        if self._view:
            await self._view.recover()
            await self._view.reset(await self.repository.tip())
        elif self.me.assignment.isolation == "at_once" or self.run.options.isolated:
            await self.me.amend_assignment(isolation="at_once")
            await self.isolation.enter(self.me.site, self.me.assignment.work)
        if not self.agent.conversation.has_begun:
            await self._begin_afresh()
            return
        await self._reconfigure()
        if self.agent.conversation.mark == FORKED:  # Its prompt came with the conversation.
            addition = await self.hooks.accept_prompt(self.first_prompt) if self.first_prompt else ""
            await self.agent.tell(prompts.forked_into(self.me.site.directory) + addition, "begun")

    async def _reconfigure(self) -> None:
        """Go on with the run's present model, and the prompt and tools that go with its options."""
        self._equip()
        if not self.outside.role:
            await self.agent.reconfigure(self._model, self.system_prompt(self._prompt))

    async def _begin_afresh(self) -> None:
        prompt = self.first_prompt
        addition = await self.hooks.accept_prompt(prompt) if prompt else ""
        if self.me.member.kind == "lead":
            state = await self.store.board.read()
            prompt = prompts.lead_brief(self.run, describe_board(state, _TASKS_SHOWN) if state.tasks else None)
        words = "\n\n".join(filter(None, [self._role.initial_prompt if self._role else None, prompt]))
        await self.begin(self._model, self._prompt, words + addition, typed=self.first_prompt or None)

    def _equip(self) -> None:
        role = self.run.definition(self._role.name) if self._role else None  # It is checked against the present model.
        self.equip([*self._toolset.for_role(role, self._model), *([self._output.tool] if self._output else [])], role)

    @property
    def _model(self) -> str:
        return self.run.options.lead_model or self.run.options.model

    @property
    def _prompt(self) -> str:
        if self.me.member.kind == "main":
            return (self._role and self._role.prompt) or self.run.options.system_prompt or ENGINEER_PROMPT
        return prompts.LEAD_PROMPT if self.me.member.kind == "lead" else prompts.COORDINATOR_PROMPT

    async def _tell_waiting_prompts(self) -> None:
        for prompt_id, prompt in self.run.record.waiting_prompts.items():
            try:
                if prompt_id not in self.agent.conversation.mail_seen:
                    await self.agent.tell(
                        prompt + await self.hooks.accept_prompt(prompt), heard=[prompt_id], prompt=prompt
                    )
            except PromptRefusedError:
                await self.agent.tell("", heard=[prompt_id])  # Or it would fail every later execution too.
                raise
        if self.run.record.waiting_prompts:
            await self.run.amend(waiting_prompts={})

    async def _take_turn(self) -> bool:
        # A lead wakes as often as a large board fails or asks, so it has new calls for as long as work keeps landing.
        landed = (await self.store.board.read()).counts["completed"]
        if self.me.member.kind == "lead" and landed != self._landed:
            self.agent.calls_left, self._landed = self.max_turns, landed
        self.end = await self.turn()
        await self._record_outcome()
        return self.end.succeeded

    async def _wait_for_news(self) -> bool:
        """Returns whether there is a reason for another turn."""

        async def all_rests() -> bool:
            await self.background.commands.wait_for_all()
            await wait_until_quiet(self.run)
            return True

        async def mail_comes() -> bool:
            await self.agent.wait_for_mail()
            return False

        async def task_fails() -> bool:
            await self.store.board.until(lambda state: self._unheard(state, "failed"))
            return False

        await self.me.rest("idle")
        is_quiet = await race(mail_comes, task_fails, all_rests)
        has_news = await self._pass_on_news(is_quiet)
        if is_quiet and has_news:
            await self._count_round()
        if self._rounds > MAX_ROUNDS:
            self.end = TurnEnd(Ending.ENDLESS)
        elif has_news or await self.agent.has_mail() or not is_quiet:
            return True
        elif self._output and not await self._output.is_settled():
            if await self._output.ask_again():
                return True
            self.end = TurnEnd(Ending.STRUCTURED_OUTPUT)
        await self._record_outcome()
        return False

    async def _count_round(self) -> None:
        """Only one in which tasks were added or tried again. Mere talk is bounded by --max-turns."""
        work = sum(1 + task.fence for task in (await self.store.board.read()).tasks.values())
        self._rounds += work != self._work_counted
        self._work_counted = work

    async def _pass_on_news(self, is_quiet: bool) -> bool:
        state = await self.store.board.read()
        landed, failed = self._unheard(state, "completed"), self._unheard(state, "failed")
        news = [prompts.results_report(landed)] if landed else []
        news += [f"Task {task.id} ({task.subject}) failed. {task.error}" for task in failed]
        went_idle = any(isinstance(mail.body, Idle) for mail in await self.store.mailbox.unread(self.name))
        if is_quiet and (news or went_idle):
            news.append(
                prompts.drained(describe_board(state, _TASKS_SHOWN), await self.store.record.read(), self.me.member)
            )
        if self._view and (tip := await self.repository.tip()) != self._view.base:
            await self._view.reset(tip)
            if self.me.member.kind == "lead" and (news or not is_quiet):
                news.append("Your files now show all that has landed. What you read earlier may have changed.")
        if news:
            await self.agent.tell(notice("\n\n".join(news)), heard=[_news_id(task) for task in (*landed, *failed)])
        return bool(news)

    def _unheard(self, state: BoardState, status: str) -> list[Task]:
        """Leaves out what this agent did or merged itself."""
        if not any(count for each, count in state.counts.items() if each == status):
            return []  # The usual case for failures, and it is asked at every change of the board.
        heard = self.agent.conversation.mail_seen
        tasks = (task for task in state.tasks.values() if task.status == status and _news_id(task) not in heard)
        tasks = (task for task in tasks if not (task.already_done or (task.sync and status == "completed")))
        return [task for task in tasks if task.owner != self.name and not (task.origin or "").startswith("merge/")]

    async def _record_outcome(self) -> None:
        status = self.end.error.status if self.end.error else None
        words = self.agent.conversation.last_words or None
        await self.run.amend(result=words, ending=self.end.ending, api_error_status=status)

    async def _wait_for_user(self) -> bool:
        if self._input_closed is None:
            return False
        if self.agent.conversation.replies:
            await self.agent.transcript.append(Settled())
            if not (self._input_closed.is_set() or await self.agent.has_mail()):
                await self.hooks.notify("idle_prompt", f"{self.name} is waiting for your next message")
        await race(self.agent.wait_for_mail, self._input_closed.wait)
        self._rounds = 0
        if self._output:
            self._output.start_over()
        return await self.agent.has_mail()


def _news_id(task: Task) -> str:
    return f"task/{task.id}/{task.fence}"
