"""Runs a hook's command: its input on stdin, and its two outputs kept apart and bounded."""

import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from orchestrate.concurrency import in_background
from orchestrate.processes.shell import run_shell
from orchestrate.text import MB

MAX_OUTPUT_BYTES = 8 * MB
_MAX_ERROR_BYTES = MB


@dataclass(frozen=True)
class Exited:
    code: int | None
    stdout: bytes
    """One byte longer than the limit, if it was cut."""
    stderr: bytes


async def run_command(command: str, given: bytes, *, cwd: Path, environment: Mapping[str, str], folder: Path) -> Exited:
    """No agent may be able to write in `folder`. Cancellation ends every process that the command started."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as name:
        stdin, stdout, stderr = (Path(name, each) for each in ("stdin", "stdout", "stderr"))
        stdin.write_bytes(given)
        script = f"exec <{shlex.quote(str(stdin))} 2>{shlex.quote(str(stderr))}\n{command}"
        errors = _Drain(stderr)
        try:
            async with in_background(errors.keep_empty):
                finished = await run_shell(script, cwd=cwd, environment=environment, output=stdout, seconds=inf)
            errors.take()
        finally:
            errors.close()
        with stdout.open("rb") as file:
            return Exited(finished.exit_code, file.read(MAX_OUTPUT_BYTES + 1), bytes(errors.kept))


class _Drain:
    """A named pipe, of whose contents only the start is kept."""

    def __init__(self, path: Path) -> None:
        os.mkfifo(path)
        self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # As a writer too, so that it never reads as ended.
        self.kept = bytearray()

    async def keep_empty(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._descriptor)
            self.take()

    def take(self) -> None:
        with suppress(BlockingIOError):
            self.kept += os.read(self._descriptor, _MAX_ERROR_BYTES)[: _MAX_ERROR_BYTES - len(self.kept)]

    def close(self) -> None:
        os.close(self._descriptor)
