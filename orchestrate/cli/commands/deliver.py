"""The commands for a run's result: see it, take it, and free its disk."""

import sys
from pathlib import Path
from typing import Annotated

import trio
import typer

from orchestrate.analysis.delivery import Delivery
from orchestrate.analysis.results import Observer
from orchestrate.cli.arguments.flags import RunArgument, reports, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.commands.observe import find_run, look_in_home
from orchestrate.cli.output.terminal import Format, plain, show, show_bytes, show_json
from orchestrate.config.names import RUNTIME
from orchestrate.control import clean as cleanup
from orchestrate.errors import UsageError
from orchestrate.runs.advice import with_store_flag
from orchestrate.text import plural

_DIFF_STYLES = (("diff ", "bold"), ("+++ ", "bold"), ("--- ", "bold"), ("@@", "cyan"), ("+", "green"), ("-", "red"))


@uses_store
@reports
def diff(
    run: RunArgument = None,
    stat: Annotated[bool, typer.Option("--stat", help="Only the files and their counts.")] = False,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """Show what is on a run's branch, as a patch against its base.

    Examples:
      orchestrate diff --stat
      orchestrate diff 3ad8 > change.patch
    """

    async def main() -> None:
        store = await find_run(environment, run, with_branch=True)
        result = await (await Delivery.of(store, Path.cwd())).result()
        patch = await result.patch(stat=stat, to_read=output is Format.TEXT and sys.stdout.isatty())
        if output is not Format.TEXT:
            facts = {"run_id": store.id, "base": result.base, "tip": result.tip, "branch": result.branch.name}
            show_json(facts | {"files": await result.files(), "diff": patch.decode(errors="replace")})
        elif sys.stdout.isatty():
            lines = patch.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n")
            show(*(plain(line, next((s for start, s in _DIFF_STYLES if line.startswith(start)), "")) for line in lines))
        else:
            show_bytes(patch)  # Byte for byte, for `git apply`.

    trio.run(main)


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
