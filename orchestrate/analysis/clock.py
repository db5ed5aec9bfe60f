"""A run's events and model calls in one order, on a clock that stands still between executions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrate import events
from orchestrate.budget.ledger import Charge
from orchestrate.config.names import MERGE_QUEUE


@dataclass(frozen=True)
class CallEdge:
    """The start or the end of a model call, from the ledger."""

    at: float
    agent: str
    is_start: bool


@dataclass(frozen=True)
class Pause:
    """The run's process ended, and another took the run up this much later."""

    seconds: float


Happening = events.Event | CallEdge | Pause
Moment = tuple[float, Happening]

# The user can cause these while no process drives the run.
_NO_SIGN_OF_LIFE = (events.TaskAdded, events.MailSent, events.Warned)


def on_one_clock(
    log: Sequence[events.Event], charges: Sequence[Charge], started_at: float, ended_at: float | None
) -> tuple[list[Moment], float]:
    """Each happening with its time in seconds of running, and the run's length. A killed run has no `ended_at`."""
    happenings: list[events.Event | CallEdge] = [*log, *_edges(charges)]
    happenings.sort(key=lambda each: each.at)
    moments: list[Moment] = []
    origin = alive_at = started_at
    has_worked = is_checking = False
    for each in happenings:
        # The check of the base comes before `RunStarted`, and starts again if it was cut off.
        starts_check = isinstance(each, events.CommandStarted) and each.worktree == MERGE_QUEUE and not has_worked
        if (isinstance(each, events.RunStarted) and has_worked) or (starts_check and is_checking):
            _hold_back(moments, alive_at - origin)
            moments.append((alive_at - origin, Pause(each.at - alive_at)))
            origin += each.at - alive_at
        if isinstance(each, events.CommandStarted | events.CommandFinished):
            is_checking = starts_check
        has_worked = has_worked or isinstance(each, events.RunStarted | events.ModelCalled)
        if not isinstance(each, _NO_SIGN_OF_LIFE):
            alive_at = max(alive_at, each.at)
        moments.append((max(0.0, each.at - origin), each))
    length = max(alive_at, ended_at or 0) - origin
    _hold_back(moments, length)
    return moments, length


def _edges(charges: Sequence[Charge]) -> Iterator[CallEdge]:
    for charge in charges:
        if charge.ended_at is not None:
            yield CallEdge(charge.ended_at - charge.seconds, charge.agent, is_start=True)
            yield CallEdge(charge.ended_at, charge.agent, is_start=False)


def _hold_back(moments: list[Moment], end: float) -> None:
    """What the user did after an execution counts as done at its end."""
    for index in reversed(range(len(moments))):
        if moments[index][0] <= end:
            return
        moments[index] = (end, moments[index][1])
