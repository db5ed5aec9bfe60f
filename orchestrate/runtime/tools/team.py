"""The tools with which a main agent starts and ends a team."""

from dataclasses import dataclass

from orchestrate.policy.access import HasEffects
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.roster import Member
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.landing import base
from orchestrate.runtime.tools.oversight import OversightTools
from orchestrate.text import check_agent_name, listing, packaged_text, well_formed
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing
from orchestrate.worktrees.git import changes
from orchestrate.worktrees.repository import Repository


class TeamArguments(Arguments):
    team_name: str


def require_main(member: Member) -> None:
    """A fork is offered these tools only because its request must match its parent's."""
    if member.kind != "main":
        raise ToolError("Only the main agent can do that.")


@dataclass(frozen=True)
class TeamTools:
    run: Run
    store: RunStore
    repository: RunRepository
    me: Membership
    oversight: OversightTools

    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                name="TeamCreate",
                offered_to=("main",),
                description=packaged_text(__package__, "team_create.md"),
                arguments=TeamArguments,
                run=self._create,
                access=lambda *_: [HasEffects()],  # It runs --setup and --verify.
                summary=lambda arguments: arguments.team_name,
                replayable=True,
            ),
            Tool(
                name="TeamDelete",
                offered_to=("main",),
                description=packaged_text(__package__, "team_delete.md"),
                arguments=Arguments,
                run=self._delete,
                access=touches_nothing,
                summary=lambda _: "",
                replayable=True,
            ),
        ]

    async def _create(self, arguments: TeamArguments, _call: Call) -> str:
        require_main(self.me.member)
        run, name = self.run, check_agent_name(arguments.team_name)
        record = await self.store.record.read()
        if record.team not in (None, name):
            raise ToolError(f"You already lead the team {record.team}. Use it, or end it with TeamDelete.")
        if self.me.site.worktree:
            raise ToolError("A team starts from the user's files. Leave your worktree with ExitWorktree first.")
        await base.open_branch(run, self.repository, include_dirty=True)
        await base.check_base(run, self.repository)
        await run.amend(team=name, teams=tuple(dict.fromkeys((*record.teams, name))))
        ready = f"Team {name} is ready. It lands work on {run.record.branch}; Merge(agent={name!r}) brings you that."
        snapshot = await self.repository.snapshot_checkout()
        if snapshot.left_out:
            left_out = listing(snapshot.left_out, 30)
            ready += f" These look like keys or are huge, so teammates lack the changes to: {left_out}."
        return ready + (await _how_branch_differs(self.repository.private, snapshot.commit) if record.base else "")

    async def _delete(self, _arguments: Arguments, _call: Call) -> str:
        require_main(self.me.member)
        store, record = self.store, await self.store.record.read()
        if not record.team:
            raise ToolError("There is no team.")
        members = (await store.roster.read()).members.values()
        teammates = [member.name for member in members if member.kind == "teammate" and not member.has_left]
        kept = await self.oversight.stop_teammates(teammates, prompts.TEAM_DELETED)
        await self.run.amend(team=None)
        tasks = (await store.board.read()).tasks.values()
        left = [
            f"{task.id}{f' (kept on {task.branch})' if task.branch else ''}"
            for task in tasks
            if task.status in ("pending", "failed")
        ]
        stopped, unfinished = listing(teammates) or "nobody", listing(left) or "none"
        return f"Team {record.team} has ended. Stopped: {stopped}. Unfinished tasks: {unfinished}. {kept}".strip()


async def _how_branch_differs(repository: Repository, snapshot: str) -> str:
    """A run has one branch, however many teams it has."""
    differences = await changes(repository.git, await repository.tip(), snapshot)
    if not (paths := [well_formed(change.path) for change in differences]):
        return ""
    return (
        " That branch goes on from your earlier TeamCreate, not from your present files. "
        f"Teammates will not see your version of: {listing(paths, 30)}."
    )
