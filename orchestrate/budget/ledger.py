"""What a run has spent, call by call."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import msgspec

from orchestrate.models.messages import Usage
from orchestrate.store.log import Log, LogReader


class Charge(msgspec.Struct, frozen=True, kw_only=True):
    agent: str
    task: str | None
    model: str
    usage: Usage
    cost_usd: float | None
    seconds: float
    ended_at: float | None = None
    """None if that was not recorded."""
    searches: int = 0
    """Of the web. Their fee is part of the cost."""
    is_pending: bool = False
    """Another vendor's agent has begun work, and a later charge says what that has cost."""


@dataclass
class Total:
    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = 0.0
    """None as soon as any part has no known price, and while all that it has is pending."""
    seconds: float = 0.0
    _is_pending: bool = False

    def add(self, charge: Charge) -> None:
        if charge.is_pending:
            if self.cost_usd == 0:
                self.cost_usd, self._is_pending = None, True
            return
        if self._is_pending:
            self.cost_usd, self._is_pending = 0.0, False
        self.usage += charge.usage
        self.seconds += charge.seconds
        unknown = self.cost_usd is None or charge.cost_usd is None
        self.cost_usd = None if unknown else round((self.cost_usd or 0) + (charge.cost_usd or 0), 10)


@dataclass
class Spending:
    total: Total = field(default_factory=Total)
    by_agent: dict[str, Total] = field(default_factory=dict)
    by_task: dict[str, Total] = field(default_factory=dict)
    by_model: dict[str, Total] = field(default_factory=dict)

    def add(self, charges: Iterable[Charge]) -> Self:
        for charge in charges:
            self.total.add(charge)
            self.by_agent.setdefault(charge.agent, Total()).add(charge)
            self.by_model.setdefault(charge.model, Total()).add(charge)
            if charge.task is not None:
                self.by_task.setdefault(charge.task, Total()).add(charge)
        return self


class Tally:
    """A ledger's sums. Asking again reads only what is new."""

    def __init__(self, ledger: Log[Charge]) -> None:
        self._charges, self._spending = LogReader(ledger), Spending()

    async def read(self) -> Spending:
        return self._spending.add(await self._charges.read_new())
