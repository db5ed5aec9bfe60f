"""`orchestrate chat`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from orchestrate.cli.arguments.flags import takes_options, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.config.options import JOB_DEFAULTS, Chosen
from orchestrate.errors import UsageError
from orchestrate.text import well_formed


@takes_options("chat", **JOB_DEFAULTS)
@uses_store
def chat(
    prompt: Annotated[str | None, typer.Argument(metavar="PROMPT", help="A first message.")] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="RUN", help="Go on with a conversation; alone, choose it from a list.")
    ] = None,
    fork: Annotated[
        bool, typer.Option("--fork", help="Go on in a copy of that conversation, or of the latest.")
    ] = False,
    *,
    environment: Environment,
    options: Chosen,
) -> None:
    """Talk with an agent in this directory. It can spawn others. /help lists the commands and keys.

    Examples:
      orchestrate chat
      orchestrate chat "Why does the build fail?" --model opus
      orchestrate chat --resume
    """
    raise typer.Exit(open_chat(environment, well_formed(prompt or "").strip(), resume, options, fork=fork))


def can_chat() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def open_chat(environment: Environment, prompt: str, resume: str | None, options: Chosen, *, fork: bool = False) -> int:
    """Returns the exit code."""
    if not can_chat():
        raise UsageError('A chat needs a terminal. Without one, use: orchestrate exec "Your prompt"')
    from orchestrate.cli.chat.bridge import Bridge

    directory = Path.cwd()
    bridge = Bridge(directory, prompt)
    with bridge.opened():
        # The prompt takes input by now, and the slow imports happen behind it.
        import trio

        from orchestrate.cli.chat.execution import Opening
        from orchestrate.cli.chat.session import Session

        return trio.run(Session(bridge, directory, environment).run, Opening(options, resume, fork))
