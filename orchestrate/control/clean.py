"""Freeing a run's disk. Whatever might hold unlanded work stays, unless the user insists."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import msgspec
import trio

from orchestrate.config.names import RUNTIME, is_disposable
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.runs.location import clone_around, is_driven_from
from orchestrate.runs.store import RunStore
from orchestrate.store.files import discard, finish_discarding
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.repository import Repository
from orchestrate.worktrees.workdir import side_work
from orchestrate.worktrees.workdir.worktree import Worktree


class Kept(msgspec.Struct, frozen=True):
    path: str
    reason: str


class Cleaned(msgspec.Struct, frozen=True):
    run_id: str
    kept: list[Kept]


async def remove_finished_worktrees(
    store: RunStore, repository: Repository, announce: Callable[[Path], Awaitable[None]] | None = None
) -> list[Path]:
    """Returns the worktrees that were kept."""
    kept = []
    for path in sorted(store.worktrees.iterdir()) if store.worktrees.is_dir() else []:
        try:
            worktree = Worktree(repository, path)
            if is_disposable(path.name) or not await worktree.holds_unlanded_work():
                if announce:
                    await announce(path)
                await worktree.remove()
                continue
        except (OrchestrateError, OSError):
            pass
        kept.append(path)
    return kept


async def clean(store: RunStore, directory: Path, *, force: bool) -> Cleaned:
    """Branches, transcripts and the run's record are never removed. Other machines keep their own folders."""
    if await store.presence(RUNTIME).is_held():
        raise UsageError(f"Run {store.id} is still running, so nothing was removed. Clean it when it has ended.")
    if not store.folder.exists():  # It ran on other machines.
        return Cleaned(store.id, [])
    kept = [] if force else await _worth_keeping(store, directory)
    await store.recorder((await store.record.read()).directory).free()
    doomed = [
        store.scratch,
        store.package_cache,
        store.journal.folder,
        *([] if kept else [store.worktrees, store.repository]),  # In this order: the first is restored from the second.
    ]
    await trio.to_thread.run_sync(finish_discarding, store.folder)
    await trio.to_thread.run_sync(partial(discard, *doomed, within=store.folder))
    return Cleaned(store.id, kept)


async def _worth_keeping(store: RunStore, directory: Path) -> list[Kept]:
    if not store.repository.exists():
        return []
    if store.repository.is_symlink():
        return [Kept(str(store.repository), "it was replaced by a link")]
    record = await store.record.read()
    if is_driven_from(store.folder, record):
        checkout, why = await Checkout.of_project(Path(record.project)), f"its repository, {record.project}, is gone"
    else:
        checkout, why = await clone_around(directory, record), "the run has moved, and this is no clone to compare with"
    if checkout is None:
        return [Kept(str(store.repository), why)]
    repository = await Repository.open(store.repository, checkout)
    kept = [Kept(str(path), "it may hold unlanded work") for path in await remove_finished_worktrees(store, repository)]
    if record.base and (tip := await repository.tip()) != record.base and not await checkout.keeps(tip):
        kept.append(Kept(str(store.repository), "it holds landed work that no branch of yours has"))
    elif any(repository.path.glob(f"{side_work.FOLDER}/*.git")) or await repository.git.resolve("refs/stash"):
        kept.append(Kept(str(store.repository), "an agent left work in a stash or on a side branch"))
    return kept
