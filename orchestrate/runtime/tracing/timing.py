"""The one event that only a traced run has: how each attempt at a model call went."""

import time
from dataclasses import dataclass

import msgspec

from orchestrate.events import ModelAnswered
from orchestrate.models.messages import Reply, Request
from orchestrate.models.provider import ModelError, Progress, Provider
from orchestrate.runs.run import Run
from orchestrate.runtime.tracing.switch import is_wanted


def timed_if_traced(provider: Provider, run: Run, agent: str) -> Provider:
    return _Timed(provider, run, agent) if is_wanted(run.environment) else provider


@dataclass(frozen=True)
class _Timed:
    provider: Provider
    run: Run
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
            with self.run.store.shared_account.settling():
                await self.run.emit(event)
        return reply
