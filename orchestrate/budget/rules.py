"""The rules of the hard budget, as pure functions on an account.

A call reserves the most that it can cost before it is sent, and is settled afterwards. So whatever happens to the
calls in flight, the service's bill stays within what the account has committed.
"""

import math
from collections.abc import Collection, Iterable

import msgspec
from msgspec.structs import replace


class Limit(msgspec.Struct, frozen=True):
    usd: float
    model: str
    """The run's own. With a cheaper one, a limit that has been reached may have room again."""


class Call(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    run: str
    agent: str
    input_usd: float
    """The most that its prompt can cost."""
    usd_per_token: float
    max_tokens: int
    min_tokens: int
    """With less room than this for the reply, the call is not worth making."""
    is_dispensable: bool = False
    """Its agent can go on without it, so refusing it does not stop the run."""

    @property
    def most_usd(self) -> float:
        return self.input_usd + self.max_tokens * self.usd_per_token

    @property
    def least_usd(self) -> float:
        """The smallest reservation that would do."""
        return self.input_usd + self.min_tokens * self.usd_per_token


class Account(msgspec.Struct, frozen=True, kw_only=True):
    """Sums, and the calls of this moment. Its size does not depend on how many calls there have been."""

    calls: int = 0
    spent_usd: float = 0.0
    """As the service reported it."""
    unconfirmed_usd: float = 0.0
    """The most that replies which broke off can have cost beyond that."""
    lost_calls: int = 0
    lost_usd: float = 0.0
    """The reservations of calls whose process died."""
    open: tuple[Call, ...] = ()
    waiting: tuple[Call, ...] = ()
    reached: Limit | None = None
    """It has refused a call, so it refuses every other: the stop that follows would cancel them half-way."""
    counted_from_usd: float = 0.0
    """So much of what is spent no longer counts against the default limit."""
    costless_calls: int = 0
    """Answers with no known cost, since the default limit was last renewed."""

    @property
    def used_usd(self) -> float:
        return self.spent_usd + self.unconfirmed_usd + self.lost_usd

    def reservation(self, call_id: str) -> Call | None:
        return next((call for call in self.open if call.id == call_id), None)


def reserve(account: Account, call: Call, limit: Limit | None) -> Account:
    """Afterwards the call is open, perhaps with fewer tokens; or waiting, to ask again; or neither, and refused."""
    # An agent makes one call at a time, so any other of its calls belongs to an earlier life.
    own = (each for each in (*account.open, *account.waiting) if (each.run, each.agent) == (call.run, call.agent))
    account = write_off(account, {each.id for each in own} - {call.id})
    if limit is None:
        return _open(account, call)
    if account.reached == limit:
        return _without(account, {call.id})
    if call.is_dispensable and call.least_usd > limit.usd - account.used_usd:  # Its wait would only hold up the rest.
        return _without(account, {call.id})
    is_first = not account.waiting or account.waiting[0].id == call.id
    free = limit.usd - account.used_usd - sum(each.most_usd for each in account.open)
    if is_first and call.most_usd <= free:
        return _open(account, call)
    if account.open or not is_first:  # Open calls will give back most of what they hold.
        return account if call in account.waiting else replace(account, waiting=(*account.waiting, call))
    if call.least_usd <= free:
        affordable = math.floor((free - call.input_usd) / call.usd_per_token)
        return _open(account, replace(call, max_tokens=max(affordable, call.min_tokens)))
    return replace(_without(account, {call.id}), reached=limit)


def settle(account: Account, call_id: str, spent_usd: float, unconfirmed_usd: float, costless: bool = False) -> Account:
    """Replace a call's reservation with its cost. A call that was still waiting leaves the queue."""
    return replace(
        _without(account, {call_id}),
        spent_usd=account.spent_usd + spent_usd,
        unconfirmed_usd=account.unconfirmed_usd + unconfirmed_usd,
        costless_calls=account.costless_calls + costless,
    )


def write_off(account: Account, call_ids: Collection[str]) -> Account:
    """Nobody will settle these calls. The open ones may have been answered in full, so they keep what they reserved."""
    if not call_ids:
        return account
    lost = [call for call in account.open if call.id in call_ids]
    return replace(
        _without(account, call_ids),
        lost_calls=account.lost_calls + len(lost),
        lost_usd=account.lost_usd + sum(call.most_usd for call in lost),
    )


def combined(accounts: Iterable[Account]) -> Account:
    """One account for several on which no call is being made any more."""
    closed = [write_off(account, {call.id for call in account.open}) for account in accounts]
    return Account(
        calls=sum(each.calls for each in closed),
        spent_usd=sum(each.spent_usd for each in closed),
        unconfirmed_usd=sum(each.unconfirmed_usd for each in closed),
        lost_calls=sum(each.lost_calls for each in closed),
        lost_usd=sum(each.lost_usd for each in closed),
        costless_calls=sum(each.costless_calls for each in closed),
    )


def _open(account: Account, call: Call) -> Account:
    return replace(_without(account, {call.id}), open=(*account.open, call), calls=account.calls + 1)


def _without(account: Account, call_ids: Collection[str]) -> Account:
    return replace(
        account,
        open=tuple(call for call in account.open if call.id not in call_ids),
        waiting=tuple(call for call in account.waiting if call.id not in call_ids),
    )
