"""What a tool is: an argument type, a description, a function, and a statement of what a call would touch."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import msgspec

from orchestrate.errors import OrchestrateError
from orchestrate.models.messages import Content
from orchestrate.policy.access import Access
from orchestrate.tools.diffs import Diff
from orchestrate.tools.workspace import Workspace


class ToolError(OrchestrateError):
    """A call that failed. The message goes to the model, so it says what to change."""


class Arguments(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    # Subclasses have no docstring: their fields, with their `msgspec.Meta`, are the schema that the model sees.
    pass


A = TypeVar("A")

AgentKind = Literal["main", "lead", "coordinator", "teammate", "subagent"]
WORKING_AGENTS: tuple[AgentKind, ...] = ("main", "teammate", "subagent")
"""The agents that do work themselves. A lead and a coordinator change no file and run no command."""


@dataclass(frozen=True)
class Call:
    """What a tool is given for one call, beside its arguments."""

    id: str
    """Unique in the run and the same on replay, so what the call creates can be named after it."""
    workspace: Workspace
    in_context: Callable[[str], bool]
    """Whether the model can still see the result of the call with this id."""
    accesses: Sequence[Access] = ()
    """What the gate has approved."""
    show_change: Callable[[str, str], None] = lambda _before, _after: None
    """Takes a file's text before and after a change, so that views can show a diff. It blocks."""


@dataclass(frozen=True)
class Tool(Generic[A]):
    name: str
    description: str
    arguments: type[A]
    run: Callable[[A, Call], Awaitable[Content]]
    access: Callable[[A, Workspace], Sequence[Access]]
    """Everything that the gate must approve. It has no default, so no tool skips the gate by omission."""
    summary: Callable[[A], str]
    """What the call is about, for progress displays: a path, a command."""
    read_only: bool = False
    """Such calls run side by side, and may start while the reply is still streaming."""
    only_reads: Callable[[Mapping[str, object], Workspace], bool] | None = None
    """For a tool of which only some calls are `read_only`. It gets the input before that is validated."""
    delegates: bool = False
    """Such calls only wait for others, so any number run side by side, once the reply is whole."""
    replayable: bool = False
    """Running a call again with the same id does no more than running it once, so a crash is no reason not to."""
    changes_any_file: bool = False
    """A call may change files that its `access` does not name, so the whole directory is copied first."""
    preview: Callable[[A, Workspace], Diff] | None = None
    """What the call would change, for a permission question. It blocks."""
    schema: dict[str, Any] | None = None
    """For a tool whose schema comes from elsewhere. Its `arguments` is `dict`, and it validates them itself."""
    deferred: bool = False
    """The model sees only its name, until it loads it with `ToolSearch`."""
    offered_to: tuple[AgentKind, ...] = WORKING_AGENTS
    """The kinds of agent that get it. A fork gets what its parent has."""
    kept_despite: tuple[Literal["--tools", "definition"], ...] = ()
    """Otherwise an agent loses the tool if `--tools`, or its agent definition, leaves it out."""


AnyTool = Tool[Any]


def touches_nothing(_arguments: object, _workspace: Workspace) -> Sequence[Access]:
    """The `access` of a tool that uses neither files nor commands."""
    return ()
