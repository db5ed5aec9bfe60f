"""From a skill and its arguments to the text that a model reads."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from orchestrate.agents.transcript import Told
from orchestrate.extensions.skills.skill import Skill
from orchestrate.extensions.skills.template import UnsafeValueError, Values, commands_in, pieces_of
from orchestrate.models.messages import ToolUse
from orchestrate.runtime.actor import mentions
from orchestrate.text import one_line, safe_name, well_formed
from orchestrate.tools.bash import BASH
from orchestrate.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from orchestrate.runtime.actor.actor import Actor


@dataclass(frozen=True)
class Expanded:
    text: str
    files: Told | None
    """Those that it names with `@`, as `Read` shows them."""


@dataclass(frozen=True)
class Expansion:
    actor: "Actor"
    skill: Skill
    arguments: str
    id: str
    """The same if a crash has it done again."""

    async def expand(self) -> Expanded:
        """The skill's own rules hold meanwhile."""
        agent, skill = self.actor.agent, self.skill
        values = Values(self.arguments, skill.argument_names, self._variables)
        is_repeat = (news := f"expanding/{self.id}") in agent.conversation.mail_seen
        if commands_in(skill.body) and not is_repeat:
            await agent.tell("", heard=[news])
        parts, prose = [], []
        with self.actor.skills.under(skill):
            for number, piece in enumerate(pieces_of(skill.body)):
                if piece.is_command:
                    parts.append(await self._output(piece.text, values, number, is_repeat))
                else:
                    prose.append(values.in_prose(piece.text))
                    parts.append(prose[-1])
            if self.arguments and not values.are_used_in(skill.body):
                prose.append(f"\n\nARGUMENTS: {self.arguments}")
                parts.append(prose[-1])
            files = await mentions.attachments("\n".join(prose), agent)
        heading = f"The skill {skill.name}, whose own files are in {skill.variables['CLAUDE_SKILL_DIR']}:"
        return Expanded(well_formed(f"{heading}\n\n{''.join(parts)}"), files)

    @property
    def _variables(self) -> dict[str, str]:
        actor = self.actor
        territory = actor.gate.permissions.territory
        return self.skill.variables | {
            "CLAUDE_SESSION_ID": actor.store.id,
            "CLAUDE_EFFORT": self.skill.effort or actor.agent.effort or "default",
            "CLAUDE_PROJECT_DIR": str(territory.worktree or territory.project),
        }

    async def _output(self, template: str, values: Values, number: int, is_repeat: bool) -> str:
        """It is a `Bash` call of this agent's in all but who wrote it: the same gate, hooks and sandbox."""
        if why := self.skill.no_commands_because:
            return await self._not_run(template, why)
        if (toolbox := self._toolbox()) is None:
            return await self._not_run(template, "this agent does not have the tool Bash.")
        try:
            given = {"command": values.in_command(template)}
        except UnsafeValueError as error:
            return await self._not_run(template, str(error))
        if is_repeat and not (BASH.only_reads and BASH.only_reads(given, toolbox.workspace)):
            return await self._not_run(template, "it was interrupted earlier, and may have had its effect.")
        call_id, cwd = f"skill_{safe_name(self.id)}_{number}", toolbox.workspace.cwd
        result = (await toolbox.run(ToolUse(call_id, "Bash", given), call_id, lambda _: False)).result
        if cwd.is_relative_to(toolbox.workspace.root):  # The model would not know of a `cd`.
            toolbox.workspace.cwd = cwd
        return f"[`{given['command']}` failed. {result.text}]" if result.is_error else result.text

    def _toolbox(self) -> Toolbox | None:
        """A lead or a coordinator has no Bash only so that it delegates, and may have a skill fetch what it needs."""
        actor, own = self.actor, self.actor.agent.toolbox
        if own.offers("Bash"):
            return own
        if actor.member.kind not in ("lead", "coordinator") or "Bash" not in (actor.run.options.tools or ["Bash"]):
            return None
        lent = Toolbox(actor.name, own.workspace, own.gate, actor.store.emit)
        lent.offer([BASH])
        lent.hooks = own.hooks
        return lent

    async def _not_run(self, template: str, why: str) -> str:
        text = f"`{one_line(template)}` was not run: {why}"
        await self.actor.store.warn(f"In the skill {self.skill.name}, {text}")
        return f"[{text}]"
