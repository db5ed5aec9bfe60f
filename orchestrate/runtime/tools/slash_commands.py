"""What `/name arguments` from the user does.

The message joins the conversation as it was typed. What it stands for follows before the model is asked, as part of
the turn: so it can be interrupted, can ask for permission, and is taken up again after a crash.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from orchestrate.agents.agent import Agent
from orchestrate.agents.framing import notice, reminder
from orchestrate.agents.skill_history import ANSWER
from orchestrate.agents.transcript import UsedSkill
from orchestrate.agents.turn import Ending, TurnEnd
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.extensions.skills.skill import COMMAND, Skill, find_skill
from orchestrate.policy.access import Attempt, StartsAgent
from orchestrate.runs.store import OF_SERVERS
from orchestrate.runtime.actor.skills import SkillSet
from orchestrate.runtime.execution.mcp_servers import Expand
from orchestrate.runtime.tools.skill import SkillTools
from orchestrate.store.files import StoreError
from orchestrate.text import did_you_mean, listing, well_formed
from orchestrate.tools.contract import Call


def check_prompt(prompt: str | None, skills: Mapping[str, Skill], warnings: Iterable[str]) -> None:
    """Refuse a mistaken command before it costs anything. A path or a route, as in "/login is slow", is none."""
    found = COMMAND.fullmatch(prompt or "")
    if not found or (name := found["name"]).startswith(OF_SERVERS) or os.path.lexists(f"/{name}"):
        return
    if skill := find_skill(skills, name):
        _check_is_for_user(skill)
        return
    broken = [each for each in warnings if any(f"/{name}{end}".lower() in each.lower() for end in ("/", ".md"))]
    hint = did_you_mean(f"/{name}", (f"/{each.name}" for each in skills.values() if each.is_for_user))
    if broken or hint or not found["arguments"]:
        advice = "`orchestrate skills` lists them. To send it as plain text, put a space first."
        raise UsageError("\n".join([f"There is no skill or command /{name}.{hint} {advice}", *broken]))


def missing_skills(definitions: Iterable[Definition], skills: Mapping[str, Skill]) -> list[str]:
    def missing(definition: Definition) -> list[str]:
        return [name for name in definition.skills if not ((skill := find_skill(skills, name)) and skill.is_for_model)]

    return [
        f"{each.source}: these skills do not exist or are only for the user, so they are not loaded: {listing(names)}."
        for each in definitions
        if (names := missing(each))
    ]


@dataclass(frozen=True)
class TypedCommands:
    agent: Agent
    skills: SkillSet
    tool: SkillTools
    prompts: Mapping[str, Expand]
    """Those of MCP servers."""

    async def take(self) -> TurnEnd | None:
        """Returns how the turn ends if one of them fails."""
        conversation = self.agent.conversation
        while typed := conversation.skills.typed:
            answer = f"{ANSWER}{conversation.replies}/{sum(news.startswith(ANSWER) for news in conversation.mail_seen)}"
            try:
                await self._carry_out(typed[0], answer)
            except StoreError:
                raise
            except OrchestrateError as error:
                await self.agent.tell(notice(well_formed(f"That command failed. {error}")), heard=[answer])
                await self.drop()
                return TurnEnd(Ending.COMMAND_FAILED, detail=well_formed(str(error)))
        return None

    async def drop(self) -> None:
        conversation = self.agent.conversation
        while conversation.skills.typed:
            await self.agent.tell("", heard=[f"{ANSWER}dropped/{len(conversation.mail_seen)}"])

    async def _carry_out(self, message: str, answer: str) -> None:
        found = COMMAND.fullmatch(message)
        assert found
        name, arguments = found["name"], (found["arguments"] or "").strip()
        if skill := find_skill(self.skills.all, name):
            _check_is_for_user(skill)
            await self._use(skill, arguments, answer)
        elif expand := self.prompts.get(name.lower()):
            text = well_formed(f"The user's /{name} stands for:\n\n{await expand(arguments)}")
            room = self.agent.compactor.window.message_characters // 2
            await self.agent.tell(reminder(await self.agent.toolbox.workspace.shorten(text, room)), heard=[answer])
        elif name.startswith(OF_SERVERS):
            raise UsageError(f"No MCP server that is connected has /{name}.{did_you_mean(name, self.prompts)}")
        else:
            await self.agent.tell("", heard=[answer])

    async def _use(self, skill: Skill, arguments: str, answer: str) -> None:
        use_id = f"{self.agent.name}/{answer}"
        if not (agent := self.tool.agent_for(skill)):
            made = await self.skills.expand(skill, arguments, use_id)
            text = f"The user's /{skill.name} asks you to follow this.\n{made.text}"
            await self.skills.show(UsedSkill(skill.name, text), made.files, [answer])
            return
        if refusal := await self.agent.toolbox.gate.check(Attempt("Agent", [StartsAgent(agent)], id=use_id)):
            raise UsageError(f"Permission denied: {refusal.reason}")
        report = await self.tool.delegate(skill, arguments, Call(use_id, self.agent.toolbox.workspace, lambda _: False))
        words = f"The user's /{skill.name} went to a subagent. Do not do its work again: pass on what came of it."
        await self.agent.tell(notice(f"{words}\n\n{report}"), heard=[answer])


def _check_is_for_user(skill: Skill) -> None:
    if not skill.is_for_user:
        raise UsageError(f"Only the model can load {skill.name}: {skill.source} has 'user-invocable: false'.")
