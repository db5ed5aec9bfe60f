"""Retries a model call, with back-off, a slow-down that agents share, and the fallback model."""

import math
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

import trio

from orchestrate.models.messages import Reply, Request, ToolUse
from orchestrate.models.provider import Fault, ModelError, Progress, Provider
from orchestrate.models.streaming import StreamSwitch
from orchestrate.models.throttle import Throttle

SERVICE_WAIT_SECONDS = 6 * 3600.0
_MIN_ATTEMPTS = 3  # One long reply, or a wait for the budget, can use up all the patience.
_FIRST_PAUSE = 0.5
_USUAL_PAUSE = 30.0
_LONGEST_PAUSE = 300.0
_SECONDS_BEFORE_NOTICE = 60.0
_SECONDS_BETWEEN_NOTICES = 900.0
_SECONDS_BEFORE_HANDOVER = 600.0
_OVERLOADS_BEFORE_FALLBACK = 3
_FALLBACK_SECONDS = 300.0


async def do_nothing(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Model:
    provider: Provider
    throttle: Throttle
    fallback: str | None = None
    patience: float = math.inf
    """For an agent that should give up sooner than after `service_wait`."""
    provider_of: Callable[[str], str] = lambda _: "anthropic"
    warn: Callable[[str], Awaitable[None]] = do_nothing
    can_hand_over: bool = False
    """Another machine could make the call, so it is given up early if others get answers."""
    wait_at_limit: Callable[[], Awaitable[None]] = do_nothing
    """Comes before each attempt."""
    service_wait: float = SERVICE_WAIT_SECONDS
    streaming: StreamSwitch = field(default_factory=StreamSwitch)

    async def ask(
        self,
        request: Request,
        on_call: Callable[[ToolUse], None],
        on_retry: Callable[[ModelError, float], Awaitable[None]],
        on_text: Callable[[str], None] | None = None,
        on_thinking: Callable[[str], None] | None = None,
    ) -> Reply:
        """`on_call` hears of each tool call as it streams in. After `on_retry`, those calls and any text are void."""
        failed_at: list[float] = []
        overloads = 0
        while True:
            falls_back = bool(self.fallback) and await self.throttle.is_avoided(request.model)
            sent = replace(request, model=self.fallback) if self.fallback and falls_back else request
            throttle = self.throttle.of(self.provider_of(sent.model))
            await throttle.wait()
            await self.wait_at_limit()
            sent = replace(sent, streams=self.streaming.is_on)
            progress = Progress(on_call, on_text=on_text, on_thinking=on_thinking)
            try:
                reply = await self.provider.stream(sent, progress)
            except ModelError as error:
                self.streaming.note_failure(error, progress, was_streamed=sent.streams)
                may_need_stream = error.fault is Fault.INVALID and not sent.streams
                if error.fault is Fault.NEEDS_ROOM or may_need_stream:
                    await on_retry(error, 0)
                    continue
                if not error.fault.is_retryable:
                    raise
                failed_at.append(throttle.clock())
                pause = _pause(error, failed_at)
                if await self._gives_up(throttle, failed_at, pause):
                    error.is_outage = True
                    raise
                await throttle.note_failure(hold_for=_hold(error, pause))
                overloads = overloads + 1 if error.fault is Fault.OVERLOADED else 0
                if self.fallback and overloads == _OVERLOADS_BEFORE_FALLBACK:
                    # If it is the fallback that is overloaded, the first model gets another chance.
                    await self.throttle.avoid(request.model, 0 if falls_back else _FALLBACK_SECONDS)
                    overloads = 0
                await on_retry(error, pause)
                await self._tell_of_wait(throttle, error, failed_at[-1] - failed_at[0])
                await trio.sleep(pause)
            else:
                self.streaming.note_answer()
                await throttle.note_answer()
                return reply

    async def _gives_up(self, throttle: Throttle, failed_at: Sequence[float], pause: float) -> bool:
        waited = failed_at[-1] - failed_at[0] if len(failed_at) >= _MIN_ATTEMPTS else 0
        if waited + pause > min(self.patience, self.service_wait):
            return True
        is_due = self.can_hand_over and waited > _SECONDS_BEFORE_HANDOVER
        return is_due and await throttle.has_answered_since(failed_at[-2])

    async def _tell_of_wait(self, throttle: Throttle, error: ModelError, waited: float) -> None:
        is_long = self.patience == math.inf and waited >= _SECONDS_BEFORE_NOTICE
        if is_long and await throttle.take_turn_to_announce(_SECONDS_BETWEEN_NOTICES):
            await self.warn(
                f"The model service has been failing for {waited / 60:.0f} min. "
                f"The work waits for it, for up to {round(self.service_wait / 3600, 2):g} hours. {error}"
            )


def _pause(error: ModelError, failed_at: Sequence[float]) -> float:
    """It doubles at first. In a long outage it is a tenth of the time so far."""
    doubled = min(_FIRST_PAUSE * 2.0 ** min(len(failed_at) - 1, 10), _USUAL_PAUSE)
    backoff = max(doubled, min((failed_at[-1] - failed_at[0]) / 10, _LONGEST_PAUSE)) * random.uniform(0.75, 1)
    if error.retry_after is None:
        return backoff
    return max(0.0, error.retry_after) + backoff / 10


def _hold(error: ModelError, pause: float) -> float:
    """For how long all other agents wait too. One agent's long run of bad luck must not hold them for minutes."""
    if error.fault is not Fault.RATE_LIMITED:
        return 0
    return pause if error.retry_after is not None else min(pause, _USUAL_PAUSE)
