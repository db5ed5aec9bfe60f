"""One shared value that is replaced whole: an inbox, the roster, the record of a run."""

import os
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import msgspec
import trio

from orchestrate.store.damage import DamagedError, Salvage, reads_past_damage, report_damage
from orchestrate.store.doorbell import check_of
from orchestrate.store.files import opened, read_from, write_all, write_atomically, writing
from orchestrate.store.group_commit import GroupCommit
from orchestrate.store.shared_file import SYNC_FOLDER, SharedFile, readable_json

T = TypeVar("T")
R = TypeVar("R")


class Document(Protocol[T]):
    async def read(self) -> T: ...

    async def update(self, change: Callable[[T], T]) -> T:
        """Apply a pure function atomically and durably. If it raises, or the caller is cancelled, nothing changes.

        The function may be called more than once. Only in an outage of a database can a cancelled update take effect.
        """

    async def until(self, condition: Callable[[T], R | None]) -> R:
        """Sleep until `condition` gives a true value."""


@dataclass
class Update(Generic[T]):
    """One of several changes that are written together."""

    change: Callable[[T], T]
    value: T
    error: Exception | None = None

    def outcome(self) -> T:
        if self.error:
            raise self.error
        return self.value


def apply_all(updates: Sequence[Update[T]], value: T) -> T:
    for update in updates:
        try:
            update.value = value = update.change(value)
            update.error = None
        except Exception as error:
            update.error = error
    return value


class FileDocument(SharedFile[T]):
    """A JSON file, and a spare copy to repair it from. The spare may be missing or torn, but is never out of date."""

    def __init__(self, path: Path, initial: T) -> None:
        super().__init__(path, type(initial))
        self._spare = spare_of(path)
        self._initial = self._last_value = initial
        self._last_data: bytes | None = None
        self._updates = GroupCommit(self.mutex, self._apply)

    async def read(self) -> T:
        await trio.lowlevel.checkpoint()
        if not reads_past_damage():
            return self._load()
        salvage = self.salvage()
        report_damage(salvage.damage)
        return salvage.value

    async def update(self, change: Callable[[T], T]) -> T:
        await self._updates.submit(update := Update(change, self._initial))
        return update.outcome()

    async def until(self, condition: Callable[[T], R | None]) -> R:
        return await self.doorbell.until(check_of(self.read, condition))

    def salvage(self) -> Salvage[T]:
        try:
            return Salvage(self._load())
        except DamagedError as damage:
            try:
                return Salvage(self._decode_whole(self._spare.read_bytes()), damage)
            except (DamagedError, OSError):
                return Salvage(self._initial, damage, has_lost=True)

    def rewrite(self, value: T) -> None:
        """The blocking part of `update`, for a caller that holds `mutex`."""
        self._replace(readable_json(value))

    async def _apply(self, updates: Sequence[Update[T]]) -> None:
        before = self._load()
        value = apply_all(updates, before)
        if value != before or not (self.path.exists() or all(update.error for update in updates)):
            await trio.to_thread.run_sync(self._replace, readable_json(value))

    def _replace(self, data: bytes) -> None:
        with writing(self.path):
            self._spare.unlink(missing_ok=True)
            write_atomically(self.path, data, mode=0o600)
        self.doorbell.ring()
        # The change has been made, whatever becomes of this.
        with suppress(OSError), opened(self._spare, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode=0o600) as descriptor:
            write_all(descriptor, data)

    def _load(self) -> T:
        try:
            data = read_from(self.path)
        except FileNotFoundError:
            if self._spare.exists() and not self.path.exists():  # In this order, since a first write may be under way.
                raise DamagedError(self.path, "it is missing") from None
            return self._initial
        except OSError as error:
            raise self._unreadable(error) from error
        if data != self._last_data:  # One ring wakes many readers of the same bytes.
            self._last_value, self._last_data = self._decode_whole(data), data
        return self._last_value

    def _decode_whole(self, data: bytes) -> T:
        value = self._decode(data)
        # Where every field has a default, any object at all decodes.
        if value == self._initial and isinstance(fields := msgspec.to_builtins(value), dict) and fields:
            found = msgspec.json.decode(data.removeprefix(BOM_UTF8), type=dict[str, msgspec.Raw])
            if found.keys().isdisjoint(fields):
                raise DamagedError(self.path, "it has none of its fields")
        return value


def spare_of(path: Path) -> Path:
    return path.parent / SYNC_FOLDER / f"{path.name}.spare"
