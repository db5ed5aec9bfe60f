"""Three small idioms on top of trio."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import trio

from orchestrate.errors import OrchestrateError

T = TypeVar("T")


@asynccontextmanager
async def task_group() -> AsyncIterator[trio.Nursery]:
    """A nursery that raises a lone failure as itself, so that a plain `except` outside it works.

    Of several expected failures (a full disk hits every task at once) the first stands for all,
    and for the cancellation that it may have met on its way out.
    """
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
        return
    except BaseExceptionGroup as group:
        expected = [each for each in group.exceptions if isinstance(each, OrchestrateError | OSError)]
        _, unexpected = group.split((OrchestrateError, OSError, trio.Cancelled))
        if len(group.exceptions) > 1 and (unexpected is not None or not expected):
            raise
        failure = (expected or group.exceptions)[0]
    raise failure


@asynccontextmanager
async def in_background(*jobs: Callable[[], Awaitable[object]]) -> AsyncIterator[trio.Nursery]:
    """Run `jobs` beside the block, and cancel them when it ends."""
    async with task_group() as nursery:
        for job in jobs:
            nursery.start_soon(job)
        yield nursery
        nursery.cancel_scope.cancel()


async def race(*contenders: Callable[[], Awaitable[T]]) -> T:
    """Return the first result and cancel the others. The losers' clean-up has run by then."""
    results: list[T] = []

    async def contend(contender: Callable[[], Awaitable[T]]) -> None:
        results.append(await contender())
        nursery.cancel_scope.cancel()

    async with task_group() as nursery:
        for contender in contenders:
            nursery.start_soon(contend, contender)
    return results[0]
