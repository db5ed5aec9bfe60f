"""What set-up and `.worktreeinclude` put in a worktree. It outlives a reset, and it is not the agent's work.

`.worktreeinclude` lists ignored files, such as `.env`, that a fresh worktree needs from the user's checkout.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Self

import msgspec
import trio

from orchestrate.store.files import is_real_folder, remove_tree
from orchestrate.text import MB, read_user_file
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import Change, Git, nul_separated

_MARKS_OF_AN_INSTALLATION = ("pyvenv.cfg", "conda-meta", ".git")


class Leftovers(msgspec.Struct, frozen=True):
    paths: frozenset[str] = frozenset()
    """Untracked files and folders, one by one, so that what a later build adds to a folder is told apart."""
    installations: frozenset[str] = frozenset()
    """Those of `paths` that count as a whole: virtual environments, `node_modules` and cloned repositories."""
    contents: dict[str, str] = {}
    """How set-up left each file that git would commit. Once changed again, the file is the agent's."""

    @classmethod
    async def scan(cls, worktree: Git) -> Self:
        """Everything that is untracked now."""
        root, entries = worktree.cwd, await _untracked(worktree)

        def walk() -> tuple[frozenset[str], frozenset[str]]:
            found = _walk(root, entries, enter=lambda folder: not _is_installation(root / folder))
            # Bytecode is trusted by size and second, so it could outlive a quick change of commit.
            paths = frozenset(path for path in found if "__pycache__" not in path.split("/"))
            return paths, frozenset(path for path in paths if _is_installation(root / path))

        return cls(*await trio.to_thread.run_sync(walk))

    def without(self, paths: frozenset[str]) -> Self:
        return msgspec.structs.replace(self, paths=self.paths - paths, installations=self.installations - paths)

    def with_contents(self, changes: Iterable[Change]) -> Self:
        return msgspec.structs.replace(self, contents={change.path: change.new for change in changes})

    def after_checkout(self) -> Self:
        """A checkout undoes what set-up did to tracked files."""
        return msgspec.structs.replace(self, contents={p: new for p, new in self.contents.items() if p in self.paths})

    def explains(self, change: Change) -> bool:
        if change.path in self.contents:
            return self.contents[change.path] == change.new
        inside = tuple(f"{folder}/" for folder in self.installations)
        return change.status == "A" and (change.path in self.paths or change.path.startswith(inside))

    async def are_intact(self, root: Path) -> bool:
        return await trio.to_thread.run_sync(lambda: all(os.path.lexists(root / path) for path in self.paths))

    async def remove_all_else(self, worktree: Git) -> None:
        """Delete every other untracked file, ignored or not."""
        root, entries = worktree.cwd, await _untracked(worktree)

        def remove() -> None:
            open_folders = self.paths - self.installations
            for path in list(_walk(root, entries, enter=open_folders.__contains__)):
                if path not in self.paths:
                    remove_tree(root / path, within=root)

        await trio.to_thread.run_sync(remove)


def ignore_rules(paths: Iterable[str]) -> bytes:
    """Lines for an ignore file that match just these paths."""
    escaped = (re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?") for path in sorted(paths))
    return os.fsencode("".join(f"/{path}\n" for path in escaped))


async def _untracked(worktree: Git) -> list[str]:
    return [path.rstrip("/") for path in (await worktree.run("ls-files", "-z", "--others", "--directory")).fields]


def _walk(root: Path, paths: Iterable[str], *, enter: Callable[[str], bool]) -> Iterator[str]:
    for path in paths:
        yield path
        if is_real_folder(root / path) and enter(path) and os.access(root / path, os.R_OK | os.X_OK):
            yield from _walk(root, (f"{path}/{child.name}" for child in (root / path).iterdir()), enter=enter)


def _is_installation(path: Path) -> bool:
    return is_real_folder(path) and (
        path.name == "node_modules" or any(os.path.lexists(path / mark) for mark in _MARKS_OF_AN_INSTALLATION)
    )


async def included_files(checkout: Checkout) -> list[str]:
    """The files that both match `.worktreeinclude` and are ignored by git."""
    listing = checkout.root / ".worktreeinclude"
    if not listing.is_file():
        return []
    text = os.fsdecode(read_user_file(listing, max_bytes=MB).encode())  # git matches bytes, whatever the locale.
    lines = (re.sub(r"^(!?)\./", r"\1/", line.strip()) for line in text.split("\n"))  # To git, `./x` matches nothing.
    patterns = [f"--exclude={line}" for line in lines if line and not line.startswith("#")]
    if not patterns:
        return []
    matching = (await checkout.git.run("ls-files", "-z", "--others", "--ignored", *patterns)).fields
    ignored = await checkout.git.run("check-ignore", "-z", "--stdin", stdin=nul_separated(matching), ok=(0, 1))
    # A virtual environment holds absolute paths: a copy would go on running the checkout's code.
    return [path for path in ignored.fields if not _is_in_virtual_environment(checkout.root, path)]


async def copy_files(paths: Iterable[str], source: Path, target: Path, *, follow_links: bool = True) -> None:
    """Without `follow_links`, a link that leads elsewhere stays a link, so what a sandbox hides there stays hidden."""

    def copy() -> None:
        for path in paths:
            original, duplicate = source / path, target / path
            if duplicate.exists() or duplicate.is_symlink() or not duplicate.parent.resolve().is_relative_to(target):
                continue
            duplicate.parent.mkdir(parents=True, exist_ok=True)
            if _is_internal_link(original, source):
                duplicate.symlink_to(original.readlink())
            elif original.is_symlink() and not follow_links:
                duplicate.symlink_to(os.path.realpath(original))
            elif original.is_file():  # Any other link becomes a copy, so that no write goes through it.
                shutil.copy2(original, duplicate, follow_symlinks=follow_links)

    await trio.to_thread.run_sync(copy)


def _is_in_virtual_environment(root: Path, path: str) -> bool:
    folders = PurePosixPath(path).parents[:-1]
    return any((root / folder / mark).exists() for folder in folders for mark in ("pyvenv.cfg", "conda-meta"))


def _is_internal_link(path: Path, root: Path) -> bool:
    return path.is_symlink() and not path.readlink().is_absolute() and path.resolve().is_relative_to(root)
