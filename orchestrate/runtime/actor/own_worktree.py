"""An agent's own worktree: entering it, and merging its work back into its parent's files."""

from collections.abc import Sequence

from orchestrate.checks.commands import ProjectCommands
from orchestrate.runs.assignment import Site, Work
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.hooks.firing import hooks_of
from orchestrate.runtime.landing.salvage import counterpart, remove_if_spare
from orchestrate.tools.contract import ToolError
from orchestrate.worktrees.git import Merge


async def enter_own_worktree(
    actor: Actor, source: Site, work: Work | None, occasion: str | None = None
) -> Sequence[str]:
    """Move `actor` to a copy of the present files at `source`, or back to its own unmerged `work`.

    On a new `occasion`, work that is meant to land catches up with the tip. Returns the paths that then conflict.
    """
    repository = actor.repository
    await repository.open()
    worktree = repository.worktree(actor.name)
    async with actor.sync.moving():
        await worktree.recover()
        if is_new := not worktree.exists:  # If it does, a crash left it, with edits that exist nowhere else.
            if work:
                await repository.fetch(work.base, work.commit)
                await worktree.restore(work.base, work.commit)
            else:
                await worktree.reset(await repository.present_files(source))
        conflicts = await worktree.catch_up(await repository.tip(), occasion) if occasion and source.is_view else ()

    directory = counterpart(source, worktree)
    earlier = (str(each / directory.relative_to(worktree.path)) for each in actor.sync.earlier_directories)
    actor.move_to(Site(str(directory), actor.name, (source.directory, *source.aliases, *earlier)))
    directory.mkdir(parents=True, exist_ok=True)  # After the move, which a worker refuses if a link leads outside.
    await actor.update_roster()
    if is_new or actor.sync.is_new_here:
        await actor.hooks.made_worktree(worktree.path)
    commands = ProjectCommands(actor.run, repository, actor.name, worktree, actor.agent.toolbox.workspace.environment)
    if not conflicts and (failure := await commands.set_up()):
        await actor.tell_later(failure)
    return conflicts


async def merge_into_directory(actor: Actor, call_id: str, work: Work, *, only_if_clean: bool) -> Merge:
    """Bring `work` into the files where `actor` works. The user's index and HEAD stay as they are."""
    repository = await actor.repository.open()
    target = actor.repository.worktree(actor.site.worktree) if actor.site.worktree else actor.repository.users_files
    root = actor.store.worktrees / actor.site.worktree if actor.site.worktree else repository.checkout.root
    paths = [root / path for path in work.files]
    if refusal := await actor.gate.check_merge(call_id, paths):
        raise ToolError(f"Permission denied: {refusal.reason}")
    await actor.repository.fetch(work.base, work.commit)
    async with actor.agent.toolbox.recording_merge(call_id, paths), actor.sync.moving():
        return await target.merge_into_files(work.base, work.commit, only_if_clean=only_if_clean)


async def forget_merged_work(parent: Actor, name: str, work: Work) -> None:
    repository = parent.repository
    await repository.fetch(work.commit)
    await repository.private.mark_safe(work.commit)
    await remove_if_spare(repository.worktree(name), hooks_of(parent.execution))
    if parent.site.worktree and not parent.site.is_view:  # Its files may now be the very same, and have yet to land.
        await repository.private.mark_unsafe(work.commit)
    await parent.store.amend_assignment(name, work=None)
