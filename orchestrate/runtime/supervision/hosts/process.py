"""Actors as subprocesses, each under a watchdog and on a lifeline. Where that is safe, a warm process forks them."""

import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import DEVNULL

import trio

import orchestrate
from orchestrate.concurrency import race
from orchestrate.config.names import RUNTIME
from orchestrate.processes import warm
from orchestrate.processes.guard import guarded, new_mark, order, within
from orchestrate.processes.reaping import Mark
from orchestrate.processes.shell import excerpt
from orchestrate.runs.home import Home
from orchestrate.runs.repository import repository_of
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.runs.store_failure import passing_on_store_failure
from orchestrate.runtime.execution.execution import Caller, executing
from orchestrate.runtime.supervision.hosts.adopted import adopted_watchdog
from orchestrate.runtime.supervision.hosts.lifeline import Lifeline, hold_on, open_lifeline
from orchestrate.runtime.supervision.hosts.task import TaskHost
from orchestrate.store.location import store_url

LEAVING_SECONDS = 3.0
_EXECUTION = "ORCHESTRATE_EXECUTION"
"""The fencing number of the driver, which goes down the lifeline."""

# Isolated mode keeps the user's project, and their PYTHONPATH, from shadowing our own modules.
_BOOT = "import sys; sys.path[:] = sys.argv.pop(1).split(':'); from orchestrate.__main__ import main; main()"


def host_order(run: Run, name: str, mark: Mark, lifeline: Lifeline, *flags: str) -> bytes:
    command = _own_command("host", *_host_arguments(run, name, mark, lifeline), *flags)
    return order(mark, command, run.environment_without_keys, bounds_output=False)


def _host_arguments(run: Run, name: str, mark: Mark, lifeline: Lifeline) -> list[str]:
    return [str(run.store.folder), name, str(lifeline.path), str(mark.record)]


def _own_command(*arguments: str) -> list[str]:
    search = [str(Path(orchestrate.__file__).parents[1]), *(each for each in sys.path[1:] if Path(each).is_absolute())]
    return [sys.executable, "-I", "-c", _BOOT, ":".join(search), *arguments]


def warm_process_for(run: Run) -> AbstractAsyncContextManager[warm.WarmProcess | None]:
    if not warm.CAN_FORK:
        return nullcontext()
    command = _own_command("warm", run.catalogue.kind(run.catalogue.provider_of(run.options.model)))
    return warm.warm_process(command, run.environment_without_keys, run.store.folder)


def log_file(run: Run, name: str) -> Path:
    path = run.store.outputs / name / "host.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


async def attend(run: Run, name: str, lifeline: Lifeline, exits: Callable[[], Awaitable[object]]) -> None:
    """Returns when the host has exited or hangs. It is then for the caller to dismiss the host's watchdog."""

    async def hangs() -> None:
        execution = run.store.postgres and run.store.postgres.lease(RUNTIME).own_number()
        seconds = await lifeline.wait_for_silence({**run.environment, _EXECUTION: str(execution or "")})
        await run.store.warn(f"The process of {name} has not responded for {seconds:g} s, so it is being killed.")

    try:
        await race(exits, hangs)
    except trio.Cancelled:
        with trio.move_on_after(LEAVING_SECONDS, shield=True):
            await lifeline.cut()
            await exits()
        raise


async def free_leases(run: Run, name: str) -> None:
    """Of a host that has ended. If it was killed, its successor would have to wait until they ran out."""
    await run.store.presence(name).revoke()
    await run.store.calling(name).revoke()


@dataclass(frozen=True)
class ProcessHost:
    shared: Run
    source: warm.WarmProcess | None
    """What hosts are forked from."""

    async def run(self, name: str) -> str:
        log, source = log_file(self.shared, name), self.source
        if not (source and source.is_alive and await self._run_forked(source, name, log)):
            await self._run_afresh(name, log)
        await free_leases(self.shared, name)
        return excerpt(log, 2000)

    async def _run_forked(self, source: warm.WarmProcess, name: str, log: Path) -> bool:
        """Returns whether it started. One that is merely late does no harm: its lifeline is cut before it is used."""
        run = self.shared
        async with open_lifeline(run.store.folder) as lifeline, new_mark() as mark:
            fork = partial(source.fork, _host_arguments(run, name, mark, lifeline), mark, log)
            async with adopted_watchdog(run.store.folder, mark, log, fork, source.wait) as watchdog:
                if watchdog:
                    await attend(run, name, lifeline, watchdog.wait)
                else:
                    source.kill()
        return watchdog is not None

    async def _run_afresh(self, name: str, log: Path) -> None:
        run = self.shared
        with log.open("ab") as errors:
            async with open_lifeline(run.store.folder) as lifeline, new_mark() as mark:
                given = host_order(run, name, mark, lifeline)
                async with guarded(mark, given, cwd=run.store.folder, stdout=DEVNULL, stderr=errors) as watchdog:
                    await attend(run, name, lifeline, watchdog.wait)


async def be_hosted(
    folder: Path, name: str, lifeline: Path, mark: Mark, beside: Callable[[RunStore], AbstractAsyncContextManager[None]]
) -> None:
    """The other end: run one actor in this process. The store's address comes with the keys, by the lifeline."""

    async def act(environment: dict[str, str]) -> None:
        fence = environment.pop(_EXECUTION, "")
        os.environ.update(environment)  # The SDK looks for its key here.
        store = await Home(folder.parents[1], store_url(environment)).open(folder.name)
        with within(mark), _fenced_like_the_driver(store, fence):
            run = await Run.load(store, environment)
            await (repository := repository_of(run)).open_if_made()
            async with (
                beside(run.store),
                passing_on_store_failure(run.store, name),
                executing(run, repository, Caller()) as execution,
            ):
                await TaskHost(execution).run(name)

    await hold_on(lifeline, act)


def _fenced_like_the_driver(store: RunStore, execution: str) -> AbstractContextManager[None]:
    """The agent's own lease would not do: a host that is slow to start could take it after a takeover."""
    return store.postgres.lease(RUNTIME).deferred_to(int(execution)) if store.postgres else nullcontext()
