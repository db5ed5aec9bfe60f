"""`orchestrate detached`: how `mcp serve` starts a run that outlives it. It is not for people to type."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import trio

from orchestrate.cli.foreground.attend import Attendant
from orchestrate.cli.foreground.detaching import hang_up
from orchestrate.errors import OrchestrateError
from orchestrate.events import Event, RunStarted
from orchestrate.mcp_server.client_limits import vet_tasks
from orchestrate.mcp_server.session import Order, Progress
from orchestrate.store.following import following
from orchestrate.text import well_formed


def detached() -> None:
    order = msgspec.json.decode(sys.stdin.buffer.readline(), type=Order)
    chosen = {name: tuple(value) if isinstance(value, list) else value for name, value in order.chosen.items()}

    async def main() -> None:
        attendant = Attendant(Path.cwd(), os.environ)
        async with attendant.launcher.swarm(order.goal, order.plan, chosen, is_clients=True) as launch:
            await vet_tasks(launch.store, os.environ, (await launch.store.board.read()).tasks.values())
            _report(Progress(run_id=launch.store.id))
            async with following(launch.store.events, _hang_up_once_started):
                await attendant.see_through(launch)

    try:
        trio.run(main)
    except (OrchestrateError, OSError) as error:
        _report(Progress(error=well_formed(str(error))))


def _report(progress: Progress) -> None:
    with suppress(OSError):  # The client has gone.
        sys.stdout.buffer.write(msgspec.json.encode(progress) + b"\n")
        sys.stdout.buffer.flush()


async def _hang_up_once_started(event: Event) -> None:
    if isinstance(event, RunStarted):
        hang_up()
