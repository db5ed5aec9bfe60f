"""What follows from an actor's place, role and task: what it is told of them, works with, and may do."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrate.agents.briefing import surroundings
from orchestrate.checks.commands import command_environment
from orchestrate.checks.sandboxing import confine
from orchestrate.errors import OrchestrateError
from orchestrate.policy.modes import Mode, narrowest
from orchestrate.policy.permissions import Permissions
from orchestrate.policy.sandbox import Sandbox
from orchestrate.runtime import prompts
from orchestrate.tools.workspace import Workspace
from orchestrate.worktrees.checkout import Checkout

if TYPE_CHECKING:
    from orchestrate.runtime.actor.actor import Actor


async def surroundings_of(actor: "Actor") -> str:
    root = Path(actor.site.directory)
    tree = actor.repository.worktree(actor.site.worktree) if actor.site.worktree else await Checkout.around(root)
    git = tree.git if tree else None
    text = await surroundings(actor.name, root, git, await actor.instructions.opening(), is_clean=actor.has_clean_files)
    return f"{text}\n{prompts.agent_types(actor.run)}" if actor.agent.toolbox.offers("Agent") else text


def workspace_of(actor: "Actor", sandbox: Sandbox) -> Workspace:
    _check_place(actor)
    root = Path(actor.site.directory)
    is_apart = actor.run.record.kind == "run" or not actor.run.has_users_files
    worktree = actor.repository.worktree(actor.site.worktree) if actor.site.worktree else None
    return Workspace(
        root,
        root,
        command_environment(actor.run, actor.name, actor.member.slot, worktree),
        actor.store.outputs / actor.name,
        aliases=tuple(map(Path, actor.site.aliases)),
        originals=tuple(map(Path, actor.run.policy.extensions.folders)),
        background=actor.commands,
        confinement=confine(actor.run, sandbox, lambda: actor.gate.permissions, worktree),
        users_path=actor.run.environment.get("PATH", ""),
        may_list=lambda path: actor.gate.permissions.may_list(path),
        recorder=None if is_apart else actor.store.recorder(actor.run.record.directory),
    )


def permissions_of(actor: "Actor") -> Permissions:
    run = actor.run
    _check_place(actor)
    territory = run.territory(actor.name, Path(actor.site.directory), _worktree_of(actor))
    # A task's check was written by the user, or passed a gate when the task was made.
    checks = (actor.task.verify,) if actor.task and actor.task.verify else ()
    permissions = run.policy.permissions(_mode_of(actor), territory, (*run.own_commands, *checks), actor.skills.rules)
    return replace(permissions, only_commands=actor.only_commands)


def _check_place(actor: "Actor") -> None:
    """On a worker, an agent's name and site are a stranger's word, and they decide which folders it may write."""
    if not actor.run.policy.ceiling:
        return
    names = (actor.name, *filter(None, [actor.site.worktree]))
    top = _worktree_of(actor) or Path(actor.run.policy.project)
    is_inside = Path(actor.site.directory).resolve().is_relative_to(top.resolve())
    if not is_inside or any("/" in name or name in ("", ".", "..") for name in names):
        raise OrchestrateError(f"{actor.name!r} would work outside the worker's folders, in {actor.site.directory!r}.")


def _mode_of(actor: "Actor") -> Mode:
    if actor.must_plan(actor.role) and actor.assignment.plan_approved_for != actor.piece_of_work:
        return "plan"
    widest = actor.run.usual_mode if actor.run.mode == "plan" else actor.run.mode
    limits = (actor.assignment.mode, actor.role.permission_mode if actor.role else None)
    return narrowest(widest, actor.users_mode, *(mode for mode in limits if mode != "plan"))


def _worktree_of(actor: "Actor") -> Path | None:
    return actor.store.worktrees / actor.site.worktree if actor.site.worktree else None
