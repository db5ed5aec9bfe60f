"""A run's private repository. It borrows the user's objects and shares no refs, config, stash or locks with them."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Self

import trio

from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.store.files import write_atomically
from orchestrate.store.locks import Mutex
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import Git, GitError, commit_tree

# Outside refs/heads, so that no worktree can check it out and move it by committing.
_TIP = "refs/orchestrate/tip"

# The settings that decide how a blob becomes a file and how files merge.
_CARRIED_SETTINGS = r"^(filter\.|merge\..*\.driver$|core\.(autocrlf|eol|attributesfile)$)"
_LFS_SETTINGS = {
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "filter.lfs.required": "true",
    "lfs.skipdownloaderrors": "true",  # What the user never downloaded stays a pointer, as it is for them.
}
# Running a project's checks makes these. Committed, they would conflict in every merge.
_ALWAYS_IGNORED = (
    *("__pycache__/", "*.pyc", "*.egg-info/", ".venv/", "node_modules/", ".DS_Store"),
    *(".pytest_cache/", ".mypy_cache/", ".ruff_cache/"),
)


class Repository:
    def __init__(self, path: Path, checkout: Checkout, identity: dict[str, str]) -> None:
        self.path = path
        self.checkout = checkout
        self.git = Git(path, path, environment=identity)
        self.worktree_lock = Mutex(path / "orchestrate-worktrees.lock")
        self._publish_lock = Mutex(path / "orchestrate-publish.lock")

    @classmethod
    async def open(cls, path: Path, checkout: Checkout) -> Self:
        return cls(path, checkout, await checkout.identity())

    @classmethod
    async def create(cls, path: Path, checkout: Checkout, *, include_dirty: bool = False) -> Self:
        """Its tip starts at the user's HEAD or, with `include_dirty`, at a snapshot of their files on top of it."""
        head = await checkout.head()
        await init_borrowing(path, checkout.git)
        repository = await cls.open(path, checkout)
        await repository._carry_settings()
        await repository._carry_ignore_rules()
        base = await repository._snapshot_checkout(head) if include_dirty else head
        await repository.git.run("update-ref", _TIP, base)
        return repository

    async def tip(self) -> str:
        return await self.git.text("rev-parse", "--verify", _TIP)

    async def advance(self, old: str, new: str) -> None:
        """Move the tip by compare-and-swap."""
        try:
            await self.git.run("update-ref", _TIP, new, old)
        except GitError as error:
            raise OrchestrateError(f"Something other than the merge queue moved the run's tip. {error}") from error

    async def tree_of(self, commit: str) -> str:
        return await self.git.text("rev-parse", f"{commit}^{{tree}}")

    async def mark_safe(self, snapshot: str) -> None:
        """Record that a snapshot has landed or is on a branch, so a worktree that holds just that may be removed."""
        marker = self.path / "safe" / await self.tree_of(snapshot)
        marker.parent.mkdir(exist_ok=True)
        marker.touch()

    def is_safe(self, tree: str) -> bool:
        return (self.path / "safe" / tree).exists()

    async def publish(self, commit: str, branch: str | None) -> None:
        """Copy a commit to the user's repository, as `branch` if given. Raises `GitError` if that is checked out."""
        async with self._publish_lock.held():
            await trio.to_thread.run_sync(self._copy_lfs_objects)
            await self.checkout.fetch(self.path, commit, branch)

    async def keep_as_branch(self, commit: str, name: str) -> str:
        """Publish unlanded work as `name`, numbered if that is taken. Earlier work is never replaced."""
        branch, number = name, 1
        while await self.checkout.has_branch(branch):
            number += 1
            branch = f"{name}-{number}"
        await self.publish(commit, branch)
        return branch

    async def _carry_settings(self) -> None:
        found = await self.checkout.git.run("config", "-z", "--get-regexp", _CARRIED_SETTINGS, ok=(0, 1))
        settings = dict(entry.partition("\n")[::2] for entry in found.fields)
        if await self.checkout.git.text("ls-files", "--", ":(attr:filter=lfs)"):
            if not shutil.which("git-lfs"):
                raise UsageError("This repository uses Git LFS, but git-lfs was not found on PATH. Install git-lfs.")
            settings |= _LFS_SETTINGS
        # Each worktree has its own excludes, and `core.bare` must not reach them.
        settings |= {"core.repositoryFormatVersion": "1", "extensions.worktreeConfig": "true"}
        for key, value in settings.items():
            await self.git.run("config", key, value)
        await self.git.run("config", "--unset", "core.bare")
        await self.git.run("config", "--worktree", "core.bare", "true")

    async def _carry_ignore_rules(self) -> None:
        configured = await self.checkout.git.run("config", "--path", "core.excludesFile", ok=(0, 1))
        config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        personal = self.checkout.root / configured.text if configured.text else config_home / "git" / "ignore"
        info = self.checkout.common_dir / "info"
        rules = [_contents(source) for source in (personal, info / "exclude")]
        (self.path / "info").mkdir(exist_ok=True)
        write_atomically(self.path / "info/exclude", b"\n".join([*map(str.encode, _ALWAYS_IGNORED), *rules, b""]))
        write_atomically(self.path / "info/attributes", _contents(info / "attributes"))

    async def _snapshot_checkout(self, head: str) -> str:
        """Commit the user's files as they are, through an index of our own."""
        index = self.path / "checkout.index"
        root = self.checkout.root
        git = replace(self.git, cwd=root, work_tree=root, environment={"GIT_INDEX_FILE": str(index)})
        # Their entries include what they force-added. Files outside a sparse checkout are not deletions.
        await git.run(
            "update-index", "-z", "--index-info", stdin=(await self.checkout.git.run("ls-files", "-sz")).stdout
        )
        listed = (await self.checkout.git.run("ls-files", "-tz")).fields
        sparse = b"".join(os.fsencode(entry[2:]) + b"\0" for entry in listed if entry.startswith("S "))
        await git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=sparse)
        await git.run("add", "--all")
        tree = await git.text("write-tree")
        index.unlink()
        if tree == await self.tree_of(head):
            return head
        return await commit_tree(self.git, tree, "Snapshot of uncommitted changes", head)

    def _copy_lfs_objects(self) -> None:
        """A fetch carries only pointers. The files behind them have to follow."""
        ours = self.path / "lfs" / "objects"
        for source in ours.glob("??/??/*"):
            target = self.checkout.common_dir / "lfs" / "objects" / source.relative_to(ours)
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                Path(shutil.copyfile(source, target.with_suffix(".part"))).replace(target)


async def init_borrowing(path: Path, lender: Git) -> None:
    """Make a bare repository at `path` that reads the objects of `lender` in place."""
    facts = await lender.text("rev-parse", "--path-format=absolute", "--show-object-format", "--git-common-dir")
    object_format, _, common_dir = facts.partition("\n")
    path.parent.mkdir(parents=True, exist_ok=True)
    await Git(path.parent).run("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}", path)
    write_atomically(path / "objects/info/alternates", os.fsencode(Path(common_dir, "objects")) + b"\n")
    if shallow := _contents(Path(common_dir, "shallow")):
        write_atomically(path / "shallow", shallow)


def _contents(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
