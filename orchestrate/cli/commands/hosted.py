"""`orchestrate host` and `warm`: how the process and tmux backends run an agent. They are not for people to type."""

import signal
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Annotated

import trio
import typer

from orchestrate.agents.transcript import Record
from orchestrate.cli.output.terminal import show
from orchestrate.cli.output.transcripts import as_text
from orchestrate.concurrency import race
from orchestrate.models.endpoints import Kind
from orchestrate.processes.reaping import Mark
from orchestrate.processes.warm import serve
from orchestrate.runs.store import RunStore
from orchestrate.runtime.supervision.hosts.preload import rehearse
from orchestrate.runtime.supervision.hosts.process import be_hosted
from orchestrate.store.following import following


def host(
    folder: Path, name: str, lifeline: Path, record: str, shown: Annotated[bool, typer.Option("--show")] = False
) -> None:
    async def show_record(record: Record) -> None:
        show(*as_text(name, record, full=False, for_more=f"orchestrate logs {folder.name} --agent {name} --full"))

    def showing(store: RunStore) -> AbstractAsyncContextManager[None]:
        return following(store.transcript(name), show_record) if shown else nullcontext()

    async def main() -> None:
        # Ending in good order, as when someone closes the pane, kills the agent's commands too.
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:

            async def signalled() -> None:
                await anext(signals)

            await race(lambda: be_hosted(folder, name, lifeline, Mark.recorded_at(record), showing), signalled)

    trio.run(main)


def warm(provider: Kind) -> None:
    rehearse(provider)
    folder, name, lifeline, record = serve()
    host(Path(folder), name, Path(lifeline), record)
