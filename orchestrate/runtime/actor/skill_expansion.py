"""From a skill and its arguments to the text that a model reads."""

from dataclasses import dataclass

from orchestrate.agents.agent import Agent
from orchestrate.agents.transcript import Told
from orchestrate.extensions.skills.skill import Skill
from orchestrate.extensions.skills.template import UnsafeValueError, Values, commands_in, pieces_of
from orchestrate.models.messages import ToolUse
from orchestrate.runs.store import RunStore
from orchestrate.runtime.actor import mentions
from orchestrate.text import one_line, safe_name, well_formed
from orchestrate.tools.bash import BASH
from orchestrate.tools.toolbox import Toolbox


@dataclass(frozen=True)
class Expanded:
    text: str
    files: Told | None
    """Those that it names with `@`, as `Read` shows them."""


@dataclass(frozen=True)
class Expansion:
    agent: Agent
    store: RunStore
    may_borrow_bash: bool
    """A lead or a coordinator has no Bash only so that it delegates, and may have a skill fetch what it needs."""
    skill: Skill
    arguments: str
    id: str
    """The same if a crash has it done again."""

    async def expand(self) -> Expanded:
        agent, skill = self.agent, self.skill
        values = Values(self.arguments, skill.argument_names, self._variables)
        is_repeat = (news := f"expanding/{self.id}") in agent.conversation.mail_seen
        if commands_in(skill.body) and not is_repeat:
            await agent.tell("", heard=[news])
        parts, prose = [], []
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
        agent_paths = self.agent.toolbox.gate.permissions.agent_paths
        return self.skill.variables | {
            "CLAUDE_SESSION_ID": self.store.id,
            "CLAUDE_EFFORT": self.skill.effort or self.agent.effort or "default",
            "CLAUDE_PROJECT_DIR": str(agent_paths.worktree or agent_paths.project),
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
        own = self.agent.toolbox
        if own.offers("Bash"):
            return own
        if not self.may_borrow_bash:
            return None
        lent = Toolbox(self.agent.name, own.workspace, own.gate, self.store.emit)
        lent.offer([BASH])
        lent.hooks = own.hooks
        return lent

    async def _not_run(self, template: str, why: str) -> str:
        text = f"`{one_line(template)}` was not run: {why}"
        await self.store.warn(f"In the skill {self.skill.name}, {text}")
        return f"[{text}]"
