"""A counting semaphore across processes. A holder that is killed gives its place back."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import trio

from orchestrate.store.doorbell import Doorbell
from orchestrate.store.files import writing
from orchestrate.store.locks import try_lock, unlock

Release = Callable[[], None]


class Semaphore(Protocol):
    async def acquire(self) -> Release:
        """Wait for a place. Call the result, once, to give it back."""


class FileSemaphore:
    def __init__(self, folder: Path, places: int) -> None:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._files = [folder / f"{number}.lock" for number in range(places)]
        self._doorbell = Doorbell(folder / "bell")
        self._turn = trio.Lock()  # First come, first served within a process.
        self._held_here: set[Path] = set()

    async def acquire(self) -> Release:
        async with self._turn:
            return await self._doorbell.until(self._take_free_place)

    async def _take_free_place(self) -> Release | None:
        for file in self._files:
            if file not in self._held_here and (descriptor := try_lock(file)) is not None:
                self._held_here.add(file)
                return lambda: self._release(file, descriptor)
        return None

    def _release(self, file: Path, descriptor: int) -> None:
        self._held_here.remove(file)
        unlock(descriptor)
        self._doorbell.ring()
