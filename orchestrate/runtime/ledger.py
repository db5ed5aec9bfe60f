"""What a run has spent, call by call."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec
import trio

from orchestrate.models.catalogue import Catalogue
from orchestrate.models.messages import Reply, Request, Usage
from orchestrate.models.provider import Progress, Provider
from orchestrate.store.log import Log


class Charge(msgspec.Struct, frozen=True, kw_only=True):
    agent: str
    task: str | None
    model: str
    usage: Usage
    cost_usd: float | None
    seconds: float


@dataclass
class Total:
    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = 0.0
    """None as soon as any part has no known price."""
    seconds: float = 0.0

    def add(self, charge: Charge) -> None:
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

    def add(self, charges: Iterable[Charge]) -> None:
        for charge in charges:
            self.total.add(charge)
            self.by_agent.setdefault(charge.agent, Total()).add(charge)
            self.by_model.setdefault(charge.model, Total()).add(charge)
            if charge.task is not None:
                self.by_task.setdefault(charge.task, Total()).add(charge)


@dataclass(frozen=True)
class MeteredProvider:
    """Sits below the retries, so that attempts which fail or are cancelled are charged too."""

    provider: Provider
    ledger: Log[Charge]
    catalogue: Catalogue
    agent: str
    current_task: Callable[[], str | None]

    async def stream(self, request: Request, progress: Progress) -> Reply:
        started = trio.current_time()
        try:
            return await self.provider.stream(request, progress)
        finally:
            if progress.usage != Usage():
                charge = Charge(
                    agent=self.agent,
                    task=self.current_task(),
                    model=request.model,
                    usage=progress.usage,
                    cost_usd=self.catalogue.cost(request.model, progress.usage),
                    seconds=round(trio.current_time() - started, 3),
                )
                with trio.move_on_after(5, shield=True):
                    await self.ledger.append(charge)
