"""Actors as subprocesses, each under a guardian and on a lifeline."""

import os
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL

import trio

import orchestrate
from orchestrate.concurrency import race
from orchestrate.processes.guard import guarded, new_mark, order, within
from orchestrate.processes.reaping import Mark
from orchestrate.runtime.commands import without_keys
from orchestrate.runtime.driver import connected
from orchestrate.runtime.hosts.lifeline import Lifeline, hold_on, open_lifeline
from orchestrate.runtime.hosts.task import TaskHost
from orchestrate.runtime.mcp.serving import using_servers
from orchestrate.runtime.run import Run
from orchestrate.runtime.run_record import read_record
from orchestrate.runtime.run_store import RunStore
from orchestrate.runtime.store_failure import passing_on_store_failure
from orchestrate.shell import excerpt

LEAVING_SECONDS = 3.0

# Isolated mode keeps the user's project, and their PYTHONPATH, from shadowing our own modules.
_BOOT = "import sys; sys.path[:] = sys.argv.pop(1).split(':'); from orchestrate.__main__ import main; main()"


def host_order(run: Run, name: str, mark: Mark, lifeline: Lifeline, *flags: str) -> bytes:
    search = [str(Path(orchestrate.__file__).parents[1]), *(each for each in sys.path[1:] if Path(each).is_absolute())]
    arguments = ["host", str(run.store.folder), name, str(lifeline.path), str(mark.record), *flags]
    command = [sys.executable, "-I", "-c", _BOOT, ":".join(search), *arguments]
    return order(mark, command, without_keys(run), bounds_output=False)


def log_file(run: Run, name: str) -> Path:
    path = run.store.outputs / name / "host.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


async def attend(run: Run, name: str, lifeline: Lifeline, exits: Callable[[], Awaitable[object]]) -> None:
    """Returns when the host has exited or hangs. It is then for the caller to dismiss the host's guardian."""

    async def hangs() -> None:
        seconds = await lifeline.wait_for_silence(run.environment)
        await run.warn(f"The process of {name} has not responded for {seconds:g} s, so it is being killed.")

    try:
        await race(exits, hangs)
    except trio.Cancelled:
        with trio.move_on_after(LEAVING_SECONDS, shield=True):
            await lifeline.cut()
            await exits()
        raise


@dataclass(frozen=True)
class ProcessHost:
    shared: Run

    async def run(self, name: str) -> str:
        run, log = self.shared, log_file(self.shared, name)
        with log.open("ab") as errors:
            async with open_lifeline(run.store.folder) as lifeline, new_mark() as mark:
                given = host_order(run, name, mark, lifeline)
                async with guarded(mark, given, cwd=run.store.folder, stdout=DEVNULL, stderr=errors) as guardian:
                    await attend(run, name, lifeline, guardian.wait)
        return excerpt(log, 2000)


async def be_hosted(folder: Path, name: str, lifeline: Path, mark: Mark) -> None:
    """The other end: run one actor in this process."""

    async def act(environment: dict[str, str]) -> None:
        os.environ.update(environment)  # The SDK looks for its key here.
        with within(mark):
            run = await Run.attach(RunStore(folder, read_record(folder)), environment)
            async with passing_on_store_failure(run.store, name), using_servers(run), connected(run, ()):
                await TaskHost(run).run(name)

    await hold_on(lifeline, act)
