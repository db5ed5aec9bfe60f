"""A host's watchdog that is not our child, because tmux or the warm process starts it.

Two FIFOs stand in for what a parent would have: one is the watchdog's stdin, and the other closes when it exits.
"""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio
from trio.lowlevel import FdStream

from orchestrate.concurrency import race
from orchestrate.processes.guard import DISMISSAL_SECONDS, watchdog_command, watchdog_environment
from orchestrate.processes.reaping import Mark
from orchestrate.runtime.supervision.hosts.lifeline import new_fifo, open_fifo

_START_SECONDS = 30.0
# Opening a FIFO waits for its other end. Opening it both ways first does not, in case the driver has died by now.
_SCRIPT = 'exec 4<>"$1" 5<>"$2" <"$1" 3>"$2" 4>&- 5>&- 2>>"$3"; echo >&3; cd "$4"; shift 4; exec "$@"'


@dataclass(frozen=True)
class AdoptedWatchdog:
    stdin: FdStream
    _presence: FdStream

    async def wait(self) -> None:
        await self._presence.receive_some()


@asynccontextmanager
async def adopted_watchdog(
    run_folder: Path,
    mark: Mark,
    log: Path,
    start: Callable[[list[str]], Awaitable[None]],
    starter_dies: Callable[[], Awaitable[None]] = trio.sleep_forever,
) -> AsyncIterator[AdoptedWatchdog | None]:
    """`start` is given its command. Yields None if it did not start. It is dismissed when the block ends."""
    variables = [f"{variable}={value}" for variable, value in watchdog_environment(mark).items()]
    watchdog = ["/usr/bin/env", "-i", *variables, *watchdog_command(mark)]  # The tmux server's may hold a key.
    with new_fifo(run_folder) as stdin, new_fifo(run_folder) as presence:
        async with open_fifo(stdin, os.O_RDWR) as orders, open_fifo(presence, os.O_RDONLY) as exit_watch:
            # Our own writer keeps the FIFO from reading as closed before the watchdog has opened it.
            async with open_fifo(presence, os.O_WRONLY):
                files = map(str, (stdin, presence, log, run_folder))
                await start(["/bin/sh", "-c", _SCRIPT, "sh", *files, *watchdog])
                greeting = None
                with trio.move_on_after(_START_SECONDS):
                    greeting = await race(exit_watch.receive_some, starter_dies)
            try:
                yield AdoptedWatchdog(orders, exit_watch) if greeting else None
            finally:
                with trio.move_on_after(DISMISSAL_SECONDS, shield=True):
                    await orders.aclose()
                    await exit_watch.receive_some()
