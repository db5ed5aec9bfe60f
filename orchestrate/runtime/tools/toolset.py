"""Which tools each kind of agent is offered."""

from dataclasses import replace

from orchestrate.agents.tool_search import TOOL_SEARCH
from orchestrate.extensions.definitions import Definition
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.execution.mcp_reach import Reach
from orchestrate.runtime.tools.ask import ASK_USER_QUESTION, ask_tools
from orchestrate.runtime.tools.board import board_tools
from orchestrate.runtime.tools.memory import MEMORY, may_keep_notes, memory_tool
from orchestrate.runtime.tools.merge import merge_tools
from orchestrate.runtime.tools.messages import message_tools
from orchestrate.runtime.tools.oversight import oversight_tools
from orchestrate.runtime.tools.plan_mode import plan_mode_tools
from orchestrate.runtime.tools.skill import skill_tools
from orchestrate.runtime.tools.spawn import spawn_tools
from orchestrate.runtime.tools.team import team_tools
from orchestrate.runtime.tools.web import web_tools
from orchestrate.runtime.tools.worktree import worktree_tools
from orchestrate.tools.bash import BASH
from orchestrate.tools.contract import AnyTool
from orchestrate.tools.files import FILE_TOOLS
from orchestrate.tools.todo import TODO_WRITE

_LOOKING = {"Read", "Glob", "Grep", "WebFetch", "WebSearch"}
_BOARD = {"TaskCreate", "TaskUpdate", "TaskGet", "TaskList"}
_DELEGATING = {"Agent", "SendMessage", "TaskStop", "Merge"}
_MAIN_ONLY = {"TeamCreate", "TeamDelete", "EnterWorktree", "ExitWorktree", "EnterPlanMode"}
_TEAMWORK = {"SendMessage", "TaskUpdate", "TaskGet", "TaskList"}


def tools_for(actor: Actor, role: Definition | None, model: str) -> list[AnyTool]:
    bound = (
        board_tools,
        message_tools,
        spawn_tools,
        oversight_tools,
        merge_tools,
        team_tools,
        worktree_tools,
        plan_mode_tools,
        ask_tools,
        skill_tools,
    )
    tools = [
        *FILE_TOOLS,
        BASH,
        TODO_WRITE,
        *actor.execution.caller.tools,
        *(tool for make in bound for tool in make(actor)),
    ]
    tools += web_tools(actor, model)
    tools += [memory_tool(actor.memory)] if actor.run.policy.has_memory else []
    return _with_search([tool for tool in tools if _is_offered(tool.name, actor, role)], actor, role)


def _with_search(tools: list[AnyTool], actor: Actor, role: Definition | None) -> list[AnyTool]:
    """`ToolSearch` comes with whatever there is to load. A tool that was asked for by name is not deferred."""
    named = (*(actor.run.options.tools or ()), *((role.tools or ()) if role else ()))
    tools = [replace(tool, deferred=False) if tool.name in named else tool for tool in tools]
    deferred = [tool.name for tool in tools if tool.deferred and not actor.gate.permissions.hides(tool.name)]
    if actor.member.kind == "fork":
        is_needed = _is_offered(TOOL_SEARCH, actor, role)
    else:
        has_more = deferred or Reach(actor.run.policy, actor.run.options.tools, actor.member.kind, role).servers()
        is_needed = bool(has_more) and not (role and role.withholds(TOOL_SEARCH))
    return [*tools, actor.agent.loader.search_tool(deferred)] if is_needed else tools


def _has(role: Definition, tool: str) -> bool:
    if tool == MEMORY:
        return may_keep_notes(role)
    return role.offers(tool) or (tool == "Bash" and bool(role.only_commands))


def _is_offered(tool: str, actor: Actor, role: Definition | None) -> bool:
    kind, options = actor.member.kind, actor.run.options
    if kind == "fork":
        return tool in (actor.assignment.tools or ())
    if kind == "coordinator":
        return tool in {ASK_USER_QUESTION, *_DELEGATING}
    if kind == "lead":  # It changes no file and runs no command.
        return tool in {*_LOOKING, "Skill", "TaskOutput", ASK_USER_QUESTION, *_BOARD, *_DELEGATING}
    if tool == "ExitPlanMode":  # Whoever has to plan needs it, whatever else it is offered.
        return kind != "subagent" and (actor.must_plan(role) or _is_offered("EnterPlanMode", actor, role))
    if options.tools is not None and tool not in options.tools:
        return False
    if role and not _has(role, tool) and not (kind == "teammate" and tool in _TEAMWORK):
        return False
    if kind == "subagent":
        cannot_spawn = {"Agent", "Merge"} if options.coordinator else set()
        return tool not in {"TaskCreate", "TaskUpdate", *_MAIN_ONLY, *cannot_spawn}
    return kind == "main" or tool not in _MAIN_ONLY
