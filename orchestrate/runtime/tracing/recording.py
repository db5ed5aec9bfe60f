"""Tracing one execution of a run. Spans are sent from a thread, so a collector that is slow holds nobody up."""

import logging
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import trio
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.util.re import parse_env_headers

from orchestrate import __version__
from orchestrate.runs.run import Run
from orchestrate.runtime.tracing.spans import Spans
from orchestrate.runtime.tracing.switch import otlp_setting
from orchestrate.store.files import StoreError
from orchestrate.store.following import following
from orchestrate.text import one_line

CLOSING_SECONDS = 2.0

_LOGGER = logging.getLogger("opentelemetry")
_ADVICE = "Check the collector, OTEL_EXPORTER_OTLP_ENDPOINT and OTEL_EXPORTER_OTLP_HEADERS."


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


class Export:
    """A tracer provider of its own. The process's global one is left to the program that embeds us."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._health = _Health()
        self._exporter = _Exporter(environment, self._health)
        self._provider = TracerProvider(resource=_resource(environment), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(self._exporter))
        self.tracer = self._provider.get_tracer("orchestrate", __version__)
        _LOGGER.addHandler(self._health)

    async def close(self) -> str | None:
        """Send what is left, giving up as soon as the collector fails. Returns what went wrong, if anything did."""
        threading.Thread(target=self._shut_down, daemon=True).start()
        is_in_time = await trio.to_thread.run_sync(self._health.has_settled.wait, CLOSING_SECONDS)
        has_failed = self._health.is_failing or self._health.has_lost
        self._exporter.shutdown()  # Ends its retries.
        if has_failed:
            return f"the collector could not be reached, or refused them. {_ADVICE}"
        return None if is_in_time else f"the collector did not answer within {CLOSING_SECONDS:g} s. {_ADVICE}"

    def _shut_down(self) -> None:
        try:
            self._provider.shutdown()
        finally:
            _LOGGER.removeHandler(self._health)
            self._health.has_settled.set()


class _Health(logging.Handler):
    """The exporter tells of a failed attempt only in its log. Handling that also keeps it off the user's terminal."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.exporting_thread: int | None = None
        self.is_failing = False
        self.has_lost = False
        self.has_settled = threading.Event()
        """Set while there is nothing to wait for: the collector is failing, or all has been sent."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self.exporting_thread:  # Another run may share this process.
            self.is_failing = True
            self.has_settled.set()

    def note(self, result: SpanExportResult) -> None:
        if result is SpanExportResult.SUCCESS:
            self.is_failing = False
            self.has_settled.clear()
        else:
            self.has_lost = True


class _Exporter(OTLPSpanExporter):
    def __init__(self, environment: Mapping[str, str], health: _Health) -> None:
        base = environment.get("OTEL_EXPORTER_OTLP_ENDPOINT", "").strip().rstrip("/")
        endpoint = environment.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip() or (base and f"{base}/v1/traces")
        super().__init__(
            endpoint or None, headers=parse_env_headers(otlp_setting(environment, "HEADERS"), liberal=True)
        )
        self._health = health
        self._shut = threading.Lock()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._health.exporting_thread = threading.get_ident()
        self._health.note(result := super().export(spans))
        return result

    def shutdown(self) -> None:
        if self._shut.acquire(blocking=False):  # A second call would be logged.
            super().shutdown()  # type: ignore[no-untyped-call]


def _resource(environment: Mapping[str, str]) -> Resource:
    detected = Resource.create()
    name = environment.get("OTEL_SERVICE_NAME", "").strip() or str(detected.attributes["service.name"])
    return detected.merge(Resource({"service.name": "orchestrate" if name.startswith("unknown_service") else name}))
