"""Lets the tasks that wake on one notification share a query."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import trio

T = TypeVar("T")


class SharedRead(Generic[T]):
    _result: T

    def __init__(self, read: Callable[[], Awaitable[T]]) -> None:
        self._read = read
        self._reading = trio.Lock()
        self._begun = self._latest = 0

    async def __call__(self) -> T:
        """The result of a query that began after this call. An earlier one might miss a write that we know of."""
        too_early = self._begun
        async with self._reading:
            if self._latest <= too_early:
                self._begun += 1
                self._result = await self._read()
                self._latest = self._begun
            return self._result
