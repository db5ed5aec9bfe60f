"""One agent's working directory: a detached worktree of the private repository, reused from task to task."""

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import trio

from orchestrate.errors import OrchestrateError
from orchestrate.store.files import remove_tree, write_atomically
from orchestrate.store.shared_file import readable_json
from orchestrate.worktrees import manifests
from orchestrate.worktrees.git import Git, commit_tree, merge_trees, nul_separated
from orchestrate.worktrees.include import copy_files, included_files, virtual_environment_of
from orchestrate.worktrees.repository import Repository
from orchestrate.worktrees.submodules import Submodules

Install = Callable[[], Awaitable[str | None]]
"""Runs the set-up command in the worktree, and says what went wrong, if anything."""


class _Memory(msgspec.Struct, frozen=True):
    """What git does not know about a worktree. It is kept beside the worktree's index."""

    base: str = ""
    """The commit that the agent's changes are changes to, wherever the agent has moved HEAD."""
    installed_for: str | None = None
    leftovers: tuple[str, ...] = ()
    """Ignore patterns for what was included or installed. Those files survive a reset and are never committed."""
    rewritten: dict[str, str] = {}
    """Tracked files that set-up changed, each with the blob it left. They count as changed only if changed again."""


class Worktree:
    def __init__(self, repository: Repository, path: Path) -> None:
        self.path = path
        self._repository = repository
        self._git_dir = repository.path / "worktrees" / path.name
        self._memory_file = self._git_dir / "orchestrate.json"
        stored = self._memory_file.exists()
        self._memory = msgspec.json.decode(self._memory_file.read_bytes(), type=_Memory) if stored else _Memory()

    @property
    def base(self) -> str:
        return self._memory.base

    @property
    def git(self) -> Git:
        """Ignores the worktree's `.git` file, which an agent can rewrite."""
        if self.path.resolve() != self.path:
            raise OrchestrateError(f"The worktree {self.path} was replaced by a link, so it is left alone.")
        return replace(self._repository.git, cwd=self.path, git_dir=self._git_dir, work_tree=self.path)

    @property
    def submodules(self) -> Submodules:
        return Submodules(self.git, self._repository.checkout.root, self._git_dir / "modules")

    async def reset(self, commit: str) -> list[Path]:
        """Make the files exactly `commit`, creating the worktree if need be. Returns the submodules left empty.

        Ignored files go too, unless set-up made them: a stale build product could make a broken tree pass.
        """
        is_new = not self.base or not self.path.exists()
        if is_new:
            await self._create(commit)
        await self.git.run("checkout", "--quiet", "--force", "--detach", commit)
        await self.git.run("clean", "-ffdxq", *(f"--exclude={pattern}" for pattern in self._memory.leftovers))
        if is_new and await self._copy_included_files():
            await self._add_leftovers(await self._untracked(ignored=True))
        await self._remember(base=commit, rewritten={})
        return await self.submodules.fill()

    async def has_stale_setup(self) -> bool:
        return bool(self._memory.leftovers) and await manifests.fingerprint(self.git) != self._memory.installed_for

    async def set_up(self, install: Install) -> str | None:
        """Run `install`, unless it has already succeeded here with the same dependency files."""
        wanted = await manifests.fingerprint(self.git)
        if wanted == self._memory.installed_for:
            return None
        await self._remember(installed_for=None)
        before, ignored_before = await self.current_tree(), await self._untracked(ignored=True)
        try:
            failure = await install()
        finally:
            with trio.CancelScope(shield=True):  # Or half an installation would be taken for the agent's work.
                await self._note_what_setup_left(before, ignored_before)
        if failure is None:
            await self._remember(installed_for=wanted)
        return failure

    async def current_tree(self) -> str:
        """The files as they are, whatever the agent has staged, committed or checked out."""
        git = self.git
        await git.run("read-tree", "--reset", self.base)
        await git.run("add", "--all")
        if self._memory.rewritten:
            staged = await self._changes(self.base)
            as_left = [path for path, _, blob in staged if self._memory.rewritten.get(path) == blob]
            await self._unstage(as_left, self.base)
        return await git.text("write-tree")

    async def snapshot(self, message: str) -> str | None:
        """One commit on the base that holds all of the agent's changes, or None if there are none."""
        tree = await self.current_tree()
        if tree == await self._repository.tree_of(self.base):
            return None
        return await commit_tree(self._repository.git, tree, message, self.base)

    async def catch_up(self, tip: str) -> Sequence[str]:
        """Put the agent's changes on top of `tip`, still uncommitted. Returns the paths that conflict."""
        if tip == self.base:
            return ()
        merge = await merge_trees(self._repository.git, tip, await self.snapshot("Work in progress") or self.base)
        with trio.CancelScope(shield=True):  # The files and the base must move together.
            await self.git.run("read-tree", "--reset", "-u", merge.tree)
            await self.git.run("update-ref", "--no-deref", "HEAD", tip)
            await self.git.run("read-tree", "--reset", tip)
            await self._remember(base=tip, rewritten={})
        return merge.conflicts

    async def holds_unlanded_work(self) -> bool:
        """If git cannot tell, the answer is yes."""
        if self.path.is_symlink() or not self.path.exists():
            return False
        if not self.base:
            return any(entry.name != ".git" for entry in self.path.iterdir())
        try:
            tree = await self.current_tree()
            is_safe = self._repository.is_safe(tree) or tree == await self._repository.tree_of(self.base)
            return not is_safe or bool(await self.submodules.changed())
        except OrchestrateError:
            return True

    async def remove(self) -> None:
        run_folder = self._repository.path.parent
        await trio.to_thread.run_sync(lambda: remove_tree(self.path, within=run_folder))
        async with self._repository.worktree_lock.held():
            await trio.to_thread.run_sync(lambda: remove_tree(self._git_dir, within=run_folder))
        self._memory = _Memory()

    async def _create(self, commit: str) -> None:
        await self.remove()
        async with self._repository.worktree_lock.held():  # git reads every sibling's half-written files otherwise.
            await self._repository.git.run("worktree", "add", "--quiet", "--detach", "--no-checkout", self.path, commit)
        await self.git.run("config", "--worktree", "core.excludesFile", self._git_dir / "leftovers")

    async def _copy_included_files(self) -> bool:
        checkout = self._repository.checkout
        paths = await included_files(checkout)
        await copy_files(paths, checkout.root, self.path)
        # Ignored by a rule that the user has not committed, perhaps.
        await self._add_leftovers(set(paths) & await self._untracked(ignored=False) if paths else set())
        return bool(paths)

    async def _note_what_setup_left(self, before: str, ignored_before: set[str]) -> None:
        await self.git.run("read-tree", "--reset", before)
        created = {virtual_environment_of(self.path, path) or path for path in await self._untracked(ignored=False)}
        ignored = await self._untracked(ignored=True) - ignored_before
        # Stale bytecode is trusted by size and second, so it could outlive a quick change of commit.
        await self._add_leftovers(created | {path for path in ignored if "__pycache__" not in path})
        await self.git.run("add", "--update")
        agents_own = {path for path, _, _ in await self._changes(self.base, before)}
        rewritten = {path: blob for path, _, blob in await self._changes(before) if path not in agents_own}
        await self._remember(rewritten=self._memory.rewritten | rewritten)
        await self.git.run("read-tree", "--reset", self.base)

    async def _untracked(self, *, ignored: bool) -> set[str]:
        """Ignored folders are named whole; other files one by one."""
        mode = ("--ignored=matching", "--untracked-files=all", "--ignore-submodules=all", "--no-renames")
        entries = (await self.git.run("status", "--porcelain", "-z", *mode)).fields
        return {entry[3:] for entry in entries if entry.startswith("!!" if ignored else "??")}

    async def _changes(self, old: str, new: str | None = None) -> list[tuple[str, str, str]]:
        """Path, old blob and new blob of each difference from `old` to `new`, or to the index."""
        command = ("diff-tree", "-r", "-z", old, new) if new else ("diff-index", "--cached", "-z", old)
        fields = (await self.git.run(*command)).fields
        return [
            (path, facts.split()[2], facts.split()[3]) for facts, path in zip(fields[::2], fields[1::2], strict=True)
        ]

    async def _unstage(self, paths: Sequence[str], commit: str) -> None:
        if paths:
            command = ("--literal-pathspecs", "reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul")
            await self.git.run(*command, commit, stdin=nul_separated(paths))

    async def _add_leftovers(self, paths: set[str]) -> None:
        patterns = {"/" + re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?") for path in paths}
        leftovers = tuple(sorted(patterns.union(self._memory.leftovers)))
        if leftovers != self._memory.leftovers:
            write_atomically(self._git_dir / "leftovers", os.fsencode("\n".join(leftovers) + "\n"))
            await self._remember(leftovers=leftovers)

    async def _remember(self, **facts: Any) -> None:
        memory = msgspec.structs.replace(self._memory, **facts)
        if memory != self._memory:
            await trio.to_thread.run_sync(write_atomically, self._memory_file, readable_json(memory))
            self._memory = memory
