"""`orchestrate pr`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import trio
import typer

from orchestrate.cli.arguments.flags import RunArgument, reports, takes_options, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.commands.observe import find_run
from orchestrate.cli.foreground.alerts import Alerts
from orchestrate.cli.foreground.attend import Attendant
from orchestrate.cli.foreground.forge import may_push_dirty
from orchestrate.cli.output.terminal import Format, plain, progress_line, show, show_json
from orchestrate.config.configuration import Configurator
from orchestrate.config.options import Chosen
from orchestrate.control.pull_requests.publisher import Published, publishing
from orchestrate.control.pull_requests.watcher import INTERVAL_SECONDS, ROUNDS, Watcher
from orchestrate.errors import UsageError
from orchestrate.runs.store import RunStore


@takes_options("pr", saved=True)
@uses_store
@reports
def pr(
    run: RunArgument = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Stay, and fix what CI and reviewers find, until it is merged or closed.")
    ] = False,
    base: Annotated[
        str | None,
        typer.Option(metavar="BRANCH", help="What it is to be merged into.", show_default="where the run started"),
    ] = None,
    rounds: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="With --watch: the most rounds of fixes.", show_default=str(ROUNDS)),
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            min=0.1,
            max=86_400,
            help="With --watch: the time between two looks.",
            show_default=str(INTERVAL_SECONDS),
        ),
    ] = None,
    *,
    environment: Environment,
    options: Chosen,
    output: Format,
) -> None:
    """Push a run's branch, and open a pull request on GitHub, Gitea or Forgejo, or update the one that it has.

    It never merges and never force-pushes. What others have pushed to the branch is taken in first.

    Examples:
      orchestrate pr
      orchestrate pr 3ad8 --watch --budget 20
    """
    if not watch and (rounds is not None or interval is not None):
        raise UsageError("--rounds and --interval are for watching. Add --watch.")

    def announce(text: str) -> None:
        show(progress_line("pr", "cyan", text), stderr=True)

    async def resume(run_id: str) -> None:
        attendant = Attendant(Path.cwd(), environment)
        async with attendant.launcher.resumed(run_id, options) as launch:
            code = await attendant.see_through(launch, tells_of_end=False)
            if code > 128:  # A signal is meant for the whole command.
                raise typer.Exit(code)

    async def main() -> Published:
        store = await find_run(environment, run, with_branch=True, stays=watch)
        may_push = partial(may_push_dirty, options)
        async with publishing(store, Path.cwd(), environment, announce, base, may_push) as publisher:
            watcher = Watcher(publisher, partial(resume, store.id))
            if not watch:
                return await watcher.catch_up()
            alerts = await _alerts_for(store, environment)
            async with alerts.telling_of_errors():
                ending = await watcher.watch(ROUNDS if rounds is None else rounds, interval or INTERVAL_SECONDS)
            await alerts.tell_of_end_of_watch(ending.state, ending.url)
            return ending

    published = trio.run(main)
    if output is not Format.TEXT:
        show_json(published)
    else:
        state = "a draft" if published.draft and published.state == "open" else published.state
        show(f"Pull request {published.number} is {state}: {published.url}")
        if published.reason:
            show(plain(published.reason, "yellow"))
    raise typer.Exit(3 if published.reason else 0)


async def _alerts_for(store: RunStore, environment: Environment) -> Alerts:
    configurator = Configurator(Path.cwd(), environment)
    settings, _ = await configurator.settings()
    return Alerts(store, Path((await store.record.read()).directory), None, configurator.addresses_to_notify(settings))
