from functools import partial

from orchestrate.policy.access import HasEffects
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.landing import base
from orchestrate.runtime.tools.oversight import stop_teammates
from orchestrate.text import check_agent_name, listing, packaged_text, well_formed
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing
from orchestrate.worktrees.git import changes
from orchestrate.worktrees.repository import Repository


class TeamArguments(Arguments):
    team_name: str


def require_main(actor: Actor) -> None:
    """A fork is offered these tools only because its request must match its parent's."""
    if actor.member.kind != "main":
        raise ToolError("Only the main agent can do that.")


async def create_team(actor: Actor, arguments: TeamArguments, _call: Call) -> str:
    require_main(actor)
    run, name = actor.run, check_agent_name(arguments.team_name)
    record = await actor.store.record.read()
    if record.team not in (None, name):
        raise ToolError(f"You already lead the team {record.team}. Use it, or end it with TeamDelete.")
    if actor.site.worktree:
        raise ToolError("A team starts from the user's files. Leave your worktree with ExitWorktree first.")
    await base.open_branch(run, actor.repository, include_dirty=True)
    await base.check_base(run, actor.repository)
    await run.amend(team=name, teams=tuple(dict.fromkeys((*record.teams, name))))
    ready = f"Team {name} is ready. It lands work on {run.record.branch}; Merge(agent={name!r}) brings you that."
    snapshot = await actor.repository.snapshot_checkout()
    if snapshot.left_out:
        ready += (
            f" These look like keys or are huge, so teammates lack the changes to: {listing(snapshot.left_out, 30)}."
        )
    return ready + (await _how_branch_differs(actor.repository.private, snapshot.commit) if record.base else "")


async def _how_branch_differs(repository: Repository, snapshot: str) -> str:
    """A run has one branch, however many teams it has."""
    differences = await changes(repository.git, await repository.tip(), snapshot)
    if not (paths := [well_formed(change.path) for change in differences]):
        return ""
    return (
        " That branch goes on from your earlier TeamCreate, not from your present files. "
        f"Teammates will not see your version of: {listing(paths, 30)}."
    )


async def delete_team(actor: Actor, _arguments: Arguments, _call: Call) -> str:
    require_main(actor)
    store, record = actor.store, await actor.store.record.read()
    if not record.team:
        raise ToolError("There is no team.")
    members = (await store.roster.read()).members.values()
    teammates = [member.name for member in members if member.kind == "teammate" and not member.has_left]
    kept = await stop_teammates(actor, teammates, prompts.TEAM_DELETED)
    await actor.run.amend(team=None)
    tasks = (await store.board.read()).tasks.values()
    left = [
        f"{task.id}{f' (kept on {task.branch})' if task.branch else ''}"
        for task in tasks
        if task.status in ("pending", "failed")
    ]
    stopped = listing(teammates) or "nobody"
    return (
        f"Team {record.team} has ended. Stopped: {stopped}. Unfinished tasks: {listing(left) or 'none'}. {kept}".strip()
    )


def team_tools(actor: Actor) -> list[AnyTool]:
    return [
        Tool(
            name="TeamCreate",
            description=packaged_text(__package__, "team_create.md"),
            arguments=TeamArguments,
            run=partial(create_team, actor),
            access=lambda *_: [HasEffects()],  # It runs --setup and --verify.
            summary=lambda arguments: arguments.team_name,
            replayable=True,
        ),
        Tool(
            name="TeamDelete",
            description=packaged_text(__package__, "team_delete.md"),
            arguments=Arguments,
            run=partial(delete_team, actor),
            access=touches_nothing,
            summary=lambda _: "",
            replayable=True,
        ),
    ]
