"""A teammate: claims a task, works on it in its own worktree, submits it, and repairs it until it lands.

`work` claims, `_carry_out` repeats attempts, `preparation.py` starts each and `attempt.py` submits it.
One of the `runners` does the work itself.
"""

from contextlib import suppress
from itertools import count

import trio

from orchestrate.agents.turn import Ending
from orchestrate.concurrency import race
from orchestrate.config.names import RUNTIME
from orchestrate.config.validation import check_may_stay
from orchestrate.errors import OrchestrateError
from orchestrate.events import TaskFailed, TaskStarted
from orchestrate.mailbox.mail import Idle, Notice
from orchestrate.runs import marks
from orchestrate.runs.assignment import Assignment, Declaration, Site
from orchestrate.runs.limits import Limits
from orchestrate.runs.roster import Member
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.execution.programs import role_for, uses_model
from orchestrate.runtime.landing.gates.gate import TaskFailedError
from orchestrate.runtime.landing.salvage import drop_branch_of, drop_copy_of_work, keep_unlanded_work
from orchestrate.runtime.landing.submission import verdict_on
from orchestrate.runtime.roles.attempt import OutOfTurnsError, TaskAttempt, declaration_of
from orchestrate.runtime.roles.preparation import Preparation
from orchestrate.runtime.roles.runners.model import ModelRunner
from orchestrate.runtime.roles.runners.outside import OutsideRunner
from orchestrate.runtime.roles.runners.program import ProgramRunner
from orchestrate.runtime.roles.runners.runner import Handover, Runner
from orchestrate.store.files import StoreError
from orchestrate.tasks import claims
from orchestrate.tasks.task import Task, TaskSpec
from orchestrate.text import plural, well_formed
from orchestrate.tools.contract import ToolError
from orchestrate.worktrees.git import GitError

_QUICK_LANDING_SECONDS = 2.0


class Teammate(Actor):
    def __init__(self, execution: Execution, member: Member, assignment: Assignment) -> None:
        self.worktree = execution.repository.worktree(member.worktree_name)
        super().__init__(execution, member, assignment, Site(str(self.worktree.path), self.worktree.path.name))
        self.workplace.own(self.worktree)
        self._take_runner(None)
        self._calls_without_task = self.max_turns  # Or two idle teammates could chat for ever.
        self._has_no_calls_left = False

    async def work(self) -> None:
        await self.recover()
        while not (self._has_no_calls_left or self._is_pausing):
            await self.hooks.going_idle()
            await self.me.rest("idle")
            await race(self.agent.wait_for_mail, self._wait_for_task)
            await self.me.resume()
            if claimed := await self.store.board.claim_next(self.name, self.me.member.may_take):
                await self.work_on(claimed)
            elif await self.agent.has_mail():
                await self._answer_mail()

    async def recover(self) -> None:
        """Go on with whatever this teammate was doing before it was stopped or crashed."""
        await self.worktree.recover()
        if self.sync.is_new_here:
            await self.hooks.made_worktree(self.worktree.path)
        if self.me.assignment.work and self.worktree.exists:  # A stop left a copy of it.
            await drop_branch_of(self.repository, self.me.assignment.work)
            await self.me.amend_assignment(work=None)
        state, mark = await self.store.board.read(), self.agent.conversation.mark
        held = state.held_by(self.name)
        if last := marks.taken_away(mark, state, held):
            await self._set_work_aside(last)
            await self.agent.tell(prompts.task_is_over(last), marks.ABANDONED)
        if held:
            await drop_copy_of_work(self.repository, self.worktree, held)
            await self._hold(held)
            await self.work_on(held, Handover() if self.has_given_up else None)
        elif marks.owes_free_turn(self.agent.conversation, self.me.assignment):
            await self._work_without_task()

    async def work_on(self, task: Task, ended: Handover | None = None) -> None:
        """When this returns, the task has landed, failed or been taken away, and no work is stranded."""

        async def lose_claim() -> None:
            await self.store.board.until(lambda state: state.get(task.id).fence != task.fence)
            raise claims.ClaimLostError

        await self._hold(task)
        try:
            await race(lambda: self._carry_out(task, ended), lose_claim)
        except StoreError:
            raise
        except OutOfTurnsError:
            await self._pause(task)
            return
        except OrchestrateError as error:
            await self.outside.stop()
            await self.background.stop(f"The task of its parent, {self.name}, has ended.")
            with trio.CancelScope(shield=True):  # Half of this would leave work on a branch that no task names.
                await self._abandon(task, error)
        await self.outside.stop()
        self.me.hold(None)

    async def _carry_out(self, task: Task, ended: Handover | None) -> None:
        """Each step follows from the board and the conversation's mark, so an interrupted task goes on where it was."""
        role = self._take_runner(task).role
        check_may_stay(role if self.run.has_users_files else None)
        self.agent.calls_left = self.max_turns
        while task.status != "completed":
            if task.status == "landing":
                task = await self._verdict(task)
                continue
            if task.attempts >= self.run.options.attempts:
                raise TaskFailedError(f"It did not land in {plural(task.attempts, 'attempt')}. {task.feedback}")
            await self.me.resume()
            ended = await self._preparation.bring_up_to_date(task) or ended
            task, ended = await TaskAttempt(self, self._runner, self.worktree, task).make(ended), None

    async def _verdict(self, task: Task) -> Task:
        """Through a quick landing it keeps its place. A lesser task would take it just before a dependent is ready."""
        judged = None
        if not (self.run.own_commands or task.verify):
            with trio.move_on_after(_QUICK_LANDING_SECONDS):
                judged = await verdict_on(self.store.board, task)
        if not judged:
            await self.me.rest("waiting")
            judged = await verdict_on(self.store.board, task)
        if judged.fence != task.fence:
            raise claims.ClaimLostError
        return judged

    async def _abandon(self, task: Task, error: OrchestrateError) -> None:
        """The work is made safe first: once the task has failed, the run is free to end."""
        await self._set_work_aside(task)
        reason = well_formed(str(error))
        with suppress(claims.ClaimLostError):
            await self.store.board.commit(claims.fail, task, reason)
            await self.store.emit(TaskFailed(task.id, reason))
        if self.agent.conversation.has_begun:  # Or the next mail would set it going on the same work again.
            await self.agent.tell(prompts.task_is_over(task), marks.ABANDONED)

    async def _pause(self, task: Task | None) -> None:
        """The claim, the conversation and the worktree all wait for a later execution."""
        await self.background.stop(f"Its parent, {self.name}, has used up its model calls.")
        if task:
            with suppress(GitError):
                await keep_unlanded_work(self.repository, self.worktree, task)
        if leader := next((each for each in (await self.store.roster.read()).members.values() if each.is_leader), None):
            mail_id = f"paused/{self.name}/{self.agent.conversation.replies}"
            await self.store.post(
                RUNTIME, leader.name, mail_id, Notice(prompts.paused(self.name, task, self.max_turns))
            )
        what = f"Task {task.id}" if task else self.name
        await self.store.warn(f"{what} is paused after {plural(self.max_turns, 'model call')} (--max-turns).")
        self._is_pausing = True

    async def _set_work_aside(self, task: Task) -> None:
        await self.agent.calls.give_up()
        await self.close_turn(cut_short=True)
        with suppress(OrchestrateError):
            if commit := await keep_unlanded_work(self.repository, self.worktree, task):
                await self.repository.private.mark_safe(commit)
        if self.worktree.path.is_symlink() or await self.worktree.holds_unlanded_work():
            where = self.run.locate(self.worktree.path)
            await self.store.warn(f"Not all of the work on task {task.id} is on a branch. See {where}")
            self.run.keep_folder()
            self._take_new_worktree()
            await self.me.update_roster()
        await self.sync.save()

    def _take_new_worktree(self) -> None:
        names = (f"{self.name}+{number}" for number in count(2))
        name = next(name for name in names if not (self.store.worktrees / name).exists())
        self.worktree = self.repository.worktree(name)
        self.workplace.own(self.worktree)
        self.workplace.move_to(Site(str(self.worktree.path), name))

    async def set_status(self, task: Task, status: str, reason: str) -> str:
        if self.me.task is None and status != "failed":
            await self._claim_by_hand(task)
        if not self.me.task or task.id != self.me.task.id:
            holds = f"You hold task {self.me.task.id!r}" if self.me.task else "You hold no task"
            raise ToolError(f"{holds}, so you cannot set {task.id!r} to {status}.")
        if status == "in_progress":
            return f"Task {task.id} is yours, and in progress."
        if status == "failed" and not reason.strip():
            raise ToolError("Give a reason, so that the lead or the user can act on it.")
        declared = Declaration(marks.attempt_at(self.me.task), status, reason)
        await self.me.amend_assignment(declared=declared)
        self.agent.wrap_up(replies=0 if status == "failed" else 1)
        if status == "failed":
            return f"Task {task.id} is given up."
        return f"Task {task.id} goes to the merge queue. Reply now with a short account of it, and no tool call."

    @property
    def has_given_up(self) -> bool:
        return (declared := declaration_of(self.me)) is not None and declared.status == "failed"

    async def _claim_by_hand(self, task: Task) -> None:
        if task.status == "pending" and not task.assignee and not self.me.member.may_take(task):
            raise ToolError(f"Task {task.id!r} is not for an agent with your role and tools.")
        (claimed,) = await self.store.board.commit(claims.claim, task.id, self.name)
        await self._hold(claimed)
        await self._preparation.adopt(claimed)

    async def _hold(self, task: Task) -> None:
        if self.me.task is None:
            self.me.hold(task)
            await self.me.update_roster()
            await self.store.emit(TaskStarted(task.id, task.subject, self.name))

    async def _wait_for_task(self) -> None:
        await self.store.board.until(lambda state: any(map(self.me.member.may_take, state.ready())))

    async def _answer_mail(self) -> None:
        has_agent = isinstance(self.runner_for(None), OutsideRunner)
        if has_agent or uses_model(self.run, (await self.store.board.read()).tasks.values()):
            await self._work_without_task()
            return
        unread = [mail for mail in await self.store.mailbox.unread(self.name) if not mail.is_control]
        await self.store.warn(f"{self.name} is between tasks, and this run has no model to read its mail.")
        await self.store.mailbox.acknowledge(self.name, [mail.id for mail in unread])

    async def _work_without_task(self) -> None:
        """A turn on its first prompt or on mail. Whatever it changes becomes a task, and lands like any other."""
        await self.me.resume()
        conversation = self.agent.conversation
        await self._prepare_free_turn()
        if self.me.member.can_edit and (failure := await self.workplace.set_up()):
            await self.me.tell_later(failure)
        self.agent.calls_left = self._calls_without_task
        try:
            handover = await self._runner.work()
        except TaskFailedError as error:
            handover = Handover(fault=str(error))
            await self.close_turn(cut_short=True)
        end = handover.end
        if self.me.task is None:
            if self.is_out_of_turns(end):
                await self._pause(None)
                return
            self._calls_without_task, self._has_no_calls_left = self.agent.calls_left, end.ending is Ending.MAX_TURNS
        if self.me.task is None and await self.worktree.holds_unlanded_work(even_if_safe=True):
            subject = self.me.assignment.description or f"Changes by {self.name}"
            spec, origin = TaskSpec(subject=subject, assignee=self.name), f"{self.name}/{conversation.mark}"
            task = await Limits(self.store, self.run.options).add_task(self.name, spec, origin)
            await self._claim_by_hand(task)
        if self.me.task:
            await self.work_on(self.me.task, handover)
            return
        if self.me.member.parent:
            words = handover.fault or (conversation.last_words if end.succeeded else end.explanation)
            await self.store.post(
                self.name, self.me.member.parent, f"idle/{self.name}/{conversation.replies}", Idle(words)
            )
        await self.agent.tell("", marks.IDLE)

    async def _prepare_free_turn(self) -> None:
        conversation = self.agent.conversation
        if not self._runner.makes_tool_calls:  # It was the last task that called for a program.
            self._take_runner(None)
        if not (conversation.mark.startswith(marks.FREE) and self.worktree.exists):
            await self._preparation.start_from_tip()
            mark = f"{marks.FREE} {conversation.replies}"
            if self._runner.can_go_on and not (self.me.member.pooled and conversation.mark == marks.ABANDONED):
                await self.agent.tell(prompts.BETWEEN_TASKS, mark)
            else:
                welcome = (
                    prompts.BETWEEN_TASKS
                    if conversation.has_begun
                    else prompts.joining_team(self.me.member, self.me.assignment)
                )
                if self.me.member.can_edit:  # What it changes now lands too.
                    welcome = f"{await self.workplace.commit_guidance()}\n\n{welcome}"
                await self._take_runner(None).begin(welcome, mark)

    @property
    def _preparation(self) -> Preparation:
        return Preparation(self, self._runner, self.worktree)

    def runner_for(self, task: Task | None) -> Runner:
        """A teammate with no role of its own takes the one that its task asks for."""
        role = self.run.definition(self.me.member.role) if self.me.member.role else role_for(self.run, task)
        if role and role.protocol:
            return OutsideRunner(self, role, task)
        return ProgramRunner(self, role, task) if role and role.command else ModelRunner(self, role, task)

    def _take_runner(self, task: Task | None) -> Runner:
        self._runner = self.runner_for(task)
        self._runner.equip()
        return self._runner
