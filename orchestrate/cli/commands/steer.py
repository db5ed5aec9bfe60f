"""The commands that steer a run's agents from another terminal."""

import sys
from typing import Annotated

import trio
import typer

from orchestrate.analysis.observer import Observer
from orchestrate.batch.journal import is_running, saved_header, stop_batch
from orchestrate.cli.arguments.flags import RunArgument, RunOption, reports, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.commands.observe import find_run
from orchestrate.cli.output.terminal import Format, plain, show, show_json
from orchestrate.control import steering
from orchestrate.errors import UsageError
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.record import RunRecord
from orchestrate.text import decode_user_text, listing, well_formed


@uses_store
@reports
def send(
    name: Annotated[str, typer.Argument(metavar="NAME", help="An agent, or '*' for the whole team.")],
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The message, or - to read it from stdin.")],
    run: RunOption = None,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """Write to an agent. It reads the message at its next model call.

    Examples:
      orchestrate send lead "Leave the public API as it is"
      orchestrate send '*' "The tests need no network" --run 3ad8
    """
    words = decode_user_text(sys.stdin.buffer.read(), "The message") if text == "-" else well_formed(text)

    async def main() -> None:
        store = await find_run(environment, run)
        sent = await steering.send(store, name, words)
        if output is Format.TEXT:
            show(f"{'Queued for' if sent.queued else 'Sent to'} {listing(sent.to)} in run {sent.run_id}.")
        else:
            show_json(sent)
        if sent.queued:
            note = f"Run {store.id} is not running, so the mail waits. {how_to_go_on(await store.record.read())}"
            show(plain(note, "yellow"), stderr=output is not Format.TEXT)

    trio.run(main)


@uses_store
@reports
def stop(
    named: RunArgument = None,
    run: RunOption = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent. The run goes on.")] = None,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """Stop a run or one of its agents, and wait until it has. The work is kept. With no RUN, a batch stops whole.

    Examples:
      orchestrate stop
      orchestrate stop 3ad8 --agent worker-2
    """
    if named is not None and run not in (None, named):
        raise UsageError(f"Both {named} and --run {run} name a run. Give one of them.")
    prefix = run if named is None else named

    async def main() -> None:
        store = await find_run(environment, prefix)
        batch = store.batch()
        if batch and is_running(batch) and prefix is None and agent is None:
            await stop_batch(batch)
            record = await Observer(store).record()
            outcome = steering.Stopped(store.id, None, stopped=True, state=record.state)
            text = f"The batch of {saved_header(batch).file} has stopped. {how_to_go_on(record)}"
        else:
            outcome = await steering.stop(store, agent)
            text = _describe(outcome, await store.record.read())
        show(text) if output is Format.TEXT else show_json(outcome)
        if batch and is_running(batch) and not outcome.agent:
            note = with_store_flag("It is one job of a batch, which goes on. To stop the batch: orchestrate stop")
            show(plain(note, "yellow"), stderr=output is not Format.TEXT)

    trio.run(main)


def how_to_go_on(record: RunRecord) -> str:
    return with_store_flag(f"To go on with it: orchestrate resume {record.id}")


def _describe(outcome: steering.Stopped, record: RunRecord) -> str:
    if not outcome.stopped and outcome.state != "running":
        return f"Run {record.id} is not running (it has {outcome.state}), so there is nothing to stop."
    if outcome.agent:
        return f"{outcome.agent} {'has' if outcome.stopped else 'had already'} stopped."
    if outcome.state != "stopped":
        return f"Run {record.id} {outcome.state} before it could be stopped."
    return f"Run {record.id} has stopped. {how_to_go_on(record)}"
