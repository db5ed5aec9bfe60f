"""`orchestrate worker`."""

import socket
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import trio
import typer

from orchestrate.cli.arguments.flags import takes_options, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.output.terminal import plain, show, stop_signals
from orchestrate.config.options import MAX_SECONDS, Chosen, Options
from orchestrate.errors import UsageError
from orchestrate.runs.home import Home
from orchestrate.runtime.lifecycle.launch import allow_many_open_files
from orchestrate.text import one_line, printable
from orchestrate.worker.folder import Places, WorkerFolder, own_folder
from orchestrate.worktrees.git import check_git_version
from orchestrate.worktrees.remote.remote import resolve_remote

_DRAIN_SECONDS = 300


@takes_options("worker", permission_mode="acceptEdits")
@uses_store
def worker(
    name: Annotated[
        str | None, typer.Option(metavar="NAME", help="What runs call this worker.", show_default="the host's name")
    ] = None,
    remotes: Annotated[
        list[str] | None,
        typer.Option(
            "--remote",
            metavar="GIT_URL",
            help="Serve only runs with this remote. Repeatable.",
            envvar="ORCHESTRATE_REMOTE",
            show_envvar=False,
        ),
    ] = None,
    drain: Annotated[
        float, typer.Option(min=0, max=MAX_SECONDS, metavar="SECONDS", help="Time to finish tasks in after SIGTERM.")
    ] = _DRAIN_SECONDS,
    *,
    environment: Environment,
    options: Chosen,
) -> None:
    """Lend this machine to the runs in a PostgreSQL store. Their agents get no more than its own flags allow.

    What its rules would ask about is denied. Its --trust holds for every run that it serves.

    Examples:
      orchestrate worker --store postgresql://db.example.com/swarm -j 8
      orchestrate worker --remote git@example.com:shop.git --deny WebFetch
    """
    own = dict(options)
    places, lease_seconds = own.pop("agents", Options().agents), own.pop("lease", Options().lease)

    async def main() -> None:
        home = replace(Home.locate(environment), announce=_say)
        if not home.database:
            raise UsageError("A worker finds its runs in a database. Give --store postgresql://… or ORCHESTRATE_STORE.")
        from orchestrate.worker.worker import Worker  # It needs the extra `postgres`.

        await check_git_version()
        allow_many_open_files()
        with own_folder(home) as folder, trio.open_signal_receiver(*stop_signals()) as signals:
            worker_folder = WorkerFolder(
                name=printable(one_line(name or "", 64)) or _usual_name(folder),
                home=home,
                folder=folder,
                environment=environment,
                chosen=own,
                remotes=[await resolve_remote(each, Path.cwd()) for each in remotes or ()],
                lease_seconds=lease_seconds,
                places=Places(places),
                say=_say,
            )
            await Worker(worker_folder).serve(signals, drain)

    trio.run(main)


def _usual_name(folder: Path) -> str:
    return socket.gethostname() + ("" if folder.name == "1" else f"-{folder.name}")


def _say(text: str) -> None:
    """A log that nobody reads any more must not end the work."""
    with suppress(OSError):
        show(plain(time.strftime("%H:%M:%S "), "dim") + plain(text), stderr=True)
