"""Running a shell command so that its output stays out of memory and its processes do not outlive it."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import trio

from orchestrate.processes.guard import guarded, new_mark, order
from orchestrate.processes.watchdog import CUT_NOTE
from orchestrate.text import without_colours


@dataclass(frozen=True)
class Finished:
    exit_code: int | None
    """None if the time ran out."""
    output: Path
    """Standard output and standard error, as they were interleaved. Of a very long output, its head and tail."""
    note: str = ""
    """Lines to show after the output, on what the sandbox blocked."""


async def run_shell(
    command: str, *, cwd: Path, environment: Mapping[str, str], output: Path, seconds: float, prefix: Sequence[str] = ()
) -> Finished:
    """Run `command` in a new session with no input. `prefix` is a program, with arguments, that starts the shell.

    However this returns, cancellation included, every process that it started has ended.
    """
    shell = str(Path(shutil.which("bash") or "/bin/sh").absolute())
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.open("wb") as file:
        async with new_mark() as mark:
            given = order(mark, [*prefix, shell, "-c", command], {**environment, "PWD": str(cwd)}, bounds_output=True)
            async with guarded(mark, given, cwd=cwd, stdout=file, stderr=file) as watchdog:
                with trio.move_on_after(seconds):
                    return Finished(await watchdog.wait(), output)
    return Finished(None, output)


def excerpt(path: Path, limit: int, *, name_file: bool = True) -> str:
    """A file of output, without its colours. Past `limit` bytes: its head, its tail, and where to find the rest."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= limit:
            return without_colours(file.read(limit).decode(errors="replace"))
        head = file.read(limit // 4)
        file.seek(size - limit // 2)
        tail = file.read(limit // 2)
    if tail.endswith(CUT_NOTE):  # The file is itself an excerpt, and its last line gives the true size.
        amount, where = "much", f". More of the output is in {path}"
    else:
        amount, where = f"{size - len(head) - len(tail):,} bytes", f". The whole output is in {path}"
    gap = f"\n[… {amount} left out{where if name_file else ''} …]\n"
    return without_colours(head.decode(errors="replace") + gap + tail.decode(errors="replace"))
