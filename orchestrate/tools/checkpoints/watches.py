"""Which runs have a call under way that may change any file in a directory.

Each such call holds a lock on a file of its own, and keeps touching it. So whoever finds a change can tell whose it
may be, also when that run is in another process or has been killed.
"""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path

import trio

from orchestrate.store.files import sync_directory
from orchestrate.store.locks import Mutex, try_lock, unlock
from orchestrate.tools.checkpoints.journal import Doubt

_TOUCH_SECONDS = 0.5
_OUTLIVES_SECONDS = 2
"""How long after the last touch a killed run's command may still have been writing."""


class Watch:
    def __init__(self, folder: Path, run: str) -> None:
        self.path = folder / f"{run}.{secrets.token_hex(4)}.watch"
        descriptor = try_lock(self.path)
        assert descriptor is not None
        self._descriptor = descriptor
        sync_directory(folder)

    def move_to_background(self) -> None:
        os.ftruncate(self._descriptor, 1)  # Unlike a write, this works on a full disk.

    async def heartbeat(self) -> None:
        while True:
            os.utime(self._descriptor)
            await trio.sleep(_TOUCH_SECONDS)

    def release(self) -> None:
        """Give up the lock. Unless its file has been removed, the watch then looks like a killed run's."""
        unlock(self._descriptor)


@dataclass(frozen=True)
class Watcher:
    """A `Watch` as others see it."""

    path: Path
    run: str
    is_alive: bool
    in_background: bool
    touched_at: float


def watchers_in(folder: Path) -> list[Watcher]:
    statuses = {path: path.stat() for path in folder.glob("*.watch")}
    return [
        Watcher(path, path.name.partition(".")[0], Mutex(path).is_held(), status.st_size > 0, status.st_mtime)
        for path, status in statuses.items()
    ]


def doubts(watchers: list[Watcher], changed_at: float | None) -> dict[str, Doubt | None]:
    """The runs that may have made a change, each with the reason to doubt that. A deletion has no time."""
    runs = {watcher.run for watcher in watchers}

    def doubt(run: str) -> Doubt | None:
        own = [watcher for watcher in watchers if watcher.run == run]
        if changed_at and all(not each.is_alive and changed_at > each.touched_at + _OUTLIVES_SECONDS for each in own):
            return "after_kill"
        is_waited_for = any(each.is_alive and not each.in_background for each in own)
        return None if is_waited_for and len(runs) == 1 else "meanwhile"

    return {run: doubt(run) for run in runs}
