from functools import partial

from orchestrate.policy.access import HasEffects
from orchestrate.runs.assignment import Site
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.actor.own_worktree import enter_own_worktree
from orchestrate.runtime.hooks.firing import hooks_of
from orchestrate.runtime.landing.salvage import save_work
from orchestrate.runtime.tools.merge import merge_unasked
from orchestrate.runtime.tools.team import require_main
from orchestrate.text import packaged_text
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing


class ExitArguments(Arguments):
    merge: bool = False


async def enter_worktree(actor: Actor, _arguments: Arguments, _call: Call) -> str:
    require_main(actor)
    if actor.site.worktree:
        raise ToolError(f"You are already in a worktree, {actor.site.directory}.")
    assignment = await actor.store.assignment(actor.name).read()
    if assignment.work and assignment.work.branch:
        await actor.store.warn(f"The work of an earlier worktree stays unmerged, on {assignment.work.branch}")
        earlier = (*assignment.earlier_branches, assignment.work.branch)
        await actor.store.amend_assignment(actor.name, work=None, earlier_branches=earlier)
    await enter_own_worktree(actor, actor.site, None)
    await actor.store.amend_assignment(actor.name, isolation="at_once")
    return f"You now work in {actor.site.directory}, a copy of the user's present files."


async def exit_worktree(actor: Actor, arguments: ExitArguments, call: Call) -> str:
    require_main(actor)
    if not actor.site.worktree:
        raise ToolError("You are not in a worktree.")
    if actor.run.options.isolated:
        raise ToolError(
            "The user asked for this job to stay in its worktree. Your changes go on a branch when you end."
        )
    if actor.commands.any_running or (await actor.store.roster.read()).running_children(actor.name):
        raise ToolError("Background work still uses this worktree. Wait for it, or stop it with TaskStop.")
    await save_work(actor.repository, hooks_of(actor.execution), actor.name)
    assignment = await actor.store.amend_assignment(actor.name, isolation="none")
    work = assignment.work
    actor.move_to(Site(actor.run.record.directory))
    await actor.update_roster()
    kept = f"Your changes are on the branch {work.branch}." if work else "You had changed nothing."
    merged = await merge_unasked(actor, actor.name, work, call) if work and arguments.merge else ""
    return " ".join(
        filter(None, [f"You are back in {actor.site.directory}.", kept, merged, prompts.ignored_files_kept(assignment)])
    )


def worktree_tools(actor: Actor) -> list[AnyTool]:
    return [
        Tool(
            name="EnterWorktree",
            description=packaged_text(__package__, "enter_worktree.md"),
            arguments=Arguments,
            run=partial(enter_worktree, actor),
            access=lambda *_: [HasEffects()],  # It runs --setup.
            summary=lambda _: "",
        ),
        Tool(
            name="ExitWorktree",
            description=packaged_text(__package__, "exit_worktree.md"),
            arguments=ExitArguments,
            run=partial(exit_worktree, actor),
            access=touches_nothing,
            summary=lambda _: "",
        ),
    ]
