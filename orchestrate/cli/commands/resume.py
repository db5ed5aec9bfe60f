"""`orchestrate resume`."""

from pathlib import Path

import trio
import typer

from orchestrate.cli.attend import Attendant
from orchestrate.cli.commands.batch import resume_batch
from orchestrate.cli.commands.job import attend_job
from orchestrate.cli.commands.observe import find_run
from orchestrate.cli.commands.swarm import attend_swarm
from orchestrate.cli.flags import RESUME_FLAGS, RunArgument, reports, takes_options
from orchestrate.cli.terminal import Format
from orchestrate.runtime.launch import Chosen


@takes_options(*RESUME_FLAGS, saved=True)
@reports
def resume(run: RunArgument = None, *, options: Chosen, output: Format) -> None:
    """Go on with a run that was stopped or killed. It keeps its options, except those that you give anew.

    Example: orchestrate resume --budget 20
    """
    run_id = trio.run(find_run, run).id
    if (code := resume_batch(run_id, options, output)) is not None:
        raise typer.Exit(code)

    async def main() -> int:
        attendant = Attendant(Path.cwd())
        async with attendant.launcher.resumed(run_id, options) as launch:
            is_swarm = (await launch.store.record.read()).kind == "run"
            return await (attend_swarm if is_swarm else attend_job)(attendant, launch, output)

    raise typer.Exit(trio.run(main))
