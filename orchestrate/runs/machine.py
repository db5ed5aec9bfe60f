"""What sets a run apart on a worker from the same run where it is driven."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import trio

from orchestrate.config.options import Options

KEEP_FILE = "holds-files-that-are-nowhere-else"
"""In a worker's folder for a run."""


@dataclass(frozen=True)
class Loan:
    worker: str
    options: Options
    """The run's, on this worker's terms. They take the place of the stored ones."""
    directory: Path
    """In the worker's clone."""
    withdraw: Callable[[str], None]

    async def give_up(self, reason: str) -> NoReturn:
        """This machine is at fault, and not the task. All of the run's agents here are handed to other workers."""
        self.withdraw(reason)
        await trio.sleep_forever()
