"""Shares a provider's rate limits and overloads among its agents, so that all slow down when one gets a 429."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import msgspec
import trio
from msgspec.structs import replace

_STAGGER_SECONDS = 0.5


class Health(msgspec.Struct, frozen=True):
    """Times are the wall clock's, which is the one that processes share."""

    held_until: float = 0.0
    failed_at: float = 0.0
    answered_at: float = 0.0
    """The first answer after the last failure. A healthy service causes no writes."""
    announced_at: float = 0.0
    """When the user was last told that agents are waiting for the service."""
    avoided_until: dict[str, float] = {}
    of_others: dict[str, "Health"] = {}
    """The same for each provider but Anthropic."""


class SharedHealth(Protocol):
    """The part of a store's `Document` that a throttle needs."""

    async def read(self) -> Health: ...

    async def update(self, change: Callable[[Health], Health]) -> Health: ...


@dataclass(frozen=True)
class _Part:
    whole: SharedHealth
    provider: str

    async def read(self) -> Health:
        return self._of(await self.whole.read())

    async def update(self, change: Callable[[Health], Health]) -> Health:
        def change_part(old: Health) -> Health:
            return replace(old, of_others={**old.of_others, self.provider: change(self._of(old))})

        return self._of(await self.whole.update(change_part))

    def _of(self, whole: Health) -> Health:
        return whole.of_others.get(self.provider, Health())


@dataclass(frozen=True)
class Throttle:
    health: SharedHealth
    clock: Callable[[], float] = time.time

    def of(self, provider: str) -> "Throttle":
        return self if provider == "anthropic" else Throttle(_Part(self.health, provider), self.clock)

    async def wait(self) -> None:
        """Sleep out the present hold, and any that was added meanwhile."""
        waited_for = 0.0
        while (health := await self.health.read()).held_until > max(waited_for, self.clock()):
            waited_for = health.held_until
            # Never longer than the hold itself, should the clock have been set back.
            left = health.held_until - max(self.clock(), health.failed_at)
            await trio.sleep(max(0, left) + random.uniform(0, _STAGGER_SECONDS))  # Not all at the same instant.

    async def note_failure(self, hold_for: float) -> None:
        now = self.clock()
        until = now + hold_for if hold_for else 0.0
        await self.health.update(lambda old: replace(old, failed_at=now, held_until=max(old.held_until, until)))

    async def note_answer(self) -> None:
        if (health := await self.health.read()).answered_at < health.failed_at:
            await self.health.update(lambda old: replace(old, answered_at=max(self.clock(), old.failed_at)))

    async def has_answered_since(self, moment: float) -> bool:
        return (await self.health.read()).answered_at > moment

    async def take_turn_to_announce(self, every: float) -> bool:
        """True for one caller in each period, however many agents wait."""
        now, is_mine = self.clock(), False

        def take(old: Health) -> Health:
            nonlocal is_mine
            is_mine = abs(now - old.announced_at) >= every
            return replace(old, announced_at=now) if is_mine else old

        await self.health.update(take)
        return is_mine

    async def avoid(self, model: str, seconds: float) -> None:
        until = self.clock() + seconds
        await self.health.update(lambda old: replace(old, avoided_until={**old.avoided_until, model: until}))

    async def is_avoided(self, model: str) -> bool:
        return self.clock() < (await self.health.read()).avoided_until.get(model, 0.0)
