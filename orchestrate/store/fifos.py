"""Waiting on a named pipe, where the event loop cannot be relied on to wake.

macOS's kqueue never reports that a FIFO's last writer has left, and reports a write only once all of it is in, which
for more than 8 KB is never. So there a reader also tries again by the clock.
"""

import math
import sys

import trio

RETRY_SECONDS = 0.1 if sys.platform == "darwin" else math.inf


async def wait_for_data(descriptor: int) -> None:
    """It may return when there is none, so the descriptor must not block."""
    with trio.move_on_after(RETRY_SECONDS):
        await trio.lowlevel.wait_readable(descriptor)


async def receive(stream: trio.lowlevel.FdStream) -> bytes:
    """Empty once the last writer has left."""
    while True:
        with trio.move_on_after(RETRY_SECONDS):
            return await stream.receive_some()
