"""Keeps a copy of an agent's worktree on the run's remote, so that the agent can go on from any machine.

The copy is made before the model is told of a change of its files, and soon after each change that the model makes.
So the copy always fits the conversation, and lacks at most the latest calls.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from msgspec.structs import replace

from orchestrate.agents.agent import Agent
from orchestrate.agents.asides import Aside
from orchestrate.agents.interfaces import Feature
from orchestrate.concurrency import in_background
from orchestrate.config.names import RUNTIME
from orchestrate.errors import OrchestrateError
from orchestrate.mailbox.mail import Notice
from orchestrate.models.messages import ToolUse
from orchestrate.runs.assignment import Site
from orchestrate.runs.repository.shared import SharedRepository
from orchestrate.runs.run import Run
from orchestrate.runs.snapshots import Conflict, Snapshot, snapshot_branch
from orchestrate.runtime.actor.background import BackgroundWork
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.actor.workplace import Workplace
from orchestrate.runtime.landing import losses
from orchestrate.runtime.landing.salvage import products_in
from orchestrate.store.files import StoreError
from orchestrate.text import one_line, safe_name, well_formed
from orchestrate.worktrees.git import commit_tree
from orchestrate.worktrees.merge.screening import fit_to_push
from orchestrate.worktrees.workdir.worktree import Worktree

PAUSE_SECONDS = 2.0
"""Between snapshots in the background."""
_LAST_SAVE_SECONDS = 20.0
_DIRECTORIES_KEPT = 8


class WorktreeSync(Feature):
    """For a worktree that stays on this machine: in a run with no remote, or of the agent that the user talks to."""

    may_change_machine = False
    is_new_here = False
    """The worktree has just been made on this machine, from its snapshot."""
    _was_unpacked = False

    def take_unpacked(self) -> bool:
        """Whether the files have been replaced by the snapshot's since this was last asked."""
        was_unpacked, self._was_unpacked = self._was_unpacked, False
        return was_unpacked

    @property
    def earlier_directories(self) -> list[Path]:
        return []

    @asynccontextmanager
    async def moving(self) -> AsyncIterator[None]:
        """For the runtime's own changes of the files. No snapshot is taken half-way, and one is taken afterwards."""
        yield

    async def save(self) -> None:
        pass

    async def push_submission(self, task_id: str, submission: str) -> None:
        """Push a task's branch for the merge queue. It serves as the snapshot too."""


class SnapshotSync(WorktreeSync):
    may_change_machine = True

    def __init__(
        self,
        run: Run,
        repository: SharedRepository,
        me: Membership,
        workplace: Workplace,
        agent: Agent,
        background: BackgroundWork,
    ) -> None:
        self._run, self._repository, self._me = run, repository, me
        self._workplace, self._agent, self._background = workplace, agent, background
        self._snapshot = Snapshot()
        self._tree: str | None = None
        self._saving = trio.Lock()
        self._changed = trio.Event()

    def attach(self) -> None:
        # A background command's call was answered long ago, so nothing else would show that its work was lost.
        self._background.before_notice = self.save
        self._agent.calls.on_result = self._note_result
        self._agent.asides.sources.append(self._asides)

    @property
    def earlier_directories(self) -> list[Path]:
        return [Path(each) for each in self._snapshot.earlier_directories]

    async def before_load(self) -> None:
        """Bring the worktree to this machine."""
        me, worktree = self._me, self._workplace.own_worktree
        self._snapshot = snapshot = await me.store.snapshot(me.name).read()
        if self._repository.is_here(worktree, snapshot):
            await worktree.recover()  # Before any snapshot is taken of it.
        else:
            existed = worktree.exists
            has_changes = await self._repository.unpack(worktree, snapshot)
            self._was_unpacked, self.is_new_here = worktree.exists, worktree.exists and not existed
            await self._take_over(snapshot, has_lost_all=not has_changes)
        if snapshot.commit and await self._repository.private.git.has_commit(snapshot.commit):
            self._tree = await self._repository.private.tree_of(snapshot.commit)
        if me.site.worktree == worktree.path.name:
            self._workplace.move_to(Site(me.site.directory, me.site.worktree, self._snapshot.earlier_directories))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Save after changes, and once more however the block ends."""
        try:
            async with in_background(self._save_after_changes):
                yield
        finally:
            with trio.move_on_after(_LAST_SAVE_SECONDS, shield=True), suppress(OrchestrateError):
                await self.save()

    @asynccontextmanager
    async def moving(self) -> AsyncIterator[None]:
        async with self._saving:
            yield
        await self.save()

    async def save(self) -> None:
        async with self._saving:
            self._changed = trio.Event() if self._changed.is_set() else self._changed
            held = (await self._me.store.board.read()).held_by(self._me.name)
            if not (held and held.status == "landing"):  # Its branch has to stay until the queue has fetched it.
                await self._save_files(self._workplace.own_worktree)

    async def push_submission(self, task_id: str, submission: str) -> None:
        async with self._saving:
            worktree, branch = self._workplace.own_worktree, f"tasks/{safe_name(task_id)}-{submission[:12]}"
            commit = None if submission == worktree.base else submission
            await self._record(self._describe(worktree, commit), commit and branch)
            self._tree = await self._repository.private.tree_of(submission)

    async def before_begin(self) -> None:
        async with self._saving:
            await self._store(replace(self._snapshot, earlier_directories=(), moves=0))

    async def _take_over(self, snapshot: Snapshot, *, has_lost_all: bool) -> None:
        """The notice comes first, since afterwards nothing shows that there was a loss."""
        me, directory = self._me, str(self._workplace.own_worktree.path)
        here = me.store.machine
        has_lost = snapshot.machine and (snapshot.base or snapshot.machine != here)  # It may work in another's files.
        if has_lost and (notice := await losses.notice_of(me.store, me.name, snapshot, has_lost_all)):
            await me.store.post(RUNTIME, me.name, notice.id, Notice(notice.text))
            await me.amend_assignment(declared=None)
        known = dict.fromkeys((snapshot.directory, *snapshot.earlier_directories))
        earlier = tuple(each for each in known if each and each != directory)[:_DIRECTORIES_KEPT]
        has_moved = snapshot.machine not in (None, here) or snapshot.directory not in (None, directory)
        taken = replace(
            snapshot, machine=here, worker=self._run.worker, directory=directory, left_behind=(), ignored=()
        )
        await self._store(replace(taken, earlier_directories=earlier, moves=snapshot.moves + has_moved))

    def _note_result(self, call: ToolUse) -> None:
        if losses.may_change_files(call):
            self._changed.set()

    async def _save_after_changes(self) -> None:
        while True:
            await self._changed.wait()
            await self.save()
            await trio.sleep(PAUSE_SECONDS)

    async def _save_files(self, worktree: Worktree) -> None:
        if not worktree.exists:
            await self._record(replace(self._snapshot, base=None, commit=None, conflict=None, left_behind=()), None)
            return
        now = self._describe(worktree, None)  # Before the files are read, so that it claims too little, if anything.
        try:
            tree = await worktree.current_tree()
            now = replace(now, conflict=self._conflict(worktree), ignored=await self._ignored_files(worktree))
            if (tree, now.base, now.conflict) == (self._tree, self._snapshot.base, self._snapshot.conflict):
                now = replace(now, commit=self._snapshot.commit, left_behind=self._snapshot.left_behind)
            elif now.conflict or tree != await self._repository.private.tree_of(worktree.base):
                now = await self._with_commit(now, worktree, tree)
        except StoreError:
            raise
        except OrchestrateError as error:  # The agent has broken its worktree, and may yet repair it.
            await self._run.store.warn_once(
                f"The files of {self._me.name} cannot be saved. {one_line(str(error), 300)}"
            )
            return
        if now.left_behind or now.ignored:
            self._run.keep_folder()
        # A teammate's base is a tip, which the remote has already.
        top = now.commit or (now.base if self._me.member.is_child else None)
        branch = top and snapshot_branch(self._me.name, top)
        await self._record(replace(now, is_safe=self._repository.private.is_safe(tree)), branch)
        self._tree = tree

    async def _with_commit(self, now: Snapshot, worktree: Worktree, tree: str) -> Snapshot:
        repository, message = self._repository.private, f"Snapshot of {self._me.name}\n"
        commit, left_behind = await fit_to_push(worktree, await repository.commit(tree, message, worktree.base))
        if now.conflict:
            commit = await commit_tree(repository.git, f"{commit}^{{tree}}", message, worktree.base, now.conflict.work)
        return replace(now, commit=commit, left_behind=tuple(left_behind))

    def _conflict(self, worktree: Worktree) -> Conflict | None:
        before, last = self._snapshot, worktree.last_conflict
        if not last or before.base == worktree.base:
            return before.conflict if last else None
        return Conflict(before.commit, tuple(map(well_formed, last[0])), last[1]) if before.commit else None

    async def _ignored_files(self, worktree: Worktree) -> tuple[str, ...]:
        """A teammate is told of its own before it submits, and those of a child on the driver are copied out."""
        if self._run.has_users_files or not self._me.member.is_child:
            return ()
        made = {*self._agent.toolbox.workspace.written(), *await products_in(worktree)}
        return tuple(map(well_formed, await worktree.ignored(sorted(made))))

    def _describe(self, worktree: Worktree, commit: str | None) -> Snapshot:
        return Snapshot(
            base=worktree.base,
            commit=commit,
            conflicted=tuple(map(well_formed, sorted(worktree.conflicted))),
            answered=self._agent.conversation.answered,
            machine=self._me.store.machine,
            worker=self._run.worker,
            directory=str(worktree.path),
            earlier_directories=self._snapshot.earlier_directories,
            moves=self._snapshot.moves,
        )

    async def _record(self, now: Snapshot, branch: str | None) -> None:
        """Each commit has a branch of its own, so that a worker which has lost its lease can overwrite nothing."""
        before, top = self._snapshot, now.commit or now.base
        if before.branch and (before.base, before.commit) == (now.base, now.commit):
            branch = before.branch
        superseded = tuple(each for each in before.superseded if each != branch)
        if branch and top and branch != before.branch:
            await self._repository.share(top, branch, dropping=superseded)
            superseded = ()
        if before.branch and before.branch != branch:
            superseded += (before.branch,)
        await self._store(replace(now, branch=branch, superseded=superseded))

    async def _store(self, snapshot: Snapshot) -> None:
        if snapshot != self._snapshot:
            self._snapshot = await self._me.store.snapshot(self._me.name).update(lambda _: snapshot)

    async def _asides(self, _used: Sequence[str]) -> list[Aside]:
        moves = self._snapshot.moves
        return [Aside(f"moved/{moves}", losses.moved_to(self._me.site.directory))] if moves else []
