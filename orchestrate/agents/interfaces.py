"""Where the runtime has a say in an agent's loop."""

from collections.abc import Sequence
from typing import Protocol

from orchestrate.agents.compaction import SummaryHooks
from orchestrate.agents.transcript import Told


class LoopHooks(SummaryHooks, Protocol):
    async def screen(self, prompt: str) -> str | None:
        """For the user's mail: what to put after it, or None if the model may not see it."""

    def asides(self) -> Sequence[Told]:
        """What the model should see if it is asked anyway."""


class Attendant(Protocol):
    """For an agent whose user is there."""

    async def between_steps(self) -> None:
        """Every call has its result, and the model is about to be asked."""

    async def heard_user(self, mail_id: str, text: str, *, is_accepted: bool) -> None: ...

    async def attachments(self, text: str) -> Told | None:
        """What belongs with a message of the user's."""
