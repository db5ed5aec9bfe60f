"""The `Skill` tool, and the subagent of a skill that forks."""

from collections.abc import Sequence
from functools import partial

from orchestrate.agents.framing import reminder
from orchestrate.agents.transcript import UsedSkill
from orchestrate.extensions.skills.skill import Skill, find_skill, line_of, search
from orchestrate.models.messages import Content, Text
from orchestrate.policy.access import Access, StartsAgent, UsesSkill
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.actor.skill_expansion import Expansion
from orchestrate.runtime.tools.spawn import SpawnArguments, spawn
from orchestrate.text import did_you_mean, one_line
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError

_MOST_FOUND = 10
_DESCRIPTION = (
    "Load a skill: the user's own instructions for a kind of work. When one fits the task, load it first and follow "
    'it. To search the skills, give a question mark and keywords as the name: "?pdf forms".'
)


class SkillArguments(Arguments):
    skill: str
    args: str = ""


def skill_tools(actor: Actor) -> list[AnyTool]:
    if not any(skill.is_for_model for skill in actor.skills.all.values()):
        return []
    return [
        Tool(
            name="Skill",
            description=_DESCRIPTION,
            arguments=SkillArguments,
            run=partial(_use, actor),
            access=lambda arguments, _: _access(actor, arguments.skill),
            summary=lambda arguments: f"{arguments.skill} {arguments.args}",
            replayable=True,
        )
    ]


def agent_for(actor: Actor, skill: Skill) -> str | None:
    """An agent that may not spawn uses the skill inline, or it could get a helper with tools that it lacks."""
    return skill.agent if actor.agent.toolbox.offers("Agent") else None


async def delegate(expansion: Expansion, call: Call) -> str:
    """Returns the subagent's report, or that it runs in the background."""
    actor, skill = expansion.actor, expansion.skill
    actor.run.definition(skill.agent or "")  # Before any of its commands runs for nothing.
    arguments = SpawnArguments(
        description=one_line(f"/{skill.name} {expansion.arguments}", 80),
        prompt=await _prompt(expansion, call),
        subagent_type=skill.agent,
        model=await actor.skills.model_of(skill),
        run_in_background=skill.background,
    )
    return await spawn(actor, arguments, call, skill.name)


async def _prompt(expansion: Expansion, call: Call) -> str:
    """After a crash, the subagent may have its prompt already."""
    store = expansion.actor.store
    for member in (await store.roster.read()).members.values():
        if member.origin == call.id and (prompt := (await store.assignment(member.name).read()).prompt):
            return prompt
    made = await expansion.expand()
    return f"{made.text}\n\n{made.files.text}" if made.files else made.text


def _access(actor: Actor, name: str) -> Sequence[Access]:
    if (skill := find_skill(actor.skills.all, name)) is None:
        return ()
    agent = agent_for(actor, skill)
    return [UsesSkill(skill.names), *([StartsAgent(agent)] if agent else [])]


async def _use(actor: Actor, arguments: SkillArguments, call: Call) -> Content:
    if arguments.skill.lstrip().startswith("?"):
        return _found(actor, f"{arguments.skill} {arguments.args}") or "No skill has any of these words."
    if (skill := find_skill(actor.skills.all, arguments.skill)) is None:
        hint = did_you_mean(arguments.skill[:100], (each.name for each in actor.skills.usable()))
        raise ToolError(
            f"There is no skill {one_line(arguments.skill)!r}.{hint}\n{_found(actor, arguments.skill)}".strip()
        )
    if not skill.is_for_model:
        raise ToolError(f"Only the user can start {skill.name}, by typing /{skill.name}.")
    expansion = Expansion(actor, skill, arguments.args.strip(), call.id)
    if agent_for(actor, skill):
        return await delegate(expansion, call)
    made = await expansion.expand()
    await actor.skills.note_use(UsedSkill(skill.name, made.text, call.id.rpartition("/")[2]))
    text = "\n".join([reminder(made.text), *([made.files.text] if made.files else [])])
    return (Text(text), *made.files.attachments) if made.files and made.files.attachments else text


def _found(actor: Actor, query: str) -> str:
    found = search(actor.skills.usable(), query)
    rest = [f"… and {len(found) - _MOST_FOUND:,} more."] if len(found) > _MOST_FOUND else []
    return "\n".join([*(line_of(skill, 500) for skill in found[:_MOST_FOUND]), *rest])
