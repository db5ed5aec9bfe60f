"""`orchestrate watch`."""

import sys
from collections.abc import AsyncIterator

import trio
import typer

from orchestrate.analysis.notable import describe
from orchestrate.analysis.observer import Observer
from orchestrate.cli.arguments.flags import RunArgument, reports, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.commands.observe import find_run
from orchestrate.cli.output.reports import run_report
from orchestrate.cli.output.terminal import (
    Format,
    console,
    progress_line,
    show,
    show_json,
    someone_is_there,
    stop_signals,
)
from orchestrate.concurrency import race
from orchestrate.events import Event
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.store import RunStore
from orchestrate.store.damage import read_past_damage
from orchestrate.store.following import following

_LOOK_SECONDS = 1.0  # A run that is killed rings no doorbell.


@uses_store
@reports
def watch(run: RunArgument = None, *, environment: Environment, output: Format) -> None:
    """See a run live, from any terminal, and steer it. Leaving does not stop it.

    With no terminal, it prints the notable events until the run ends, and then the run's report.

    Examples:
      orchestrate watch
      orchestrate watch --output-format stream-json
    """

    async def main() -> int:
        store = await find_run(environment, run, stays=True)
        with trio.open_signal_receiver(*stop_signals()) as signals:
            if has_screen() and output is Format.TEXT:
                return await race(lambda: _view(store), lambda: signalled(signals))
            return await race(lambda: _follow(store, output), lambda: signalled(signals))

    raise typer.Exit(trio.run(main))


def has_screen() -> bool:
    return sys.stdout.isatty() and someone_is_there() and not console().is_dumb_terminal


async def signalled(signals: AsyncIterator[int]) -> int:
    return 128 + await anext(signals)


async def _view(store: RunStore) -> int:
    from orchestrate.cli.watch.view import View

    view = View(store, console(), is_inside=False)
    read_past_damage(view.tell_of)
    store.patience.announce = view.announce
    await view.show()
    store.patience.seconds = 0
    if (await Observer(store).record()).state == "running":
        show(with_store_flag(f"Run {store.id} goes on. To stop it: orchestrate stop {store.id}"))
    return 0


async def _follow(store: RunStore, output: Format) -> int:
    async def show_event(event: Event) -> None:
        if output is Format.STREAM_JSON:
            show_json(event)
        elif described := describe(event):
            show(progress_line(*described), stderr=output is Format.JSON)

    observer = Observer(store)
    async with following(store.events, show_event):
        while (await observer.record()).state == "running":
            with trio.move_on_after(_LOOK_SECONDS):
                await store.record.until(lambda record: record.state != "running")
    result = await observer.run_result()
    show("", *run_report(result)) if output is Format.TEXT else show_json(result)
    return 0
