"""Asking until there is an answer: back-off, the shared slow-down, and the fallback model."""

import math
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import count

import trio

from orchestrate.models.messages import Reply, Request, ToolUse
from orchestrate.models.provider import Fault, ModelError, Progress, Provider
from orchestrate.models.throttle import Throttle

__all__ = ["PATIENCE_SECONDS", "Model", "Throttle"]

PATIENCE_SECONDS = 600.0
_MIN_ATTEMPTS = 3  # One long reply, or a wait for the budget, can use up all the patience.
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0
_OVERLOADS_BEFORE_FALLBACK = 3
_FALLBACK_SECONDS = 300.0


@dataclass(frozen=True)
class Model:
    provider: Provider
    throttle: Throttle
    fallback: str | None = None
    patience: float = math.inf
    """For an agent that should give up sooner than after `PATIENCE_SECONDS`."""
    provider_of: Callable[[str], str] = lambda _: "anthropic"

    async def ask(
        self,
        request: Request,
        on_call: Callable[[ToolUse], None],
        on_retry: Callable[[ModelError, float], Awaitable[None]],
        on_text: Callable[[str], None] | None = None,
    ) -> Reply:
        """`on_call` hears of each tool call as it streams in. After `on_retry`, those calls and any text are void."""
        first_failure_at, overloads = math.inf, 0
        for attempt in count(1):
            falls_back = bool(self.fallback) and await self.throttle.is_avoided(request.model)
            sent = replace(request, model=self.fallback) if self.fallback and falls_back else request
            throttle = self.throttle.of(self.provider_of(sent.model))
            await throttle.wait()
            try:
                reply = await self.provider.stream(sent, Progress(on_call, on_text=on_text))
            except ModelError as error:
                if not error.fault.is_retryable:
                    raise
                now, pause = throttle.clock(), _pause(error, attempt)
                first_failure_at = min(first_failure_at, now)
                waited = now - first_failure_at if attempt >= _MIN_ATTEMPTS else 0
                if waited + pause > min(self.patience, PATIENCE_SECONDS):
                    error.is_outage = not await throttle.has_answered_since(first_failure_at)
                    raise
                await throttle.note_failure(hold_for=pause if error.fault is Fault.RATE_LIMITED else 0)
                overloads = overloads + 1 if error.fault is Fault.OVERLOADED else 0
                if self.fallback and overloads == _OVERLOADS_BEFORE_FALLBACK:
                    # If it is the fallback that is overloaded, the first model gets another chance.
                    await self.throttle.avoid(request.model, 0 if falls_back else _FALLBACK_SECONDS)
                    overloads = 0
                await on_retry(error, pause)
                await trio.sleep(pause)
            else:
                await throttle.note_answer()
                return reply
        raise AssertionError("count() does not end")


def _pause(error: ModelError, attempt: int) -> float:
    backoff = min(_FIRST_PAUSE * 2.0 ** min(attempt - 1, 10), _LONGEST_PAUSE) * random.uniform(0.75, 1)
    if error.retry_after is None:
        return backoff
    return max(0.0, error.retry_after) + backoff / 10
