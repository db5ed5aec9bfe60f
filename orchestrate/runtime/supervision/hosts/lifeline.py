"""The FIFO from the driver to a host process.

The host reads its environment from it, so that no key is on a command line, on disk or in a watchdog. After that the
driver keeps one byte in it for the host's event loop to take: a byte that stays there shows that the host hangs.
When the FIFO closes, the host ends itself.
"""

import fcntl
import json
import os
import secrets
import termios
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio
from trio.lowlevel import FdStream

from orchestrate.concurrency import in_background, race
from orchestrate.store import fifos
from orchestrate.store.shared_file import SYNC_FOLDER

# Looks are counted, not time. A laptop's sleep, or a stall that holds the driver up too, costs a host one look.
LOOK_SECONDS = 5.0
MISSED_LOOKS = 60


@dataclass(frozen=True)
class Lifeline:
    path: Path
    _stream: FdStream

    async def wait_for_silence(self, environment: Mapping[str, str]) -> float:
        """Hand over the environment, and return once the host has stopped reading: for how many seconds."""
        greeted, missed = trio.Event(), 0

        async def greet() -> None:
            await self._stream.send_all(json.dumps(dict(environment)).encode() + b"\n")
            greeted.set()

        async with in_background(greet):
            while missed < MISSED_LOOKS:
                await trio.sleep(LOOK_SECONDS)
                missed = missed + 1 if self._holds_unread() else 0
                if not missed and greeted.is_set():
                    await self._stream.send_all(b".")
        return MISSED_LOOKS * LOOK_SECONDS

    async def cut(self) -> None:
        await self._stream.aclose()

    def _holds_unread(self) -> bool:
        return any(fcntl.ioctl(self._stream.fileno(), termios.FIONREAD, bytes(4)))


@asynccontextmanager
async def open_lifeline(run_folder: Path) -> AsyncIterator[Lifeline]:
    with new_fifo(run_folder) as path:
        async with open_fifo(path, os.O_RDWR) as stream:
            yield Lifeline(path, stream)


async def hold_on(path: Path, act: Callable[[dict[str, str]], Awaitable[None]]) -> None:
    """The host's end. Calls `act` with the environment, and cancels it when the driver lets go."""
    async with open_fifo(path, os.O_RDONLY) as stream:
        received = b""
        while b"\n" not in received:
            if not (chunk := await fifos.receive(stream)):
                return
            received += chunk

        async def keep_reading() -> None:
            while await fifos.receive(stream):
                pass

        await race(partial(act, json.loads(received.partition(b"\n")[0])), keep_reading)


@contextmanager
def new_fifo(run_folder: Path) -> Iterator[Path]:
    path = run_folder / SYNC_FOLDER / f"host-{secrets.token_hex(6)}"
    os.mkfifo(path, 0o600)
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def open_fifo(path: Path, mode: int) -> FdStream:
    return FdStream(os.open(path, mode | os.O_NONBLOCK))
