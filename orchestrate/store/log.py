"""A shared sequence that only grows: events, transcripts, charges, the board's journal."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import msgspec
import trio

from orchestrate.store.damage import DamagedError, Salvage, reads_past_damage, report_damage
from orchestrate.store.doorbell import check_of
from orchestrate.store.files import opened, read_from, sync_directory, write_all, write_atomically, writing
from orchestrate.store.group_commit import GroupCommit
from orchestrate.store.shared_file import SYNC_FOLDER, SharedFile
from orchestrate.text import plural

T = TypeVar("T")

_CHUNK = 64 * 1024
_APPENDING = os.O_RDWR | os.O_CREAT | os.O_APPEND


class Log(Protocol[T]):
    async def append(self, record: T) -> None:
        """A record is added whole or not at all."""

    async def read(self, cursor: int = 0) -> tuple[Sequence[T], int]:
        """The records after `cursor`, and the cursor to go on from."""

    async def wait(self, cursor: int) -> tuple[Sequence[T], int]:
        """Like `read`, but sleeps until there is a record."""


class LogReader(Generic[T]):
    """Keeps a place in a log. Tasks may share one: each record is given out once."""

    def __init__(self, log: Log[T]) -> None:
        self.cursor = 0
        self._log = log
        self._reading = trio.Lock()

    async def read_new(self) -> Sequence[T]:
        async with self._reading:
            records, self.cursor = await self._log.read(self.cursor)
        return records


class FileLog(SharedFile[T]):
    """JSON Lines. A last line that a crash tore is ignored, and the next writer moves it to `torn_lines`.

    A durable log also notes how long it should be, since a file that has lost its end looks like any other.
    """

    def __init__(self, path: Path, record_type: Any, *, durable: bool = True) -> None:
        super().__init__(path, record_type)
        self.torn_lines = path.with_name(f"{path.name}.torn")
        self._length_note = path.parent / SYNC_FOLDER / f"{path.name}.length"
        self._durable = durable
        self._appends = GroupCommit(self.mutex, self._add)

    async def append(self, record: T) -> None:
        await self._appends.submit(_line_of(record))

    async def read(self, cursor: int = 0) -> tuple[Sequence[T], int]:
        if not reads_past_damage():
            return await self.read_intact(cursor)
        salvage, end = await trio.to_thread.run_sync(self._salvage, cursor)
        report_damage(salvage.damage)
        return [record for record in salvage.value if record is not None], end

    async def read_intact(self, cursor: int) -> tuple[Sequence[T], int]:
        """Like `read`, but raises `DamagedError` even after `read_past_damage`."""
        await trio.lowlevel.checkpoint()
        unread = self._size() - cursor
        if unread < 0:
            raise DamagedError(self.path, "it has become shorter")
        if unread > _CHUNK:
            return await trio.to_thread.run_sync(self._read, cursor)
        return self._read(cursor) if unread else ((), cursor)

    async def wait(self, cursor: int) -> tuple[Sequence[T], int]:
        return await self.doorbell.until(check_of(lambda: self.read(cursor), lambda new: new if new[0] else None))

    def write(self, *records: T) -> None:
        """The blocking part of `append`, for a caller that holds `mutex`."""
        self._write(b"".join(map(_line_of, records)))

    def salvage(self) -> Salvage[list[T | None]]:
        """Every record that can be read, with None wherever one or more are lost."""
        return self._salvage(0)[0]

    def rewrite(self, records: Iterable[T]) -> None:
        """For repairing. It voids every cursor."""
        data = b"".join(map(_line_of, records))
        with writing(self.path):
            write_atomically(self.path, data)
            self._length_note.unlink(missing_ok=True)
        if self._durable:
            self._note_length(0, len(data))

    def move_torn_line(self) -> bool:
        """For a caller that holds `mutex`. Returns whether there was one."""
        if not (size := self._size()):
            return False
        with writing(self.path), opened(self.path, _APPENDING) as descriptor:
            return self._end_last_line(descriptor) < size

    def expected_length(self) -> int:
        try:
            return int(read_from(self._length_note))
        except (OSError, ValueError):
            return 0

    async def _add(self, lines: Sequence[bytes]) -> None:
        if self._durable:
            await trio.to_thread.run_sync(self._write, b"".join(lines))
        else:
            self._write(b"".join(lines))

    def _write(self, lines: bytes) -> None:
        with writing(self.path), opened(self.path, _APPENDING) as descriptor:
            size = self._end_last_line(descriptor)
            try:
                write_all(descriptor, lines)
                if self._durable:
                    os.fsync(descriptor)
                    if size == 0:
                        sync_directory(self.path.parent)
            except OSError:
                with suppress(OSError):
                    os.ftruncate(descriptor, size)
                raise
        self.doorbell.ring()
        if self._durable:
            self._note_length(size, len(lines))

    def _note_length(self, before: int, added: int) -> None:
        """The records have been added, and a note that is too low raises no alarm. A shortfall stays a shortfall."""
        with suppress(OSError), opened(self._length_note, os.O_RDWR | os.O_CREAT) as descriptor:
            with suppress(ValueError):
                before = max(before, int(os.pread(descriptor, 64, 0)))
            os.pwrite(descriptor, b"%020d" % (before + added), 0)

    def _size(self) -> int:
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return 0

    def _read(self, cursor: int) -> tuple[Sequence[T], int]:
        lines, _torn, end = self._lines(cursor)
        return [self._decode(line) for line in lines], end

    def _salvage(self, cursor: int) -> tuple[Salvage[list[T | None]], int]:
        expected = self.expected_length()  # First, since the log may be growing.
        lines, torn, end = self._lines(cursor)
        records: list[T | None] = []
        for line in lines:
            try:
                records.append(self._decode(line))
            except DamagedError:
                records.append(None)
        faults = [f"{plural(unreadable, 'line')} cannot be read"] if (unreadable := records.count(None)) else []
        if end + 1 < expected or b"\0" in torn:  # An editor may drop the last newline.
            faults.append("part of it is missing" if self.path.exists() else "it is missing")
            records.append(None)
        damage = DamagedError(self.path, ", and ".join(faults)) if faults else None
        return Salvage(records, damage, has_lost=bool(faults)), end

    def _lines(self, cursor: int) -> tuple[list[bytes], bytes, int]:
        """The whole lines after `cursor`, the torn one after them, and where that starts."""
        try:
            data = read_from(self.path, cursor)
        except FileNotFoundError:
            data = b""
        except OSError as error:
            raise self._unreadable(error) from error
        lines = data.split(b"\n")
        torn = b"" if self._is_whole(lines[-1]) else lines.pop()
        return [line for line in lines if line.removeprefix(BOM_UTF8).strip()], torn, cursor + len(data) - len(torn)

    def _is_whole(self, last_line: bytes) -> bool:
        """Some editors drop the last newline. No part of a JSON object is one itself."""
        if not last_line.rstrip().endswith(b"}"):
            return not last_line.strip()
        try:
            self._decode(last_line)
        except DamagedError:
            return False
        return True

    def _end_last_line(self, descriptor: int) -> int:
        """Make the file end in a newline, and return its size."""
        size = os.lseek(descriptor, 0, os.SEEK_END)
        start = _start_of_last_line(descriptor, size)
        if start == size:
            return size
        last_line = os.pread(descriptor, size - start, start)
        if self._is_whole(last_line):
            return size + os.write(descriptor, b"\n")
        with self.torn_lines.open("ab") as kept:
            kept.write(last_line + b"\n")
        os.ftruncate(descriptor, start)
        return start


def _line_of(record: object) -> bytes:
    return msgspec.json.encode(record) + b"\n"


def _start_of_last_line(descriptor: int, end: int) -> int:
    step = 1  # The last byte nearly always settles it.
    while end > 0:
        start = max(0, end - step)
        if (newline := os.pread(descriptor, end - start, start).rfind(b"\n")) >= 0:
            return start + newline + 1
        end, step = start, _CHUNK
    return 0
