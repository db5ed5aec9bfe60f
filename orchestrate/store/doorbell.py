"""Lets readers in any process sleep until a writer rings."""

import errno
import os
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import trio

from orchestrate.store import fifos
from orchestrate.store.files import writing

T = TypeVar("T")
V = TypeVar("V")

# A writer can die between its write and its ring, so sleepers also look now and then.
FALLBACK_SECONDS = 5.0


def check_of(read: Callable[[], Awaitable[V]], condition: Callable[[V], T | None]) -> Callable[[], Awaitable[T | None]]:
    """For `until`: a look that reads a value and tests it."""

    async def look() -> T | None:
        return condition(await read())

    return look


class Doorbell:
    """A folder with one FIFO per process that has sleepers. Ringing writes a byte to each."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sleepers = 0
        self._fifo: tuple[str, int] | None = None
        self._listening_turn = trio.Lock()  # Its holder listens for all.
        self._rings = 0

    def ring(self) -> None:
        """Never blocks, and may be called from any thread."""
        try:
            names = os.listdir(self._folder)  # noqa: PTH208 (pathlib would cost more than the rest of a write)
        except FileNotFoundError:
            return
        for fifo in (f"{self._folder}/{name}" for name in names if not name.startswith(".")):
            try:
                descriptor = os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
            except OSError as error:
                if error.errno == errno.ENXIO:  # No reader: its process was killed.
                    Path(fifo).unlink(missing_ok=True)
                continue
            with suppress(BlockingIOError, BrokenPipeError):  # Already rung, or just leaving.
                os.write(descriptor, b"!")
            os.close(descriptor)

    async def until(self, look: Callable[[], Awaitable[T | None]]) -> T:
        """Return the first true value that `look` gives, looking again after every ring."""
        if found := await look():
            return found
        with self._listening() as descriptor:
            while True:
                heard = self._rings
                if found := await look():  # Looking after listening starts means that no ring is missed.
                    return found
                if heard == self._rings:
                    await self._wait_for_ring(descriptor, heard)

    async def _wait_for_ring(self, descriptor: int, heard: int) -> None:
        async with self._listening_turn:
            if heard == self._rings:
                with trio.move_on_after(FALLBACK_SECONDS):
                    await _next_ring(descriptor)
                self._rings += 1

    @contextmanager
    def _listening(self) -> Iterator[int]:
        name, descriptor = self._fifo = self._fifo or self._make_fifo()
        self._sleepers += 1
        try:
            yield descriptor
        finally:
            self._sleepers -= 1
            if not self._sleepers:
                self._fifo = None
                (self._folder / name).unlink(missing_ok=True)
                os.close(descriptor)

    def _make_fifo(self) -> tuple[str, int]:
        name = secrets.token_hex(8)
        # Hidden until it has a reader, or a ringer would take it for a dead sleeper's.
        hidden = self._folder / f".{name}"
        with writing(hidden):
            self._folder.mkdir(parents=True, exist_ok=True)
            os.mkfifo(hidden, 0o600)
            descriptor = os.open(hidden, os.O_RDWR | os.O_NONBLOCK)
            hidden.rename(self._folder / name)
        return name, descriptor


async def _next_ring(descriptor: int) -> None:
    while True:
        await fifos.wait_for_data(descriptor)
        with suppress(BlockingIOError):
            os.read(descriptor, 65536)
            return
