"""Locks that hold across trio tasks and across processes, and that the kernel frees when a holder dies."""

import fcntl
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import trio

from orchestrate.store.files import writing

_FIRST_PAUSE = 0.0005
_LONGEST_PAUSE = 0.01


def try_lock(path: Path) -> int | None:
    """Take the lock if it is free. `unlock` releases it.

    Every holder opens a descriptor of its own: the kernel sees one shared descriptor as one holder.
    """
    from filelock import lock_descriptor  # Commands that only look never need it, and it is slow to import.

    with writing(path):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    if lock_descriptor(descriptor, blocking=False):
        return descriptor
    os.close(descriptor)
    return None


def unlock(descriptor: int) -> None:
    """Closing is not enough: a child that is between its fork and its exec holds a copy of the descriptor."""
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


class Mutex:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._turn = trio.Lock()  # Tasks that share this object queue here, fairly, and only the first tries the file.

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Cancellation while waiting leaves nothing held."""
        async with self._turn:
            pause = _FIRST_PAUSE
            while (descriptor := try_lock(self._path)) is None:
                await trio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
            try:
                yield
            finally:
                unlock(descriptor)

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Any number can be in this block at once. `is_shared` tells whether anyone is."""
        with writing(self._path):
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        try:
            yield
        finally:
            unlock(descriptor)

    def is_shared(self) -> bool:
        if (descriptor := try_lock(self._path)) is not None:
            unlock(descriptor)
        return descriptor is None

    def is_held(self) -> bool:
        """A lock that is held for a lifetime tells who is alive, even after SIGKILL."""
        try:
            with self._path.open("rb") as file:
                # Shared, so that two callers do not mistake each other for the holder.
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False
