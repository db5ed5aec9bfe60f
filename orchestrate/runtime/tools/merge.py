"""The `Merge` tool. It brings a subagent's or a team's work into the caller's files, or onto the run's branch."""

from dataclasses import dataclass

from orchestrate.config.names import LEAD
from orchestrate.config.options import Options
from orchestrate.errors import OrchestrateError
from orchestrate.policy.gate import Gate
from orchestrate.runs.assignment import Work
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.actor.own_worktree import Isolation
from orchestrate.runtime.hooks.agent import AgentHooks
from orchestrate.runtime.landing.gates.gate import Submission
from orchestrate.runtime.landing.submission import SavedChanges, enqueue, findings_in, merge_tasks, verdict_on
from orchestrate.runtime.tools.oversight import OversightTools
from orchestrate.tasks import claims, planning
from orchestrate.tasks.task import HELD, Task, TaskSpec
from orchestrate.text import listing, packaged_text, plural, well_formed
from orchestrate.tools.contract import AgentKind, AnyTool, Arguments, Call, Tool, ToolError, touches_nothing
from orchestrate.worktrees.git import Merge, changes


class MergeArguments(Arguments):
    agent: str


@dataclass(frozen=True)
class MergeTools:
    run: Run
    store: RunStore
    repository: RunRepository
    me: Membership
    gate: Gate
    hooks: AgentHooks
    isolation: Isolation
    oversight: OversightTools

    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                name="Merge",
                offered_to=who_delegates(self.run.options),
                description=packaged_text(__package__, "merge.md"),
                arguments=MergeArguments,
                run=self._merge,
                access=touches_nothing,  # Which files it writes is known only once it runs, and the gate is asked then.
                summary=lambda arguments: arguments.agent,
                delegates=self.me.site.is_view,  # Side by side, so that the queue checks them as one batch.
                replayable=self.me.site.is_view,
            )
        ]

    async def merge_unasked(self, name: str, work: Work, call: Call) -> str | None:
        """Merge a foreground child's work if that is clean. Returns what to say of it, or None if it was left."""
        try:
            merged = await self.isolation.merge(call.id, work, only_if_clean=True)
        except OrchestrateError as error:
            return f"Merging its changes failed: {error}"
        if not merged.clean:
            return f"Its changes conflict with your files in {listing(merged.conflicts)}, so they were not merged."
        await self.isolation.forget_merged_work(name, work)
        return _describe(merged, work)

    async def _merge(self, arguments: MergeArguments, call: Call) -> str:
        record = await self.store.record.read()
        if self.me.member.kind == "main" and arguments.agent in record.teams:
            return await self._merge_team(call)
        child = self.oversight.own_child(await self.store.roster.read(), arguments.agent)
        if not (child.is_child or child.has_left):
            raise ToolError(f"{child.name} is a teammate. Its work lands by itself, through the merge queue.")
        if not child.is_gone:
            await self._let_it_leave(child.name)
        assignment = await self.store.assignment(child.name).read()
        if not (work := assignment.work):
            return f"{child.name} has no changes that are not merged."
        if not self.me.site.is_view:
            outcome = _describe(await self.isolation.merge(call.id, work, only_if_clean=False), work)
            await self.isolation.forget_merged_work(child.name, work)
            return outcome
        if not record.branch:
            raise ToolError("This is a dry run, so nothing can land.")
        words = assignment.reports[-1].text if assignment.reports else ""
        task = await self._land(child.name, work, assignment.description or f"Work of {child.name}", words)
        if task.status != "completed":
            attempts = self.run.options.attempts
            advice = (
                "Send it this with SendMessage. It goes on with the latest code merged in; Merge again when it reports."
                if task.attempts < attempts and child.is_child
                else f"That was attempt {task.attempts} of {attempts}, and there will be no other."
            )
            raise ToolError(
                f"The work of {child.name} did not land. {task.error}\n\n{advice} To give this work up, or to have "
                f"another agent redo it, call TaskStop on {child.name}. Until then it counts as a failure."
            )
        await self.isolation.forget_merged_work(child.name, work)
        commit = f" as {task.commit[:8]}" if task.commit else ""
        unverified = "unverified, since it changed the check" if task.changed_check else "with no check"
        return f"Landed on {record.branch}{commit}, {'verified' if task.verified else unverified}."

    async def _land(self, name: str, work: Work, subject: str, result: str) -> Task:
        """Send `work` through the merge queue, as a task named after its author. Returns the task with its verdict."""
        board = self.store.board
        state = await board.read()
        earlier = merge_tasks(state, name)
        if earlier and earlier[-1].status == "completed" and earlier[-1].submission == work.commit:
            return earlier[-1]  # This is the same call again, after a crash.
        changes = SavedChanges(work, self.store.worktrees / LEAD)
        if findings := await findings_in(Submission(changes, self.me.name, self.gate, self.hooks, self.run.policy)):
            raise ToolError(f"The work of {name} cannot land. Ask it to fix this:\n{listing(findings)}")
        if earlier and earlier[-1].status != "completed":
            task = earlier[-1]
        else:
            task_id = next(
                each for n in range(len(state.tasks) + 1) if not state.was_used(each := f"{name}.{n}" if n else name)
            )
            spec = TaskSpec(id=task_id, subject=subject, assignee=name)
            (task,) = await board.commit(
                planning.add, [spec], creator=self.me.name, origin=f"merge/{name}/{len(earlier)}"
            )
        if task.status not in HELD:  # If it is, this is the same call again, after a crash.
            if task.attempts >= self.run.options.attempts:
                return task
            task = await enqueue(board, task, name, work.commit, result)
        async with self.me.waiting():
            task = await verdict_on(board, task)
        if task.status == "in_progress":
            (task,) = await board.commit(claims.fail, task, task.feedback or "")
        return task

    async def _let_it_leave(self, name: str) -> None:
        """A child's report arrives a moment before it leaves the roster."""
        assignment = await self.store.assignment(name).read()
        if not assignment.has_reported or any(mail.wakes_model for mail in await self.store.mailbox.unread(name)):
            raise ToolError(f"{name} is still working. Wait for its notice, or stop it with TaskStop.")
        async with self.me.waiting():
            await self.store.roster.until(lambda roster: roster.members[name].is_gone)

    async def _merge_team(self, call: Call) -> str:
        repository = await self.repository.open()
        record, tip = await self.store.record.read(), await self.repository.tip()
        base = record.merged_tip or record.base
        assert base
        files = tuple(well_formed(change.path) for change in await changes(repository.git, base, tip))
        if not files:
            return "The team has landed nothing that is not merged."
        work = Work(base=base, commit=tip, files=files)
        merged = await self.isolation.merge(call.id, work, only_if_clean=False)
        await self.run.amend(merged_tip=tip)
        return _describe(merged, work)


def _describe(merged: Merge, work: Work) -> str:
    text = f"Merged changes to {plural(len(work.files), 'file')} into your files: {listing(work.files, 30)}."
    if merged.clean:
        return text
    return (
        f"{text}\nThere are conflicts to resolve in {listing(merged.conflicts, 30)}. The upper part of each is yours."
        f"{prompts.how_to_lock(merged.conflicts)}"
    )


def who_delegates(options: Options) -> tuple[AgentKind, ...]:
    """A coordinator's subagents start no agents of their own."""
    kinds: tuple[AgentKind, ...] = ("main", "lead", "coordinator", "teammate")
    return kinds if options.coordinator else (*kinds, "subagent")
