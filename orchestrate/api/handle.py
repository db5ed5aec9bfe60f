"""A run while its block is open: its events, its result, and ways to steer it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Generic, Self, TypeVar

import trio

from orchestrate.analysis.observer import Observer
from orchestrate.concurrency import task_group
from orchestrate.config.names import USER
from orchestrate.control import steering
from orchestrate.errors import OrchestrateError
from orchestrate.events import Event
from orchestrate.runs.store import RunStore
from orchestrate.runtime.lifecycle.launch import Launch
from orchestrate.store.following import following
from orchestrate.text import well_formed

R = TypeVar("R")


class Handle(Generic[R]):
    """A run, as `open_agent` or `open_run` gives it. Its events and its result outlast the block."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._events: list[Event] = []
        self._changed = trio.Event()
        self._ended = trio.Event()
        self._result: R | None = None

    @property
    def id(self) -> str:
        """What `resume=` and the command line know the run by."""
        return self._store.id

    def events(self) -> AsyncIterator[Event]:
        """Every event since the block was entered, and then each as it comes, until the run ends."""
        return _Events(self)

    async def send(self, to: str, text: str) -> None:
        """Write to an agent as its user. It reads the message before its next model call."""
        if self._ended.is_set():
            raise OrchestrateError(f"Run {self.id} has ended, so nobody would read the message.")
        await steering.send(self._store, to, well_formed(text))

    async def stop(self) -> None:
        """Stop the run in good order, and wait until it has. Harmless if it has already ended."""
        if not self._ended.is_set():
            self._store.patience.hurry()
            await self._store.request_stop(USER, "It was stopped by the program that started it.")
        await self._ended.wait()

    async def result(self) -> R:
        """Wait for the run to end. A run that fails or is stopped has a result too, which says why."""
        await self._ended.wait()
        if self._result is None:
            raise OrchestrateError(f"Run {self.id} could not start, so it has no result.")
        return self._result

    async def _note(self, event: Event) -> None:
        self._events.append(event)
        self._changed.set()
        self._changed = trio.Event()

    def _end(self) -> None:
        self._ended.set()
        self._changed.set()


class _Events:
    """Not a generator, so that a loop which breaks leaves nothing to close."""

    def __init__(self, handle: Handle[Any]) -> None:
        self._handle = handle
        self._position = 0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        handle = self._handle
        await trio.lowlevel.checkpoint()
        while self._position == len(handle._events):
            if handle._ended.is_set():
                raise StopAsyncIteration
            await handle._changed.wait()
        self._position += 1
        return handle._events[self._position - 1]


@asynccontextmanager
async def opened(
    start: Callable[[], AbstractAsyncContextManager[Launch]],
    read_result: Callable[[Observer], Awaitable[R]],
) -> AsyncIterator[Handle[R]]:
    # The launch lives in a task of its own: a `UsageError` of the caller's, passing through it, would delete the run.
    async def see_through(task_status: trio.TaskStatus[Handle[R]]) -> None:
        handle: Handle[R] | None = None
        try:
            async with start() as launch:
                earlier = launch.store.earlier_events
                handle = Handle(launch.store)
                task_status.started(handle)
                try:
                    async with following(launch.store.events, handle._note, earlier):
                        await launch.go()
                finally:
                    with trio.CancelScope(shield=True):
                        if (await launch.store.record.read()).state != "running":
                            handle._result = await read_result(Observer(launch.store))
        finally:
            if handle:
                handle._end()  # Only now is the run free to be resumed.

    async with task_group() as nursery:
        yield await nursery.start(see_through)
