"""`orchestrate review`."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio
import typer
from rich.text import Text

from orchestrate.analysis.delivery import Delivery
from orchestrate.analysis.observer import Observer
from orchestrate.analysis.task_work import work_of
from orchestrate.cli.arguments.flags import RunArgument, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.commands.observe import find_run
from orchestrate.cli.commands.watch import has_screen, signalled
from orchestrate.cli.foreground.asking import asking, read_line
from orchestrate.cli.foreground.progress import Progress
from orchestrate.cli.output.terminal import console, plain, show, stop_signals
from orchestrate.cli.watch.pages import review_lines
from orchestrate.cli.watch.review import Decisions, ReviewControls
from orchestrate.cli.watch.scene import Viewer
from orchestrate.cli.watch.view import View
from orchestrate.concurrency import race
from orchestrate.control.sync import find_upstream
from orchestrate.errors import UsageError
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.store import RunStore
from orchestrate.store.damage import read_past_damage
from orchestrate.store.location import STORE_VARIABLE
from orchestrate.tasks.task import Task
from orchestrate.text import listing
from orchestrate.worktrees.git import Git

_BRING_MORE_WORK = ("resume", "sync")


@uses_store
def review(context: typer.Context, run: RunArgument = None, *, environment: Environment) -> None:
    """Go through a run's tasks, each with its text, its reviewer's notes and its diff. Keep, drop or redo each.

    At the end it offers what fits: to do the reopened tasks, to catch up with your branch, or to take the result.
    With no terminal, it lists the tasks with their notes and files.

    Examples:
      orchestrate review
      orchestrate review 3ad8
    """
    seen: dict[str, int] = {}
    """Each task's fencing number, which rises when it is worked on again."""

    async def main() -> tuple[str, str | None]:
        store = await find_run(environment, run, with_branch=True)
        if not has_screen():
            await _list(store)
            return store.id, None
        unseen = [task.id for task in await _worth_reading(store) if seen.get(task.id) != task.fence]
        if unseen and not await _go_through(store, Decisions(unseen), environment):
            return store.id, None
        seen.update({task.id: task.fence for task in await _worth_reading(store)})
        return store.id, await _offer(store)

    while True:
        run, command = trio.run(main)
        if command is None:
            return
        store_flag = ["--store", url] if (url := environment.get(STORE_VARIABLE)) else []
        code = (
            context.find_root().command.main(
                [command, run, *store_flag], prog_name="orchestrate", standalone_mode=False
            )
            or 0
        )
        if code or command not in _BRING_MORE_WORK:
            raise typer.Exit(code)


async def _worth_reading(store: RunStore) -> list[Task]:
    """What has landed or failed. A sync counts only if an agent had a hand in it."""
    await Delivery.of(store, Path.cwd())  # Or say why its work cannot be read, before the screen is taken.
    tasks = (await store.board.read()).tasks.values()
    ended = (task for task in tasks if task.status in ("completed", "failed") or task.commits)
    return [task for task in ended if not (task.already_done or task.is_plain_sync)]


async def _list(store: RunStore) -> None:
    scene, delivery = await Viewer(store).look(), await Delivery.of(store, Path.cwd())
    for task in await _worth_reading(store):
        work = await work_of(delivery, task)
        files = (await work.patch(stat=True)).decode(errors="replace")
        show(
            plain(f"Task {task.id}: ") + Text("\n").join(review_lines(scene, task)),
            "",
            f"{work.note}\n{files}".lstrip("\n"),
        )
    advice = (
        "On a terminal, this also shows the diffs and asks about each task. Without one: orchestrate diff --task ID"
    )
    show(plain(f"{advice}, orchestrate task drop ID, orchestrate task redo ID", "dim"), stderr=True)


async def _go_through(store: RunStore, decisions: Decisions, environment: Mapping[str, str]) -> bool:
    """Returns whether the user got to the end."""
    view = View(store, console(), is_inside=False, controls=partial(ReviewControls, decisions, environment))
    read_past_damage(view.tell_of)

    async def until_left() -> int:
        await view.show()
        return 0

    with trio.open_signal_receiver(*stop_signals()) as signals:
        code = await race(until_left, partial(signalled, signals))
    for outcome in ("kept", "dropped", "reopened"):
        if ids := [task for task, each in decisions.outcomes.items() if each == outcome]:
            show(f"{outcome.capitalize()}: {listing(ids, 50)}")
    if not decisions.is_finished and "reopened" in decisions.outcomes.values():
        show(with_store_flag(f"To have the reopened tasks done: orchestrate resume {store.id}"))
    if code:
        raise typer.Exit(code)
    return decisions.is_finished


async def _next_steps(store: RunStore) -> dict[str, str]:
    """Commands, each with its purpose."""
    record, board = await Observer(store).record(), await store.board.read()
    result = await (await Delivery.of(store, Path.cwd())).result()
    git, steps = result.branch.checkout.git, {}
    if record.state != "running" and (left := [task.id for task in (*board.held.values(), *board.ready())]):
        steps["resume"] = f"have {listing(left, 5)} done, and then review that"
    if not await result.files() or await Git(Path.cwd()).contains("HEAD", result.tip):
        return steps
    with suppress(UsageError):  # It did not start from a branch, or that is gone.
        commit, label = await find_upstream(store, Path.cwd(), None)
        if not await git.contains(result.tip, commit):
            steps["sync"] = f"bring in the new commits of {label}"
    unfinished = ", as it stands" if "resume" in steps else ""
    steps["apply"] = f"merge {result.branch.name} into your branch{unfinished}"
    if await git.text("remote"):
        steps["pr"] = f"push it, and open or update its pull request{unfinished}"
    return steps


async def _offer(store: RunStore) -> str | None:
    """The command that the user chooses, if any."""
    if not (steps := await _next_steps(store)):
        show(f"Run {store.id} has nothing to apply.")
        return None
    answers = {typed: command for command in steps for typed in (command, command[0])}
    terminal = Progress()
    with asking(terminal):
        labels = {f"[{command[0]}]{command[1:]}": purpose for command, purpose in {**steps, "nothing": "leave"}.items()}
        show("", *(plain(f"  {label:<11}", "bold") + plain(purpose) for label, purpose in labels.items()), stderr=True)
        while (typed := (await read_line(terminal, "What next? ")).lower()) not in (
            *answers,
            "n",
            "no",
            "nothing",
            "q",
            "",
        ):
            show(f"Type one of: {', '.join(command[0] for command in steps)}, n", stderr=True)
    return answers.get(typed)
