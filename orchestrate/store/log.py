"""A shared sequence that only grows: events, transcripts, charges, the board's journal."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeVar

import msgspec
import trio

from orchestrate.store.files import sync_directory
from orchestrate.store.shared_file import SharedFile

T = TypeVar("T")

_CHUNK = 64 * 1024


class Log(Protocol[T]):
    async def append(self, record: T) -> None:
        """A record is added whole or not at all."""

    async def read(self, cursor: int = 0) -> tuple[Sequence[T], int]:
        """The records after `cursor`, and the cursor to go on from."""

    async def wait(self, cursor: int) -> tuple[Sequence[T], int]:
        """Like `read`, but sleeps until there is a record."""


class FileLog(SharedFile[T]):
    """JSON Lines. A record exists once its newline does, so a line that a crash tore is ignored, then replaced."""

    def __init__(self, path: Path, record_type: Any, *, durable: bool = True) -> None:
        super().__init__(path, record_type)
        self._durable = durable

    async def append(self, record: T) -> None:
        async with self.mutex.held():
            if self._durable:
                await trio.to_thread.run_sync(self.write, record)
            else:
                self.write(record)

    async def read(self, cursor: int = 0) -> tuple[Sequence[T], int]:
        await trio.lowlevel.checkpoint()
        unread = self._size() - cursor
        if unread > _CHUNK:
            return await trio.to_thread.run_sync(self._read, cursor)
        return self._read(cursor) if unread > 0 else ((), cursor)

    async def wait(self, cursor: int) -> tuple[Sequence[T], int]:
        async def look() -> tuple[Sequence[T], int] | None:
            records, end = await self.read(cursor)
            return (records, end) if records else None

        return await self.doorbell.until(look)

    def write(self, record: T) -> None:
        """The blocking part of `append`, for a caller that holds `mutex`."""
        line = msgspec.json.encode(record) + b"\n"
        with self.path.open("a+b") as file:
            is_new = _drop_torn_line(file) == 0
            file.write(line)
            if self._durable:
                file.flush()
                os.fsync(file.fileno())
        if is_new and self._durable:
            sync_directory(self.path.parent)
        self.doorbell.ring()

    def _size(self) -> int:
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return 0

    def _read(self, cursor: int) -> tuple[Sequence[T], int]:
        with self.path.open("rb") as file:
            file.seek(cursor)
            whole, newline, _torn = file.read().rpartition(b"\n")
        records = [self._decode(line) for line in whole.split(b"\n") if line.strip()]
        return records, cursor + len(whole) + len(newline)


def _drop_torn_line(file: BinaryIO) -> int:
    """Cut the file after its last newline and return its size."""
    size = end = file.seek(0, os.SEEK_END)
    step = 1  # The last byte nearly always settles it.
    while end > 0:
        start = max(0, end - step)
        newline = os.pread(file.fileno(), end - start, start).rfind(b"\n")
        if newline >= 0:
            end = start + newline + 1
            break
        end, step = start, _CHUNK
    if end != size:
        file.truncate(end)
    return end
