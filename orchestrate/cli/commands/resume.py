"""`orchestrate resume`."""

from typing import Annotated

import trio
import typer

from orchestrate.cli.arguments.flags import RunArgument, reports, takes_options, uses_store
from orchestrate.cli.arguments.leaving_flags import Detach, Notify
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.commands.batch import resume_batch
from orchestrate.cli.commands.chat import can_chat, open_chat
from orchestrate.cli.commands.job import attend_job
from orchestrate.cli.commands.observe import find_run
from orchestrate.cli.commands.swarm import attend_swarm, prepare_to_leave
from orchestrate.cli.foreground.forge import try_forge_again
from orchestrate.cli.output.terminal import Format
from orchestrate.config.options import Chosen
from orchestrate.errors import UsageError
from orchestrate.runs.record import RunRecord
from orchestrate.runs.store import BatchStore
from orchestrate.store.damage import read_past_damage
from orchestrate.text import well_formed


@takes_options("resume", saved=True)
@uses_store
@reports
def resume(
    run: RunArgument = None,
    feedback: Annotated[
        str | None, typer.Option(metavar="TEXT", help="More for the lead to do, on the same branch.")
    ] = None,
    detach: Detach = False,
    notify: Notify = None,
    *,
    environment: Environment,
    options: Chosen,
    output: Format,
) -> None:
    """Go on with a run that was stopped or killed. It keeps its options, except those that you give anew.

    Examples:
      orchestrate resume
      orchestrate resume --budget 20
      orchestrate resume 3ad8 --feedback "Dates should be ISO 8601"
    """
    attendant = prepare_to_leave(environment, output, detach=detach, notify=notify)

    async def find() -> tuple[RunRecord, BatchStore | None]:
        store = await find_run(environment, run)
        read_past_damage(lambda _: None)  # Resuming repairs it, and says so.
        return await store.record.read(), store.batch()

    record, batch = trio.run(find)
    run_id, kind = record.id, record.kind
    if (detach or notify) and (batch or kind == "chat"):
        raise UsageError(f"--detach and --notify are not for a {'batch' if batch else 'chat'}. Leave them out.")
    if batch and feedback is not None:
        raise UsageError(
            f'--feedback is not for a batch. For this one job: orchestrate exec --resume {run_id} "PROMPT"'
        )
    if kind == "chat" and feedback is None and output is Format.TEXT and can_chat():
        raise typer.Exit(open_chat(environment, "", run_id, options))
    if batch:
        raise typer.Exit(resume_batch(environment, batch, run_id, options, output))

    async def main() -> int:
        if kind == "run":
            await try_forge_again(attendant, record, is_asked_for=bool(options.get("pr")))
        async with attendant.launcher.resumed(run_id, options, feedback and well_formed(feedback)) as launch:
            return await (attend_swarm if kind == "run" else attend_job)(attendant, launch, output)

    raise typer.Exit(trio.run(main))
