"""Whether a run is traced, by OpenTelemetry's own variables. Only one that is imports the SDK."""

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

import msgspec
import trio

from orchestrate.errors import UsageError
from orchestrate.events import ModelAnswered
from orchestrate.extras import require_extra
from orchestrate.models.messages import Reply, Request
from orchestrate.models.provider import ModelError, Progress, Provider
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.text import one_line

_SDK = ("opentelemetry.sdk.trace", "opentelemetry.exporter.otlp.proto.http.trace_exporter")


def otlp_setting(environment: Mapping[str, str], name: str) -> str:
    """The one for traces, or else the one for all signals."""
    values = (environment.get(f"OTEL_EXPORTER_OTLP_{scope}{name}", "").strip() for scope in ("TRACES_", ""))
    return next(filter(None, values), "")


def is_wanted(environment: Mapping[str, str]) -> bool:
    exporters = _exporters(environment)
    if "none" in exporters or environment.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    return bool(exporters or otlp_setting(environment, "ENDPOINT"))


async def traced(run: Run, go: Callable[[], Awaitable[None]]) -> None:
    """The variables may be meant for another program, so what cannot be traced still runs, with a warning."""
    if not is_wanted(run.environment):
        await go()
    elif obstacle := _unsupported(run.environment) or await trio.to_thread.run_sync(_load_sdk):
        await run.store.warn(f"This run is not traced: {obstacle}")
        await go()
    else:
        from orchestrate.runtime.tracing.recording import recording

        async with recording(run):
            await go()


def _exporters(environment: Mapping[str, str]) -> list[str]:
    return environment.get("OTEL_TRACES_EXPORTER", "").lower().replace(",", " ").split()


def _unsupported(environment: Mapping[str, str]) -> str | None:
    if "otlp" not in (_exporters(environment) or ["otlp"]):
        return "spans are sent only by OTLP. Set OTEL_TRACES_EXPORTER=otlp."
    if (protocol := otlp_setting(environment, "PROTOCOL").lower()) not in ("", "http/protobuf"):
        return (
            f"the protocol {one_line(protocol)!r} is not supported. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="
            "http/protobuf, and give the collector's HTTP port, which is usually 4318."
        )
    if not (otlp_setting(environment, "ENDPOINT") or "http://").lower().startswith(("http://", "https://")):
        return "the address in OTEL_EXPORTER_OTLP_ENDPOINT must start with http:// or https://."
    return None


def _load_sdk() -> str | None:
    """Returns what kept it from loading, if anything did."""
    try:
        require_extra("otel", _SDK, "it")
    except UsageError as error:
        return str(error)
    except ValueError as error:  # It reads some variables as it is imported.
        return f"an OTEL_ variable is not valid ({one_line(str(error), 200)})."
    return None


def timed_if_traced(provider: Provider, store: RunStore, environment: Mapping[str, str], agent: str) -> Provider:
    return _Timed(provider, store, agent) if is_wanted(environment) else provider


@dataclass(frozen=True)
class _Timed:
    provider: Provider
    store: RunStore
    agent: str

    async def stream(self, request: Request, progress: Progress) -> Reply:
        started, stop_reason, fault = time.time(), None, None
        try:
            reply = await self.provider.stream(request, progress)
            stop_reason = reply.stop_reason
        except ModelError as error:
            fault = error.fault.value
            raise
        finally:
            event = ModelAnswered(
                agent=self.agent,
                model=request.model,
                started_at=started,
                max_tokens=request.max_tokens,
                usage=msgspec.structs.asdict(progress.usage),
                stop_reason=stop_reason,
                fault=fault,
                searches=progress.searches,
            )
            with self.store.shared_account.settling():
                await self.store.emit(event)
        return reply
