"""A worker's own folder, and what every run that it serves shares."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import trio

from orchestrate.config.home import prepare_home
from orchestrate.errors import OrchestrateError
from orchestrate.runs.home import Home
from orchestrate.store.files import make_private_folder, remove_tree
from orchestrate.store.locks import try_lock, unlock
from orchestrate.store.semaphore import Release
from orchestrate.worker.run import KEEP_FILE

_SETTLE_SECONDS = 0.25
KEEP_SECONDS = 7 * 24 * 3600
_ASKING_SECONDS = 10.0


class Places:
    """The agents that are here already go before new ones."""

    def __init__(self, count: int) -> None:
        self._semaphore = trio.Semaphore(count)
        self._released = trio.Event()

    async def acquire(self) -> Release:
        await self._semaphore.acquire()
        return self._release

    async def acquire_spare(self) -> Release:
        """Not the one that a teammate has just put down between two tasks."""
        while True:
            with suppress(trio.WouldBlock):
                self._semaphore.acquire_nowait()
                return self._release
            await self._released.wait()
            await trio.sleep(_SETTLE_SECONDS)

    def _release(self) -> None:
        self._semaphore.release()
        self._released.set()
        self._released = trio.Event()


@dataclass(frozen=True)
class WorkerFolder:
    name: str
    home: Home
    folder: Path
    environment: Mapping[str, str]
    chosen: Mapping[str, Any]
    """The worker's own flags."""
    remotes: Sequence[str]
    """If there are any, it serves no run that has another."""
    lease_seconds: float
    places: Places
    say: Callable[[str], None]
    draining: trio.Event = field(default_factory=trio.Event)
    closing: trio.Event = field(default_factory=trio.Event)

    def run_folder(self, run_id: str) -> Path:
        return self.folder / "runs" / run_id

    async def clear_away(self, run_id: str) -> None:
        """A run keeps its worktrees for a week if it may be resumed, or if they hold files that could not be pushed."""
        folder = self.run_folder(run_id)
        with suppress(OrchestrateError, OSError), trio.move_on_after(_ASKING_SECONDS):
            is_old = time.time() - folder.stat().st_mtime > KEEP_SECONDS
            record = None if is_old or (folder / KEEP_FILE).exists() else await self.home.storage().record(run_id)
            if is_old or (record and record.state == "completed"):
                await trio.to_thread.run_sync(partial(remove_tree, folder, within=self.folder))

    def runs_on_disk(self) -> list[str]:
        return [each.name for each in (self.folder / "runs").glob("[!.]*")]


@contextmanager
def own_folder(home: Home) -> Iterator[Path]:
    """The first that no other worker has. So one that is restarted finds its worktrees, with all their edits."""
    prepare_home(home.path)
    for number in count(1):
        make_private_folder(folder := home.path / "workers" / str(number))
        if (lock := try_lock(folder / "lock")) is not None:
            try:
                yield folder
            finally:
                unlock(lock)
            return
