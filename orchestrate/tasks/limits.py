"""How large a plan may be."""

from orchestrate.errors import UsageError
from orchestrate.text import MB

MAX_PLAN_BYTES = 32 * MB
MAX_TASKS = 100_000
MAX_IMPLIED_DEPENDENCIES = 1_000_000


def check_task_count(count: int) -> None:
    if count > MAX_TASKS:
        raise UsageError(f"{count:,} tasks are more than the limit of {MAX_TASKS:,}. Split the plan.")


class Expansion:
    """Counts what a backlog implies. A small file can say that each of many tasks waits for each of many others."""

    def __init__(self) -> None:
        self._dependencies = 0
        self._characters = 0

    def add(self, *, dependencies: int = 0, characters: int = 0) -> None:
        self._dependencies += dependencies
        self._characters += characters
        if self._dependencies > MAX_IMPLIED_DEPENDENCIES:
            raise UsageError(
                f"it implies more dependencies than the limit of {MAX_IMPLIED_DEPENDENCIES:,}. Split the plan."
            )
        if self._characters > MAX_PLAN_BYTES:
            raise UsageError(
                "with the text of its parents and headings in each task, it is larger than the limit of "
                f"{MAX_PLAN_BYTES // MB} MB. Split the plan."
            )
