"""The `orchestrate` command."""

import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Annotated

import typer

from orchestrate import __version__
from orchestrate.cli.commands import (
    batch,
    deliver,
    demo,
    hosted,
    job,
    observe,
    permissions,
    resume,
    steer,
    swarm,
    tasks,
)
from orchestrate.cli.terminal import plain, show
from orchestrate.errors import OrchestrateError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

for panel, commands in {
    "Start": (swarm.run, job.exec_, batch.batch, resume.resume, demo.demo),
    "Look": (observe.status, observe.runs, observe.logs, observe.agents, observe.doctor),
    "Steer": (steer.send, steer.stop, permissions.approve, permissions.deny),
    "Permissions": (permissions.trust,),
    "Finish": (deliver.diff, deliver.apply, deliver.clean),
}.items():
    for command in commands:
        app.command(command.__name__.rstrip("_"), rich_help_panel=panel)(command)
app.add_typer(tasks.app, name="task", rich_help_panel="Steer")
app.add_typer(permissions.app, name="permissions", rich_help_panel="Permissions")
app.command(hidden=True)(hosted.host)


def _show_version(wanted: bool) -> None:
    if wanted:
        show(f"orchestrate {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Give a goal to a team of coding agents, and get back one branch of merged, verified work."""


@cache
def _command() -> Callable[..., object]:
    return typer.main.get_command(app)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # A terminal that is not UTF-8 must not end a run.
    try:
        _command()(job.with_bare_resume_filled_in(sys.argv[1:]), prog_name="orchestrate")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit fails again.
        sys.exit(1)
    except (OrchestrateError, OSError) as error:
        show(plain("Error: ", "bold red") + plain(str(error)), stderr=True)
        sys.exit(error.exit_code if isinstance(error, OrchestrateError) else 1)
