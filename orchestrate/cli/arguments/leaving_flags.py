"""`--detach` and `--notify`. They are no options of the run, which would store them: an address may hold a token."""

from collections.abc import Sequence
from typing import Annotated

import typer

from orchestrate.cli.arguments.store_flag import HIDDEN, Environment
from orchestrate.store.location import NOTIFY_VARIABLE

Detach = Annotated[
    bool, typer.Option("--detach", help="Once the work has started, print the run's id and go on with no terminal.")
]
Notify = Annotated[
    list[str] | None,
    typer.Option(
        "--notify", metavar="URL", help="An Apprise URL to tell of a question, a stop and the end. Repeatable."
    ),
]


def with_notify(environment: Environment, urls: Sequence[str] | None) -> Environment:
    """The flag stands for the variable, where its addresses are already if they were taken off the command line."""
    if not urls:
        return environment
    hidden = [environment.get(NOTIFY_VARIABLE, "")] if HIDDEN in urls else []
    return environment | {NOTIFY_VARIABLE: "\n".join([*hidden, *(url for url in urls if url != HIDDEN)])}
