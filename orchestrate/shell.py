"""Running a shell command so that its output stays out of memory and its processes do not outlive it."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import trio

_GRACE_SECONDS = 2.0


@dataclass(frozen=True)
class Finished:
    exit_code: int | None
    """None if the time ran out."""
    output: Path
    """Standard output and standard error, as they were interleaved."""


async def run_shell(
    command: str, *, cwd: Path, environment: Mapping[str, str], output: Path, seconds: float
) -> Finished:
    """Run `command` in a new process group with no input.

    However this returns, cancellation included, the whole group has been killed.
    """
    shell = shutil.which("bash") or "/bin/sh"
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.open("wb") as file:
        process = await trio.lowlevel.open_process(
            [shell, "-c", command],
            cwd=cwd,
            env={**environment, "PWD": str(cwd)},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        with trio.move_on_after(seconds):
            return Finished(await process.wait(), output)
        return Finished(None, output)
    finally:
        await _end_group(process)


async def _end_group(process: trio.Process) -> None:
    if process.returncode is None:
        _signal_group(process, signal.SIGTERM)
        with trio.move_on_after(_GRACE_SECONDS, shield=True):
            await process.wait()
    _signal_group(process, signal.SIGKILL)
    with trio.move_on_after(_GRACE_SECONDS, shield=True):
        await process.wait()


def _signal_group(process: trio.Process, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a group of zombies.
        os.killpg(process.pid, number)


def excerpt(path: Path, limit: int, *, name_file: bool = True) -> str:
    """A file's text if it fits `limit` bytes; otherwise its head, its tail, and where to find the rest."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= limit:
            return file.read(limit).decode(errors="replace")
        head = file.read(limit // 4)
        file.seek(size - limit // 2)
        tail = file.read(limit // 2)
    where = f". The whole output is in {path}" if name_file else ""
    gap = f"\n[… {size - len(head) - len(tail):,} bytes left out{where} …]\n"
    return head.decode(errors="replace") + gap + tail.decode(errors="replace")
