"""A teammate: claims a task, works on it in its own worktree, submits it, and repairs it until it lands."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count

import trio

from orchestrate.concurrency import race
from orchestrate.errors import OrchestrateError
from orchestrate.events import TaskFailed, TaskReturned, TaskStarted, TaskSubmitted
from orchestrate.runtime import prompts
from orchestrate.runtime.actor import Actor
from orchestrate.runtime.commands import ProjectCommands
from orchestrate.runtime.roster import Member
from orchestrate.runtime.run import Run
from orchestrate.runtime.salvage import keep_unlanded_work
from orchestrate.runtime.toolsets import worker_tools
from orchestrate.store.files import StoreError
from orchestrate.tasks import claims
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import Task
from orchestrate.text import listing, plural, well_formed
from orchestrate.tools.contract import ToolError
from orchestrate.worktrees.git import GitError
from orchestrate.worktrees.screening import screen


class _TaskFailedError(OrchestrateError):
    pass


class Teammate(Actor):
    def __init__(self, run: Run, member: Member) -> None:
        self.worktree = run.worktree(member.name)
        super().__init__(run, member, worker_tools(run, self), self.worktree)
        self._declared: tuple[str, str] | None = None
        self._idle_calls = run.options.max_turns

    async def work(self) -> None:
        while True:
            await self.rest("idle")
            await race(self.agent.wait_for_mail, self._wait_for_task)
            await self.resume()
            board = self.store.board
            if claimed := await board.commit(claims.claim_next, self.name, assigned_only=not self.member.pooled):
                await self._see_through(claimed[0])
            elif await self.agent.has_mail():
                await self._answer_mail()

    async def set_status(self, task: Task, status: str, reason: str) -> str:
        if not self.task or task.id != self.task.id:
            holds = f"You hold task {self.task.id!r}" if self.task else "You hold no task"
            raise ToolError(
                f"{holds}, so you cannot set {task.id!r} to {status}. Tasks are brought to you one at a time."
            )
        if status == "in_progress":
            return f"Task {task.id} is in progress."
        if status == "failed" and not reason.strip():
            raise ToolError("Give a reason, so that the lead or the user can act on it.")
        self._declared = (status, reason)
        self.agent.wrap_up(replies=0 if status == "failed" else 1)
        if status == "failed":
            return f"Task {task.id} is given up."
        return f"Task {task.id} goes to the merge queue. Reply now with a short account of it, and no tool call."

    async def _wait_for_task(self) -> None:
        only_mine = not self.member.pooled
        await self.store.board.until(
            lambda state: next(claims.claimable(state, self.name, assigned_only=only_mine), None)
        )

    async def _see_through(self, task: Task) -> None:
        """When this returns, the task has landed, failed or been taken away, and no work is stranded."""

        async def lose_claim() -> None:
            await self.store.board.until(lambda state: state.get(task.id).fence != task.fence)
            raise claims.ClaimLostError

        self.task = task
        self.gate.task_commands = [task.verify] if task.verify else []
        self.gate.read_only_because = None
        await self.update_roster()
        await self.run.emit(TaskStarted(task.id, task.subject, self.name))
        try:
            await race(lambda: self._carry_out(task), lose_claim)
        except StoreError:
            raise
        except OrchestrateError as error:
            with trio.CancelScope(shield=True):  # The run may end the moment this task does.
                await self._abandon(task, error)
        self.task = None

    async def _carry_out(self, task: Task) -> None:
        await self.worktree.reset(await self.run.repository.tip())
        if failure := await self._commands.set_up():
            raise _TaskFailedError(failure)
        await self._brief(task)
        conflicts: Sequence[str] = ()
        while (task := await self._attempt(task, conflicts)).status != "completed":
            if task.attempts >= self.run.options.attempts:
                raise _TaskFailedError(f"It did not land in {plural(task.attempts, 'attempt')}. {task.feedback}")
            await self.resume()
            conflicts, setup_failure = (), None
            with suppress(GitError):  # The feedback already says so, if git cannot read the worktree.
                conflicts = await self.worktree.catch_up(await self.run.repository.tip())
                setup_failure = None if conflicts else await self._commands.set_up()
            request = prompts.repair_request(task, self.run.options.attempts, conflicts, setup_failure)
            await self.agent.tell(well_formed(request))

    async def _brief(self, task: Task) -> None:
        state = await self.store.board.read()
        brief = prompts.task_brief(self.run, task, [state.get(blocker) for blocker in task.blocked_by])
        model = self.run.catalogue.resolve(task.model or self.run.options.model)
        self.agent.calls_left = self.run.options.max_turns
        if self.member.pooled or self.agent.conversation.opening.model != model:
            await self._begin(model, brief)
        else:
            self.agent.toolbox.workspace.start_afresh()
            await self.agent.tell(f"{prompts.NEXT_TASK}\n\n{brief}")

    async def _attempt(self, task: Task, conflicts: Sequence[str]) -> Task:
        """Let the model work, submit what it leaves, and return the task once there is a verdict."""
        for reminded in (False, True):
            declared_done = await self._work_on_task()
            commit, problems = await self._snapshot(task, conflicts)
            if problems:
                (task,) = await self.store.board.commit(claims.send_back, task, "\n".join(problems))
                await self.run.emit(TaskReturned(task.id, task.feedback or ""))
                return task
            if commit or declared_done:
                return await self._submit(task, commit or self.worktree.base)
            if not reminded:
                await self.agent.tell(prompts.NO_CHANGES)
        raise _TaskFailedError(f"{self.name} changed nothing. {self._last_words_and_denials()}")

    async def _work_on_task(self) -> bool:
        """Returns whether the model itself declared the task completed."""
        self._declared = None
        end = await self.turn()
        status, reason = self._declared or (None, "")
        if status == "failed":
            raise _TaskFailedError(reason)
        if not status and not end.succeeded:
            raise _TaskFailedError(f"{end.explanation} {self._last_words_and_denials()}".strip())
        return status == "completed"

    async def _snapshot(self, task: Task, conflicts: Sequence[str]) -> tuple[str | None, list[str]]:
        try:
            commit = await self.worktree.snapshot(task.subject)
            return commit, await screen(self.worktree, commit, conflicts)
        except GitError as error:
            return None, [f"Your worktree could not be committed. {error}"]

    async def _submit(self, task: Task, commit: str) -> Task:
        def verdict(state: BoardState) -> Task | None:
            return current if (current := state.get(task.id)).status != "landing" else None

        result = "\n\n".join(filter(None, [self._declared and self._declared[1], self.agent.conversation.last_words]))
        (submitted,) = await self.store.board.commit(claims.submit, task, commit, result or None)
        await self.run.emit(TaskSubmitted(task.id, submitted.attempts))
        await self.rest("waiting")
        judged = await self.store.board.until(verdict)
        if judged.fence != task.fence:
            raise claims.ClaimLostError
        return judged

    async def _abandon(self, task: Task, error: OrchestrateError) -> None:
        """The work is made safe first: once the task has failed, the run is free to end."""
        await self.close_turn(cut_short=True)
        reason = well_formed(str(error))
        with suppress(OrchestrateError):
            if commit := await keep_unlanded_work(self.run, self.worktree, task):
                await self.run.repository.mark_safe(commit)
        if self.worktree.path.is_symlink() or await self.worktree.holds_unlanded_work():
            await self.run.warn(
                f"Not all of the work on task {task.id} could be put on a branch. See {self.worktree.path}"
            )
            self._take_new_worktree()
        with suppress(claims.ClaimLostError):
            await self.store.board.commit(claims.fail, task, reason)
            await self.run.emit(TaskFailed(task.id, reason))

    def _take_new_worktree(self) -> None:
        names = (f"{self.name}+{number}" for number in count(2))
        self.worktree = self.run.worktree(next(name for name in names if not (self.store.worktrees / name).exists()))
        self.move_to(self.worktree)

    async def _answer_mail(self) -> None:
        self.gate.read_only_because = prompts.NO_TASK
        if not self._idle_calls:  # Two idle teammates could chat for ever.
            await self._turn_mail_away()
            return
        if self.agent.conversation.has_begun:
            await self.agent.tell(prompts.BETWEEN_TASKS)
        else:
            await self.worktree.reset(await self.run.repository.tip())
            await self._begin(self.run.options.model, prompts.BETWEEN_TASKS)
        self.agent.calls_left = self._idle_calls
        await self.turn()
        self._idle_calls = self.agent.calls_left

    async def _turn_mail_away(self) -> None:
        """Mail keeps until the next task. Meanwhile the teammate shows as stopped, so nobody waits for an answer."""
        await self.rest("stopped")
        await self._wait_for_task()

    async def _begin(self, model: str, first_words: str) -> None:
        await self.begin(model, self.run.options.system_prompt or prompts.TEAMMATE_PROMPT, first_words)

    @property
    def _commands(self) -> ProjectCommands:
        return ProjectCommands(self.run, self.name, self.worktree, self.agent.toolbox.workspace.environment)

    def _last_words_and_denials(self) -> str:
        conversation = self.agent.conversation
        denied = dict.fromkeys(call.name for call in conversation.denied)
        words = f"Its last words: {conversation.last_words}" if conversation.last_words else ""
        return words + (f"\nIt was denied permission for: {listing(denied)}. See --allow." if denied else "")
