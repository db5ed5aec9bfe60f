"""What a run changed in the user's files, and what they held before.

A copy is stored before its change is logged. So a crash at any point loses nothing.
"""

import errno
import hashlib
import os
import secrets
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import trio

from orchestrate.store.files import open_real, open_real_folder, opened, sync_directory, write_atomically, writing
from orchestrate.store.log import FileLog
from orchestrate.text import MB, well_formed

CHECKPOINTS_KEPT = 100
LARGEST_IN_MEMORY = 64 * MB
MOST_BIG_BYTES = 20 * 1024 * MB
"""Of the copies that are files of their own, for one directory."""
_COPIES_SYNCED_SINGLY = 200

Doubt = Literal["meanwhile", "after_kill"]
"""Why a change may not be the run's: others had time to make it, or it is newer than the run's last sign of life."""


class Version(msgspec.Struct, frozen=True, omit_defaults=True):
    digest: str
    mode: int | None = None
    """With the bits that tell a file from a link or a folder. None where the umask decided it."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode or 0)


@dataclass(frozen=True)
class BigFile:
    """Content that is read from the disk when it is needed."""

    path: Path
    size: int
    digest: str
    is_copy: bool = False
    """Nothing ever writes to it, so a hard link serves as another copy."""

    def __iter__(self) -> Iterator[bytes]:
        """Raises `OSError` at the end, if the file has changed."""
        found = hashlib.sha256()
        for part in _parts_of(self.path, self.size):
            found.update(part)
            yield part
        if found.hexdigest() != self.digest:
            raise OSError(errno.EBUSY, "it is being changed right now", str(self.path))


@dataclass(frozen=True)
class Content:
    """What a file holds, or where a link leads. A folder's is empty."""

    data: bytes | BigFile
    mode: int | None = None

    @property
    def version(self) -> Version:
        data = self.data
        return Version(data.digest if isinstance(data, BigFile) else hashlib.sha256(data).hexdigest(), self.mode)


UNKNOWN = Version("")
"""It equals no file, and has no copy."""


class Marked(msgspec.Struct, frozen=True, tag="marked"):
    checkpoint: int


class Changed(msgspec.Struct, frozen=True, tag="changed", omit_defaults=True):
    """None stands for no file. A later entry with the same id corrects this one."""

    id: str
    path: str
    before: Version | None
    after: Version | None
    new_folder: str | None = None
    """The outermost folder that had to be made for the file."""
    raw_path: bytes | None = None
    """For a path that is not UTF-8, which JSON cannot hold."""
    doubt: Doubt | None = None
    by_undo: bool = False

    @classmethod
    def of(cls, path: Path, before: Version | None, after: Version | None, new_folder: Path | None = None) -> "Changed":
        name, folder = well_formed(str(path)), well_formed(str(new_folder)) if new_folder else None
        return cls(secrets.token_hex(8), name, before, after, folder, None if name == str(path) else bytes(path))

    @property
    def file(self) -> Path:
        return Path(os.fsdecode(self.raw_path or self.path))


class Undone(msgspec.Struct, frozen=True, tag="undone"):
    """`orchestrate undo` has got to its end. Without this, the next one finishes it instead of reversing it."""


Entry = Marked | Changed | Undone


@dataclass
class Journal:
    folder: Path

    def __post_init__(self) -> None:
        self.log: FileLog[Entry] = FileLog(self.folder / "journal.jsonl", Entry)
        self._copies = self.folder / "copies"

    async def mark(self, checkpoint: int) -> None:
        """Changes from now on come after this checkpoint. Copies that only forgotten ones need are freed."""
        await self.log.append(Marked(checkpoint))
        if checkpoint > CHECKPOINTS_KEPT:
            async with self.log.mutex.held():
                if (recent := await self.changes_since(checkpoint - CHECKPOINTS_KEPT + 1)) is not None:
                    firsts = [history[0] for history in by_file(changes_in(await self.entries()))]  # For `undo`.
                    await trio.to_thread.run_sync(self._free_all_but, [*firsts, *recent])

    async def add(self, changes: Iterable[tuple[Changed, Content | None]]) -> None:
        """Log changes, each with the content that it replaces. `changes` is read one at a time, in a thread."""
        async with self.log.mutex.held():
            await trio.to_thread.run_sync(self.write, changes)

    async def entries(self) -> Sequence[Entry]:
        return (await self.log.read())[0]

    async def changes_since(self, checkpoint: int) -> list[Changed] | None:
        """The changes after a checkpoint, in order. None if the journal does not go back that far."""
        entries, mark = await self.entries(), Marked(checkpoint)
        marks = [place for place, entry in enumerate(entries) if entry == mark]
        # A crash can leave a mark with no message, so the last one counts.
        return changes_in(entries[marks[-1] :]) if marks else None

    def copy_of(self, version: Version) -> Content | None:
        """The stored content of a version, or None if that is gone or damaged. It blocks."""
        found, content = look_at(self._copies.resolve() / version.digest) if version.digest else (None, None)
        return Content(content.data, version.mode) if content and found and found.digest == version.digest else None

    def write(self, changes: Iterable[tuple[Changed, Content | None]]) -> None:
        """The blocking part of `add`, for a caller that holds the mutex of `log`."""
        entries, copied = [], 0
        for change, before in changes:
            entries.append(change)
            if before and change.before and not self.copy_of(change.before):
                copied += 1
                with writing(copy := self._copies / change.before.digest):
                    self._copies.mkdir(mode=0o700, exist_ok=True)
                    if not _link(before, copy):
                        write_atomically(copy, before.data, mode=0o600, durable=copied <= _COPIES_SYNCED_SINGLY)
        if copied > _COPIES_SYNCED_SINGLY:
            os.sync()
        if entries:
            self.log.write(*entries)

    def _free_all_but(self, needed: Sequence[Changed]) -> None:
        digests = {change.before.digest for change in needed if change.before}
        for copy in self._copies.glob("*"):
            if copy.name not in digests:
                copy.unlink()


def _link(content: Content, copy: Path) -> bool:
    if isinstance(content.data, BigFile) and content.data.is_copy:
        with suppress(OSError):  # Some file systems have no hard links.
            copy.hardlink_to(content.data.path)
            sync_directory(copy.parent)
            return True
    return False


def changes_in(entries: Iterable[Entry]) -> list[Changed]:
    """The latest entry for each change, without those that changed nothing."""
    latest = {entry.id: entry for entry in entries if isinstance(entry, Changed)}
    return [each for each in latest.values() if each.before != each.after or each.before == UNKNOWN]


def by_file(changes: Iterable[Changed]) -> list[list[Changed]]:
    """The history of each file. A folder comes before what is in it."""
    histories: dict[bytes, list[Changed]] = {}
    for change in changes:
        histories.setdefault(change.raw_path or change.path.encode(), []).append(change)
    return [histories[path] for path in sorted(histories)]


def look_at(path: Path) -> tuple[Version | None, Content | None]:
    """A file's version and content. A huge, unreadable or special one is `UNKNOWN`. It blocks, and follows no link."""
    try:
        with open_real_folder(path.parent) as folder:
            content = read_in(folder, path)
    except (FileNotFoundError, NotADirectoryError):
        return None, None
    except OSError:
        content = None
    return content.version if content else UNKNOWN, content


def read_in(folder: int, path: Path) -> Content | None:
    """`folder` is the path's, opened. None for what is too big to copy, or a special file. It blocks."""
    status = os.lstat(name := path.name, dir_fd=folder)
    if stat.S_ISLNK(status.st_mode):
        return Content(os.fsencode(os.readlink(name, dir_fd=folder)), status.st_mode)
    if stat.S_ISDIR(status.st_mode):
        return Content(b"", status.st_mode)
    if not stat.S_ISREG(status.st_mode) or status.st_size > MOST_BIG_BYTES:
        return None
    if status.st_size > LARGEST_IN_MEMORY:
        digest = hashlib.sha256()
        for part in _parts_of(path, status.st_size):
            digest.update(part)
        return Content(BigFile(path, status.st_size, digest.hexdigest()), status.st_mode)
    with opened(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, folder) as descriptor:
        parts, size = [], 0
        while size <= LARGEST_IN_MEMORY and (part := os.read(descriptor, status.st_size + 4096)):  # It may be growing.
            parts.append(part)
            size += len(part)
    return Content(b"".join(parts), status.st_mode) if size <= LARGEST_IN_MEMORY else None


def _parts_of(path: Path, size: int) -> Iterator[bytes]:
    with open(path, "rb", opener=open_real) as file:
        while size and (part := file.read(min(size, MB))):
            size -= len(part)
            yield part


def missing_folder(path: Path) -> Path | None:
    return next((folder for folder in reversed(path.parents) if not os.path.lexists(folder)), None)
