"""The commands for a run's result: see it, take it, and free its disk."""

import sys
from pathlib import Path
from typing import Annotated

import trio
import typer

from orchestrate.analysis.delivery import Delivery
from orchestrate.analysis.observer import Observer
from orchestrate.analysis.task_work import TaskWork, work_of
from orchestrate.cli.arguments.flags import RunArgument, reports, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.commands.observe import find_run, look_in_home
from orchestrate.cli.output.pager import Pager
from orchestrate.cli.output.terminal import Format, plain, show, show_bytes, show_json
from orchestrate.config.names import RUNTIME
from orchestrate.control import clean as cleanup
from orchestrate.errors import UsageError
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.store import RunStore
from orchestrate.tasks.task import BoardError, Task
from orchestrate.text import plural
from orchestrate.worktrees.git import Git


@uses_store
@reports
def diff(
    run: RunArgument = None,
    stat: Annotated[bool, typer.Option("--stat", help="Only the files and their counts.")] = False,
    task: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this task's change, or its kept work if it has not landed.")
    ] = None,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """Show what is on a run's branch, as a patch against its base. A terminal gets git's pager and colours.

    Examples:
      orchestrate diff --stat
      orchestrate diff --task api
      orchestrate diff 3ad8 > change.patch
    """
    to_read = output is Format.TEXT and sys.stdout.isatty()

    async def main() -> tuple[bytes, Pager | None]:
        store = await find_run(environment, run, with_branch=True)
        delivery = await Delivery.of(store, Path.cwd())
        if task is None:
            work = TaskWork([await delivery.result()])
        else:
            work = await work_of(delivery, await _task(store, task))
        patch = await work.patch(stat=stat, to_read=to_read)
        if work.note:
            show(plain(work.note, "yellow"), stderr=True)
        if output is not Format.TEXT:
            ends = (work.parts[0].base, work.parts[-1].tip) if work.parts else (None, None)
            branch = await delivery.branch.located()
            facts = {"run_id": store.id, "base": ends[0], "tip": ends[1], "branch": branch.name, "task": task}
            show_json(facts | {"files": await work.files(), "diff": patch.decode(errors="replace")})
        elif not to_read:
            show_bytes(patch)  # Byte for byte, for `git apply`.
        return patch, await Pager.of(Git(Path.cwd())) if to_read else None

    patch, pager = trio.run(main)
    if pager:
        pager.show(patch)


async def _task(store: RunStore, task_id: str) -> Task:
    try:
        return (await store.board.read()).get(task_id)
    except BoardError as error:
        raise UsageError(str(error)) from error


@uses_store
@reports
def apply(
    run: RunArgument = None,
    no_verify: Annotated[bool, typer.Option("--no-verify", help="Do not run the set-up and the checks.")] = False,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """Merge a run's branch into your current branch, whole or not at all.

    If that gives files which the run never checked, its set-up and checks must first pass on a copy of them.

    Examples:
      orchestrate apply
      orchestrate apply 3ad8 --no-verify
    """
    from orchestrate.control.apply import apply_run  # Late, so that `diff` starts sooner.

    def announce(text: str) -> None:
        show(plain(text, "yellow"), stderr=True)

    async def main() -> None:
        store = await find_run(environment, run, with_branch=True)
        applied = await apply_run(store, Path.cwd(), environment, announce, verify=not no_verify)
        if (state := (await Observer(store).record()).state) != "completed":
            announce(f"Run {store.id} is {state}, so this is only the part that has landed.")
        if output is not Format.TEXT:
            show_json(applied)
        elif applied.applied:
            files = plural(applied.files_changed, "file")
            show(f"Merged {applied.branch}: {files} changed. You are at {applied.commit[:8]}.")
            show(with_store_flag(f"To free the run's disk: orchestrate clean {store.id}"))
        else:
            show(f"Nothing to apply: your branch already has all of {applied.branch}.")

    trio.run(main)


@uses_store
@reports
def clean(
    run: RunArgument = None,
    every: Annotated[bool, typer.Option("--all", help="Every run of this repository that has ended.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Also delete worktrees that hold unlanded work.")] = False,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """Free a run's disk. Branches, transcripts and unlanded work stay.

    Examples:
      orchestrate clean
      orchestrate clean --all
    """
    if run and every:
        raise UsageError("Give a run or --all, not both.")

    async def main() -> list[cleanup.Cleaned]:
        if not every:
            return [await cleanup.clean(await find_run(environment, run), Path.cwd(), force=force)]
        home = look_in_home(environment)
        stores = [await home.open(record.id) for record in await home.records(Path.cwd())]
        return [
            await cleanup.clean(store, Path.cwd(), force=force)
            for store in stores
            if not await store.presence(RUNTIME).is_held()
        ]

    cleaned = trio.run(main)
    if output is not Format.TEXT:
        show_json({"runs": cleaned})
        return
    for each in cleaned:
        show(
            f"Cleaned run {each.run_id}.",
            *(plain(f"  Kept {kept.path}: {kept.reason}.", "yellow") for kept in each.kept),
        )
        if each.kept:
            show(with_store_flag(f"  To delete that too: orchestrate clean {each.run_id} --force"))
    if not cleaned:
        show("No run here has ended, so there is nothing to clean.")
