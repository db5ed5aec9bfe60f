"""Another vendor's agent as a teammate's runner. It takes turns as our model does, but edits with its own tools."""

from orchestrate.agents.turn import Ending
from orchestrate.runtime import prompts
from orchestrate.runtime.roles.runners.runner import Handover, Runner
from orchestrate.runtime.tools.toolset import Toolset


class OutsideRunner(Runner):
    closing = "When the task is complete, end your turn."
    no_changes = prompts.NO_CHANGES

    @property
    def can_go_on(self) -> bool:
        conversation = self.actor.agent.conversation
        return conversation.has_begun and conversation.opening.model == self._name

    def equip(self) -> None:
        self.actor.equip(Toolset(self.actor).for_role(self.role, self.actor.run.options.model), self.role)

    async def begin(self, first_words: str, mark: str) -> None:
        await self.actor.begin(self._name, prompts.TEAMMATE_PROMPT, first_words, mark)

    async def work(self) -> Handover:
        end = await self.actor.turn()
        await self.actor.sync.save()  # Its edits are no calls of ours, so nothing else has saved them.
        return Handover(fault=end.detail) if end.ending is Ending.COMMAND_FAILED else Handover(end)

    @property
    def _name(self) -> str:
        assert self.role
        return self.role.name
