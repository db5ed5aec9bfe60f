"""What every shared file has: a lock for writers, a doorbell for readers, and a typed decoder."""

from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from orchestrate.store.doorbell import Doorbell
from orchestrate.store.files import StoreError
from orchestrate.store.locks import Mutex

T = TypeVar("T")

SYNC_FOLDER = ".sync"


class SharedFile(Generic[T]):
    def __init__(self, path: Path, record_type: Any) -> None:
        sync = path.parent / SYNC_FOLDER
        sync.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.mutex = Mutex(sync / f"{path.name}.lock")
        self.doorbell = Doorbell(sync / f"{path.name}.bell")
        self._decoder: msgspec.json.Decoder[T] = msgspec.json.Decoder(record_type)

    def _decode(self, data: bytes) -> T:
        try:
            return self._decoder.decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise StoreError(f"{self.path} is damaged ({error}). It was left as it is.") from error


def readable_json(record: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=2) + b"\n"
