"""The leases that this process holds. A task's writes are fenced by its leases: refused once one of them is lost."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import trio

from orchestrate.store.lease import LeaseLostError
from orchestrate.store.postgres.address import Address


@dataclass(eq=False)
class HeldLease:
    address: Address
    title: str
    number: int
    seconds: float
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    """Around the block that holds it."""
    is_lost: bool = False
    is_given_back: bool = False

    def lose(self) -> None:
        self.is_lost = True
        self.scope.cancel()

    def loss(self) -> LeaseLostError:
        return LeaseLostError(f"This process has lost its lease on {self.title}: another has taken over.")


_fences: ContextVar[tuple[HeldLease, ...]] = ContextVar("fences", default=())


@contextmanager
def fenced_by(holding: HeldLease) -> Iterator[None]:
    token = _fences.set((*_fences.get(), holding))
    try:
        yield
    finally:
        _fences.reset(token)


def fences_at(address: Address) -> list[HeldLease]:
    return [holding for holding in _fences.get() if holding.address == address]


def numbers_of(fences: list[HeldLease]) -> list[int]:
    """A task may outlive the block that started it. A lease that was given back no longer fences it."""
    for holding in fences:
        if holding.is_lost:
            raise holding.loss()
    return sorted({holding.number for holding in fences if not holding.is_given_back})
