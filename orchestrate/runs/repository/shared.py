"""The code of a run on several machines. Commits pass through its git remote, and their ids through the store."""

import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from orchestrate.concurrency import in_background
from orchestrate.errors import UsageError
from orchestrate.runs.assignment import Site, Work
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.roster import Member
from orchestrate.runs.run import Run
from orchestrate.runs.snapshots import Handed, HandedIn, Snapshot, left_behind_by
from orchestrate.store.files import StoreError, write_atomically
from orchestrate.store.outages import OutageError, OutageRetry
from orchestrate.tasks.task import BoardError
from orchestrate.text import safe_name
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import GitError
from orchestrate.worktrees.merge.screening import fit_to_push
from orchestrate.worktrees.refs import Refs
from orchestrate.worktrees.remote.remote import START, GoneError, RefusedError, Remote
from orchestrate.worktrees.repository import Repository
from orchestrate.worktrees.workdir.worktree import Worktree


class SharedRepository(RunRepository):
    is_shared = True

    def __init__(self, run: Run, remote: Remote) -> None:
        super().__init__(run)
        self._remote = remote
        # Each execution has its own, so a driver that has been replaced cannot move its successor's.
        self._tip_branch = f"tip/{secrets.token_hex(4)}"

    async def tip(self) -> str:
        """A landing counts once the record has it: a write that only the present driver can make."""
        record = await self.store.record.read()
        if tip := record.tip or record.shared_start:
            await self.fetch(tip)
            return tip
        return await super().tip()

    async def take_ownership(self) -> None:
        """The remote has the base."""

    @asynccontextmanager
    async def driven(self) -> AsyncIterator[None]:
        """Makes sure of the remote before anything is spent."""
        private, record = await self.open(), self._run.record
        start = record.shared_start or await private.checkout.head()
        try:  # This machine may be new to the run.
            impatient = Remote(self._remote.url, self.store.id, OutageRetry(seconds=0))
            await impatient.fetch(private.git, start, record.tip or start)
        except StoreError as error:
            raise UsageError(str(error)) from error
        await self._remote.check(private.git, commit=start)
        if private.drivers.encrypting & private.drivers.filters:
            await self.store.warn("Your keys stay here, so agents on workers cannot read or change encrypted files.")
        refs = await (await Refs.of(private.git)).within_history_of(private.git, start)
        await self.store.refs.update(lambda _: refs)
        await self._run.amend(shared_start=start)
        async with in_background(self._follow_handed_in):
            yield

    async def fetch(self, *commits: str) -> None:
        await self._remote.fetch(self.private.git, *commits)

    async def fetch_those_left(self, commits: Sequence[str]) -> set[str]:
        with suppress(GoneError):
            await self.fetch(*commits)
            return set()
        for commit in commits:
            with suppress(GoneError):
                await self.fetch(commit)
        return {commit for commit in commits if not await self.private.git.has_commit(commit)}

    async def share(self, commit: str, branch: str, dropping: Sequence[str] = ()) -> None:
        await self._remote.push(self.private.git, commit, branch, dropping=dropping)

    async def share_tip(self, commit: str) -> None:
        await self.share(commit, self._tip_branch)

    async def share_work(self, member: Member, worktree: Worktree, work: Work, *, goes_on: bool) -> Work:
        """What may not be pushed stays in the worktree, if that is here."""
        if member.is_leader:
            return work
        commit, left_behind = await fit_to_push(worktree, work.commit)
        await self.share(commit, f"kept/{safe_name(member.name)}-{commit[:12]}")
        if not goes_on:
            await self.private.mark_safe(commit)
        absent = dict.fromkeys((*left_behind, *(await self.store.snapshot(member.name).read()).left_behind))
        problems = [f"{path} is huge or looks like a key, so it is not part of the work." for path in absent]
        files = tuple(path for path in work.files if path not in absent)
        return replace(work, commit=commit, files=files, problems=(*work.problems, *problems))

    async def take_recorded_tip(self) -> None:
        if self._run.record.tip:
            await self.private.advance(await self.private.tip(), await self.tip())

    async def collect(self, member: Member) -> None:
        if not member.is_supervised:
            return
        await self.open()
        store, name = self.store, member.name
        worktree, snapshot = self.worktree(member.worktree_name), await store.snapshot(name).read()
        if self.is_here(worktree, snapshot):
            return
        if snapshot.left_behind and not member.is_child:  # A child's report says so.
            await store.warn_once(left_behind_by(name, snapshot.left_behind, snapshot.location))
        # A child that has undone its earlier work needs a worktree to show that.
        if await self._unlanded(snapshot) or (member.is_child and (await store.assignment(name).read()).work):
            if not await self.unpack(worktree, snapshot):
                await store.warn_once(f"The remote no longer has the work of {name}. See {snapshot.location}")
        else:
            await worktree.remove()

    async def collect_handed_in(self) -> None:
        for handed in (await self.store.handed_in.read()).waiting:
            await self.open()
            try:
                await self.fetch(handed.commit)
                await self._put_task_on_branch(handed.task, handed.commit)
            except (BoardError, GitError, GoneError) as error:
                await self.store.warn(
                    f"The unlanded work on task {handed.task}, {handed.commit}, is on no branch here. {error}"
                )
            await self.store.handed_in.update(partial(_without, handed))

    async def note_left_behind(self, member: Member) -> None:
        snapshot = await self.store.snapshot(member.name).read()
        if member.is_child and (left := (*snapshot.left_behind, *snapshot.ignored)):
            await self.store.amend_assignment(member.name, left_behind=left, left_behind_in=snapshot.location)

    async def forget_snapshot(self, name: str) -> None:
        """Where the agent last worked is kept, for a conversation that goes on."""

        def forgotten(old: Snapshot) -> Snapshot:
            # A worktree that is still here holds what could not be saved, and remains the agent's own.
            stays = old.machine == self.store.machine and Path(old.directory or "").is_dir()
            machine = old.machine if stays else None
            return Snapshot(machine=machine, answered=old.answered, directory=old.directory, moves=old.moves)

        await self.store.snapshot(name).update(forgotten)

    async def tidy(self) -> None:
        """The run's start and its tip stay on the remote, and so does work that has not landed."""
        store, git = self.store, self.private.git
        with suppress(OutageError, RefusedError):  # What is left does no harm.
            # Listed before the fenced writes, so that a replaced driver deletes nothing of its successor's.
            branches = await self._remote.branches(git)
            tasks = (await store.board.read()).tasks.values()
            has_kept_work = any(task.branch or (task.sync and task.status != "completed") for task in tasks)
            for name in (await store.roster.read()).members:
                await self.forget_snapshot(name)
                has_kept_work |= bool((await store.assignment(name).read()).work)
            if self._run.record.tip and self._tip_branch not in branches:
                await self.share_tip(self._run.record.tip)
            spared = (START, self._tip_branch, *(["kept/"] if has_kept_work else []))
            await self._remote.delete(git, [branch for branch in branches if not branch.startswith(spared)])

    def relocated(self, site: Site) -> Site:
        name, directory = site.worktree and Path(site.worktree).name, self._run.directory
        if name:
            folder = PurePosixPath(site.directory.partition(f"/{self.store.id}/worktrees/{name}")[2].lstrip("/"))
            directory = self.store.worktrees / name / (folder if ".." not in folder.parts else "")
        return site if str(directory) == site.directory else Site(str(directory), name, (site.directory, *site.aliases))

    def is_here(self, worktree: Worktree, snapshot: Snapshot) -> bool:
        """Then the worktree is at least as new as the snapshot."""
        return snapshot.machine == self.store.machine and worktree.exists

    async def unpack(self, worktree: Worktree, snapshot: Snapshot) -> bool:
        """Replace what the worktree holds. Returns False if changes were lost, because the remote has them no more."""
        if not snapshot.base:
            await worktree.remove()
            return True
        commit = await self._unlanded(snapshot)
        await worktree.recover()
        try:
            await self.fetch(commit or snapshot.base)
        except GoneError:
            await worktree.reset(await self.tip())
            return not commit or snapshot.is_safe
        await worktree.restore(snapshot.base, commit or snapshot.base, snapshot.conflicted if commit else ())
        if commit and (conflict := snapshot.conflict):
            await worktree.restore_conflict(conflict.work, conflict.paths, conflict.occasion)
        if commit:
            await (self.private.mark_safe if snapshot.is_safe else self.private.mark_unsafe)(commit)
        return True

    async def _latest_snapshot(self, name: str) -> str | None:
        """The agent may be at work, and so may delete one snapshot while this fetches it."""
        document = self.store.snapshot(name)
        while (snapshot := await document.read()).base:
            try:
                await self.fetch(commit := snapshot.commit or snapshot.base)
            except GoneError:
                if await document.read() == snapshot:
                    raise
            else:
                return commit
        return None

    async def _open(self, checkout: Checkout) -> Repository:
        """Each machine has one, so the record cannot say whether it is whole. Its commits are fetched when needed."""
        if (whole := self.store.repository / "orchestrate-is-whole").exists():
            private = await Repository.open(self.store.repository, checkout)
        else:
            private = await self._create(checkout)
            write_atomically(whole, b"")
        await self._record_that_it_exists()
        return private

    async def _record_that_it_exists(self) -> None:
        if not self._run.record.has_repository:
            await self._run.amend(has_repository=True)

    async def _follow_handed_in(self) -> None:
        while True:
            await self.store.handed_in.until(lambda handed: handed.waiting)
            await self.collect_handed_in()

    async def _unlanded(self, snapshot: Snapshot) -> str | None:
        tasks = (await self.store.board.read()).tasks.values() if snapshot.commit else ()
        has_landed = any(task.status == "completed" and task.submission == snapshot.commit for task in tasks)
        return None if has_landed else snapshot.commit


def _without(done: Handed, now: HandedIn) -> HandedIn:
    return HandedIn(tuple(each for each in now.waiting if each != done))
