"""The code of a run on one machine. `shared.py` overrides what changes when a run has a git remote."""

import dataclasses
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial

import trio
from msgspec.structs import replace

from orchestrate.config.names import is_disposable
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.runs.assignment import Site, Work
from orchestrate.runs.record import commits_are_gone
from orchestrate.runs.roster import Member
from orchestrate.runs.run import Run
from orchestrate.store.files import remove_tree
from orchestrate.tasks import claims
from orchestrate.tasks.syncs import syncs_on, upstream_commits
from orchestrate.tasks.task import Task
from orchestrate.text import listing, safe_name
from orchestrate.worktrees.checkout import Checkout, NoHistoryError
from orchestrate.worktrees.git import GitError, check_git_version
from orchestrate.worktrees.merge.result_branch import ResultBranch
from orchestrate.worktrees.merge.uncommitted import Snapshot, UsersFiles
from orchestrate.worktrees.repository import Repository
from orchestrate.worktrees.workdir.worktree import Worktree


class RunRepository:
    def __init__(self, run: Run) -> None:
        self.store = run.store
        self._run = run
        self._private: Repository | None = None

    async def open(self) -> Repository:
        """The run's private repository. Whoever needs it first makes it, so an agent that works alone has none."""
        if not self._private:
            async with self.store.repository_lock.held():
                self._private = self._private or await self._open(await Checkout.find(self._run.directory))
        return self._private

    async def open_if_made(self) -> None:
        if self._run.record.has_repository and self.store.repository.exists():
            await self.open()

    @property
    def private(self) -> Repository:
        assert self._private, "`open` comes before any use of a worktree"
        return self._private

    @cached_property
    def users_files(self) -> UsersFiles:
        return UsersFiles(self.private)

    @property
    def unlanded_branches(self) -> str:
        """Not below the run's branch: git cannot have both `a` and `a/b`."""
        return f"{self._run.record.branch}-unlanded"

    @property
    def agents_branches(self) -> str:
        return f"orchestrate/{self.store.id}-agents"

    @property
    def result_branch(self) -> ResultBranch:
        record = self._run.record
        assert record.branch
        assert record.base
        return ResultBranch(self.private.checkout, record.branch, record.id, record.base, self.store.folder)

    async def can_have_worktrees(self) -> bool:
        """Any other trouble is raised: an agent that took it for a no would write to the user's own files."""
        try:
            await self.open()
        except NoHistoryError:
            return False
        return True

    def worktree(self, name: str) -> Worktree:
        path, is_agents = self.store.worktrees / name, not is_disposable(name)
        return Worktree(self.private, path, is_sandboxed=self._run.policy.is_sandboxed, is_agents=is_agents)

    async def tip(self) -> str:
        return await self.private.tip()

    async def fork_point(self, tip: str) -> str:
        """What to compare a tip with to see only the run's own work: the base, with what syncs have brought in."""
        state = await self.store.board.read()
        if not syncs_on(state):
            return (await self.store.record.read()).base or tip
        await self.private.publish(tip, None)
        return await dataclasses.replace(self.result_branch, upstreams=upstream_commits(state)).fork_point(tip)

    async def snapshot_checkout(self) -> Snapshot:
        """The user's files as they are, but for those that screening keeps out of commits, which a warning names."""
        snapshot = await self.users_files.snapshot()
        if snapshot.left_out:
            await self.store.warn_once(
                f"Your uncommitted changes to {listing(snapshot.left_out, 30)} are left out of what agents start from: "
                "they look like keys, or are huge files or a virtual environment. Your own files keep them. "
                "To give agents such a file and never commit it, have git ignore it and list it in .worktreeinclude"
            )
        return snapshot

    async def present_files(self, site: Site) -> str:
        """A commit of the files where an agent works."""
        if site.is_view:
            return await self.tip()
        if site.worktree:
            owner, worktree = site.worktree.partition("+")[0], self.worktree(site.worktree)
            if pushed := await self._latest_snapshot(owner):
                return pushed
            with suppress(OrchestrateError):
                if worktree.exists:
                    return await worktree.snapshot(f"Uncommitted work of {site.worktree}\n") or worktree.base
            if work := (await self.store.assignment(owner).read()).work:
                await self.fetch(work.commit)
                return work.commit
            if self._run.record.branch:
                return await self.tip()
        return (await self.snapshot_checkout()).commit

    async def publish(self, tip: str) -> str | None:
        """Returns why the user's branch could not be moved. The work is safe either way, and `apply` finds it."""
        branch = self.result_branch
        try:
            if not await branch.is_as_published():
                await self.private.publish(tip, None)
                if await branch.was_rewound(tip):
                    return "you have taken commits off it"
            await self.private.publish(tip, branch.name)
        except GitError as error:
            return error.stderr
        await trio.to_thread.run_sync(branch.note_published, tip)
        return None

    async def keep_task_work(self, worktree: Worktree, task_id: str, commit: str) -> str:
        """Put a task's unlanded work on a branch of the user's. Returns the commit that was kept."""
        await self._put_task_on_branch(task_id, commit)
        return commit

    async def keep_side_work(self, worktree: Worktree) -> None:
        """Keep what its agent left in a stash or on another branch, and tell the user where."""
        if kept := await worktree.side_work.keep():
            self._run.keep_folder()
            await self.store.warn_once(
                f"{worktree.path.name} left work in a stash or on a side branch, and that does not land. "
                f"It is on the branches of the repository {self._run.locate(kept)}"
            )

    async def kept_work_of(self, task: Task) -> str | None:
        """The task's unlanded work, as its branch now has it. None if the user has deleted the branch."""
        if commit := task.branch and await self.private.checkout.head_of(task.branch):
            await self.private.keep(commit)
        return commit

    async def keep_agent_work(self, name: str, *, goes_on: bool = False) -> None:
        """Likewise, for the work that an agent's assignment records."""
        if not (work := (await self.store.assignment(name).read()).work):
            return
        private = await self.open()
        if not work.branch:
            await self.fetch(work.commit)
            branch = await private.keep_as_branch(work.commit, f"{self.agents_branches}/{safe_name(name)}")
            await self.store.amend_assignment(name, work=replace(work, branch=branch))
        if not goes_on and (self.store.worktrees / name).exists():  # `clean` may have taken the commit with it.
            await private.mark_safe(work.commit)

    async def take_ownership(self) -> None:
        """On resuming. The last release only borrowed the base from the user's repository."""
        if self._run.record.base:
            await self.private.keep(self._run.record.base)

    # On one machine, every commit and worktree is already here. So the rest has nothing to do.

    is_shared = False
    """Whether agents' worktrees are pushed, so that a commit is safe without a branch of the user's."""

    @asynccontextmanager
    async def driven(self) -> AsyncIterator[None]:
        """Around all that the driver does."""
        yield

    async def fetch(self, *commits: str) -> None:
        """Make sure of commits that another machine may have made."""

    async def fetch_those_left(self, commits: Sequence[str]) -> set[str]:
        """Returns the ones that are gone from the remote."""
        return set()

    async def share(self, commit: str, branch: str, dropping: Sequence[str] = ()) -> None:
        """Let other machines fetch a commit. Do this before the store names it."""

    async def share_tip(self, commit: str) -> None:
        pass

    async def share_work(self, member: Member, worktree: Worktree, work: Work, *, goes_on: bool) -> Work:
        """Returns as much of the work as its parent, on whichever machine, can merge."""
        return work

    async def take_recorded_tip(self) -> None:
        """Take up other machines' landings. One of ours that never reached the record is made again."""

    async def collect(self, member: Member) -> None:
        """Bring the worktree of a member that is not running to this machine."""

    async def collect_handed_in(self) -> None:
        """Put the unlanded work that workers have handed in on branches."""

    async def note_left_behind(self, member: Member) -> None:
        """Record in its assignment which of a child's files stay on another machine."""

    async def forget_snapshot(self, name: str) -> None:
        """For an agent whose work has been saved."""

    async def tidy(self) -> None:
        """For a run with no work under way."""

    def relocated(self, site: Site) -> Site:
        """The same place on this machine."""
        return site

    async def _latest_snapshot(self, name: str) -> str | None:
        return None

    async def _open(self, checkout: Checkout) -> Repository:
        run = self._run
        if (await self.store.record.read()).has_repository and self.store.repository.exists():
            return await Repository.open(self.store.repository, checkout)
        if (tip := run.record.tip) and not await checkout.git.has_commit(tip):
            raise UsageError(f"{commits_are_gone(self.store.id)} Fetch {tip} from another clone, or start a new run.")
        await run.amend(has_repository=False)  # Until it is whole: a crash may leave half of it, or have done so.
        private = await self._create(checkout)
        if tip:  # The run had been cleaned.
            await private.keep(tip)
            await private.advance(await private.tip(), tip)
        await run.amend(has_repository=True)
        return private

    async def _create(self, checkout: Checkout) -> Repository:
        await check_git_version()
        await trio.to_thread.run_sync(partial(remove_tree, self.store.repository, within=self.store.folder))
        return await Repository.create(self.store.repository, checkout, setup_command=self._run.options.setup)

    async def _put_task_on_branch(self, task_id: str, commit: str) -> None:
        branch = await self.private.keep_as_branch(commit, f"{self.unlanded_branches}/{safe_name(task_id)}")
        await self.store.board.commit(claims.record_branch, task_id, branch, commit)
