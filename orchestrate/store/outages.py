"""Waiting for a database or a git remote that has gone out of reach."""

import math
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

import trio

from orchestrate.store.files import StoreError

T = TypeVar("T")

PATIENCE_SECONDS = 12 * 3600.0
HURRIED_SECONDS = 5.0
_LAST_TRY_SECONDS = 0.3
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0


class OutageError(StoreError):
    """It may work if tried again. The text names what is out of reach, and holds no password."""


@dataclass
class OutageRetry:
    """How long one run, or one command, waits. Its tasks share one, so that an outage is announced once."""

    seconds: float = PATIENCE_SECONDS
    announce: Callable[[str], None] = lambda _: None
    """Tells the user of an outage. An event would not do, since it needs the store."""
    _waiting: Counter[str] = field(default_factory=Counter)
    """For each service whose outage has been announced, how many tasks wait for it."""
    _longest_silence: float = math.inf
    _asking: set[trio.CancelScope] = field(default_factory=set)

    def hurry(self) -> None:
        """For a run that is ending. Its clean-up is shielded from cancellation, and must not wait for hours."""
        self.seconds = min(self.seconds, HURRIED_SECONDS)
        self._longest_silence = min(self._longest_silence, HURRIED_SECONDS)
        for scope in self._asking:
            scope.deadline = min(scope.deadline, trio.current_time() + HURRIED_SECONDS)

    async def expect_answer(self, attempt: Callable[[], Awaitable[T]], silence: Callable[[], OutageError]) -> T:
        """For an attempt that is always brief. Once hurried, it does not sit out the timeouts of a silent server."""
        with trio.move_on_after(self._longest_silence) as scope:
            self._asking.add(scope)
            try:
                return await attempt()
            finally:
                self._asking.remove(scope)
        self.seconds, self._longest_silence = 0.0, _LAST_TRY_SECONDS
        raise silence()

    async def wait_out(self, service: str, attempt: Callable[[], Awaitable[T]]) -> T:
        """Call `attempt` until it raises no `OutageError`. It must be safe to repeat, even if it had its effect."""
        try:
            result = await attempt()
        except OutageError as error:
            if not self.seconds:
                raise
            outage = error
        else:
            self._note_answer(service)
            return result
        if service not in self._waiting:
            self.announce(f"{outage} Waiting for it.")
        self._waiting[service] += 1
        try:
            result = await self._repeat(attempt)
        finally:
            self._waiting[service] -= 1
        self._note_answer(service)
        return result

    def _note_answer(self, service: str) -> None:
        """One success proves little while others still wait: git fetches what it already has without asking."""
        if self._waiting.get(service) == 0:
            del self._waiting[service]
            others = "".join(f" Still waiting for the {other}." for other in +self._waiting)
            self.announce(f"The {service} is back.{others}")

    async def _repeat(self, attempt: Callable[[], Awaitable[T]]) -> T:
        began, pause = trio.current_time(), _FIRST_PAUSE
        while True:
            await trio.sleep(random.uniform(pause / 2, pause))
            try:
                return await attempt()
            except OutageError:
                if trio.current_time() - began >= self.seconds:
                    self.seconds = 0.0  # Or each step of the clean-up would wait as long again.
                    raise
            pause = min(pause * 2, _LONGEST_PAUSE)
