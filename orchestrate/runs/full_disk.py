"""A command can fill the disk that holds the run. What it wrote is then deleted, or the run could not even stop."""

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from msgspec.structs import replace

from orchestrate.config.names import MERGE_QUEUE
from orchestrate.errors import OrchestrateError
from orchestrate.runs.record import DiskFill
from orchestrate.runs.store import RunStore
from orchestrate.store.files import NEARLY_FULL_BYTES, StoreError, free_bytes, is_nearly_full
from orchestrate.text import MB, listing, one_line, well_formed
from orchestrate.tools.contract import ToolError
from orchestrate.worktrees.merge.screening import MAX_FILE_BYTES
from orchestrate.worktrees.repository import Repository
from orchestrate.worktrees.workdir.worktree import Worktree

_CLOCK_TICK = 0.02
"""The times of files lag behind the clock by up to this."""


async def run_within_disk(
    store: RunStore, worktree: Worktree, tasks: Sequence[str], command: str, run: Callable[[], Awaitable[str | None]]
) -> str | None:
    """`run` a check or a set-up, which says what went wrong, if anything.

    The first time that it fills the disk for these tasks, the disk may be at fault, and the run stops. After that the
    command has failed, so that a run whose check always fills the disk comes to an end.
    """
    name = worktree.path.name.partition("+")[0]
    subjects = tuple(tasks) or (name,)
    earlier = [each for each in (await store.record.read()).disk_fills if set(subjects).intersection(each.subjects)]
    tree = await worktree.base_tree() if earlier else None
    same = [each for each in earlier if (each.command, each.tree) == (command, tree) and name == MERGE_QUEUE]
    # While it ran, the full disk may have stopped the run each time, before there was a verdict.
    if len(same) > 1 and free_bytes(store.folder) < 2 * same[-1].size:
        return _filled(command, same[-1].size)
    started, freed, failure = time.time(), 0, None
    try:
        try:
            failure = await run()
        finally:
            if is_nearly_full(store.folder):
                with trio.CancelScope(shield=True):
                    if freed := await _free_after_command(store, worktree, started):
                        fill = DiskFill(subjects, command, await worktree.base_tree(), freed)
                        await store.record.update(lambda now: replace(now, disk_fills=(*now.disk_fills, fill)))
    except (StoreError, OSError):
        if not freed:
            raise
    if freed and not earlier:
        raise StoreError(f"{_filled(command, freed)} Free some space on that disk, or have the command write less.")
    return _filled(command, freed) if freed else failure


@asynccontextmanager
async def freeing_after_call(worktree: Worktree, scratch: Path) -> AsyncIterator[None]:
    """Around an agent's own command. It is told, and goes on."""
    started, deleted = time.time(), list[Path]()
    try:
        try:
            yield
        finally:
            if is_nearly_full(scratch):
                with trio.CancelScope(shield=True):
                    # A file can have become known while it was still small.
                    huge = [path for path in await worktree.untracked() if _is_huge(path)]
                    places = [*await worktree.known_files.others(), *huge, scratch]
                    deleted = list(await trio.to_thread.run_sync(_delete_new_files, places, started))
    except (OrchestrateError, OSError):
        if not deleted:
            raise
    if deleted:
        names = listing(map(str, deleted))
        raise ToolError(well_formed(f"The call filled the disk, so these files that it wrote were deleted: {names}"))


async def free_what_a_kill_left(store: RunStore, repository: Repository) -> None:
    """For whoever holds the run, before anything is written. A kill may have come while a command filled the disk."""
    for path in store.worktrees.glob("*"):
        with suppress(OrchestrateError, OSError):
            worktree = Worktree(repository, path)
            if path.name == MERGE_QUEUE:
                await worktree.remove()
            elif started := worktree.installing_since:
                await _free_after_command(store, worktree, started)
    for places in ([store.outputs / MERGE_QUEUE, *store.scratch.glob(f"**/{MERGE_QUEUE}")], [store.scratch]):
        if is_nearly_full(store.folder):
            await trio.to_thread.run_sync(_delete_new_files, places, 0)


async def _free_after_command(store: RunStore, worktree: Worktree, started: float) -> int:
    """Returns the bytes freed. In an agent's worktree, whatever could be the agent's own work stays."""
    name = worktree.path.name.partition("+")[0]
    in_worktree = [worktree.path] if name == MERGE_QUEUE else await worktree.untracked()
    caches = [store.package_cache, *store.scratch.glob(f"+*/{name}")]
    places = [*in_worktree, store.scratch / name, store.outputs / name, *caches]
    if deleted := await trio.to_thread.run_sync(_delete_new_files, places, started):
        await worktree.forget_setup()
    return sum(deleted.values())


def _delete_new_files(places: Iterable[Path], since: float) -> dict[Path, int]:
    """Returns each with its size. If they are too small to be why the disk is full, all stay."""
    new = {
        path: status.st_blocks * 512
        for place in places
        for path, status in _files_in(place)
        if status.st_ctime >= since - _CLOCK_TICK
    }
    if sum(new.values()) < NEARLY_FULL_BYTES:
        return {}
    for path in new:
        with suppress(OSError):
            path.parent.chmod(path.parent.stat().st_mode | 0o200)  # Some package caches are read-only.
            path.unlink()
    return new


def _files_in(place: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """It follows no link."""
    with suppress(OSError):
        if place.is_symlink() or not place.is_dir():
            yield place, place.lstat()
        else:
            for entry in place.iterdir():
                yield from _files_in(entry)


def _is_huge(path: Path) -> bool:
    return path.is_file() and path.lstat().st_size > MAX_FILE_BYTES


def _filled(command: str, size: int) -> str:
    return f"`{one_line(command, 200)}` filled the disk. The {size / MB:,.0f} MB that it wrote were deleted."
