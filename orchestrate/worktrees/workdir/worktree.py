"""One agent's working directory: a detached worktree of the private repository, reused from task to task."""

import json
import os
import shutil
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import msgspec
import trio

from orchestrate.errors import OrchestrateError
from orchestrate.store.files import StoreError, discard, remove_tree, write_atomically
from orchestrate.store.locks import Mutex
from orchestrate.text import safe_name
from orchestrate.worktrees.git import (
    Change,
    Git,
    Merge,
    add_settings,
    changes,
    commit_tree,
    merge_into_files,
    merge_trees,
    nul_separated,
    stage_all,
    unstage,
)
from orchestrate.worktrees.merge.upstream import merged_base
from orchestrate.worktrees.repository import MEMORY_FILE, Repository
from orchestrate.worktrees.workdir import filtered_files, manifests
from orchestrate.worktrees.workdir.conversions import only_converted
from orchestrate.worktrees.workdir.known_files import KnownFiles
from orchestrate.worktrees.workdir.leftovers import Leftovers, copy_files, ignore_rules, included_files
from orchestrate.worktrees.workdir.memory import Memory, MemoryUpdate, Move
from orchestrate.worktrees.workdir.own_git_directory import HALF_DONE, OwnGitDirectory
from orchestrate.worktrees.workdir.side_work import SideWork
from orchestrate.worktrees.workdir.submodules import Submodules

Install = Callable[[], Awaitable[str | None]]
"""Runs the set-up command in the worktree, and says what went wrong, if anything."""


class Worktree:
    def __init__(
        self, repository: Repository, path: Path, *, is_sandboxed: bool = False, is_agents: bool = False
    ) -> None:
        """With `is_agents`, a missing file is restored unless it was removed inside `known_files.changing`."""
        self.path = path
        self._is_agents = is_agents
        self._is_sandboxed = is_sandboxed
        self.repository = repository
        self._git_dir = repository.path / "worktrees" / safe_name(path.name)
        self._index = self._git_dir / "orchestrate.index"
        # Children copy their parent's files while it works.
        self._index_lock = Mutex(repository.path / f"orchestrate-{self._git_dir.name}.index-lock")
        busy = Mutex(repository.path / f"orchestrate-{self._git_dir.name}.busy-lock")
        self.known_files = KnownFiles(path, self._git_dir, lambda: self.git, self._index_lock, busy)
        self.own_git = OwnGitDirectory(self._git_dir)
        self.side_work = SideWork(self.own_git, repository.git)
        self._exposed: Sequence[Change] = ()
        self._memory_file = self._git_dir / MEMORY_FILE
        self._memory = self._recall()
        self._latest_changes: tuple[str, str, Sequence[Change]] = ("", "", ())

    @property
    def base(self) -> str:
        return (self._memory.moving or self._memory).base

    @property
    def conflicted(self) -> frozenset[str]:
        """Every path that has had a conflict since the last reset."""
        return self._memory.conflicted

    @property
    def last_conflict(self) -> tuple[tuple[str, ...], str | None] | None:
        """The paths and the occasion, if the last change of the base was a `catch_up` that conflicted."""
        move = self._memory.last_move
        return (move.conflicts, move.occasion) if move and move.conflicts else None

    @property
    def git(self) -> Git:
        """Uses neither the worktree's `.git` file nor its index: an agent can leave both in any state."""
        if self.path.resolve() != self.path:
            raise OrchestrateError(f"The worktree {self.path} was replaced by a link, so it is left alone.")
        git = replace(self.repository.git, cwd=self.path, git_dir=self._git_dir, work_tree=self.path)
        return git.with_index(self._index)

    @property
    def submodules(self) -> Submodules:
        return Submodules(self.git, self.repository.checkout.root, self._git_dir / "borrowed", self.repository)

    @property
    def filtered_files(self) -> filtered_files.FilteredFiles:
        repository = self.repository
        return filtered_files.FilteredFiles(self.git, repository.drivers, repository.path / filtered_files.FOLDER)

    @property
    def exists(self) -> bool:
        """An agent's worktree exists even if its folder has been lost, since that can be restored."""
        is_there = self.path.is_dir() or (self._is_agents and self.known_files.are_kept)
        return bool(self.base) and is_there and not self.path.is_symlink()

    @property
    def installing_since(self) -> float | None:
        return self._memory_file.stat().st_mtime if self._memory.installing else None

    @property
    def program_folders(self) -> list[Path]:
        """Of the virtual environments and `node_modules` that set-up made. The outermost come first."""
        names = sorted(self._memory.leftovers.installations, key=lambda name: (name.count("/"), name))
        made = (self.path / name for name in names if not os.path.lexists(self.path / name / ".git"))
        return [each / (".bin" if each.name == "node_modules" else "bin") for each in made]

    async def base_tree(self) -> str:
        return await self.repository.tree_of(self.base)

    async def reset(self, commit: str) -> list[Path]:
        """Make the files exactly `commit`, creating the worktree if need be. Returns the submodules left empty.

        Ignored files go too, unless set-up made them: a stale build product could make a broken tree pass.
        """
        return await self._move(Move(commit, commit))

    async def recover(self) -> None:
        """Finish what a crash cut off. Only for the worktree's owner, before it does anything else there."""
        if not self.exists:
            return
        async with self._index_lock.held():
            for lock in self._git_dir.glob("*.lock"):
                lock.unlink()
        if self._memory.moving:
            await self._move(self._memory.moving)
        if self._is_agents and not self.known_files.are_kept:  # Nothing says which deletions were the agent's.
            await self.known_files.start_from_commit(self.base)
            await self.known_files.restore()
            await self.known_files.record()
        await self.known_files.restore()
        await self.filtered_files.record()
        await self._refresh_own_git(has_moved=not self.own_git.read("HEAD"))
        self.own_git.choose_pointer(is_sandboxed=self._is_sandboxed)  # The run may have been resumed with a sandbox.
        if self.path.resolve() == self.path:
            await trio.to_thread.run_sync(self.known_files.link)
        if self._memory.installing:
            await self._note_what_setup_left(*self._memory.installing)

    async def has_stale_setup(self) -> bool:
        """Whether a freshly reset worktree holds what was installed for other dependency files."""
        return bool(self._memory.leftovers.paths) and await self._fingerprint(self.base) != self._memory.installed_for

    async def set_up(self, install: Install) -> str | None:
        """Run `install`, unless it succeeded here with the same dependency files and what it made is still there."""
        tree = await self.current_tree()
        wanted = await self._fingerprint(tree)
        if wanted == self._memory.installed_for and await self._memory.leftovers.are_intact(self.path):
            return None
        strays = (await Leftovers.scan(self.git)).paths - self._memory.leftovers.paths
        await self._remember(installed_for=None, installing=(tree, strays))
        try:
            async with self.known_files.changing():
                failure = await install()
        finally:
            with trio.CancelScope(shield=True):  # Or half an installation would be taken for the agent's work.
                await self._note_what_setup_left(tree, strays)
        if failure is None:
            await self._remember(installed_for=wanted)
        return failure

    async def forget_setup(self) -> None:
        """Make the next `set_up` run the command again."""
        await self._remember(installed_for=None)

    async def untracked(self) -> list[Path]:
        """The files that the latest snapshot or checkout lacks, ignored ones too."""
        return [self.path / name for name in (await self.git.run("ls-files", "-z", "--others")).fields]

    async def made_since_setup(self) -> list[Path]:
        """The untracked files and folders that set-up and `.worktreeinclude` did not bring, outside installations."""
        return [self.path / name for name in (await Leftovers.scan(self.git)).paths - self._memory.leftovers.paths]

    async def restore_what_git_lacks(self) -> None:
        """After files were lost: included files, and the submodules that were emptied."""
        checkout = self.repository.checkout
        await copy_files(await included_files(checkout), checkout.root, self.path, follow_links=not self._is_sandboxed)
        await self.submodules.fill(only_lost=True)

    async def restore(self, base: str, snapshot: str, conflicted: Iterable[str] = ()) -> None:
        """Put a snapshot's changes back, uncommitted."""
        await self._move(Move(base, await self.repository.tree_of(snapshot)))
        await self._remember(conflicted=frozenset(conflicted))

    async def restore_conflict(self, work: str, paths: tuple[str, ...], occasion: str | None) -> None:
        """Remember a `catch_up` that was made in another copy of this worktree."""
        await self.git.run("update-ref", "ORIG_HEAD", work)
        await trio.to_thread.run_sync(self.own_git.follow, self.base)
        await self._remember(last_move=Move(self.base, self.base, work, paths, occasion))

    async def current_tree(self) -> str:
        """The files as they are, whatever the agent has staged, committed or checked out.

        A change that would put an encrypted file's plain text in a commit is left out.
        """
        async with self._index_lock.held():
            tree = await self._stage_files()
            if self._memory.moving:
                return tree
            changed, filtered = await self._changes_to(tree), self.filtered_files
            self._exposed = await filtered.exposed(self.base, changed)
            undone = [*await only_converted(self.git, changed), *await filtered.in_stored_form(self.base, changed)]
            undone += self._exposed
            undone += await self.side_work.left_out_by_sparse_checkout(changed)
            if not undone:
                return tree
            await unstage(self.git, undone)
            return await self.git.text("write-tree")

    async def faults_outside(self, snapshot: str | None) -> list[tuple[str, str]]:
        """What is wrong with the files that their latest snapshot does not show: a path, and words for the author."""
        exposed = (
            "would be committed as plain text, but is or was encrypted, so your change to it is left out. Undo that "
            "change, or have .gitattributes encrypt the file. If encrypted files are not readable here, leave them be."
        )
        undone = (
            "has lost changes that you started with, because you checked out older history. Put your work on top of "
            f"{self.base}, as with `git rebase`. If you mean to undo them, type: git reset --soft {self.base}"
        )
        older = await self.side_work.undone_by_checkout(self.base, snapshot) if snapshot else []
        marked = await self.filtered_files.with_conflict_markers(self.conflicted)
        return [
            *((change.path, exposed) for change in self._exposed),
            *((path, undone) for path in older[:3]),
            *((path, "still holds conflict markers. Resolve the conflict and remove them.") for path in marked),
        ]

    async def merge_into_files(self, base: str, theirs: str, *, only_if_clean: bool) -> Merge:
        await self.known_files.restore()
        async with self.known_files.changing(), self._index_lock.held():
            present = await self._stage_files()
            merge = await merge_into_files(self.git, present, base, theirs, only_if_clean=only_if_clean)
        if not only_if_clean:
            await self._remember(conflicted=self.conflicted.union(merge.conflicts))
        return merge

    async def snapshot(self, message: str) -> str | None:
        """One commit on the base that holds all of the agent's changes, or None if there are none."""
        tree = await self.current_tree()
        if tree == await self.base_tree():
            return None
        return await self.repository.commit(tree, message, self.base)

    async def without(self, snapshot: str, unwanted: Sequence[Change]) -> str:
        """The snapshot with these changes undone. The files stay as they are."""
        if not unwanted:
            return snapshot
        async with self._index_lock.held():
            await self.git.run("read-tree", "--reset", snapshot)
            await unstage(self.git, unwanted)
            tree = await self.git.text("write-tree")
        return await self.repository.commit(tree, "Part of a snapshot\n", self.base)

    async def changes_in(self, snapshot: str) -> Sequence[Change]:
        return await self._changes_to(await self.repository.tree_of(snapshot))

    async def known_changes(self) -> list[str]:
        """The paths that the agent's commands have changed so far."""
        found = await self.known_files.changes_from(self.base)
        return [change.path for change in found if not self._memory.leftovers.explains(change)]

    async def catch_up(self, tip: str, occasion: str | None = None, *, upstream: str | None = None) -> Sequence[str]:
        """Put the agent's changes on top of `tip`, still uncommitted. Returns the paths that conflict.

        `ORIG_HEAD` then names the work as it was. Where a binary file conflicts, the agent's version is only there.
        A second call for the same `occasion`, as after a crash, moves nothing and gives the same answer.
        """
        if occasion and (last := self._memory.last_move) and last.occasion == occasion:
            return last.conflicts
        if tip == self.base and not upstream:
            return ()
        return await self.take_up(
            await self.snapshot("Work in progress") or self.base, tip, occasion, upstream=upstream
        )

    async def take_up(
        self, work: str, tip: str, occasion: str | None = None, *, upstream: str | None = None, since: str | None = None
    ) -> Sequence[str]:
        """Make the files `tip` with the changes of the commit `work`, uncommitted. Returns the paths that conflict.

        With `upstream`, the files and the base hold that too. `since` is the past tip that the work was built on,
        for when the branch may have been rewritten.
        """
        git = self.git
        ours = await commit_tree(git, f"{tip}^{{tree}}", "Stand-in", tip, since) if since else tip
        merge = await merge_trees(git, ours, work)
        files, conflicts = merge.tree, merge.conflicts
        if upstream and not await git.contains(work, upstream):
            work = tip if work == tip else await self.repository.commit(files, "Work in progress", tip)
            merge = await merge_trees(git, work, upstream)
            files, conflicts = merge.tree, tuple(dict.fromkeys((*conflicts, *merge.conflicts)))
        base = await merged_base(git, tip, upstream) if upstream else tip
        await self._move(Move(base, files, work, conflicts, occasion))
        return conflicts

    async def ignored(self, paths: Iterable[Path]) -> list[str]:
        """Those of these files that git ignores, so that no snapshot holds them and the next reset removes them."""
        inside = [
            str(path.relative_to(self.path)) for path in paths if path.is_relative_to(self.path) and path.exists()
        ]
        if not inside:
            return []
        found = await self.git.run(
            "check-ignore", "-z", "--stdin", stdin=nul_separated([f"./{each}" for each in inside]), ok=(0, 1, 128)
        )
        return [path.removeprefix("./") for path in found.fields]

    async def holds_unlanded_work(self, *, even_if_safe: bool = False) -> bool:
        """If git cannot tell, the answer is yes. Changes that have landed or are on a branch are safe."""
        if self.path.is_symlink() or not (self.path.exists() or self.exists):
            return False
        if not self.base:
            return any(entry.name != ".git" for entry in self.path.iterdir())
        try:
            tree = await self.current_tree()
            work = await self._changes_to(tree)
            if any(change.is_gitlink for change in work):  # A commit only points to what a nested repository holds.
                return True
            if self._exposed:
                return True
            is_safe = self.repository.is_safe(tree) and not even_if_safe
            return (bool(work) and not is_safe) or bool(await self.submodules.changed())
        except OrchestrateError:
            return True

    async def remove(self) -> None:
        """The files leave in one step, so a kill leaves all of them or none."""
        run_folder = self.repository.path.parent
        await self._discard_own_git()
        await self.known_files.forget()
        await trio.to_thread.run_sync(lambda: discard(self.path, within=run_folder))
        async with self.repository.worktree_lock.held():
            await trio.to_thread.run_sync(lambda: remove_tree(self._git_dir, within=run_folder))
        self._memory = Memory()

    async def _move(self, move: Move) -> list[Path]:
        was_cut_off, is_new, empty_submodules = self._memory.moving is not None, not self.exists, []
        if is_new:
            await self._create(move.base)
        with trio.CancelScope(shield=True):  # Only a crash needs `recover`.
            await self._remember(moving=move)
            self.own_git.choose_pointer(is_sandboxed=self._is_sandboxed)
            if move.work is None:
                await self._discard_own_git()
                self.known_files.forget_restored()
                await self._check_out(move.base, move.base)
                await self._memory.leftovers.remove_all_else(self.git)
                if is_new or was_cut_off or not await self._memory.leftovers.are_intact(self.path):
                    await self._copy_included_files()
                empty_submodules = await self.submodules.fill()
            else:
                self.side_work.note_carried()
                await self.git.run("update-ref", "ORIG_HEAD", move.work)
            if move.work or move.files != move.base:
                await self._check_out(move.files, move.base)
            await self._refresh_own_git(has_moved=True)
            conflicted = self.conflicted.union(move.conflicts) if move.work else frozenset()
            await self._remember(moving=None, last_move=move, installing=None, base=move.base, conflicted=conflicted)
        return empty_submodules

    async def _refresh_own_git(self, *, has_moved: bool) -> None:
        identity = self.repository.git.environment
        settings = {f"user.{part}": identity[f"GIT_AUTHOR_{part.upper()}"] for part in ("name", "email")}
        settings |= self.filtered_files.sandbox_settings() if self._is_sandboxed else {}

        def refresh() -> None:
            self.own_git.refresh(settings, with_filters=not self._is_sandboxed)
            if has_moved:
                self.own_git.follow(self.base)

        await trio.to_thread.run_sync(refresh)

    async def _discard_own_git(self) -> None:
        if self._is_agents or self.known_files.are_kept:  # What a check puts away is nobody's work.
            await self.side_work.keep()
        self.side_work.forget_carried()
        await trio.to_thread.run_sync(self.own_git.remove)

    async def _changes_to(self, tree: str) -> Sequence[Change]:
        """Each check of a snapshot asks in turn, so the latest answer is kept."""
        if tree == await self.repository.tree_of(base := self.base):
            return ()
        if self._latest_changes[:2] != (base, tree):
            self._latest_changes = base, tree, await changes(self.repository.git, base, tree)
        return self._latest_changes[2]

    async def _stage_files(self) -> str:
        if self._memory.moving:
            return await self.repository.tree_of(self._memory.moving.files)
        git, leftovers = self.git, self._memory.leftovers
        await self.known_files.restore_under_lock()
        await git.run("read-tree", "--reset", self.base)
        await stage_all(git)
        if leftovers.paths or leftovers.contents:
            await unstage(git, filter(leftovers.explains, await changes(git, self.base)))
        return await git.text("write-tree")

    async def _create(self, commit: str) -> None:
        await self.remove()
        git = self.repository.git
        # git names the git directory after the folder, and alters a name that no ref could have.
        folder = self.path.with_name(self._git_dir.name)
        async with self.repository.worktree_lock.held():  # git reads every sibling's half-written files otherwise.
            await git.run("worktree", "add", "--quiet", "--detach", "--no-checkout", "--lock", folder, commit)
            if folder != self.path:
                await git.run("worktree", "move", "--force", "--force", folder, self.path)
        add_settings(self._git_dir / "config.worktree", {"core.excludesFile": str(self._git_dir / "installations")})

    async def _check_out(self, files: str, base: str) -> None:
        """Give the agent these files, with HEAD and its index at `base` and no git command half done."""
        git, memory = self.git, self._memory
        await self.known_files.forget()
        await trio.to_thread.run_sync(self._repair_git_directory)
        if files == base:
            await git.run("checkout", "--quiet", "--force", "--detach", base)
        else:
            await git.run("read-tree", "--reset", "-u", files)
        await self.filtered_files.record()
        if self._is_agents:
            await trio.to_thread.run_sync(self.known_files.start_from, self._index)
        if files != base:
            await git.run("update-ref", "--no-deref", "HEAD", base)
            await git.run("read-tree", "--reset", base)
            await self.filtered_files.record()
        # With its time stamp, by which git knows which files it cannot trust to be unchanged.
        await trio.to_thread.run_sync(shutil.copy2, self._index, self._git_dir / "index")
        await self._remember(
            leftovers=memory.leftovers.after_checkout(),
            installed_for=memory.installed_for if memory.installation_lasts else None,
        )

    def _repair_git_directory(self) -> None:
        for name in (*HALF_DONE, "info/sparse-checkout", "index"):
            remove_tree(self._git_dir / name, within=self._git_dir)
        self.known_files.link()

    async def _fingerprint(self, tree: str) -> str:
        return await manifests.fingerprint(self.git, tree, self.repository.setup_command)

    async def _copy_included_files(self) -> None:
        checkout, known = self.repository.checkout, self._memory.leftovers
        paths = await included_files(checkout)
        if paths or known.paths:
            await copy_files(paths, checkout.root, self.path, follow_links=not self._is_sandboxed)
            found = msgspec.structs.replace(await Leftovers.scan(self.git), contents=known.contents)
            await self._remember(leftovers=found.after_checkout(), installed_for=None)

    async def _note_what_setup_left(self, before: str, strays: frozenset[str]) -> None:
        """`strays` are the ignored files that were there already, and that the next reset will remove."""
        git, known = self.git, self._memory.leftovers
        found = (await Leftovers.scan(git)).without(strays)
        write_atomically(self._git_dir / "installations", ignore_rules(found.installations))  # Too big to stage.
        await stage_all(git)
        await unstage(git, await only_converted(git, await changes(git, self.base)))
        not_from_setup = {change.path for change in await changes(git, self.base, before)}
        not_from_setup |= known.paths - known.contents.keys()  # Included or ignored: edited or not, they stay out.
        left = [change for change in await changes(git, before) if change.path not in not_from_setup]
        await git.run("read-tree", "--reset", self.base)
        rewrote_sources = any(change.status != "A" and not manifests.is_manifest(change.path) for change in left)
        await self._remember(
            leftovers=found.with_contents(left), installation_lasts=not (strays or rewrote_sources), installing=None
        )
        await self.submodules.ignore_untracked()

    def _recall(self) -> Memory:
        try:
            return msgspec.convert(json.loads(self._memory_file.read_bytes()), Memory)
        except FileNotFoundError:
            return Memory()
        except (ValueError, msgspec.ValidationError) as error:
            raise StoreError(f"{self._memory_file} is damaged ({error}). It was left as it is.") from error

    async def _remember(self, **facts: Unpack[MemoryUpdate]) -> None:
        memory = msgspec.structs.replace(self._memory, **facts)
        if memory != self._memory:
            data = json.dumps(msgspec.to_builtins(memory)).encode()  # msgspec refuses file names that are not UTF-8.
            await trio.to_thread.run_sync(write_atomically, self._memory_file, data)
            self._memory = memory
