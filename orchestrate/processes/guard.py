"""Starting processes under watchdogs. docs/design/reliability.md has the whole picture.

A watchdog ends its processes when its owner goes. An owner ends them when the watchdog goes. If both go, the records
that they leave let the next owner do it.
"""

import marshal
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import trio

from orchestrate.errors import UsageError
from orchestrate.processes import table
from orchestrate.processes.reaping import GRACE_SECONDS, Mark, reap

DISMISSAL_SECONDS = GRACE_SECONDS + 3
"""For a watchdog to finish, before its owner takes over."""

# A script would be compiled every time, and a full name would load the package around it.
_BOOT = "import sys; sys.path.append(sys.argv[1]); import watchdog; watchdog.main(*sys.argv[2:])"
_NEEDED_BY_PYTHON = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")

# Tasks and threads inherit it from whoever started them, so each run in a process sees its own.
_current: ContextVar[Mark | None] = ContextVar("mark", default=None)


@asynccontextmanager
async def guarding(folder: Path, *, private: Path | None = None) -> AsyncIterator[None]:
    """No command or git call that is started inside the block outlives it, even if this process is killed.

    What survives from an earlier block on `folder` is ended first, so two must never be open on it at once.
    Nor does the folder `private` outlive the block, so it can hold secrets that the block's processes share.
    """
    # Records that were copied from another folder, or made before a reboot, have another name and count for nothing.
    whole = Mark(folder, sha256(f"{folder} {table.identity()}".encode(errors="replace")).hexdigest()[:12])
    with trio.CancelScope(shield=True):
        survivors = await trio.to_thread.run_sync(reap, whole) if whole.records() else []
    if survivors:
        raise UsageError(
            f"The run has left processes that cannot be killed: pid {', '.join(map(str, survivors))}. "
            "They may still change its files. End them, and try again."
        )
    with within(whole), _removing(private):
        async with new_mark() as mark:
            # Commands have watchdogs of their own. This one is for git calls, which are too many to have one each.
            with trio.CancelScope(shield=True):  # So that the block is entered, and can record its own cancellation.
                dormant = _dormant_watchdog(mark, private)
                watcher = await _start(dormant, mark, Path("/"), subprocess.DEVNULL, subprocess.DEVNULL)
            try:
                with within(mark):
                    yield
            finally:
                watcher.kill()  # Leaving `new_mark` does its work, and sooner.
                await _dismiss(watcher, mark)


@contextmanager
def _removing(folder: Path | None) -> Iterator[None]:
    """Beforehand too, since a power cut ends the watchdog as well."""
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
    try:
        yield
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def within(mark: Mark) -> Iterator[None]:
    token = _current.set(mark)
    try:
        yield
    finally:
        _current.reset(token)


def git_variable() -> dict[str, str]:
    """A process that has this in its environment, and leads a session, is given time to finish by itself."""
    return mark.variable("git") if (mark := _current.get()) else {}


def marked(environment: Mapping[str, str]) -> dict[str, str]:
    """For a process with no watchdog of its own, which is to end with the current mark at the latest."""
    return {**environment, **(mark.variable("command") if (mark := _current.get()) else {})}


@asynccontextmanager
async def new_mark() -> AsyncIterator[Mark]:
    """A mark inside the current one. By the end of the block, its processes are gone."""
    with ExitStack() as stack:
        outer = _current.get() or Mark(Path(stack.enter_context(TemporaryDirectory())), secrets.token_hex(6))
        mark = outer.new_inner()
        try:
            yield mark
        finally:
            if mark.record.exists():  # Its watchdog did not finish.
                await _reap(mark)


@asynccontextmanager
async def guarded(
    mark: Mark, given: bytes, *, cwd: Path, stdout: IO[bytes] | int, stderr: IO[bytes]
) -> AsyncIterator[trio.Process]:
    """Carry out an `order`. Yields the watchdog, which exits with the command's code once nothing is left of it."""
    process = await _start(watchdog_command(mark), mark, cwd, stdout, stderr)
    assert process.stdin
    try:
        with suppress(trio.BrokenResourceError):
            await process.stdin.send_all(given)
        yield process
    finally:
        await _dismiss(process, mark)


def order(mark: Mark, command: Sequence[str], environment: Mapping[str, str], *, bounds_output: bool) -> bytes:
    """What a watchdog reads from its stdin. With `bounds_output`, its stdout must be a file."""
    variables = {
        os.fsencode(name): os.fsencode(value) for name, value in {**environment, **mark.variable("command")}.items()
    }
    return marshal.dumps(([os.fsencode(word) for word in command], variables, bounds_output))


def watchdog_command(mark: Mark) -> list[str]:
    return [sys.executable, "-I", "-S", "-c", _BOOT, str(Path(__file__).parent), str(mark.record)]


def watchdog_environment(mark: Mark) -> dict[str, str]:
    return {name: os.environ[name] for name in _NEEDED_BY_PYTHON if name in os.environ} | mark.variable("watchdog")


def _dormant_watchdog(mark: Mark, private: Path | None) -> list[str]:
    """With no command, a watchdog has nothing to do until its owner dies. A shell waits for that far more cheaply."""
    variables = shlex.join(map("=".join, watchdog_environment(mark).items()))  # macOS keeps library paths from a shell.
    removal = f"command -p rm -rf -- {shlex.quote(str(private.absolute()))};" if private else ""
    script = f'trap "" HUP INT TERM; read -r _; {removal} export {variables}; exec "$@"'
    return ["/bin/sh", "-c", script, "sh", *watchdog_command(mark)]


async def _start(
    watchdog: Sequence[str], mark: Mark, cwd: Path, stdout: IO[bytes] | int, stderr: IO[bytes] | int
) -> trio.Process:
    return await trio.lowlevel.open_process(
        watchdog,
        cwd=cwd,
        env=watchdog_environment(mark),
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,  # Out of reach of Ctrl-C, a closing terminal and a signal to our group.
    )


async def _dismiss(process: trio.Process, mark: Mark) -> None:
    assert process.stdin
    with trio.move_on_after(DISMISSAL_SECONDS, shield=True):
        await process.stdin.aclose()
        process.terminate()  # A program that uses our API may have forked, and then its child holds the pipe too.
        process.send_signal(signal.SIGCONT)
        await process.wait()
    if process.returncode is None:
        await _reap(mark)
        process.poll()


async def _reap(mark: Mark) -> None:
    with trio.CancelScope(shield=True):
        await trio.to_thread.run_sync(reap, mark)
