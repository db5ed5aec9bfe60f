"""Where the shared state of one run is kept, by name: in a folder, or in a database."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Protocol, TypeVar

import trio

from orchestrate.store.document import Document, FileDocument
from orchestrate.store.lease import Lease
from orchestrate.store.locks import Mutex
from orchestrate.store.log import FileLog, Log
from orchestrate.store.semaphore import FileSemaphore, Semaphore
from orchestrate.store.shared_file import SYNC_FOLDER

T = TypeVar("T")

_LOOK_SECONDS = 0.5  # A lock that its holder's exit frees rings no doorbell.


class Namespace(Protocol):
    """Names are like relative paths with no suffix: `team`, `inboxes/lead`. Handles to one name share its state."""

    def document(self, name: str, initial: T) -> Document[T]: ...

    def log(self, name: str, record_type: Any, *, durable: bool = True) -> Log[Any]: ...

    def lease(self, name: str) -> Lease: ...

    async def held_among(self, names: Collection[str]) -> set[str]:
        """Those of these leases that are held. In a database it is one query, however many they are."""

    def semaphore(self, name: str, places: int) -> Semaphore: ...


class FileLease:
    """The kernel frees it when its holder dies, and nothing else can. So it is never lost, and needs no fence."""

    def __init__(self, path: Path) -> None:
        self._lock = Mutex(path)

    def held(self) -> AbstractAsyncContextManager[None]:
        return self._lock.held()

    async def is_held(self) -> bool:
        return self._lock.is_held()

    async def until_free(self) -> None:
        while self._lock.is_held():  # noqa: ASYNC110
            await trio.sleep(_LOOK_SECONDS)

    async def revoke(self) -> None:
        """A dead holder has let go already."""


class FileNamespace:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def document(self, name: str, initial: T) -> FileDocument[T]:
        return FileDocument(self._folder / f"{name}.json", initial)

    def log(self, name: str, record_type: Any, *, durable: bool = True) -> FileLog[Any]:
        return FileLog(self._folder / f"{name}.jsonl", record_type, durable=durable)

    def lease(self, name: str) -> FileLease:
        """`ann` is the file `ann.alive`, and `calling/ann` is `ann.calling`."""
        kind, _, holder = name.rpartition("/")
        return FileLease(self._folder / SYNC_FOLDER / f"{holder}.{kind or 'alive'}")

    async def held_among(self, names: Collection[str]) -> set[str]:
        return {name for name in names if await self.lease(name).is_held()}

    def semaphore(self, name: str, places: int) -> FileSemaphore:
        return FileSemaphore(self._folder / SYNC_FOLDER / name, places)
