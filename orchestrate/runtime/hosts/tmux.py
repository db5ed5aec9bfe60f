"""Actors in tmux panes, where a person can watch each one.

A pane is a process host whose guardian tmux starts. Two FIFOs stand in for what a parent would have: one is the
guardian's stdin, and the other closes when it exits.
"""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio
from trio.lowlevel import FdStream

from orchestrate.concurrency import in_background
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.processes.guard import DISMISSAL_SECONDS, guardian_command, guardian_environment, new_mark
from orchestrate.processes.reaping import Mark
from orchestrate.runtime.commands import without_keys
from orchestrate.runtime.hosts.lifeline import new_fifo, open_fifo, open_lifeline
from orchestrate.runtime.hosts.process import attend, host_order, log_file
from orchestrate.runtime.run import Run
from orchestrate.shell import excerpt

_START_SECONDS = 30.0
# Opening a FIFO waits for its other end. Opening it both ways first does not, in case the driver has died by now.
_PANE_SCRIPT = 'exec 4<>"$1" 5<>"$2" <"$1" 3>"$2" 4>&- 5>&- 2>>"$3"; echo >&3; cd "$4"; shift 4; exec "$@"'


@dataclass(frozen=True)
class _Pane:
    stdin: FdStream
    exit_watch: FdStream


def check_tmux(run: Run) -> None:
    if not shutil.which("tmux", path=run.environment.get("PATH")):
        raise UsageError("--backend tmux needs tmux, which is not on PATH. Install it, or use --backend process.")


class TmuxHost:
    def __init__(self, shared: Run) -> None:
        self._run = shared
        self._session = f"orchestrate-{shared.store.id}"
        self._layout = trio.Lock()
        self._has_told_user = False

    async def run(self, name: str) -> str:
        run, log = self._run, log_file(self._run, name)
        async with open_lifeline(run.store.folder) as lifeline, new_mark() as mark, self._pane(name, mark, log) as pane:
            if pane:
                given = host_order(run, name, mark, lifeline, "--show")
                async with in_background(partial(pane.stdin.send_all, given)):
                    await attend(run, name, lifeline, pane.exit_watch.receive_some)
        return excerpt(log, 2000)

    @asynccontextmanager
    async def _pane(self, name: str, mark: Mark, log: Path) -> AsyncIterator[_Pane | None]:
        """A guardian that waits for its order, or None if it did not start. It is dismissed when the block ends."""
        variables = [f"{variable}={value}" for variable, value in guardian_environment(mark).items()]
        guardian = ["/usr/bin/env", "-i", *variables, *guardian_command(mark)]  # The tmux server's may hold a key.
        with new_fifo(self._run.store.folder) as stdin, new_fifo(self._run.store.folder) as presence:
            async with open_fifo(stdin, os.O_RDWR) as orders, open_fifo(presence, os.O_RDONLY) as exit_watch:
                # Our own writer keeps the FIFO from reading as closed before the pane has opened it.
                async with open_fifo(presence, os.O_WRONLY):
                    files = map(str, (stdin, presence, log, self._run.store.folder))
                    await self._open_pane(name, ["/bin/sh", "-c", _PANE_SCRIPT, "sh", *files, *guardian])
                    with trio.move_on_after(_START_SECONDS) as patience:
                        await exit_watch.receive_some()
                try:
                    yield None if patience.cancelled_caught else _Pane(orders, exit_watch)
                finally:
                    with trio.move_on_after(DISMISSAL_SECONDS, shield=True):
                        await orders.aclose()
                        await exit_watch.receive_some()

    async def _open_pane(self, name: str, command: list[str]) -> None:
        """Beside the others while there is room, else in a new window, else in a new session."""
        session = f"={self._session}:"
        # tmux takes an argument that ends in a semicolon for the end of a command.
        arguments = [
            "-d",
            "-P",
            "-F",
            "#{pane_id}",
            "--",
            *(f"{word[:-1]}\\;" if word.endswith(";") else word for word in command),
        ]
        new_session = ("new-session", "-s", self._session, "-x", "200", "-y", "50")
        # The last try is for a server that was just exiting because its last pane had closed.
        ways = (("split-window", "-t", session), ("new-window", "-t", session), new_session, new_session)
        async with self._layout:
            for way in ways:
                succeeded, output = await self._tmux(*way, *arguments)
                if succeeded:
                    break
            else:
                raise OrchestrateError(f"tmux could not open a pane for {name}: {output}")
            await self._tmux(
                *("select-pane", "-t", output, "-T", name, ";", "select-layout", "-t", output, "tiled", ";"),
                *("set-option", "-w", "-t", output, "pane-border-status", "top"),
            )
        if not self._has_told_user:
            self._has_told_user = True
            verb = "switch-client" if "TMUX" in self._run.environment else "attach"
            await self._run.warn(f"To watch the agents: tmux {verb} -t {self._session}")

    async def _tmux(self, *arguments: str) -> tuple[bool, str]:
        """A server that this starts outlives the run and may come to hold the user's own sessions.

        So it gets no guardian and no mark. It hands its environment to every shell, so it gets no key either.
        """
        done = await trio.run_process(
            ["tmux", *arguments],
            env=without_keys(self._run),
            cwd="/",
            capture_stdout=True,
            capture_stderr=True,
            check=False,
        )
        return done.returncode == 0, (done.stderr if done.returncode else done.stdout).decode(errors="replace").strip()
