"""Asking until there is an answer: back-off, a shared slow-down, and the fallback model."""

import math
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import count

import trio

from orchestrate.models.messages import Reply, Request, ToolUse
from orchestrate.models.provider import Fault, ModelError, Progress, Provider

PATIENCE_SECONDS = 600.0
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0
_OVERLOADS_BEFORE_FALLBACK = 3
_FALLBACK_SECONDS = 300.0


class Throttle:
    """What all agents on one provider know of its health, so that one 429 holds back all of them."""

    def __init__(self) -> None:
        self._open_at = -math.inf
        self.last_answer_at = -math.inf
        self.overloaded_until: dict[str, float] = {}

    def hold_for(self, seconds: float) -> None:
        self._open_at = max(self._open_at, trio.current_time() + seconds)

    async def wait(self) -> None:
        while trio.current_time() < self._open_at:  # noqa: ASYNC110 (a deadline that can move, not a poll)
            await trio.sleep_until(self._open_at + random.uniform(0, _FIRST_PAUSE))  # Not all at the same instant.


@dataclass(frozen=True)
class Model:
    provider: Provider
    throttle: Throttle
    fallback: str | None = None

    async def ask(
        self,
        request: Request,
        on_call: Callable[[ToolUse], None],
        on_retry: Callable[[ModelError, float], Awaitable[None]],
    ) -> Reply:
        """`on_call` hears of each tool call as it streams in. After `on_retry`, those calls are void."""
        first_failure_at, overloads = math.inf, 0
        for attempt in count():
            await self.throttle.wait()
            is_overloaded = trio.current_time() < self.throttle.overloaded_until.get(request.model, -math.inf)
            sent = replace(request, model=self.fallback) if self.fallback and is_overloaded else request
            try:
                reply = await self.provider.stream(sent, Progress(on_call))
            except ModelError as error:
                now, pause = trio.current_time(), _pause(error, attempt)
                first_failure_at = min(first_failure_at, now)
                if not error.fault.is_retryable or now + pause > first_failure_at + PATIENCE_SECONDS:
                    error.is_outage = error.fault.is_retryable and self.throttle.last_answer_at < first_failure_at
                    raise
                if error.fault is Fault.RATE_LIMITED:
                    self.throttle.hold_for(pause)
                overloads = overloads + 1 if error.fault is Fault.OVERLOADED else 0
                if overloads >= _OVERLOADS_BEFORE_FALLBACK:
                    self.throttle.overloaded_until[sent.model] = now + _FALLBACK_SECONDS
                await on_retry(error, pause)
                await trio.sleep(pause)
            else:
                self.throttle.last_answer_at = trio.current_time()
                return reply
        raise AssertionError("count() does not end")


def _pause(error: ModelError, attempt: int) -> float:
    backoff = min(_FIRST_PAUSE * 2.0 ** min(attempt, 10), _LONGEST_PAUSE) * random.uniform(0.75, 1)
    if error.retry_after is None:
        return backoff
    return max(0.0, error.retry_after) + backoff / 10
