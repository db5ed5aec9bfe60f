"""A tool made from a user's typed function: its name, docstring and hints are what the model sees."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, get_type_hints

import msgspec
import trio

from orchestrate.errors import UsageError
from orchestrate.policy.access import HasEffects
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing
from orchestrate.tools.schema import schema_of

P = ParamSpec("P")
R = TypeVar("R")

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class FunctionTool(Generic[P, R]):
    """What `orchestrate.tool` returns. Calling it calls the function."""

    def __init__(self, function: Callable[P, R], tool: AnyTool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._tool = tool

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)


def tool_from(function: Callable[..., object], *, read_only: bool) -> AnyTool:
    name = getattr(function, "__name__", "")
    if not callable(function) or not _NAME.fullmatch(name):
        raise UsageError(f"{function!r} cannot be a tool. Give a function named with up to 64 ASCII letters or digits.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(f"The tool {name} is a generator. Return one result instead.")
    if not (description := inspect.getdoc(function)):
        raise UsageError(f"The tool {name} has no docstring. Write one: it tells the model what the tool is for.")
    try:
        tool = Tool(
            name=name,
            description=description,
            arguments=_arguments_of(function),
            run=functools.partial(_run, function),
            access=touches_nothing if read_only else lambda *_: [HasEffects()],
            summary=_summary,
            read_only=read_only,
            changes_any_file=not read_only,
        )
        schema_of(tool)  # Now, and not in the middle of a run.
    except RecursionError as error:
        raise UsageError(f"The tool {name} takes a type that contains itself. Use a flat one.") from error
    except (NameError, TypeError, ValueError) as error:
        raise UsageError(f"The signature of the tool {name} gives no JSON Schema: {error}") from error
    return tool


def _arguments_of(function: Callable[..., object]) -> type[msgspec.Struct]:
    hints = get_type_hints(function, include_extras=True)
    fields = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{name!r} is {parameter.kind.description}, and a model passes each argument by name.")
        if name not in hints:
            raise TypeError(f"{name!r} has no type hint.")
        fields.append((name, hints[name], _default(parameter, hints[name])))
    return msgspec.defstruct("FunctionArguments", fields, bases=(Arguments,), kw_only=True)


def _default(parameter: inspect.Parameter, hint: Any) -> object:
    if parameter.default is not parameter.empty:
        # A struct refuses a mutable default, where a function takes it.
        is_mutable = type(parameter.default).__hash__ is None
        return msgspec.field(default_factory=lambda: parameter.default) if is_mutable else parameter.default
    try:
        msgspec.convert(None, hint)
    except msgspec.ValidationError:
        return msgspec.NODEFAULT
    return None  # The toolbox takes a null for an argument left out, so what may be null cannot be required.


async def _run(function: Callable[..., Any], arguments: msgspec.Struct, _call: Call) -> str:
    bound = functools.partial(function, **msgspec.structs.asdict(arguments))
    try:
        value = await (bound() if inspect.iscoroutinefunction(function) else trio.to_thread.run_sync(bound))
    except Exception as error:
        raise ToolError(f"{type(error).__name__}: {error}") from error
    try:
        return value if isinstance(value, str) else msgspec.json.encode(value).decode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ToolError(f"The tool ran, but its result cannot be encoded as JSON: {error}") from error


def _summary(arguments: msgspec.Struct) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in msgspec.structs.asdict(arguments).items())
