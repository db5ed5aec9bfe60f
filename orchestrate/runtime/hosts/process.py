"""Actors as subprocesses.

The process reads its environment from stdin, so that no key is on a command line or on disk. Stdin then stays open
as a lifeline: when the driver dies, it closes, and the process ends itself.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import trio

import orchestrate
from orchestrate.concurrency import race
from orchestrate.runtime.driver import connected
from orchestrate.runtime.hosts.task import TaskHost
from orchestrate.runtime.run import Run
from orchestrate.runtime.run_record import read_record
from orchestrate.runtime.run_store import RunStore
from orchestrate.shell import excerpt

KILL_GRACE_SECONDS = 3.0

# Isolated mode keeps the user's project, and their PYTHONPATH, from shadowing our own modules.
_BOOT = "import sys; sys.path[:] = sys.argv.pop(1).split(':'); from orchestrate.cli.app import main; main()"


def host_command(run: Run, name: str) -> list[str]:
    search = [str(Path(orchestrate.__file__).parents[1]), *(each for each in sys.path[1:] if Path(each).is_absolute())]
    return [sys.executable, "-I", "-c", _BOOT, ":".join(search), "host", str(run.store.folder), name]


def greeting(run: Run) -> bytes:
    return json.dumps(dict(run.environment)).encode() + b"\n"


def log_file(run: Run, name: str) -> Path:
    path = run.store.outputs / name / "host.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


@dataclass(frozen=True)
class ProcessHost:
    shared: Run

    async def run(self, name: str) -> str:
        log = log_file(self.shared, name)
        with log.open("ab") as errors:
            process = await trio.lowlevel.open_process(
                host_command(self.shared, name),
                cwd=self.shared.store.folder,
                env=self.shared.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,  # Ctrl-C is for the driver, which then asks everyone to stop.
            )
        assert process.stdin
        try:
            with suppress(trio.BrokenResourceError):
                await process.stdin.send_all(greeting(self.shared))
            await process.wait()
        finally:
            with trio.CancelScope(shield=True):
                await process.stdin.aclose()
                with trio.move_on_after(KILL_GRACE_SECONDS):
                    await process.wait()
                process.kill()
                await process.wait()
        return excerpt(log, 2000)


async def be_hosted(folder: Path, name: str) -> None:
    """The other end: run one actor in this process."""
    async with trio.lowlevel.FdStream(os.dup(sys.stdin.fileno())) as lifeline:
        received = b""
        while not received.endswith(b"\n"):
            if not (chunk := await lifeline.receive_some()):
                return
            received += chunk
        os.environ.clear()  # A tmux pane starts with the tmux server's, and git and the SDK read this one.
        os.environ.update(json.loads(received))

        async def act() -> None:
            run = await Run.attach(RunStore(folder, read_record(folder)), dict(os.environ))
            async with connected(run, ()):
                await TaskHost(run).run(name)

        async def driver_leaves() -> None:
            await lifeline.receive_some()

        await race(act, driver_leaves)
