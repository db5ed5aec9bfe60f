"""A run's private repository. It starts with copies of the user's objects and refs, and has no remote."""

import os
import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
import trio

from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.store.files import remove_tree, write_atomically
from orchestrate.store.locks import Mutex
from orchestrate.worktrees.borrowing import catch_up_with_lender, init_borrowing, keep_objects, lenders_of, set_lenders
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.drivers import Drivers
from orchestrate.worktrees.git import OBJECT_ID, Git, GitError, add_settings, commit_tree, merge_trees
from orchestrate.worktrees.refs import Refs

MEMORY_FILE = "orchestrate.json"
"""In a worktree's git directory. The worktree counts as made once this is there."""

# Outside refs/heads, so that no worktree can check it out and move it by committing.
_TIP = "refs/orchestrate/tip"
_DRIVERS_FILE = "drivers.json"


class Repository:
    def __init__(self, path: Path, checkout: Checkout, identity: dict[str, str]) -> None:
        self.path = path
        self.objects = path / "objects"
        self.checkout = checkout
        self.git = Git(path, path, environment=identity)
        self.worktree_lock = Mutex(path / "orchestrate-worktrees.lock")
        self._objects_lock = Mutex(path / "orchestrate-objects.lock")
        self._publish_lock = Mutex(path / "orchestrate-publish.lock")
        self._trees: dict[str, str] = {}
        self._parents: dict[str, str] = {}
        self._published: dict[str, str] = {}

    @classmethod
    async def open(cls, path: Path, checkout: Checkout) -> Self:
        if path.is_symlink():
            raise UsageError(f"{path} was replaced by a link, so it is left alone. Put the folder back.")
        return cls(path, checkout, await checkout.identity())

    @classmethod
    async def create(cls, path: Path, checkout: Checkout, *, setup_command: str | None = None) -> Self:
        """Its tip starts at the user's HEAD."""
        head = await checkout.head()
        await init_borrowing(path, checkout.git)
        repository = await cls.open(path, checkout)
        repository.set_setup_command(setup_command)
        repository._allow_worktree_settings()
        await repository._check_has_files_of(head)
        await repository._copy_refs_and_drivers()  # First, so that the objects of every ref are linked.
        await repository.keep(head)
        await repository.git.run("update-ref", _TIP, head)
        return repository

    async def refresh(self) -> None:
        """Take the user's refs, filters and drivers as they are now. Nothing else may be using the repository."""
        await self._copy_refs_and_drivers()
        await catch_up_with_lender(self.git, self.checkout.git, self.checkout.common_dir)

    async def take_refs(self, refs: Refs) -> None:
        if refs.tag_objects:
            await self.git.run("index-pack", "--stdin", stdin=refs.tag_objects)
        await trio.to_thread.run_sync(refs.write_to, self.path)

    @property
    def drivers(self) -> Drivers:
        file = self.path / _DRIVERS_FILE
        return msgspec.json.decode(file.read_bytes(), type=Drivers) if file.exists() else Drivers()

    @property
    def setup_command(self) -> str:
        return os.fsdecode((self.path / "setup-command").read_bytes())

    def set_setup_command(self, command: str | None) -> None:
        write_atomically(self.path / "setup-command", os.fsencode(command or ""))

    async def tip(self) -> str:
        with suppress(OSError):  # It is asked for all the time, and is a plain file unless an agent has packed it.
            if OBJECT_ID.fullmatch(loose := (self.path / _TIP).read_text("latin-1").strip()):
                await trio.lowlevel.checkpoint()
                return loose
        return await self.git.text("rev-parse", "--verify", _TIP)

    async def advance(self, old: str, new: str) -> None:
        """Move the tip by compare-and-swap."""
        if old == new == await self.tip():
            return
        try:
            await self.git.run("update-ref", _TIP, new, old)
        except GitError as error:
            raise OrchestrateError(f"Something other than the merge queue moved the run's tip. {error}") from error

    async def keep(self, commit: str) -> None:
        """Link or copy the objects of a commit of the user's, which they may later amend and prune."""
        async with self._objects_lock.held():
            await keep_objects(self.git, commit, self.checkout.git, self.checkout.common_dir / "objects", self.objects)

    async def keep_from_submodule(self, git: Git, commit: str, lender: Git, lent: Path) -> None:
        async with self._objects_lock.held():
            await keep_objects(git, commit, lender, lent, self.objects)

    async def tree_of(self, commit: str) -> str:
        if not (tree := self._trees.get(commit)):
            tree = await self.git.text("rev-parse", f"{commit}^{{tree}}")
            if OBJECT_ID.fullmatch(commit):
                self._trees[commit] = tree
        return tree

    async def commit(self, tree: str, message: str, parent: str) -> str:
        commit = await commit_tree(self.git, tree, message, parent)
        self._trees[commit], self._parents[commit] = tree, parent
        return commit

    async def merge_whole_files(self, ours: str, theirs: str) -> str | None:
        """The merged tree, if no file was changed on both sides. Only then do attributes have no say."""
        if self._parents.get(theirs) == ours:
            return await self.tree_of(theirs)
        if (self.path / "info/attributes").stat().st_size:  # No setting overrides these.
            return None
        merge = await merge_trees(self.git, ours, theirs, "merge.default=binary", f"core.attributesFile={os.devnull}")
        return merge.tree if merge.clean else None

    async def mark_safe(self, snapshot: str) -> None:
        """Record that a snapshot has landed or is on a branch, so a worktree that holds just that may be removed."""
        marker = self.path / "safe" / await self.tree_of(snapshot)
        marker.parent.mkdir(exist_ok=True)
        marker.touch()

    async def mark_unsafe(self, snapshot: str) -> None:
        """Undo `mark_safe`, when the same files have become another worktree's work."""
        (self.path / "safe" / await self.tree_of(snapshot)).unlink(missing_ok=True)

    def is_safe(self, tree: str) -> bool:
        return (self.path / "safe" / tree).exists()

    async def publish(self, commit: str, branch: str | None) -> None:
        """Copy a commit to the user's repository, as `branch` if given. Raises `GitError` if that is checked out."""
        async with self._publish_lock.held():
            await trio.to_thread.run_sync(self._copy_lfs_objects)
            # A fetch is five processes, and a run's last one nearly always has nothing to bring.
            if branch and self._published.get(branch) == commit and await self.checkout.head_of(branch) == commit:
                return
            await self.checkout.fetch(self.path, commit, branch)
            if branch:
                self._published[branch] = commit

    async def keep_as_branch(self, commit: str, name: str) -> str:
        """Publish unlanded work as `name`, numbered if that is taken. Earlier work is never replaced."""
        branch, number = name, 1
        tree = await self.tree_of(commit)
        while await self.checkout.has_branch(branch):
            if await self.is_copy(branch, tree):
                return branch
            number += 1
            branch = f"{name}-{number}"
        await self.publish(commit, branch)
        return branch

    async def is_copy(self, branch: str, tree: str) -> bool:
        """Whether a branch that `keep_as_branch` made holds just this tree."""
        return await self.checkout.git.resolve(f"refs/heads/{branch}^{{tree}}") == tree

    async def clear_debris(self, branches: Iterable[str]) -> None:
        """Remove what killed git commands left: here, and on our own `branches`. None may be running."""

        def clear() -> None:
            for administration in self.path.glob("worktrees/*"):
                if not (administration / MEMORY_FILE).exists():  # Half made, which would break its siblings.
                    remove_tree(administration, within=self.path)
            heads = self.checkout.common_dir / "refs" / "heads"
            locks = [lock for lock in self.path.rglob("*.lock") if not lock.name.startswith("orchestrate-")]
            for branch in branches:
                locks += [heads / f"{branch}.lock", *(heads / branch).rglob("*.lock")]
            for lock in filter(Path.is_file, locks):
                lock.unlink()

        await trio.to_thread.run_sync(clear)

    async def _copy_refs_and_drivers(self) -> None:
        await self.take_refs(await Refs.of(self.checkout.git))
        write_atomically(self.path / _DRIVERS_FILE, msgspec.json.encode(await Drivers.of(self.checkout.git)))

    def _allow_worktree_settings(self) -> None:
        """Each worktree has its own excludes, and `core.bare` must not reach them."""
        shared = {"core.repositoryFormatVersion": "1", "extensions.worktreeConfig": "true", "core.bare": "false"}
        add_settings(self.path / "config", shared)
        add_settings(self.path / "config.worktree", {"core.bare": "true"})

    async def _check_has_files_of(self, commit: str) -> None:
        if "\n?" in await self.git.text("rev-list", "--objects", "--no-object-names", "--missing=print", "-1", commit):
            raise UsageError(
                f"{self.checkout.root} is a partial clone that has not downloaded every file of HEAD, "
                "and worktrees need them all. To download them, type:\n"
                "  git diff --shortstat $(git hash-object -t tree /dev/null) HEAD"
            )

    def _copy_lfs_objects(self) -> None:
        """A fetch carries only pointers. The files behind them have to follow."""
        ours = self.path / "lfs" / "objects"
        for source in ours.glob("??/??/*"):
            target = self.checkout.common_dir / "lfs" / "objects" / source.relative_to(ours)
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                draft = target.with_suffix(f".{secrets.token_hex(4)}")  # Another run may be copying the same file.
                Path(shutil.copyfile(source, draft)).replace(target)


def follow_lender(path: Path, old: Path, new: Path) -> None:
    """The user's git directory has moved. Point the private repository at `path`, and its submodules, there."""
    for file in (path / "objects/info/alternates", *path.glob("worktrees/*/borrowed/**/objects/info/alternates")):
        if lenders := lenders_of(objects := file.parents[1]):
            moved = [new / each.relative_to(old) if each.is_relative_to(old) else each for each in lenders]
            set_lenders(objects, moved)
            config = objects.parent / "config"  # It names the folder of LFS objects, if the user has chosen one.
            write_atomically(config, config.read_bytes().replace(b'"%s/' % bytes(old), b'"%s/' % bytes(new)))
