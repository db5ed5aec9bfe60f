"""Gets a teammate ready for an attempt: moves its worktree to the tip, and tells its runner what to do."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from orchestrate.agents.conversation import Conversation
from orchestrate.runs import marks
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.landing.gates.gate import TaskFailedError
from orchestrate.runtime.landing.own_check import try_own_check
from orchestrate.runtime.prompts.team import about_team
from orchestrate.runtime.roles.runners.runner import Handover, Runner
from orchestrate.tasks.task import Task
from orchestrate.text import well_formed
from orchestrate.worktrees.git import GitError
from orchestrate.worktrees.merge.queue import CONFLICTS
from orchestrate.worktrees.merge.rewriting import last_landed
from orchestrate.worktrees.workdir.worktree import Worktree


@dataclass(frozen=True)
class Preparation:
    actor: Actor
    runner: Runner
    worktree: Worktree

    async def bring_up_to_date(self, task: Task) -> Handover | None:
        """Returns a handover if that has left the runner nothing to do."""
        self.actor.me.hold(task)
        mark, was_unpacked = self.actor.agent.conversation.mark, self.actor.sync.take_unpacked()
        if self.worktree.exists and mark.startswith(marks.FREE):
            await self.adopt(task)
        elif not (self.worktree.exists and marks.is_about(mark, task)):
            await self._brief(task)
        else:  # A later execution may have other options.
            await self.runner.reconfigure()
            if mark != marks.attempt_at(task):
                return await self._ask_for_repair(task)
            if was_unpacked and (failure := await self.actor.workplace.set_up()):
                await self.actor.me.tell_later(failure)
        return None

    async def _brief(self, task: Task) -> None:
        await self.start_from_tip()
        if not (failure := await self.actor.workplace.set_up()) and task.verify not in (
            None,
            self.actor.run.options.verify,
        ):
            await try_own_check(self.actor.workplace.project_commands(), task)
            await self.start_from_tip()
            failure = await self.actor.workplace.set_up()
        if failure:
            await self.actor.run.hand_over(failure)  # The same files were set up for the merge queue.
            raise TaskFailedError(failure)
        state, earlier_work = await self.actor.store.board.read(), await self._take_up_earlier_work(task)
        blockers = [state.get(blocker) for blocker in task.blocked_by]
        team = about_team(task, state, (await self.actor.store.team_notes.read()).notes)
        parts = [prompts.task_brief(self.actor.run, task, blockers, earlier_work), team]
        brief = "\n\n".join(filter(None, [*parts, await self.actor.workplace.commit_guidance(), self.runner.closing]))
        if past := await self._authors_conversation(task):
            await self.actor.agent.take_over(
                past, task.id, prompts.redo_request(task, self.worktree.path, earlier_work)
            )
            await self.runner.reconfigure()
            await self.actor.agent.tell(self.actor.with_mode(task.redos[-1].feedback), marks.attempt_at(task))
        elif self.actor.me.member.pooled or not self.runner.can_go_on:
            has_changes = earlier_work or self.actor.run.options.setup or self.actor.hooks.has("WorktreeCreate")
            with self.actor.workplace.known_to_be_clean(not has_changes):
                await self.runner.begin(brief, marks.attempt_at(task))
        else:
            self.actor.agent.toolbox.workspace.start_afresh()
            await self.runner.reconfigure()
            await self.actor.agent.tell(f"{prompts.NEXT_TASK}\n\n{self.actor.with_mode(brief)}", marks.attempt_at(task))

    async def _authors_conversation(self, task: Task) -> Conversation | None:
        """The one in which a reopened task was done, unless this teammate has never left it."""
        author = task.redos[-1].author if task.redos and task.commits else None
        if not (author and self.runner.makes_tool_calls) or (
            author == self.actor.name and not self.actor.me.member.pooled
        ):
            return None
        return marks.conversation_about(task, (await self.actor.store.transcript(author).read())[0])

    async def _take_up_earlier_work(self, task: Task) -> str | None:
        """Returns what to tell the model of it, if the task has any."""
        conflicts = None
        if work := await self.actor.repository.kept_work_of(task):
            try:
                since = await last_landed(self.worktree.git, work, self.actor.store.id)
                async with self._moving_for(task) as upstream:
                    conflicts = await self.worktree.take_up(work, self.worktree.base, upstream=upstream, since=since)
            except GitError as error:
                await self.actor.store.warn(f"Task {task.id} starts without the work on {task.branch}. {error}")
                await self.start_from_tip()
        if conflicts is None and not task.sync:
            return None
        if conflicts is None:
            conflicts = await self._catch_up(task)
        conflicts = await self.actor.workplace.relocking(self.worktree).after_catching_up(conflicts)
        details = await self.actor.workplace.describe_conflicts(conflicts)
        return well_formed(
            prompts.earlier_work(task, conflicts, details, None if conflicts else await self.actor.workplace.set_up())
        )

    async def adopt(self, task: Task) -> None:
        """What the worktree holds from a turn with no task becomes the start of this one."""
        await self._catch_up(task)
        await self.actor.agent.tell("", marks.attempt_at(task))

    async def _catch_up(self, task: Task, occasion: str | None = None) -> Sequence[str]:
        async with self._moving_for(task) as upstream:
            return await self.worktree.catch_up(await self.actor.repository.tip(), occasion, upstream=upstream)

    @asynccontextmanager
    async def _moving_for(self, task: Task) -> AsyncIterator[str | None]:
        """Gives the commit that a sync merges. Such a task's base is no tip, so other machines have to be sent it."""
        async with self.actor.sync.moving():
            if task.sync:
                await self.actor.repository.fetch(task.sync.commit)
            yield task.sync.commit if task.sync else None
            if task.sync:
                await self.actor.repository.share(self.worktree.base, f"kept/sync-{self.worktree.base[:12]}")

    async def start_from_tip(self) -> None:
        is_new = not self.worktree.exists
        async with self.actor.sync.moving():
            await self.worktree.reset(await self.actor.repository.tip())
        if is_new:
            await self.actor.hooks.made_worktree(self.worktree.path)

    async def _ask_for_repair(self, task: Task) -> Handover | None:
        conflicts: Sequence[str] = ()
        setup_failure = None
        with suppress(GitError):  # The feedback already says so, if git cannot read the worktree.
            await self.actor.sync.save()  # The agent's own side of a conflict travels as this snapshot.
            found = await self._catch_up(task, marks.attempt_at(task))
            conflicts = await self.actor.workplace.relocking(self.worktree).after_catching_up(found)
            setup_failure = None if conflicts else await self.actor.workplace.set_up()
            if found and not (conflicts or setup_failure) and (task.feedback or "").startswith(CONFLICTS):
                await self.actor.agent.tell(well_formed(prompts.locked_again(found)), marks.attempt_at(task))
                return Handover()
        details = await self.actor.workplace.describe_conflicts(conflicts)
        request = prompts.repair_request(task, self.actor.run.options.attempts, conflicts, details, setup_failure)
        await self.actor.agent.tell(well_formed(request), marks.attempt_at(task))
        return None
