"""The list of tools, and choosing an agent's from it. Each tool says itself who gets it, in `Tool.offered_to`."""

from dataclasses import replace
from functools import partial

from orchestrate.agents.tool_search import TOOL_SEARCH
from orchestrate.extensions.definitions import Definition
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.execution.mcp_access import McpAccess
from orchestrate.runtime.tools.ask import ask_tools
from orchestrate.runtime.tools.board import BoardTools
from orchestrate.runtime.tools.diff import diff_tool
from orchestrate.runtime.tools.memory import memory_tools
from orchestrate.runtime.tools.merge import MergeTools
from orchestrate.runtime.tools.messages import MessageTools
from orchestrate.runtime.tools.oversight import OversightTools
from orchestrate.runtime.tools.plan_mode import PlanModeTools
from orchestrate.runtime.tools.skill import SkillTools
from orchestrate.runtime.tools.spawn import SpawnTools
from orchestrate.runtime.tools.team import TeamTools
from orchestrate.runtime.tools.team_note import team_note_tool
from orchestrate.runtime.tools.web_fetch import fetch_tool
from orchestrate.runtime.tools.web_search import search_tools
from orchestrate.runtime.tools.worktree import WorktreeTools
from orchestrate.tools.bash import BASH
from orchestrate.tools.contract import AnyTool
from orchestrate.tools.files import FILE_TOOLS
from orchestrate.tools.todo import TODO_WRITE


class Toolset:
    """Hands each tool the parts of the actor that it uses. Tools that others build on are made first."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        run, store, repository, me, agent = actor.run, actor.store, actor.repository, actor.me, actor.agent
        commands, gate = actor.background.commands, actor.permissions.gate
        self._messages = MessageTools(store, me, agent)
        self._oversight = OversightTools(run, store, me, commands)
        self._merging = MergeTools(run, store, repository, me, gate, actor.hooks, actor.isolation, self._oversight)
        self._spawning = SpawnTools(
            run, store, repository, me, agent, actor.skills, actor.sync, commands, self._merging
        )
        self.skill = SkillTools(store, agent.toolbox, actor.skills, run.definition, self._spawning)

    def for_role(self, role: Definition | None, model: str) -> list[AnyTool]:
        actor, is_offered = self._actor, partial(self._is_offered, role)
        run, store, me, agent = actor.run, actor.store, actor.me, actor.agent
        tools = [
            *FILE_TOOLS,
            BASH,
            TODO_WRITE,
            *actor.callers_tools,
            *BoardTools(store, me, actor.hooks, run.options, run.definitions, role, actor.set_status).tools(),
            diff_tool(actor.repository),
            *self._messages.tools(),
            team_note_tool(me),
            *self._spawning.tools(),
            *self._oversight.tools(),
            *self._merging.tools(),
            *TeamTools(run, store, actor.repository, me, self._oversight).tools(),
            *WorktreeTools(run.record, store, me, actor.background, actor.isolation, self._merging).tools(),
            *PlanModeTools(me, actor.permissions, self._messages).tools(role, is_offered),
            *ask_tools(actor.user, actor.permissions.gate),
            *self.skill.tools(),
            fetch_tool(agent, store.outputs, run.environment),
            *search_tools(agent, store, run.options, model),
            *memory_tools(actor.memory, role),
        ]
        return self._with_search(list(filter(is_offered, tools)), role)

    def _is_offered(self, role: Definition | None, tool: AnyTool) -> bool:
        me, chosen = self._actor.me, self._actor.run.options.tools
        if me.member.kind == "fork":
            return tool.name in (me.assignment.tools or ())
        if me.member.kind not in tool.offered_to:
            return False
        if me.member.kind in ("lead", "coordinator"):  # The user's choices are about the agents that do the work.
            return True
        if chosen is not None and tool.name not in chosen and "--tools" not in tool.kept_despite:
            return False
        if role is None or "definition" in tool.kept_despite:
            return True
        return role.offers(tool.name) or (tool is BASH and bool(role.only_commands))

    def _with_search(self, tools: list[AnyTool], role: Definition | None) -> list[AnyTool]:
        """`ToolSearch` comes with whatever there is to load. A tool that was asked for by name is not deferred."""
        run, me, agent = self._actor.run, self._actor.me, self._actor.agent
        named = (*(run.options.tools or ()), *((role.tools or ()) if role else ()))
        tools = [replace(tool, deferred=False) if tool.name in named else tool for tool in tools]
        deferred = [
            tool.name for tool in tools if tool.deferred and not agent.toolbox.gate.permissions.hides(tool.name)
        ]
        if me.member.kind == "fork":
            is_needed = TOOL_SEARCH in (me.assignment.tools or ())
        else:
            has_more = deferred or McpAccess(run.policy, run.options.tools, me.member.kind, role).servers()
            is_needed = bool(has_more) and not (role and role.withholds(TOOL_SEARCH))
        return [*tools, agent.loader.search_tool(deferred)] if is_needed else tools
