"""The one event that only a traced run has: how each attempt at a model call went."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from orchestrate.events import ModelAnswered
from orchestrate.models.messages import Reply, Request
from orchestrate.models.provider import ModelError, Progress, Provider
from orchestrate.runs.store import RunStore
from orchestrate.runtime.tracing.switch import is_wanted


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
