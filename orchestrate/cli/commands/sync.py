"""`orchestrate sync`."""

from pathlib import Path
from typing import Annotated

import msgspec
import trio
import typer

from orchestrate.analysis.results import TaskResult
from orchestrate.cli.arguments.flags import RunArgument, reports, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.commands.observe import find_run
from orchestrate.cli.foreground.attend import Attendant
from orchestrate.cli.output.terminal import Format, plain, show, show_json
from orchestrate.config.names import RUNTIME
from orchestrate.control.steering import BoardEditor
from orchestrate.control.sync import find_upstream, queue_sync
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.home import Home
from orchestrate.runs.record import RunRecord
from orchestrate.runs.store import RunStore
from orchestrate.tasks.syncs import open_syncs
from orchestrate.tasks.task import status_in_words

_POLL_SECONDS = 0.2  # A lock that its holder's exit frees rings no doorbell.


class Synced(msgspec.Struct, frozen=True):
    """The output of `sync --json`."""

    run_id: str
    branch: str | None
    ref: str
    commit: str
    synced: bool
    """False if the run had the commit already, or the merge has not landed."""
    tip: str | None
    task: TaskResult | None


@uses_store
@reports
def sync(
    run: RunArgument = None,
    ref: Annotated[
        str | None, typer.Option("--with", metavar="REF", help="What to merge, if not the branch that it started from.")
    ] = None,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """Merge the branch that a run started from into the run's branch, during the run or after it.

    The merge must pass the run's checks. A conflict or a failed check becomes a task for an agent.

    Examples:
      orchestrate sync
      orchestrate sync 3ad8 --with origin/main
    """

    async def main() -> int:
        store = await find_run(environment, run, with_branch=True)
        commit, label = await find_upstream(store, Path.cwd(), ref)
        code, result = 0, None
        if task := await queue_sync(store, commit, label, is_upstream=True, directory=Path.cwd()):
            code = await _see_through(store, task.id, environment)
            result = await BoardEditor(Home.locate(environment), store).task(task.id)
        record, has_landed = await store.record.read(), bool(result and result.status == "completed")
        if output is not Format.TEXT:
            show_json(Synced(store.id, record.branch, label, commit, has_landed, record.tip, result))
        else:
            show(plain(_in_words(record, label, result)))
        if not result or has_landed:
            return 0
        return 1 if result.status in ("failed", "cancelled") else code or 3

    raise typer.Exit(trio.run(main))


async def _see_through(store: RunStore, task_id: str, environment: Environment) -> int:
    """Returns the exit code of the last execution that this started, if any."""

    async def is_open() -> bool:
        return any(task.id == task_id for task in open_syncs(await store.board.read()))

    if await store.presence(RUNTIME).is_held():
        show(plain(f"Run {store.id} has it as task {task_id}. Waiting for that; Ctrl-C leaves it there."), stderr=True)
        while await is_open() and await store.presence(RUNTIME).is_held():  # noqa: ASYNC110
            await trio.sleep(_POLL_SECONDS)
    code = 0
    if await is_open():
        attendant = Attendant(Path.cwd(), environment)
        async with attendant.launcher.syncing(store.id) as launch:
            code = await attendant.see_through(launch, tells_of_end=False)
    state = await store.board.read()
    # Resuming would also do whatever else is left, which the user has not asked to pay for.
    is_all_that_is_left = all(task.sync for task in (*state.held.values(), *state.ready()))
    if await is_open() and is_all_that_is_left and code <= 3:
        attendant = Attendant(Path.cwd(), environment)
        async with attendant.launcher.resumed(store.id, {}) as launch:
            code = await attendant.see_through(launch, tells_of_end=False)
    return code


def _in_words(record: RunRecord, label: str, task: TaskResult | None) -> str:
    if task is None:
        return f"Nothing to merge: {record.branch} already has all of {label}."
    if task.status == "completed":
        how = " An agent made the two fit." if task.attempts else ""
        checked = "It passed the check." if task.verified else "It is not verified."
        unmet = f"\nRun {record.id} has failed. {record.reason}" if record.state == "failed" else ""
        return f"Merged {label} into {record.branch}.{how} {checked}{unmet}"
    if task.status in ("failed", "cancelled"):
        return f"{label} was not merged: task {task.id} {status_in_words(task.status)}. {task.error or ''}".strip()
    return with_store_flag(f"{label} is not merged yet. To finish task {task.id}: orchestrate resume {record.id}")
