"""The `Skill` tool, and the subagent of a skill that forks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrate.agents.framing import reminder
from orchestrate.agents.transcript import UsedSkill
from orchestrate.extensions.definitions import Definition
from orchestrate.extensions.skills.skill import Skill, find_skill, line_of, search
from orchestrate.models.messages import Content, Text
from orchestrate.policy.access import Access, StartsAgent, UsesSkill
from orchestrate.runs.store import RunStore
from orchestrate.runtime.actor.skills import SkillSet
from orchestrate.runtime.tools.spawn import SpawnArguments, SpawnTools
from orchestrate.text import did_you_mean, one_line
from orchestrate.tools.contract import WORKING_AGENTS, AnyTool, Arguments, Call, Tool, ToolError
from orchestrate.tools.toolbox import Toolbox

_MOST_FOUND = 10
_DESCRIPTION = (
    "Load a skill: the user's own instructions for a kind of work. When one fits the task, load it first and follow "
    'it. To search the skills, give a question mark and keywords as the name: "?pdf forms".'
)


class SkillArguments(Arguments):
    skill: str
    args: str = ""


@dataclass(frozen=True)
class SkillTools:
    store: RunStore
    toolbox: Toolbox
    skills: SkillSet
    definition: Callable[[str], Definition]
    spawning: SpawnTools

    def tools(self) -> list[AnyTool]:
        if not any(skill.is_for_model for skill in self.skills.all.values()):
            return []
        return [
            Tool(
                name="Skill",
                offered_to=(*WORKING_AGENTS, "lead"),
                description=_DESCRIPTION,
                arguments=SkillArguments,
                run=self._use,
                access=lambda arguments, _: self._access(arguments.skill),
                summary=lambda arguments: f"{arguments.skill} {arguments.args}",
                replayable=True,
            )
        ]

    def agent_for(self, skill: Skill) -> str | None:
        """An agent that may not spawn uses the skill inline, or it could get a helper with tools that it lacks."""
        return skill.agent if self.toolbox.offers("Agent") else None

    async def delegate(self, skill: Skill, given: str, call: Call) -> str:
        """Returns the subagent's report, or that it runs in the background."""
        self.definition(skill.agent or "")  # Before any of its commands runs for nothing.
        arguments = SpawnArguments(
            description=one_line(f"/{skill.name} {given}", 80),
            prompt=await self._prompt(skill, given, call),
            subagent_type=skill.agent,
            model=await self.skills.model_of(skill),
            run_in_background=skill.background,
        )
        return await self.spawning.spawn(arguments, call, skill.name)

    async def _prompt(self, skill: Skill, given: str, call: Call) -> str:
        """After a crash, the subagent may have its prompt already."""
        store = self.store
        for member in (await store.roster.read()).members.values():
            if member.origin == call.id and (prompt := (await store.assignment(member.name).read()).prompt):
                return prompt
        made = await self.skills.expand(skill, given, call.id)
        return f"{made.text}\n\n{made.files.text}" if made.files else made.text

    def _access(self, name: str) -> Sequence[Access]:
        if (skill := find_skill(self.skills.all, name)) is None:
            return ()
        agent = self.agent_for(skill)
        return [UsesSkill(skill.names), *([StartsAgent(agent)] if agent else [])]

    async def _use(self, arguments: SkillArguments, call: Call) -> Content:
        if arguments.skill.lstrip().startswith("?"):
            return self._found(f"{arguments.skill} {arguments.args}") or "No skill has any of these words."
        if (skill := find_skill(self.skills.all, arguments.skill)) is None:
            hint = did_you_mean(arguments.skill[:100], (each.name for each in self.skills.usable()))
            raise ToolError(
                f"There is no skill {one_line(arguments.skill)!r}.{hint}\n{self._found(arguments.skill)}".strip()
            )
        if not skill.is_for_model:
            raise ToolError(f"Only the user can start {skill.name}, by typing /{skill.name}.")
        given = arguments.args.strip()
        if self.agent_for(skill):
            return await self.delegate(skill, given, call)
        made = await self.skills.expand(skill, given, call.id)
        await self.skills.note_use(UsedSkill(skill.name, made.text, call.id))
        text = "\n".join([reminder(made.text), *([made.files.text] if made.files else [])])
        return (Text(text), *made.files.attachments) if made.files and made.files.attachments else text

    def _found(self, query: str) -> str:
        found = search(self.skills.usable(), query)
        rest = [f"… and {len(found) - _MOST_FOUND:,} more."] if len(found) > _MOST_FOUND else []
        return "\n".join([*(line_of(skill, 500) for skill in found[:_MOST_FOUND]), *rest])
