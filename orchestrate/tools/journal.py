"""What the user's files held before agents changed them, so that a rewind can put it back.

A copy is stored, then its change is logged, and only then is the file touched. So a crash at any point loses nothing.
"""

import hashlib
import os
import secrets
import stat
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import trio

from orchestrate.store.files import open_real, open_real_folder, write_atomically, writing
from orchestrate.store.log import FileLog
from orchestrate.text import MB, well_formed

CHECKPOINTS_KEPT = 100
_LARGEST_COPY = 64 * MB


class Version(msgspec.Struct, frozen=True, omit_defaults=True):
    digest: str
    mode: int | None = None
    """With the bits that tell a file from a link. None where the umask decided it."""


@dataclass(frozen=True)
class Content:
    """What a file holds, or where a link leads."""

    data: bytes
    mode: int | None = None

    @property
    def version(self) -> Version:
        return Version(hashlib.sha256(self.data).hexdigest(), self.mode)


UNKNOWN = Version("")
"""It equals no file, and has no copy."""


class Marked(msgspec.Struct, frozen=True, tag="marked"):
    checkpoint: int


class Changed(msgspec.Struct, frozen=True, tag="changed"):
    """None stands for no file. A later entry with the same id corrects this one."""

    id: str
    path: str
    before: Version | None
    after: Version | None
    new_folder: str | None = None
    """The outermost folder that had to be made for the file."""


Entry = Marked | Changed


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
                if (needed := await self.changes_since(checkpoint - CHECKPOINTS_KEPT + 1)) is not None:
                    await trio.to_thread.run_sync(self._free_all_but, needed)

    async def note(self, path: Path, before: Content | None, after: Content | None, new_folder: Path | None) -> None:
        """Call this before the change is made."""
        old, new = (content.version if content else None for content in (before, after))
        await self._store(_change(path, old, new, new_folder), before)

    @asynccontextmanager
    async def around(self, paths: Sequence[Path]) -> AsyncIterator[None]:
        """For a change whose outcome is known only once it is made."""
        changes = []
        for path in paths:
            version, content = await trio.to_thread.run_sync(look_at, path)
            changes.append(_change(path, version, UNKNOWN, missing_folder(path)))
            await self._store(changes[-1], content)
        try:
            yield
        finally:
            with trio.CancelScope(shield=True):
                for change in changes:
                    version, _ = await trio.to_thread.run_sync(look_at, Path(change.path))
                    await self.log.append(msgspec.structs.replace(change, after=version))

    async def changes_since(self, checkpoint: int) -> list[Changed] | None:
        """In order. None if the journal does not go back that far."""
        changes: dict[str, Changed] | None = None
        for entry in (await self.log.read())[0]:
            if entry == Marked(checkpoint):  # A crash can leave a mark with no message, so the last one counts.
                changes = {}
            elif isinstance(entry, Changed) and changes is not None:
                changes[entry.id] = entry
        return None if changes is None else [each for each in changes.values() if each.before != each.after]

    def copy_of(self, version: Version) -> Content | None:
        """None if it is gone or damaged. It blocks."""
        with suppress(OSError):
            if (content := Content((self._copies / version.digest).read_bytes(), version.mode)).version == version:
                return content
        return None

    async def _store(self, change: Changed, before: Content | None) -> None:
        def store() -> None:
            if before and change.before and not self.copy_of(change.before):
                with writing(copy := self._copies / change.before.digest):
                    self._copies.mkdir(mode=0o700, exist_ok=True)
                    write_atomically(copy, before.data, mode=0o600)
            self.log.write(change)

        async with self.log.mutex.held():
            await trio.to_thread.run_sync(store)

    def _free_all_but(self, needed: Sequence[Changed]) -> None:
        digests = {change.before.digest for change in needed if change.before}
        for copy in self._copies.glob("*"):
            if copy.name not in digests:
                copy.unlink()


def look_at(path: Path) -> tuple[Version | None, Content | None]:
    """Follows no link. What is huge, unreadable or neither file nor link is `UNKNOWN`. It blocks."""
    try:
        with open_real_folder(path.parent) as folder:
            status = os.lstat(path.name, dir_fd=folder)
            if stat.S_ISLNK(status.st_mode):
                data = os.fsencode(os.readlink(path.name, dir_fd=folder))
            elif stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_COPY:
                with open(path, "rb", opener=open_real) as file:
                    data = file.read()
            else:
                return UNKNOWN, None
    except FileNotFoundError:
        return None, None
    except OSError:
        return UNKNOWN, None
    content = Content(data, status.st_mode)
    return content.version, content


def missing_folder(path: Path) -> Path | None:
    return next((folder for folder in reversed(path.parents) if not os.path.lexists(folder)), None)


def _change(path: Path, before: Version | None, after: Version | None, new_folder: Path | None) -> Changed:
    folder = None if new_folder is None else well_formed(str(new_folder))
    if (name := well_formed(str(path))) != str(path):  # JSON cannot hold its name, so it cannot be found again.
        before, after = UNKNOWN, None
    return Changed(secrets.token_hex(8), name, before, after, folder)
