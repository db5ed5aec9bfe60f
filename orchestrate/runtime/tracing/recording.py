"""Tracing one execution of a run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

from orchestrate.runs.run import Run
from orchestrate.runtime.tracing.export import Export
from orchestrate.runtime.tracing.spans import Spans
from orchestrate.store.files import StoreError
from orchestrate.store.following import following
from orchestrate.text import one_line


@asynccontextmanager
async def recording(run: Run) -> AsyncIterator[None]:
    try:
        export = Export(run.environment)
    except (ValueError, RuntimeError) as error:
        await run.store.warn(f"This run is not traced: an OTEL_ variable is not valid ({one_line(str(error), 200)}).")
        yield
        return
    spans, crash = Spans(export.tracer, run), None
    try:
        await spans.take_over_held_tasks()
        async with following(run.store.events, spans.note, run.store.earlier_events):
            yield
    except Exception as error:
        crash = type(error).__name__
        raise
    finally:
        with trio.CancelScope(shield=True):
            record = run.record
            with suppress(StoreError):  # The run says so itself.
                record = await run.store.record.read()
            spans.finish(record, crash)
            if trouble := await export.close():
                with suppress(StoreError):
                    await run.store.warn(f"Spans may be missing from this run's trace: {trouble}")
