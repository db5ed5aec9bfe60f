"""Bounds on the work that one command can cause. They count steps, not time, so that a verdict never varies."""

MAX_LENGTH = 100_000
MAX_PARTS = 50
MAX_SALVAGED = 10_000
"""Characters searched for commands, in a script that cannot be read as a whole."""
MAX_PATH = 4096
MAX_DEPTH = 8
"""Of scripts given to a shell within a script."""
MAX_FOLDERS = 16
"""That the shell might be in at one point."""
MAX_ROUNDS = 200
"""Of a loop that is followed value by value."""
MAX_VALUES = 2_000
"""That one word expands to."""
MAX_ENTRIES = 20_000
"""Of folders, looked at for one glob or one search for links."""

_MAX_STEPS = 15_000


class TooComplexError(Exception):
    def __init__(self) -> None:
        super().__init__("it is too complex to follow")


class StepBudget:
    def __init__(self) -> None:
        self._left = _MAX_STEPS

    def affords(self, steps: int) -> bool:
        self._left -= steps
        return self._left >= 0

    def spend(self, steps: int) -> None:
        if not self.affords(steps):
            raise TooComplexError
