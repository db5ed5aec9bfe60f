"""What the rest of the program needs from a model service."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Protocol

from orchestrate.errors import OrchestrateError
from orchestrate.models.messages import Reply, Request, ToolUse, Usage


class Fault(StrEnum):
    RATE_LIMITED = auto()
    OVERLOADED = auto()
    TRANSIENT = auto()
    UNREACHABLE = auto()
    WRONG_ENDPOINT = auto()
    CREDENTIALS = auto()
    SPEND_LIMIT = auto()
    UNKNOWN_MODEL = auto()
    PROMPT_TOO_LONG = auto()
    THINKING_REJECTED = auto()
    INVALID = auto()
    BUDGET = auto()
    UNPRICED = auto()
    NEEDS_ROOM = auto()
    """The reply was given fewer tokens than were asked for, and used them up. The next attempt gets more."""

    @property
    def is_retryable(self) -> bool:
        return self in (Fault.RATE_LIMITED, Fault.OVERLOADED, Fault.TRANSIENT, Fault.UNREACHABLE)

    @property
    def is_misconfiguration(self) -> bool:
        return self in (Fault.UNREACHABLE, Fault.WRONG_ENDPOINT, Fault.CREDENTIALS, Fault.UNKNOWN_MODEL)


class ModelError(OrchestrateError):
    def __init__(
        self, fault: Fault, message: str, *, status: int | None = None, retry_after: float | None = None, said: str = ""
    ) -> None:
        super().__init__(message)
        self.fault = fault
        self.status = status
        self.retry_after = retry_after
        self.said = said
        """The service's own words."""
        self.is_outage = False
        """The service is at fault, and retries ran out."""

    @property
    def closes_service(self) -> bool:
        """Whether any other run, with any other model, would meet the same fault."""
        closed = (Fault.UNREACHABLE, Fault.WRONG_ENDPOINT, Fault.CREDENTIALS, Fault.SPEND_LIMIT)
        return self.is_outage or self.fault in closed

    @property
    def was_turned_away(self) -> bool:
        """The service said no, or was never reached. After silence or a broken connection it may have done the work."""
        return self.status is not None or self.fault.is_misconfiguration


@dataclass
class Progress:
    """One attempt as it streams in. What is here stays true if the attempt then fails or is cancelled."""

    on_call: Callable[[ToolUse], None]
    usage: Usage = field(default_factory=Usage)
    on_text: Callable[[str], None] | None = None
    on_thinking: Callable[[str], None] | None = None
    searches: int = 0
    on_begin: Callable[[], None] = lambda: None
    """The service has read the prompt."""
    final_bytes: int | None = None
    """If the service itself gave up on the reply: the size of all that it had sent of it."""


class Provider(Protocol):
    async def stream(self, request: Request, progress: Progress) -> Reply:
        """Make one attempt. Every failure of the service is a `ModelError`."""
