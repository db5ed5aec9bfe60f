"""The tools with which a main agent enters a worktree and leaves it."""

from dataclasses import dataclass

from orchestrate.policy.access import HasEffects
from orchestrate.runs.record import RunRecord
from orchestrate.runs.store import RunStore
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.background import BackgroundWork
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.actor.own_worktree import Isolation
from orchestrate.runtime.tools.merge import MergeTools
from orchestrate.runtime.tools.team import require_main
from orchestrate.text import packaged_text
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing


class ExitArguments(Arguments):
    merge: bool = False


@dataclass(frozen=True)
class WorktreeTools:
    record: RunRecord
    store: RunStore
    me: Membership
    background: BackgroundWork
    isolation: Isolation
    merging: MergeTools

    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                name="EnterWorktree",
                offered_to=("main",),
                description=packaged_text(__package__, "enter_worktree.md"),
                arguments=Arguments,
                run=self._enter,
                access=lambda *_: [HasEffects()],  # It runs --setup.
                summary=lambda _: "",
            ),
            Tool(
                name="ExitWorktree",
                offered_to=("main",),
                description=packaged_text(__package__, "exit_worktree.md"),
                arguments=ExitArguments,
                run=self._exit,
                access=touches_nothing,
                summary=lambda _: "",
            ),
        ]

    async def _enter(self, _arguments: Arguments, _call: Call) -> str:
        require_main(self.me.member)
        if self.me.site.worktree:
            raise ToolError(f"You are already in a worktree, {self.me.site.directory}.")
        assignment = await self.store.assignment(self.me.name).read()
        if assignment.work and assignment.work.branch:
            await self.store.warn(f"The work of an earlier worktree stays unmerged, on {assignment.work.branch}")
            earlier = (*assignment.earlier_branches, assignment.work.branch)
            await self.store.amend_assignment(self.me.name, work=None, earlier_branches=earlier)
        await self.isolation.enter(self.me.site, None)
        await self.store.amend_assignment(self.me.name, isolation="at_once")
        return f"You now work in {self.me.site.directory}, a copy of the user's present files."

    async def _exit(self, arguments: ExitArguments, call: Call) -> str:
        require_main(self.me.member)
        if not self.me.site.worktree:
            raise ToolError("You are not in a worktree.")
        if self.record.options.isolated:
            raise ToolError(
                "The user asked for this job to stay in its worktree. Your changes go on a branch when you end."
            )
        if await self.background.is_running():
            raise ToolError("Background work still uses this worktree. Wait for it, or stop it with TaskStop.")
        assignment = await self.isolation.leave(self.record.directory)
        work = assignment.work
        kept = f"Your changes are on the branch {work.branch}." if work else "You had changed nothing."
        merged = await self.merging.merge_unasked(self.me.name, work, call) if work and arguments.merge else ""
        return " ".join(
            filter(
                None,
                [f"You are back in {self.me.site.directory}.", kept, merged, prompts.ignored_files_kept(assignment)],
            )
        )
