"""One shared value that is replaced whole: an inbox, the roster, the record of a run."""

from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec
import trio

from orchestrate.store.damage import DamagedError, Salvage, is_onlooker, tell_onlooker
from orchestrate.store.files import write_atomically, writing
from orchestrate.store.shared_file import SYNC_FOLDER, SharedFile, readable_json

T = TypeVar("T")
R = TypeVar("R")


class Document(Protocol[T]):
    async def read(self) -> T: ...

    async def update(self, change: Callable[[T], T]) -> T:
        """Apply a pure function atomically and durably. If it raises, or the caller is cancelled, nothing changes."""

    async def until(self, condition: Callable[[T], R | None]) -> R:
        """Sleep until `condition` gives a true value."""


class FileDocument(SharedFile[T]):
    """A JSON file, and a spare copy to mend it from. The spare may be missing or torn, but is never out of date."""

    def __init__(self, path: Path, initial: T) -> None:
        super().__init__(path, type(initial))
        self._spare = spare_of(path)
        self._initial = self._last_value = initial
        self._last_data: bytes | None = None

    async def read(self) -> T:
        await trio.lowlevel.checkpoint()
        if not is_onlooker():
            return self._load()
        salvage = self.salvage()
        tell_onlooker(salvage.damage)
        return salvage.value

    async def update(self, change: Callable[[T], T]) -> T:
        async with self.mutex.held():
            before = self._load()
            after = change(before)
            if after != before or not self.path.exists():
                await trio.to_thread.run_sync(self.rewrite, after)
            return after

    async def until(self, condition: Callable[[T], R | None]) -> R:
        async def look() -> R | None:
            return condition(await self.read())

        return await self.doorbell.until(look)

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
        data = readable_json(value)
        with writing(self.path):
            self._spare.unlink(missing_ok=True)
            write_atomically(self.path, data)
        self.doorbell.ring()
        with suppress(OSError):  # The change has been made.
            self._spare.write_bytes(data)

    def _load(self) -> T:
        try:
            data = self.path.read_bytes()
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
