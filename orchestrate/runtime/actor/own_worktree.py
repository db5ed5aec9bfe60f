"""Keeps an agent's changes apart in a worktree of its own, and merges such changes back into the files of a parent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from orchestrate.runs.assignment import Assignment, Site, Work
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.actor.sync import WorktreeSync
from orchestrate.runtime.actor.workplace import Workplace
from orchestrate.runtime.hooks.agent import AgentHooks
from orchestrate.runtime.hooks.firing import RunHooks
from orchestrate.runtime.landing.salvage import counterpart, remove_if_spare, save_work
from orchestrate.tools.contract import ToolError
from orchestrate.worktrees.git import Merge
from orchestrate.worktrees.workdir.worktree import Worktree


@dataclass(frozen=True)
class Isolation:
    repository: RunRepository
    me: Membership
    workplace: Workplace
    sync: WorktreeSync
    hooks: AgentHooks
    run_hooks: Callable[[], RunHooks]
    """Makes the hooks of the run itself, in whose name a worktree is removed."""

    async def enter(self, source: Site, work: Work | None, occasion: str | None = None) -> Sequence[str]:
        """Move the agent to a copy of the present files at `source`, or back to its own unmerged `work`.

        On a new `occasion`, work that is meant to land catches up with the tip. Returns the paths that then conflict.
        """
        repository = self.repository
        await repository.open()
        worktree = repository.worktree(self.me.name)
        async with self.sync.moving():
            await worktree.recover()
            if is_new := not worktree.exists:  # If it does, a crash left it, with edits that exist nowhere else.
                if work:
                    await repository.fetch(work.base, work.commit)
                    await worktree.restore(work.base, work.commit)
                else:
                    await worktree.reset(await repository.present_files(source))
            conflicts = await worktree.catch_up(await repository.tip(), occasion) if occasion and source.is_view else ()

        directory = counterpart(source, worktree)
        earlier = (str(each / directory.relative_to(worktree.path)) for each in self.sync.earlier_directories)
        self.workplace.move_to(Site(str(directory), self.me.name, (source.directory, *source.aliases, *earlier)))
        directory.mkdir(parents=True, exist_ok=True)  # After the move, which a worker refuses if a link leads outside.
        await self.me.update_roster()
        if is_new or self.sync.is_new_here:
            await self.hooks.made_worktree(worktree.path)
        relocking = self.workplace.relocking(worktree)
        await relocking.prepare_for_agent(conflicts := await relocking.after_catching_up(conflicts))
        if not conflicts and (failure := await self.workplace.set_up(worktree)):
            await self.me.tell_later(failure)
        return conflicts

    async def leave(self, directory: str) -> Assignment:
        """Put its work on a branch, and move to the user's `directory`. The assignment then names the work."""
        await save_work(self.repository, self.run_hooks(), self.me.name)
        assignment = await self.me.store.amend_assignment(self.me.name, isolation="none")
        self.workplace.move_to(Site(directory))
        await self.me.update_roster()
        return assignment

    async def merge(self, call_id: str, work: Work, *, only_if_clean: bool) -> Merge:
        """Bring `work` into the files where the agent works. The user's index and HEAD stay as they are."""
        toolbox = self.workplace.toolbox
        await toolbox.prepare_for_changes()
        repository, name = await self.repository.open(), self.me.site.worktree
        target = self.repository.worktree(name) if name else self.repository.users_files
        root = self.me.store.worktrees / name if name else repository.checkout.root
        paths = [root / path for path in work.files]
        if refusal := await toolbox.gate.check_merge(call_id, paths):
            raise ToolError(f"Permission denied: {refusal.reason}")
        await self.repository.fetch(work.base, work.commit)
        async with toolbox.recording_merge(call_id, paths), self.sync.moving():
            merge = await target.merge_into_files(work.base, work.commit, only_if_clean=only_if_clean)
            if merge.clean or only_if_clean:
                return merge
            relocking = self.workplace.relocking(target if isinstance(target, Worktree) else None)
            await relocking.prepare_for_agent(left := await relocking.mend_marked(merge.conflicts))
            return replace(merge, conflicts=tuple(left), clean=bool(merge.conflicts) and not left)

    async def forget_merged_work(self, name: str, work: Work) -> None:
        repository, site = self.repository, self.me.site
        await repository.fetch(work.commit)
        await repository.private.mark_safe(work.commit)
        await remove_if_spare(repository.worktree(name), self.run_hooks())
        if site.worktree and not site.is_view:  # Its files may now be the very same, and have yet to land.
            await repository.private.mark_unsafe(work.commit)
        await self.me.store.amend_assignment(name, work=None)
