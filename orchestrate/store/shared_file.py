"""What every shared file has: a lock for writers, a doorbell for readers, and a typed decoder."""

from codecs import BOM_UTF8
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from orchestrate.errors import UsageError
from orchestrate.store.damage import DamagedError
from orchestrate.store.doorbell import Doorbell
from orchestrate.store.files import StoreError, make_private_folder
from orchestrate.store.locks import Mutex
from orchestrate.text import check_agent_name

T = TypeVar("T")

SYNC_FOLDER = ".sync"


class SharedFile(Generic[T]):
    def __init__(self, path: Path, record_type: Any) -> None:
        sync = path.parent / SYNC_FOLDER
        make_private_folder(sync)
        self.path = path
        self.mutex = Mutex(sync / f"{path.name}.lock")
        self.doorbell = Doorbell(sync / f"{path.name}.bell")
        self._decoder: msgspec.json.Decoder[T] = msgspec.json.Decoder(record_type)

    def _decode(self, data: bytes) -> T:
        return decode(self.path, data, self._decoder)

    def _unreadable(self, error: OSError) -> StoreError:
        return StoreError(
            f"Cannot read {self.path}: {error.strerror}. Check that disk, and your permission to read it."
        )


def decode(path: Path, data: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    try:
        return decoder.decode(data.removeprefix(BOM_UTF8))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedError(path, str(error) if data.strip() else "it is empty") from error


def agents_in(folder: Path, suffix: str) -> list[str]:
    """The agents that have a shared file in this folder. A file that has gone missing is known by its lock."""
    locked = (lock.with_suffix("") for lock in (folder / SYNC_FOLDER).glob(f"*{suffix}.lock"))
    names = []
    for name in sorted({path.name.removesuffix(suffix) for path in (*folder.glob(f"[!.]*{suffix}"), *locked)}):
        with suppress(UsageError):  # Such as a copy that someone made.
            names.append(check_agent_name(name))
    return names


def readable_json(record: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=2) + b"\n"
