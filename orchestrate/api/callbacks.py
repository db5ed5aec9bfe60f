"""The caller's own functions: tools, hooks, and whoever answers questions."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal, ParamSpec, TypeVar, overload

from orchestrate.config.validation import TOOL_NAMES
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.mailbox.mail import PermissionRequest
from orchestrate.policy.hooks import Hook as StoredHook
from orchestrate.policy.hooks.events import HookEvent
from orchestrate.policy.hooks.hook import Function
from orchestrate.policy.hooks.reading import function_hook
from orchestrate.runs.approvals import Answer
from orchestrate.tools.contract import AnyTool
from orchestrate.tools.function import FunctionTool, tool_from

P = ParamSpec("P")
R = TypeVar("R")

_BUILT_IN_TOOLS = {name.lower(): name for name in (*TOOL_NAMES, "StructuredOutput")}


@dataclass(frozen=True, kw_only=True)
class Question:
    """An agent asks for permission."""

    agent: str
    tool: str
    detail: str
    """The command, the path or the plan."""
    reason: str
    """Why it needs asking."""


@dataclass(frozen=True)
class Hook:
    """A function to call at an event. It gets what a hook command reads, and may return what one prints."""

    event: HookEvent
    function: Callable[[dict[str, Any]], dict[str, Any] | Awaitable[dict[str, Any] | None] | None]
    _: KW_ONLY
    matcher: str | None = None
    timeout: float | None = None
    on_failure: Literal["block", "continue"] = "continue"


Ask = Callable[[Question], Awaitable[bool]]


@overload
def tool(function: Callable[P, R], /, *, read_only: bool = False) -> FunctionTool[P, R]: ...
@overload
def tool(*, read_only: bool = False) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, *, read_only: bool = False) -> Any:
    """Make a tool of a function with type hints and a docstring. Calls that are `read_only` run side by side."""
    if function is None:
        return partial(tool, read_only=read_only)
    made = tool_from(function, read_only=read_only)
    if built_in := _BUILT_IN_TOOLS.get(made.name.lower()):
        raise UsageError(f"The tool {made.name} has the name of the built-in tool {built_in}. Rename the function.")
    return FunctionTool(function, made)


def own_hook(hook: Hook, among: Sequence[Hook]) -> StoredHook:
    if not (isinstance(hook, Hook) and callable(hook.function)):
        raise UsageError(f"hooks: {hook!r} is not like orchestrate.Hook('PreToolUse', function).")
    position = next(index for index, each in enumerate(among) if each.function == hook.function)  # So it runs once.
    handler = Function(getattr(hook.function, "__name__", type(hook.function).__name__), position)
    fields: dict[str, object] = {"matcher": hook.matcher, "timeout": hook.timeout, "on_failure": hook.on_failure}
    try:
        return function_hook(hook.event, handler, fields)
    except UsageError as error:
        raise UsageError(f"hooks: {handler.name}: {error}") from error


def own_tools(tools: Iterable[FunctionTool[..., Any]]) -> list[AnyTool]:
    by_name: dict[str, AnyTool] = {}
    for each in tools:
        if not isinstance(each, FunctionTool):
            raise UsageError(
                f"tools: {each!r} was not made by @orchestrate.tool. To choose among built-in tools, use only_tools."
            )
        if by_name.setdefault(each._tool.name.lower(), each._tool) is not each._tool:
            raise UsageError(f"tools: two are named {each._tool.name}. Rename one of the functions.")
    return list(by_name.values())


async def put_to_caller(ask: Ask, agent: str, request: PermissionRequest) -> Answer:
    reason = f"it wants to {request.block.action}, and {request.reason}" if request.block else request.reason
    try:
        return Answer(
            allowed=await ask(Question(agent=agent, tool=request.tool, detail=request.detail, reason=reason)) is True
        )
    except Exception as error:
        raise OrchestrateError(f"The `ask` callback raised {error!r}.") from error
