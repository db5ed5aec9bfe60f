"""What `/name arguments` from the user does.

The message joins the conversation as it was typed. What it stands for follows before the model is asked, as part of
the turn: so it can be interrupted, can ask for permission, and is taken up again after a crash.
"""

import os
from collections.abc import Iterable, Mapping

from orchestrate.agents.framing import notice, reminder
from orchestrate.agents.skill_history import ANSWER
from orchestrate.agents.transcript import UsedSkill
from orchestrate.agents.turn import Ending, TurnEnd
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.extensions.skills.skill import COMMAND, Skill, find_skill
from orchestrate.policy.access import Attempt, StartsAgent
from orchestrate.runs.store import OF_SERVERS
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.actor.skill_expansion import Expansion
from orchestrate.runtime.tools.skill import agent_for, delegate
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


async def take_commands(actor: Actor) -> TurnEnd | None:
    """Returns how the turn ends if one of them fails."""
    conversation = actor.agent.conversation
    while typed := conversation.skills.typed:
        answer = f"{ANSWER}{conversation.replies}/{sum(news.startswith(ANSWER) for news in conversation.mail_seen)}"
        try:
            await _carry_out(actor, typed[0], answer)
        except StoreError:
            raise
        except OrchestrateError as error:
            await actor.agent.tell(notice(well_formed(f"That command failed. {error}")), heard=[answer])
            await drop_commands(actor)
            return TurnEnd(Ending.COMMAND_FAILED, detail=well_formed(str(error)))
    return None


async def drop_commands(actor: Actor) -> None:
    conversation = actor.agent.conversation
    while conversation.skills.typed:
        await actor.agent.tell("", heard=[f"{ANSWER}dropped/{len(conversation.mail_seen)}"])


async def _carry_out(actor: Actor, message: str, answer: str) -> None:
    found = COMMAND.fullmatch(message)
    assert found
    name, arguments = found["name"], (found["arguments"] or "").strip()
    if skill := find_skill(actor.skills.all, name):
        _check_is_for_user(skill)
        await _use(Expansion(actor, skill, arguments, f"{actor.name}/{answer}"), answer)
    elif expand := actor.execution.servers.prompts.get(name.lower()):
        text = well_formed(f"The user's /{name} stands for:\n\n{await expand(arguments)}")
        room = actor.agent.compactor.window.message_characters // 2
        await actor.agent.tell(reminder(await actor.agent.toolbox.workspace.shorten(text, room)), heard=[answer])
    elif name.startswith(OF_SERVERS):
        raise UsageError(
            f"No MCP server that is connected has /{name}.{did_you_mean(name, actor.execution.servers.prompts)}"
        )
    else:
        await actor.agent.tell("", heard=[answer])


async def _use(expansion: Expansion, answer: str) -> None:
    actor, skill = expansion.actor, expansion.skill
    if not (agent := agent_for(actor, skill)):
        made = await expansion.expand()
        text = f"The user's /{skill.name} asks you to follow this.\n{made.text}"
        await actor.skills.show(UsedSkill(skill.name, text), made.files, [answer])
        return
    if refusal := await actor.gate.check(Attempt("Agent", [StartsAgent(agent)], id=expansion.id)):
        raise UsageError(f"Permission denied: {refusal.reason}")
    report = await delegate(expansion, Call(expansion.id, actor.agent.toolbox.workspace, lambda _: False))
    words = f"The user's /{skill.name} went to a subagent. Do not do its work again: pass on what came of it."
    await actor.agent.tell(notice(f"{words}\n\n{report}"), heard=[answer])


def _check_is_for_user(skill: Skill) -> None:
    if not skill.is_for_user:
        raise UsageError(f"Only the model can load {skill.name}: {skill.source} has 'user-invocable: false'.")
