"""Gives a repository its own hold on objects that it borrows, so that the lender may prune them, move or go."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import trio

from orchestrate.store.files import write_atomically
from orchestrate.text import MB
from orchestrate.worktrees.git import Git

_LARGEST_HISTORY = 500 * MB
"""From a larger repository on another disk, the history that a remote has too is not copied."""


async def keep_objects(git: Git, commit: str, lender: Git, lent: Path, own: Path) -> None:
    """Have the folder of objects `own` hold `commit`, which `git` can read. `lent` is the lender's folder.

    Hard links take no room, so they are made for all that the lender has. Only where they fail is anything copied.
    """
    record = own / "info" / "kept-commits"
    kept = record.read_text("ascii", "replace").split() if record.exists() else []
    if commit in kept:
        return
    try:
        await trio.to_thread.run_sync(_link_all, lent, own)
    except OSError:  # It is another file system, one without links, or the objects are another user's.
        spared = [*kept]
        if await trio.to_thread.run_sync(_size_of_packs, lent) > _LARGEST_HISTORY:
            spared += (await lender.text("for-each-ref", "--format=%(objectname)", "refs/remotes")).split()
        await copy_objects(git, commit, spared, own, with_whole_tree=not kept)
    write_atomically(record, "".join(f"{each}\n" for each in (*kept, commit)).encode())


async def copy_objects(git: Git, commit: str, spared: list[str], own: Path, *, with_whole_tree: bool = False) -> None:
    """Pack what `commit` reaches and the `spared` commits do not. What a partial clone lacks is passed over."""
    listing = ("rev-list", "--objects", "--ignore-missing", "--missing=allow-any", "--stdin")
    wanted = [[commit, *(f"^{each}" for each in spared)], *([[f"{commit}^{{tree}}"]] if with_whole_tree else [])]
    lists = [(await git.run(*listing, stdin="\n".join([*each, ""]).encode())).stdout for each in wanted]
    await git.run("pack-objects", "--quiet", "--non-empty", "--window=0", own / "pack" / "pack", stdin=b"".join(lists))


def lenders_of(objects: Path) -> list[Path]:
    """The folders that a folder of objects borrows from."""
    with suppress(FileNotFoundError):
        lines = os.fsdecode((objects / "info" / "alternates").read_bytes()).splitlines()
        return [(objects / line).resolve() for line in lines if line and not line.startswith("#")]
    return []


def set_lenders(objects: Path, lenders: list[Path]) -> None:
    write_atomically(objects / "info" / "alternates", b"".join(os.fsencode(each) + b"\n" for each in lenders))


def _with_lenders(objects: Path) -> list[Path]:
    folders = [objects]
    for folder in folders:
        folders += [each for each in lenders_of(folder) if each not in folders]
    return folders


def _link_all(lent: Path, own: Path) -> None:
    for folder in _with_lenders(lent):
        for file in _object_files(folder):
            link = own / file.relative_to(folder)
            link.parent.mkdir(exist_ok=True)
            with suppress(FileExistsError, FileNotFoundError):
                os.link(file, link)


def _object_files(objects: Path) -> Iterator[Path]:
    """Loose ones first: any that a `git gc` takes away meanwhile is in a pack by then. An index follows its pack."""
    yield from objects.glob("[0-9a-f][0-9a-f]/[0-9a-f]*")
    for index in objects.glob("pack/*.idx"):
        yield from (index.with_suffix(".pack"), index)


def _size_of_packs(lent: Path) -> int:
    return sum(pack.stat().st_size for folder in _with_lenders(lent) for pack in folder.glob("pack/*.pack"))
