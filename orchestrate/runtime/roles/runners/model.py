"""Our own model, with tools, as a teammate's runner."""

from orchestrate.agents.briefing import ENGINEER_PROMPT
from orchestrate.runtime import prompts
from orchestrate.runtime.roles.runners.runner import Handover, Runner
from orchestrate.runtime.tools.toolset import Toolset


class ModelRunner(Runner):
    closing = "When the task is complete, reply with no tool call."
    no_changes = prompts.NO_CHANGES
    makes_tool_calls = True

    @property
    def can_go_on(self) -> bool:
        conversation = self.actor.agent.conversation
        return conversation.has_begun and bool(conversation.opening.system)  # A program's has no system prompt.

    def equip(self) -> None:
        self.actor.equip(Toolset(self.actor).for_role(self.role, self._model), self.role)

    async def begin(self, first_words: str, mark: str) -> None:
        await self.actor.begin(self._model, self._prompt, first_words, mark)

    async def reconfigure(self) -> None:
        await self.actor.agent.reconfigure(self._model, self.actor.system_prompt(self._prompt))

    async def work(self) -> Handover:
        return Handover(await self.actor.turns_until_settled())

    @property
    def _model(self) -> str:
        actor, task = self.actor, self.task
        role = None if actor.me.member.role else self.role  # A member's own role has had its say in the assignment.
        named = (task.model if task else None) or actor.me.assignment.model or (role.named_model if role else None)
        return actor.run.catalogue.resolve(named or actor.run.options.model)

    @property
    def _prompt(self) -> str:
        if self.role and self.role.prompt:
            return f"{self.role.prompt}\n\n{prompts.TEAMMATE_PROMPT}"
        return self.actor.run.options.system_prompt or f"{ENGINEER_PROMPT}\n\n{prompts.TEAMMATE_PROMPT}"
