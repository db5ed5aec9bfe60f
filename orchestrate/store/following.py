"""Watching a log while the work that writes it goes on."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import trio

from orchestrate.concurrency import in_background
from orchestrate.store.log import Log

T = TypeVar("T")


@asynccontextmanager
async def following(
    log: Log[T], show: Callable[[T], Awaitable[None]], cursor: int = 0, *, every: float = 0.0
) -> AsyncIterator[None]:
    """Show each record as it comes, and the last ones when the block ends. A reader that has gone harms no run.

    A view for people need look only `every` so many seconds, which costs a busy run far less.
    """

    async def show_all(records: Sequence[T]) -> None:
        with suppress(OSError), trio.CancelScope(shield=True):
            for record in records:
                await show(record)

    async def follow() -> None:
        nonlocal cursor
        while True:
            records, cursor = await log.wait(cursor)
            await show_all(records)
            await trio.sleep(every)

    try:
        async with in_background(follow):
            yield
    finally:
        with trio.move_on_after(2, shield=True):
            await show_all((await log.read(cursor))[0])
