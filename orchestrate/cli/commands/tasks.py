"""`orchestrate task`: a run's board, to read and to edit."""

from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Annotated

import trio
import typer
from rich.console import RenderableType
from rich.text import Text

from orchestrate.analysis.observer import Observer
from orchestrate.analysis.results import TaskResult
from orchestrate.cli.arguments.flags import RunOption, reports, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.commands.observe import find_run
from orchestrate.cli.commands.steer import how_to_go_on
from orchestrate.cli.foreground.asking import ask_to_go_on
from orchestrate.cli.foreground.progress import Progress
from orchestrate.cli.output.reports import task_table
from orchestrate.cli.output.terminal import Format, money, plain, show, show_json, someone_is_there, task_label
from orchestrate.control.steering import BoardEditor, Edges
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.runs.home import Home
from orchestrate.runs.record import RunRecord
from orchestrate.text import listing, one_line, well_formed

app = typer.Typer(
    help="""Read and edit a run's tasks, also while it runs.

    Examples:
      orchestrate task list
      orchestrate task add "Document the export" --blocked-by api
    """
)

TaskId = Annotated[str, typer.Argument(metavar="ID", help="The task's id.")]
Description = Annotated[str | None, typer.Option(metavar="TEXT", help="What to do, in full.")]
Files = Annotated[list[str] | None, typer.Option(metavar="PATHS", help="What it will change. Repeatable.")]
Verify = Annotated[str | None, typer.Option(metavar="COMMAND", help="A check that it must pass to land.")]
AgentType = Annotated[str | None, typer.Option(metavar="NAME", help="The agent definition to do it with.")]
Model = Annotated[str | None, typer.Option("--model", metavar="MODEL", help="The model to do it with.")]
Owner = Annotated[str | None, typer.Option(metavar="NAME", help="The only teammate that may take it.")]
Priority = Annotated[str | None, typer.Option(metavar="N", help="Higher goes first. Or high, medium or low.")]
BlockedBy = Annotated[
    list[str] | None, typer.Option("--blocked-by", "--add-blocked-by", metavar="IDS", help="Tasks that it waits for.")
]
Blocks = Annotated[
    list[str] | None, typer.Option("--blocks", "--add-blocks", metavar="IDS", help="Tasks that wait for it.")
]


@app.command("list")
@uses_store
@reports
def list_(run: RunOption = None, *, environment: Environment, output: Format) -> None:
    """List the tasks.

    Examples:
      orchestrate task list
      orchestrate task list --run 3ad8 --json
    """

    async def main() -> tuple[list[TaskResult], RunRecord]:
        store = await find_run(environment, run)
        return await BoardEditor(Home.locate(environment), store).tasks(), await store.record.read()

    tasks, record = trio.run(main)
    if output is Format.TEXT:
        show(task_table(tasks, has_branch=bool(record.branch)) if tasks else "The board is empty.")
    else:
        show_json(tasks)


@app.command("show")
@uses_store
@reports
def show_(task_id: TaskId, run: RunOption = None, *, environment: Environment, output: Format) -> None:
    """Show one task in full.

    Examples:
      orchestrate task show api
    """

    async def main() -> tuple[TaskResult, RunRecord]:
        store = await find_run(environment, run)
        return await BoardEditor(Home.locate(environment), store).task(task_id), await store.record.read()

    task, record = trio.run(main)
    show(*_details(task, record)) if output is Format.TEXT else show_json(task)


@app.command()
@uses_store
@reports
def add(
    subject: Annotated[str, typer.Argument(metavar="SUBJECT", help="One line that says what to do.")],
    *,
    environment: Environment,
    task_id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Left out, the task is numbered.")] = None,
    description: Description = None,
    blocked_by: BlockedBy = None,
    blocks: Blocks = None,
    files: Files = None,
    verify: Verify = None,
    agent: AgentType = None,
    model: Model = None,
    owner: Owner = None,
    priority: Priority = None,
    run: RunOption = None,
    output: Format,
) -> None:
    """Add a task. A free teammate starts it as soon as its blockers have landed.

    Examples:
      orchestrate task add "Document the export" --blocked-by api
      orchestrate task add "Fix the linter" --id lint --verify "ruff check"
    """
    written = _written(
        files,
        id=task_id,
        subject=subject,
        description=description,
        verify=verify,
        agent=agent,
        model=model,
        owner=owner,
        priority=priority,
    )
    _edit(environment, run, "Added", output, lambda board: board.add(written, Edges(blocked_by or (), blocks or ())))


@app.command()
@uses_store
@reports
def update(
    task_id: TaskId,
    *,
    environment: Environment,
    subject: Annotated[str | None, typer.Option(metavar="TEXT", help="One line that says what to do.")] = None,
    description: Description = None,
    blocked_by: BlockedBy = None,
    blocks: Blocks = None,
    remove_blocked_by: Annotated[list[str] | None, typer.Option(metavar="IDS", help="Stop waiting for these.")] = None,
    remove_blocks: Annotated[list[str] | None, typer.Option(metavar="IDS", help="These stop waiting for it.")] = None,
    files: Files = None,
    verify: Verify = None,
    agent: AgentType = None,
    model: Model = None,
    owner: Owner = None,
    priority: Priority = None,
    run: RunOption = None,
    output: Format,
) -> None:
    """Change a task that is not under way. Dependencies add up; an empty value clears any other field.

    Examples:
      orchestrate task update docs --priority high
      orchestrate task update docs --remove-blocked-by api
    """
    written = _written(
        files,
        subject=subject,
        description=description,
        verify=verify,
        agent=agent,
        model=model,
        owner=owner,
        priority=priority,
    )
    added, removed = Edges(blocked_by or (), blocks or ()), Edges(remove_blocked_by or (), remove_blocks or ())
    _edit(environment, run, "Updated", output, lambda board: board.update(task_id, written, added, removed))


@app.command()
@uses_store
@reports
def retry(task_id: TaskId, run: RunOption = None, *, environment: Environment, output: Format) -> None:
    """Give a failed or cancelled task a fresh set of attempts.

    Examples:
      orchestrate task retry api
    """
    _edit(environment, run, "Reopened", output, lambda board: board.retry(task_id))


@app.command()
@uses_store
@reports
def cancel(
    task_id: TaskId,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Is kept with the task.")] = None,
    run: RunOption = None,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """Call a task off, even if it is under way. Its work is kept on a branch.

    Examples:
      orchestrate task cancel docs --reason "Not needed any more"
    """
    _edit(environment, run, "Cancelled", output, lambda board: board.cancel(task_id, reason and well_formed(reason)))


@app.command()
@uses_store
@reports
def redo(
    task_id: TaskId,
    feedback: Annotated[str, typer.Option(metavar="TEXT", help="What to change.")],
    run: RunOption = None,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """Reopen a task that has landed. Its author goes on in the same conversation, on top of the tip.

    Examples:
      orchestrate task redo api --feedback "Return 404 for an unknown id"
    """
    _edit(environment, run, "Reopened", output, lambda board: board.redo(task_id, feedback))


@app.command()
@uses_store
@reports
def drop(
    task_id: TaskId,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    run: RunOption = None,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """Take a task that has landed off the run's branch, with those that depend on it.

    What is left must pass the check. The dropped work is kept on a branch.

    Examples:
      orchestrate task drop cache
      orchestrate task drop cache --yes
    """
    from orchestrate.control import drop as dropping  # Late: it brings in most of the runtime.

    def announce(text: str) -> None:
        show(plain(text, "yellow"), stderr=True)

    async def main() -> dropping.Dropped:
        store = await find_run(environment, run, with_branch=True)
        if (earlier := await dropping.finish_cut_off_drop(store, Path.cwd())) and task_id in earlier.dropped:
            return earlier
        plan = await dropping.plan_drop(store, Path.cwd(), task_id)
        announce("\n".join(["This drops:", *(f"  {task.id}: {one_line(task.subject)}" for task in plan.tasks)]))
        why = plan.reverts_because
        announce(f"The branch gets a revert, since {why}." if why else "The branch is rewritten.")
        if not (yes or someone_is_there()):
            raise UsageError("Nothing was changed: there is no terminal to ask at. To go ahead, add: --yes")
        if not (yes or await ask_to_go_on(Progress(), "The dropped work is kept on a branch.")):
            raise OrchestrateError("Nothing was changed.")
        return await dropping.drop_tasks(store, Path.cwd(), environment, plan, announce)

    dropped = trio.run(main)
    if output is not Format.TEXT:
        show_json(dropped)
        return
    show(plain(f"Dropped {listing(dropped.dropped, 50)}. {dropped.branch} is now at {dropped.tip[:8]}."))
    for task, branch in dropped.dropped.items():
        if branch:
            show(plain(f"  The work of {task} is on {branch}"))


def _written(files: list[str] | None, **texts: str | None) -> dict[str, object]:
    paths = files and [path.strip() for each in files for path in well_formed(each).split(",")]
    return {"files": paths or None} | {key: text and well_formed(text) for key, text in texts.items()}


def _edit(
    environment: Environment,
    run: str | None,
    verb: str,
    output: Format,
    change: Callable[[BoardEditor], Awaitable[TaskResult]],
) -> None:
    async def main() -> None:
        store = await find_run(environment, run)
        task = await change(BoardEditor(Home.locate(environment), store))
        show(f"{verb} task {task.id}.") if output is Format.TEXT else show_json(task)
        if task.status == "cancelled" and task.blocks:
            show(plain(f"These still wait for it, and cannot start: {listing(task.blocks)}.", "yellow"), stderr=True)
        if (record := await Observer(store).record()).state != "running":
            show(
                plain(f"The change is saved, but run {store.id} is not running. {how_to_go_on(record)}", "yellow"),
                stderr=True,
            )

    trio.run(main)


def _details(task: TaskResult, record: RunRecord) -> Iterator[RenderableType]:
    status = task_label(task.status, has_branch=bool(record.branch) and not task.already_done)
    yield Text.assemble(plain(f"Task {task.id} ", "bold"), status, plain(f": {task.subject}"))
    facts = {
        "description": task.description,
        "owner": task.owner,
        "blocked by": ", ".join(task.blocked_by),
        "blocks": ", ".join(task.blocks),
        "files": ", ".join(task.files),
        "verify": task.verify,
        "attempts": task.attempts,
        "commit": task.commit and f"{task.commit}, {'verified' if task.verified else 'unverified'}",
        "earlier": ", ".join(commit for commit in task.commits if commit != task.commit),
        "review": "\n".join([*["approved"] * task.reviewed, *task.findings]),
        "done": task.already_done and "before this run",
        "branch": task.branch,
        "result": task.result,
        "error": task.error,
        "cost": money(task.cost_usd),
    }
    for label, value in facts.items():
        if value:
            yield plain(f"  {label:<13}", "dim") + plain(str(value).strip().replace("\n", "\n" + " " * 15))
