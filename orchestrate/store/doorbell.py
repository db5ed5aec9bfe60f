"""Lets readers in any process sleep until a writer rings."""

import errno
import os
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import trio

from orchestrate.store.files import writing

T = TypeVar("T")

# A writer can die between its write and its ring, so sleepers also look now and then.
FALLBACK_SECONDS = 5.0


class Doorbell:
    """A folder with one FIFO per sleeper. Ringing writes a byte to each."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def ring(self) -> None:
        """Never blocks, and may be called from any thread."""
        try:
            sleepers = [entry for entry in self._folder.iterdir() if not entry.name.startswith(".")]
        except FileNotFoundError:
            return
        for fifo in sleepers:
            try:
                descriptor = os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
            except OSError as error:
                if error.errno == errno.ENXIO:  # No reader: its process was killed.
                    fifo.unlink(missing_ok=True)
                continue
            with suppress(BlockingIOError, BrokenPipeError):  # Already rung, or just leaving.
                os.write(descriptor, b"!")
            os.close(descriptor)

    async def until(self, look: Callable[[], Awaitable[T | None]]) -> T:
        """Return the first true value that `look` gives, looking again after every ring."""
        if found := await look():
            return found
        with self._listening() as descriptor:
            while not (found := await look()):  # Looking after listening starts means that no ring is missed.
                with trio.move_on_after(FALLBACK_SECONDS):
                    await trio.lowlevel.wait_readable(descriptor)
                    os.read(descriptor, 65536)
            return found

    @contextmanager
    def _listening(self) -> Iterator[int]:
        fifo = self._folder / secrets.token_hex(8)
        # Hidden until it has a reader, or a ringer would take it for a dead sleeper's.
        hidden = fifo.with_name(f".{fifo.name}")
        with writing(fifo):
            self._folder.mkdir(parents=True, exist_ok=True)
            os.mkfifo(hidden, 0o600)
            descriptor = os.open(hidden, os.O_RDWR | os.O_NONBLOCK)
        try:
            hidden.rename(fifo)
            yield descriptor
        finally:
            fifo.unlink(missing_ok=True)
            os.close(descriptor)
