"""One shared value that is replaced whole: an inbox, the roster, the record of a run."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar

import trio

from orchestrate.store.files import write_atomically
from orchestrate.store.shared_file import SharedFile, readable_json

T = TypeVar("T")
R = TypeVar("R")


class Document(Protocol[T]):
    async def read(self) -> T: ...

    async def update(self, change: Callable[[T], T]) -> T:
        """Apply a pure function atomically and durably. If it raises, or the caller is cancelled, nothing changes."""

    async def until(self, condition: Callable[[T], R | None]) -> R:
        """Sleep until `condition` gives a true value."""


class FileDocument(SharedFile[T]):
    def __init__(self, path: Path, initial: T) -> None:
        super().__init__(path, type(initial))
        self._initial = self._last_value = initial
        self._last_data: bytes | None = None

    async def read(self) -> T:
        await trio.lowlevel.checkpoint()
        return self._load()

    async def update(self, change: Callable[[T], T]) -> T:
        async with self.mutex.held():
            before = self._load()
            after = change(before)
            if after != before or not self.path.exists():
                await trio.to_thread.run_sync(self._save, after)
            return after

    async def until(self, condition: Callable[[T], R | None]) -> R:
        async def look() -> R | None:
            return condition(await self.read())

        return await self.doorbell.until(look)

    def _load(self) -> T:
        try:
            data = self.path.read_bytes()
        except FileNotFoundError:
            return self._initial
        if data != self._last_data:  # One ring wakes many readers of the same bytes.
            self._last_value, self._last_data = self._decode(data), data
        return self._last_value

    def _save(self, value: T) -> None:
        write_atomically(self.path, readable_json(value))
        self.doorbell.ring()
