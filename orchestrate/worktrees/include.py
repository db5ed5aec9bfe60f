"""`.worktreeinclude`: ignored files, such as `.env`, that a fresh worktree needs from the user's checkout."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import trio

from orchestrate.text import MB, read_user_file
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import nul_separated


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
