"""A warm process: it does the slow imports once, and then forks a copy of itself whenever its owner asks.

It has no thread, lock, key or file of the run, so neither has a copy. A copy gets a watchdog like any command:

    warm ── fork, which becomes the watchdog by exec ── fork, the copy

/proc shows the environment that a program was started with, so there a copy has only the warm process's mark. That is
the mark of the whole execution. It is known to be of its own mark by its recorded pid and by its watchdog.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from orchestrate.processes.guard import marked
from orchestrate.processes.reaping import Mark
from orchestrate.processes.watchdog import become_subreaper, enter_record

CAN_FORK = sys.platform == "linux"
"""On macOS, the system's own libraries may crash in a fork."""


class WarmProcess:
    def __init__(self, process: trio.Process) -> None:
        self._process = process
        self._sending = trio.Lock()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    async def fork(self, arguments: Sequence[str], mark: Mark, log: Path, watchdog: Sequence[str]) -> None:
        """Ask for a copy. `watchdog` is the command of its watchdog, to which the copy's pid will be added."""
        assert self._process.stdin
        request = json.dumps([arguments, str(mark.record), str(log), watchdog])
        async with self._sending:
            try:
                await self._process.stdin.send_all(request.encode() + b"\n")
            except trio.BrokenResourceError:
                self.kill()

    async def wait(self) -> None:
        await self._process.wait()

    def kill(self) -> None:
        """Its copies go on."""
        self._process.kill()


@asynccontextmanager
async def warm_process(command: Sequence[str], environment: Mapping[str, str], cwd: Path) -> AsyncIterator[WarmProcess]:
    """`command` calls `serve`. It needs no watchdog: it starts nothing unguarded, and exits when its stdin closes."""
    with trio.CancelScope(shield=True):  # So that the block is entered, and can record its own cancellation.
        process = await trio.lowlevel.open_process(
            command,
            cwd=cwd,
            env=marked(environment),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # Whatever fails here fails again, and is logged, in a process started afresh.
            start_new_session=True,
        )
    assert process.stdin
    try:
        yield WarmProcess(process)
    finally:
        process.kill()
        with trio.move_on_after(2, shield=True):
            await process.stdin.aclose()
            await process.wait()


def serve() -> list[str]:
    """The warm process's end. It returns only in a copy, with the arguments that were given for that copy."""
    if threading.active_count() > 1:  # A copy would inherit that thread's locks, and nobody to release them.
        sys.exit("A library has started a thread, so this process cannot be forked.")
    gc.freeze()  # A collection would write to every page, and so end its sharing.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system collects the watchdogs.
    with os.fdopen(os.dup(0), "rb") as requests:
        _redirect(0, os.devnull, os.O_RDONLY)
        while (request := requests.readline()) and os.fork():
            pass
    if not request:
        os._exit(0)
    arguments, record, log, watchdog = json.loads(request)
    _split_off_watchdog(watchdog)
    _redirect(2, log, os.O_WRONLY | os.O_APPEND)
    enter_record(record)
    os.environ.update(Mark.recorded_at(record).variable("command"))
    return list(arguments)


def _split_off_watchdog(command: list[str]) -> None:
    """Returns in the child. The parent stays a subreaper through the exec."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    become_subreaper()
    if child := os.fork():
        with suppress(OSError):
            os.execv(command[0], [*command, str(child)])
        os.kill(child, signal.SIGKILL)
        os._exit(1)
    os.setsid()


def _redirect(stream: int, path: str, mode: int) -> None:
    opened = os.open(path, mode)
    os.dup2(opened, stream)
    os.close(opened)
