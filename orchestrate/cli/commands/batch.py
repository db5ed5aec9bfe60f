"""`orchestrate batch`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import trio
import typer

from orchestrate import events
from orchestrate.analysis.notable import describe
from orchestrate.batch.file import BatchJob, read_batch
from orchestrate.batch.journal import open_journal, saved_header
from orchestrate.batch.runner import Batch, ResultLine
from orchestrate.cli.arguments.flags import reports, takes_options, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.commands.job import read_schema
from orchestrate.cli.foreground.asking import ask_to_go_on
from orchestrate.cli.foreground.progress import Progress
from orchestrate.cli.output.terminal import (
    STYLES,
    Format,
    money,
    plain,
    progress_line,
    show,
    show_json,
    someone_is_there,
    stop_signals,
)
from orchestrate.concurrency import race
from orchestrate.config.options import JOB_DEFAULTS, Chosen, flag_of, taken_by
from orchestrate.errors import NoServiceError, UsageError
from orchestrate.runs.store import BatchStore
from orchestrate.runtime.lifecycle.launch import Launch, Launcher
from orchestrate.store.following import following
from orchestrate.text import one_line, plural

_RESUMABLE = ("budget", "timeout", "max_turns", "max_new_tasks", "interrupted")


@takes_options("batch", **JOB_DEFAULTS)
@uses_store
@reports
def batch(
    file: Annotated[Path, typer.Argument(metavar="FILE", help='A job per line: {"id": "a", "prompt": "…"}')],
    at_once: Annotated[
        int, typer.Option("-j", "--jobs", "--agents", min=1, max=10_000, metavar="N", help="Jobs running at once.")
    ] = 16,
    fresh: Annotated[bool, typer.Option("--fresh", help="Forget earlier progress, and do every job again.")] = False,
    json_schema: Annotated[
        str | None, typer.Option(metavar="SCHEMA", help="JSON or a file. Every result will fit it.")
    ] = None,
    *,
    environment: Environment,
    options: Chosen,
    output: Format,
) -> None:
    """Run a file of headless jobs, and print a JSON line for each. Run it again to do only the unfinished ones.

    Examples:
      orchestrate batch jobs.jsonl > results.jsonl
      orchestrate batch jobs.jsonl -j 8 --permission-mode acceptEdits --budget 20
    """
    chosen = {**options, "json_schema": read_schema(json_schema)} if json_schema is not None else options
    raise typer.Exit(_work_through(environment, file, Path.cwd(), at_once, chosen, output, fresh=fresh))


def resume_batch(environment: Environment, store: BatchStore, run_id: str, chosen: Chosen, output: Format) -> int:
    """Go on with the batch that this run is a job of, and return the exit code.

    It runs an event loop of its own, so call it outside any.
    """
    if foreign := next((name for name in chosen if name not in (*taken_by("batch"), "agents", "json_schema")), None):
        raise UsageError(f"Run {run_id} is a job of a batch, and batches take no {flag_of(foreign)}.")
    saved = saved_header(store)
    if not saved.directory:
        raise UsageError(f"The batch that run {run_id} was a job of is gone from {store.folder}. Start it again.")
    options = {**saved.chosen, **chosen}
    return _work_through(
        environment, Path(saved.file), Path(saved.directory), options.pop("agents", saved.at_once), options, output
    )


def _work_through(
    environment: Environment,
    file: Path,
    directory: Path,
    at_once: int,
    chosen: Chosen,
    output: Format,
    *,
    fresh: bool = False,
) -> int:
    jobs = read_batch(file, directory)
    view = _BatchView(len(jobs), streams_events=output is Format.STREAM_JSON)

    async def work() -> int:
        launcher = Launcher(directory, environment, announce=partial(_say, "note", "yellow"))
        async with open_journal(launcher.home, file, fresh=fresh) as journal:
            for warning in journal.warnings:
                _say("warning", "yellow", warning)
            batch = Batch(
                launcher, journal, chosen, view, partial(ask_to_go_on, Progress()) if someone_is_there() else None
            )
            try:
                await batch.run(jobs, at_once)
            except NoServiceError as error:
                if not view.has_spent:
                    raise
                show(plain(f"The batch has stopped. {error}", "red"), stderr=True)
                return 3
        if batch.out_of_budget:
            return 3
        if batch.was_stopped:
            _say("stopped", "yellow", "The user stopped the batch.")
            return 3
        return 1 if view.failed else 3 if view.stopped else 0

    async def main() -> int:
        with trio.open_signal_receiver(*stop_signals()) as signals:

            async def signalled() -> int:
                return 128 + await anext(signals)

            return await race(work, signalled)

    code = trio.run(main)
    view.summarise()
    return code


class _BatchView:
    """Results on stdout; on stderr, a line when a job starts, ends or meets trouble."""

    def __init__(self, total: int, *, streams_events: bool) -> None:
        self.failed = 0
        self.stopped = 0
        self.has_spent = False
        self.needs_budget = False
        self._total = total
        self._streams_events = streams_events
        self._finished = 0
        self._earlier = 0
        self._cost: float | None = 0.0
        self._unconfirmed = 0.0
        self._warnings: set[str] = set()

    @asynccontextmanager
    async def watching(self, job: BatchJob, launch: Launch) -> AsyncIterator[None]:
        async def note(event: events.Event) -> None:
            if self._streams_events:
                show_json({**msgspec.to_builtins(event), "id": job.id})
            if isinstance(event, events.RunStarted):
                _say("resumed" if launch.is_resumed else "started", "cyan", f"{one_line(job.id)} as run {event.run_id}")
            elif self._is_news(event) and (described := describe(event)):
                label, style, text = described
                _say(label, style, text if isinstance(event, events.LimitsSet) else f"{one_line(job.id)}: {text}")

        earlier = launch.store.earlier_events
        _, paid_for = await launch.store.ledger.read()
        try:
            async with following(launch.store.events, note, earlier):
                yield
        finally:
            with trio.CancelScope(shield=True):
                if (await launch.store.ledger.read(paid_for))[0]:
                    self.has_spent = True

    def finished(self, line: ResultLine, *, earlier: bool) -> None:
        show_json(line)
        self._finished += 1
        self._earlier += earlier
        self.needs_budget |= line["terminal_reason"] == "budget" and line["budget_usd"] is not None
        has_stopped = line["terminal_reason"] in _RESUMABLE
        self.stopped += has_stopped
        self.failed += line["is_error"] and not has_stopped
        if earlier:
            return
        cost = line["total_cost_usd"]
        self._cost = None if cost is None or self._cost is None else self._cost + cost
        self._unconfirmed += line["unconfirmed"]["interrupted_usd"] + line["unconfirmed"]["lost_usd"]
        job = f"{one_line(line['id'])} ({self._finished:,}/{self._total:,})"
        if line["is_error"]:
            label = "stopped" if has_stopped else "failed"
            _say(label, STYLES[label], f"{job}: {one_line(' '.join(line['errors']), 300)}")
        else:
            _say("completed", "green", job + (f" on {line['branch']}" if line["branch"] else ""))

    def summarise(self) -> None:
        completed, left = self._finished - self.failed - self.stopped, self._total - self._finished
        parts = [f"{completed:,} of {plural(self._total, 'job')} completed"]
        counts = {"of them earlier": self._earlier, "failed": self.failed, "stopped": self.stopped, "unfinished": left}
        parts += [f"{count:,} {label}" for label, count in counts.items() if count]
        how = "it again with a higher --budget" if self.needs_budget else "the same command again"
        again = f". Run {how} to do the rest." if completed < self._total else ""
        perhaps = f", and up to {money(self._unconfirmed)} unconfirmed" if self._unconfirmed else ""
        _say("batch", "bold", f"{', '.join(parts)} · {money(self._cost)}{perhaps}{again}")

    def _is_news(self, event: events.Event) -> bool:
        if not isinstance(event, events.Warned | events.LimitsSet):
            return isinstance(event, events.ToolDenied | events.ModelRetried)
        is_new = event.text not in self._warnings  # Most hold for every job.
        self._warnings.add(event.text)
        return is_new


def _say(label: str, style: str, text: str) -> None:
    with suppress(OSError, SystemExit):  # A terminal that has gone harms no job. rich exits on a broken pipe.
        show(progress_line(label, style, text), stderr=True)
