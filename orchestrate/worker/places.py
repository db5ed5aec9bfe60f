"""A worker's `-j`."""

from contextlib import suppress

import trio

from orchestrate.store.semaphore import Release

_SETTLE_SECONDS = 0.25


class Places:
    """The agents that are here already go before new ones."""

    def __init__(self, count: int) -> None:
        self._semaphore = trio.Semaphore(count)
        self._released = trio.Event()

    async def acquire(self) -> Release:
        await self._semaphore.acquire()
        return self._release

    async def acquire_spare(self) -> Release:
        """Not the one that a teammate has just put down between two tasks."""
        while True:
            with suppress(trio.WouldBlock):
                self._semaphore.acquire_nowait()
                return self._release
            await self._released.wait()
            await trio.sleep(_SETTLE_SECONDS)

    def _release(self) -> None:
        self._semaphore.release()
        self._released.set()
        self._released = trio.Event()
