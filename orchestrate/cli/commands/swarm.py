"""`orchestrate run`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import trio
import typer

from orchestrate.cli.attend import Attendant
from orchestrate.cli.flags import SWARM_FLAGS, reports, takes_options
from orchestrate.cli.reports import plan_report, run_report
from orchestrate.cli.terminal import Format, show, show_json
from orchestrate.events import Event
from orchestrate.runtime.launch import Chosen
from orchestrate.runtime.results import Observer, RunResult
from orchestrate.store.following import following
from orchestrate.text import well_formed


@takes_options(*SWARM_FLAGS)
@reports
def run(
    goal: Annotated[
        str | None, typer.Argument(metavar="GOAL", help="What to build. A lead turns it into tasks.")
    ] = None,
    plan: Annotated[Path | None, typer.Option(metavar="FILE", help="Tasks in JSON, YAML or TOML.")] = None,
    *,
    options: Chosen,
    output: Format,
) -> None:
    """Give a goal or a plan to a team, and get back one verified branch.

    Example: orchestrate run "Add CSV export" --verify "pytest -q"
    """

    async def main() -> int:
        code, result = await attend_swarm(Attendant(Path.cwd()), goal and well_formed(goal), plan, options, output)
        if output is not Format.TEXT:
            show_json(result)
        else:
            show(*(plan_report(result) if options.get("dry_run") and code == 0 else run_report(result)))
        return code

    raise typer.Exit(trio.run(main))


async def attend_swarm(
    attendant: Attendant, goal: str | None, plan: Path | None, options: Chosen, output: Format
) -> tuple[int, RunResult]:
    async def stream(event: Event) -> None:
        show_json(event)

    async with attendant.launcher.swarm(goal, plan, options) as launch:
        async with following(launch.store.events, stream) if output is Format.STREAM_JSON else nullcontext():
            code = await attendant.see_through(launch)
        return code, await Observer(launch.store).run_result()
