"""An account that processes share: waiting for room in it, and telling a call in flight from one that died."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import trio

from orchestrate.budget import rules
from orchestrate.budget.rules import Account, Call, Limit
from orchestrate.store.document import Document

SETTLE_SECONDS = 30.0
"""How long a frozen process may hold up the settling of a call. Then the call counts as lost, to be safe."""
_LOOK_SECONDS = 1.0  # A death rings no doorbell.


class NoRoomError(Exception):
    def __init__(self, account: Account) -> None:
        self.account = account


@dataclass
class Bill:
    spent_usd: float = 0.0
    unconfirmed_usd: float = 0.0
    is_costless: bool = False
    """There was an answer, and its price is zero or unknown."""


@dataclass(frozen=True)
class SharedAccount:
    account: Document[Account]
    dead_among: Callable[[Sequence[Call]], Awaitable[set[str]]]
    """The ids of those whose agent is making no call. One is, from before it reserves until it has settled."""
    is_in_database: bool = False

    def settling(self) -> trio.CancelScope:
        """For recording what a call has cost. An outage is waited out for as long as the store's patience lasts."""
        return trio.move_on_after(math.inf if self.is_in_database else SETTLE_SECONDS, shield=True)

    @asynccontextmanager
    async def reserved(self, call: Call, limit: Limit | None, bill: Bill) -> AsyncIterator[Call]:
        """Wait for room, in order of arrival, and give the call as it may be made.

        However the block ends, the call is settled with what `bill` then holds.
        """
        try:
            yield await self._reserve(call, limit)
        finally:
            with self.settling():
                await self.account.update(
                    lambda now: rules.settle(now, call.id, bill.spent_usd, bill.unconfirmed_usd, bill.is_costless)
                )

    async def read(self) -> Account:
        """With the calls that died written off, whether or not anyone has stored that yet."""
        dead = await self.dead_among(_calls_in(await self.account.read()))
        return rules.write_off(await self.account.read(), dead)  # Read again: some may just have been settled.

    async def wait_for_open_calls(self) -> None:
        while (await self.read()).open:
            with trio.move_on_after(_LOOK_SECONDS):
                await self.account.until(lambda now: not now.open)

    async def _reserve(self, call: Call, limit: Limit | None) -> Call:
        ask = partial(rules.reserve, call=call, limit=limit)
        while call in (account := await self.account.update(ask)).waiting:
            await self._wait_for_news(call, ask)
        if granted := account.reservation(call.id):
            return granted
        raise NoRoomError(account)

    async def _wait_for_news(self, call: Call, ask: Callable[[Account], Account]) -> None:
        """The first in the queue looks out for everyone's death, and the others for that of the first."""
        while True:
            account = await self.account.read()
            first = account.waiting[0] if account.waiting else call
            if dead := await self.dead_among(_calls_in(account) if first == call else [first]):
                await self.account.update(partial(rules.write_off, call_ids=dead))
                return
            with trio.move_on_after(_LOOK_SECONDS):
                await self.account.until(lambda now: ask(now) != now)
                return


def _calls_in(account: Account) -> tuple[Call, ...]:
    return (*account.open, *account.waiting)
