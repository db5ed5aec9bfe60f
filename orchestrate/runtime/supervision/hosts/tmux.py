"""Actors in tmux panes, where a person can watch each one.

A pane is a process host whose watchdog tmux starts. It is not forked, since a pane must be its terminal.
"""

import shutil
from functools import partial

import trio

from orchestrate.concurrency import in_background
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.processes.guard import new_mark
from orchestrate.processes.shell import excerpt
from orchestrate.runs.run import Run
from orchestrate.runtime.supervision.hosts.adopted import adopted_watchdog
from orchestrate.runtime.supervision.hosts.lifeline import open_lifeline
from orchestrate.runtime.supervision.hosts.process import attend, free_leases, host_order, log_file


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
        async with (
            open_lifeline(run.store.folder) as lifeline,
            new_mark() as mark,
            adopted_watchdog(run.store.folder, mark, log, partial(self._open_pane, name)) as watchdog,
        ):
            if watchdog:
                given = host_order(run, name, mark, lifeline, "--show")
                async with in_background(partial(watchdog.stdin.send_all, given)):
                    await attend(run, name, lifeline, watchdog.wait)
        await free_leases(run, name)
        return excerpt(log, 2000)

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
            await self._run.store.warn(f"To watch the agents: tmux {verb} -t {self._session}")

    async def _tmux(self, *arguments: str) -> tuple[bool, str]:
        """A server that this starts outlives the run and may come to hold the user's own sessions.

        So it gets no watchdog and no mark. It hands its environment to every shell, so it gets no key either.
        """
        done = await trio.run_process(
            ["tmux", *arguments],
            env=self._run.environment_without_keys,
            cwd="/",
            capture_stdout=True,
            capture_stderr=True,
            check=False,
        )
        return done.returncode == 0, (done.stderr if done.returncode else done.stdout).decode(errors="replace").strip()
