"""The commands that look at runs and change nothing."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
import trio
import typer
from rich.table import Column

from orchestrate.agents.transcript import Record
from orchestrate.analysis.observer import Observer
from orchestrate.cli.arguments.flags import RunArgument, reports, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.output.reports import grid, run_report
from orchestrate.cli.output.terminal import Format, cell, money, plain, show, show_json, state_label
from orchestrate.cli.output.transcripts import as_text
from orchestrate.errors import UsageError
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.home import Home
from orchestrate.runs.store import RunStore
from orchestrate.runs.store_failure import with_advice
from orchestrate.store.damage import DamagedError, read_past_damage
from orchestrate.store.outages import PATIENCE_SECONDS
from orchestrate.text import listing

_FOLLOW_SECONDS = 1.0


async def find_run(
    environment: Environment, prefix: str | None, *, with_branch: bool = False, stays: bool = False
) -> RunStore:
    """Only a command that `stays` with the run waits out an outage."""
    store = await look_in_home(environment).find(prefix, Path.cwd(), only="branch" if with_branch else None)
    if stays:
        store.patience.seconds = PATIENCE_SECONDS
    return store


def look_in_home(environment: Environment) -> Home:
    """For the rest of the command, a damaged file is named once, and what is left of it is used."""
    home = replace(Home.locate(environment), patience_seconds=0, announce=_warn)
    named: set[Path] = set()

    def report(damage: DamagedError) -> None:
        if damage.path not in named:
            named.add(damage.path)
            _warn(with_advice(damage, damage.path.relative_to(home.runs).parts[0]))

    read_past_damage(report)
    return home


def _warn(text: str) -> None:
    show(plain(text, "yellow"), stderr=True)


@uses_store
@reports
def status(run: RunArgument = None, *, environment: Environment, output: Format) -> None:
    """Show a run's tasks, agents and cost, while it runs or afterwards.

    Examples:
      orchestrate status
      orchestrate status 3ad8 --json
    """

    async def main() -> None:
        result = await Observer(await find_run(environment, run)).run_result()
        show(*run_report(result, with_agents=True)) if output is Format.TEXT else show_json(result)

    trio.run(main)


@uses_store
@reports
def runs(
    everywhere: Annotated[bool, typer.Option("--all", help="Those of every project.")] = False,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """List this repository's runs, newest first.

    Examples:
      orchestrate runs
      orchestrate runs --all --json
    """

    async def main() -> list[dict[str, Any]]:
        home = look_in_home(environment)
        records = await home.records(None if everywhere else Path.cwd(), lambda _, error: _warn(str(error)))
        return [await _listed(await home.open(each.id)) for each in records]

    entries = trio.run(main)
    if output is not Format.TEXT:
        show_json(entries)
    elif not entries:
        others = with_store_flag("To list every project's: orchestrate runs --all")
        show("No runs yet." if everywhere else f"No runs here yet. {others}")
    else:
        table = grid(
            *(Column(name, no_wrap=True) for name in ("run", "started", "state", "landed", "cost")), Column("goal")
        )
        for entry in entries:
            started = f"{entry['started_at'].astimezone():%Y-%m-%d %H:%M}"
            landed = f"{entry['completed']}/{entry['tasks']}" if entry["branch"] else ""
            cost, goal = money(entry["total_cost_usd"]), cell(entry["prompt"] or "(from a plan)")
            table.add_row(entry["run_id"], started, state_label(entry["state"]), landed, cost, goal)
        show(table)


async def _listed(store: RunStore) -> dict[str, Any]:
    observer = Observer(store)
    record, board = await observer.record(), await store.board.read()
    return {
        "run_id": record.id,
        **{name: getattr(record, name) for name in ("kind", "state", "prompt", "directory", "branch")},
        "started_at": datetime.fromtimestamp(record.started_at, UTC),
        "tasks": board.counts.total(),
        "completed": board.counts["completed"],
        "total_cost_usd": (await observer.spending()).total.cost_usd,
    }


@uses_store
@reports
def logs(
    run: RunArgument = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Show reminders, and long prompts and results whole.")] = False,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """Read the agents' transcripts.

    Examples:
      orchestrate logs --follow
      orchestrate logs 3ad8 --agent lead --full
    """
    collected: list[dict[str, Any]] = []

    def show_record(name: str, record: Record) -> None:
        if output is Format.TEXT:
            show(*as_text(name, record, full=full))
        else:
            (collected.append if output is Format.JSON else show_json)(
                {"agent": name, **msgspec.json.decode(msgspec.json.encode(record))}
            )

    async def main() -> None:
        store = await find_run(environment, run, stays=follow)
        cursors: dict[str, int] = {}
        seen_events = 0
        while True:
            goes_on = follow and (await Observer(store).record()).state == "running"
            for name, record in await _new_records(store, agent, cursors, may_join=goes_on):
                show_record(name, record)
            if not goes_on:
                return
            with trio.move_on_after(_FOLLOW_SECONDS):  # A run that is killed emits no last event.
                _, seen_events = await store.events.wait(seen_events)

    trio.run(main)
    if output is Format.JSON:
        show_json(collected)


async def _new_records(
    store: RunStore, only: str | None, cursors: dict[str, int], *, may_join: bool
) -> list[tuple[str, Record]]:
    names = list((await store.roster.read()).members)
    if only is not None and only not in names and not may_join:
        raise UsageError(f"Run {store.id} has no agent {only!r}. Its agents are: {listing(names, 50) or 'none'}.")
    found: list[tuple[str, Record]] = []
    for name in names:
        if only in (None, name):
            records, cursors[name] = await store.transcript(name).read(cursors.get(name, 0))
            found += [(name, record) for record in records]
    return sorted(found, key=lambda pair: pair[1].at)
