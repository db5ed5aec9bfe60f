"""What a teammate needs of whoever does its work."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from orchestrate.agents.transcript import Replied
from orchestrate.agents.turn import Ending, TurnEnd
from orchestrate.extensions.definitions import Definition
from orchestrate.models.messages import Text, Usage
from orchestrate.runtime.actor.actor import Actor
from orchestrate.tasks.task import Task


@dataclass(frozen=True)
class Handover:
    """The runner has stopped, and the worktree holds what it did."""

    end: TurnEnd = field(default_factory=lambda: TurnEnd(Ending.COMPLETED))
    fault: str | None = None
    """Why that may not be submitted. It costs an attempt."""


@dataclass
class Runner(ABC):
    """It keeps nothing itself. All that it has been told is in the teammate's conversation, and so is its answer."""

    actor: Actor
    role: Definition | None
    task: Task | None

    closing = ""
    """The last line of a task's brief: how to hand the work over."""
    no_changes = ""
    """What to say, once, if nothing has changed. Without it the task fails at once."""
    makes_tool_calls = False
    """If it does, the runtime sees each change of its files as it is made."""

    @property
    def can_go_on(self) -> bool:
        """Whether the present conversation can carry over to another piece of work."""
        return False

    @abstractmethod
    def equip(self) -> None: ...

    @abstractmethod
    async def begin(self, first_words: str, mark: str) -> None:
        """Start a fresh conversation."""

    async def reconfigure(self) -> None:  # noqa: B027
        """Before it goes on with the conversation that there is."""

    @abstractmethod
    async def work(self) -> Handover:
        """Act on what it has been told, unless it already has."""


class ExternalRunner(Runner):
    """Not our model. Its conversation has no system prompt and no tools, and is never sent to a service."""

    @property
    @abstractmethod
    def label(self) -> str:
        """Stands where a transcript names the model."""

    def equip(self) -> None:
        self.actor.equip((), self.role)

    async def begin(self, first_words: str, mark: str) -> None:
        await self.actor.agent.begin(self.label, (), self.task.id if self.task else None)
        await self.actor.agent.tell(first_words, mark)

    async def record_answer(self, words: str, fault: str = "") -> None:
        agent = self.actor.agent
        await self.actor.sync.save()  # It has no tool calls, so nothing else would show that its work was lost.
        answer = Replied(self.label, (Text(words),) if words else (), "end_turn", Usage(), stop_detail=fault)
        await agent.transcript.append(answer)
        agent.conversation.apply(answer)
