"""Actors in tmux panes, where a person can watch each one.

A pane is a process host that tmux starts. Two FIFOs stand in for the pipes that a parent would have: one is its stdin,
and the other closes when it exits.
"""

import os
import secrets
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.runtime.commands import without_keys
from orchestrate.runtime.hosts.process import KILL_GRACE_SECONDS, greeting, host_command, log_file
from orchestrate.runtime.run import Run
from orchestrate.shell import excerpt
from orchestrate.store.shared_file import SYNC_FOLDER

_START_SECONDS = 30.0
_PANE_SCRIPT = 'exec <"$1" 3>"$2" 2>>"$3"; echo $$ >&3; shift 3; exec "$@"'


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
        log = log_file(self._run, name)
        with self._fifo() as stdin, self._fifo() as presence:
            async with _open(stdin, os.O_RDWR) as lifeline, _open(presence, os.O_RDONLY) as exit_watch:
                # Our own writer keeps the FIFO from reading as closed before the pane has opened it.
                async with _open(presence, os.O_WRONLY):
                    command = ["/bin/sh", "-c", _PANE_SCRIPT, "sh", str(stdin), str(presence), str(log)]
                    await self._open_pane(name, [*command, *host_command(self._run, name), "--show"])
                    pid = None
                    with trio.move_on_after(_START_SECONDS):
                        pid = int(await exit_watch.receive_some())
                if pid is not None:
                    await self._attend(pid, lifeline, exit_watch)
        return excerpt(log, 2000)

    async def _attend(self, pid: int, lifeline: trio.lowlevel.FdStream, exit_watch: trio.lowlevel.FdStream) -> None:
        try:
            await lifeline.send_all(greeting(self._run))
            await exit_watch.receive_some()
        finally:
            with trio.move_on_after(KILL_GRACE_SECONDS, shield=True) as grace:
                await lifeline.aclose()
                await exit_watch.receive_some()
            if grace.cancelled_caught:  # It still holds the FIFO, so the pid is still its own.
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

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
        """A server that this starts outlives the run and hands its environment to every shell, so it gets no key."""
        done = await trio.run_process(
            ["tmux", *arguments],
            env=without_keys(self._run.environment),
            cwd="/",
            capture_stdout=True,
            capture_stderr=True,
            check=False,
        )
        return done.returncode == 0, (done.stderr if done.returncode else done.stdout).decode(errors="replace").strip()

    @contextmanager
    def _fifo(self) -> Iterator[Path]:
        path = self._run.store.folder / SYNC_FOLDER / f"pane-{secrets.token_hex(6)}"
        os.mkfifo(path, 0o600)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)


def _open(fifo: Path, mode: int) -> trio.lowlevel.FdStream:
    return trio.lowlevel.FdStream(os.open(fifo, mode | os.O_NONBLOCK))
