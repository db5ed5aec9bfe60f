"""When an actor that has crashed is restarted."""

import traceback
from dataclasses import dataclass

from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.runs.store import RunStore
from orchestrate.store.files import StoreError
from orchestrate.text import one_line, well_formed

MAX_RESTARTS = 3
FIRST_PAUSE_SECONDS = 0.5


@dataclass
class Restarts:
    """How often an actor has died over its present piece of work, in this execution."""

    work: str | None = None
    count: int = 0

    def next_pause(self, work: str | None) -> float | None:
        """Seconds until the restart, or None if there have been too many."""
        self.work, self.count = work, self.count + 1 if work == self.work else 1
        return FIRST_PAUSE_SECONDS * 2.0 ** (self.count - 1) if self.count <= MAX_RESTARTS else None


def is_crash(error: Exception) -> bool:
    """As opposed to a fault of the whole run, which no restart would repair."""
    if isinstance(error, ExceptionGroup):
        return all(map(is_crash, error.exceptions))
    return not isinstance(error, StoreError | UsageError)


def describe_crash(store: RunStore, name: str, error: Exception) -> str:
    if isinstance(error, OrchestrateError | OSError):
        return well_formed(str(error))
    log = store.outputs / name / "host.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a", encoding="utf-8", errors="replace") as file:
        traceback.print_exception(error, file=file)
    return well_formed(f"It met a bug in orchestrate, {one_line(repr(error), 200)}. The traceback is in {log}")
