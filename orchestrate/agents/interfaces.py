"""The interfaces through which the runtime adds to an agent."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Protocol

from orchestrate.agents.compaction import SummaryHooks
from orchestrate.agents.transcript import Told
from orchestrate.extensions.definitions import Definition
from orchestrate.mailbox.mail import Message


class Feature:
    """Something that plugs into an agent, such as its skills or its hooks. It overrides only the methods that it needs.

    They are listed in the order in which they are first called.
    """

    def attach(self) -> None:
        """Add its callbacks to the agent's loop."""

    def take_role(self, role: Definition | None) -> None:
        """The agent now has the tools of this role. For a fork, it is its parent's."""

    async def before_load(self) -> None:
        """The stored conversation is about to be loaded."""

    def running(self) -> AbstractAsyncContextManager[None]:
        """Encloses all of the agent's work, once the conversation has been loaded."""
        return nullcontext()

    async def before_begin(self) -> None:
        """A fresh conversation is about to begin."""

    async def opening(self) -> Sequence[Told]:
        """What belongs in the first message of that conversation."""
        return ()


class LoopHooks(SummaryHooks, Protocol):
    async def screen(self, prompt: str) -> str | None:
        """For the user's mail: what to put after it, or None if the model may not see it."""

    def asides(self) -> Sequence[Told]:
        """What the model should see if it is asked anyway."""


class ChatCallbacks(Protocol):
    """For the main agent of a chat, whose user is there."""

    async def between_steps(self) -> None:
        """Every call has its result, and the model is about to be asked."""

    async def heard_user(self, mail_id: str, text: str, *, is_accepted: bool) -> None: ...

    async def attachments(self, message: Message) -> Told | None:
        """What belongs with a message of the user's."""
