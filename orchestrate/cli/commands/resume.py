"""`orchestrate resume`."""

from pathlib import Path

import trio
import typer

from orchestrate.cli.attend import Attendant
from orchestrate.cli.commands.batch import resume_batch
from orchestrate.cli.commands.chat import can_chat, open_chat
from orchestrate.cli.commands.job import attend_job
from orchestrate.cli.commands.observe import find_run
from orchestrate.cli.commands.swarm import attend_swarm
from orchestrate.cli.flags import RESUME_FLAGS, RunArgument, reports, takes_options
from orchestrate.cli.terminal import Format
from orchestrate.runtime.launch import Chosen
from orchestrate.runtime.run_record import read_record


@takes_options(*RESUME_FLAGS, saved=True)
@reports
def resume(run: RunArgument = None, *, options: Chosen, output: Format) -> None:
    """Go on with a run that was stopped or killed. It keeps its options, except those that you give anew.

    Examples:
      orchestrate resume
      orchestrate resume --budget 20
    """
    store = trio.run(find_run, run)
    run_id, kind = store.id, read_record(store.folder).kind
    if kind == "chat" and output is Format.TEXT and can_chat():
        raise typer.Exit(open_chat("", run_id, options))
    if (code := resume_batch(run_id, options, output)) is not None:
        raise typer.Exit(code)

    async def main() -> int:
        attendant = Attendant(Path.cwd())
        async with attendant.launcher.resumed(run_id, options) as launch:
            is_swarm = (await launch.store.record.read()).kind == "run"
            return await (attend_swarm if is_swarm else attend_job)(attendant, launch, output)

    raise typer.Exit(trio.run(main))
