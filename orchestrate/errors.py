"""Failures that a user can act on. Each message names the cause and the fix; any other exception is a bug."""


class OrchestrateError(Exception):
    """The work could not be done."""

    exit_code = 1


class UsageError(OrchestrateError):
    """Bad usage, settings or input. Nothing was started."""

    exit_code = 2


class TerminalClosedError(OrchestrateError):
    """There is nobody left to answer a question. That is neither a yes nor a no."""

    exit_code = 3


class NoServiceError(UsageError):
    """The key or the address of the model service is wrong, so no other run would fare better."""


class BadSettingError(UsageError):
    """A bad value in a settings file. The caller adds the file's name, and the line that `where` leads to."""

    def __init__(self, problem: str, *where: str | int) -> None:
        super().__init__(problem)
        self.where = where
        """Keys and positions, from the value that was given to the reader down to the fault."""
