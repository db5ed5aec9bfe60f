"""An account that processes share: waiting for room in it, and telling a call in flight from one that died."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import trio

from orchestrate.runtime import budget
from orchestrate.runtime.budget import Account, Call, Limit
from orchestrate.store.document import Document

SETTLE_SECONDS = 30.0
"""Past this, a call that cannot be settled counts as lost, which errs on the safe side."""


class NoRoomError(Exception):
    def __init__(self, account: Account) -> None:
        self.account = account


@dataclass
class Bill:
    spent_usd: float = 0.0
    unconfirmed_usd: float = 0.0


@dataclass(frozen=True)
class Purse:
    account: Document[Account]
    is_alive: Callable[[Call], bool]
    """Whether the call's agent is making a call. That must hold from before it reserves until it has settled."""

    @asynccontextmanager
    async def reserved(self, call: Call, limit: Limit | None, bill: Bill) -> AsyncIterator[Call]:
        """Wait for room, in order of arrival, and give the call as it may be made.

        However the block ends, the call is settled with what `bill` then holds.
        """
        try:
            yield await self._reserve(call, limit)
        finally:
            with trio.move_on_after(SETTLE_SECONDS, shield=True):
                await self.account.update(lambda now: budget.settle(now, call.id, bill.spent_usd, bill.unconfirmed_usd))

    async def read(self) -> Account:
        """With the calls that died written off, whether or not anyone has stored that yet."""
        dead = self._dead(await self.account.read())
        return budget.write_off(await self.account.read(), dead)  # Read again: some may just have been settled.

    async def _reserve(self, call: Call, limit: Limit | None) -> Call:
        ask = partial(budget.reserve, call=call, limit=limit)

        def has_news(account: Account) -> bool:
            # A death rings no doorbell, but sleepers look now and then. The first in the queue looks at everyone.
            first = account.waiting[0] if account.waiting else call
            return ask(account) != account or bool(self._dead(account) if first == call else not self.is_alive(first))

        while call in (account := await self.account.update(ask)).waiting:
            await self.account.until(has_news)
            if dead := self._dead(await self.account.read()):
                await self.account.update(partial(budget.write_off, call_ids=dead))
        if granted := account.reservation(call.id):
            return granted
        raise NoRoomError(account)

    def _dead(self, account: Account) -> set[str]:
        return {call.id for call in (*account.open, *account.waiting) if not self.is_alive(call)}
