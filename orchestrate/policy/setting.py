"""The error for a bad value in a settings file, with the keys that lead to it."""

from orchestrate.errors import UsageError


class BadSettingError(UsageError):
    """Whoever read the file adds its name, and the line that `where` leads to."""

    def __init__(self, problem: str, *where: str | int) -> None:
        super().__init__(problem)
        self.where = where
        """Keys and positions, from the value that was given to the reader down to the fault."""
