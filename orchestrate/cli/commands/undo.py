"""`orchestrate undo`."""

import msgspec
import trio
import typer

from orchestrate.cli.arguments.flags import RunArgument, reports, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.commands.observe import find_run
from orchestrate.cli.output.terminal import Format, plain, show, show_json
from orchestrate.control import undo as undoing
from orchestrate.control.rewind import describe, name_of
from orchestrate.runs.advice import with_store_flag
from orchestrate.text import well_formed


class UndoneFile(msgspec.Struct, frozen=True):
    path: str
    action: str
    problem: str | None
    kept_at: str | None


@uses_store
@reports
def undo(run: RunArgument = None, *, environment: Environment, output: Format) -> None:
    """Take back what a job or a chat changed in your files. A second undo puts it back.

    If you have changed one of those files since, your version is kept and named.

    Examples:
      orchestrate undo
      orchestrate undo 3ad8
    """

    async def main() -> tuple[str, undoing.Undo]:
        store = await find_run(environment, run)
        return store.id, await undoing.undo(store)

    run_id, done = trio.run(main)
    if output is Format.TEXT:
        _show(run_id, done)
    else:
        files = [
            UndoneFile(
                name_of(step.path, done.directory),
                "leave" if step.problem else step.action,
                step.problem,
                well_formed(str(step.kept_at)) if step.kept_at else None,
            )
            for step in done.steps
        ]
        show_json({"run_id": run_id, "directory": str(done.directory), "redo": done.is_redo, "files": files})
    raise typer.Exit(1 if any(step.problem for step in done.steps) else 0)


def _show(run_id: str, done: undoing.Undo) -> None:
    if not done.steps:
        hint = with_store_flag("For an earlier run, give its id. To list them: orchestrate runs")
        show(f"Nothing to undo: no change of run {run_id} is in your files. {hint}")
        return
    heading = f"{'Putting' if done.is_redo else 'Taking'} back the changes of run {run_id} in {done.directory}."
    show(plain(heading), *map(plain, describe(done.steps, done.directory, done.aside)))
    if not all(step.problem for step in done.steps):
        show(plain(with_store_flag(f"To reverse this: orchestrate undo {run_id}"), "dim"))
