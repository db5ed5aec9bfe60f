"""A hook as it is stored with a run, and the limits that settings put on HTTP hooks."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from orchestrate.errors import UsageError
from orchestrate.policy.domains import url_fits
from orchestrate.policy.hooks.events import HookEvent


class _Handler(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="type"):
    pass


class Command(_Handler, frozen=True, tag="command"):
    command: str
    args: tuple[str, ...] | None = None
    """If given, `command` is a program and no shell reads either."""
    variables: tuple[tuple[str, str], ...] = ()
    """For its environment: the folders of its skill and its plugin."""

    def describe(self) -> str:
        return f"runs {self.command if self.args is None else shlex.join([self.command, *self.args])}"


class Http(_Handler, frozen=True, tag="http"):
    url: str
    headers: tuple[tuple[str, str], ...] = ()
    variables: tuple[str, ...] = ()
    """The environment variables that the headers may hold."""

    def describe(self) -> str:
        headers = "".join(f", with the header {name}: {value}" for name, value in self.headers)
        variables = f", filling in {', '.join(f'${name}' for name in self.variables)}" if self.variables else ""
        return f"posts to {self.url}{headers}{variables}"


class Prompt(_Handler, frozen=True, tag="prompt"):
    prompt: str
    model: str | None = None
    investigates: bool = False
    """An `agent` handler: the model may read and search files before it answers."""

    def describe(self) -> str:
        who = "an agent" if self.investigates else "a model"
        return f"asks {who}{f' ({self.model})' if self.model else ''}: {self.prompt}"


class McpTool(_Handler, frozen=True, tag="mcp_tool"):
    server: str
    tool: str
    input: str = "{}"
    """As JSON, so that the handler can be hashed."""

    def describe(self) -> str:
        return f"calls {self.tool} of the MCP server {self.server} with {self.input}"


class Function(_Handler, frozen=True, tag="function"):
    """A Python callable. Only the process that was given it has it."""

    name: str
    position: int

    def describe(self) -> str:
        return f"calls {self.name}()"


Handler = Command | Http | Prompt | McpTool | Function


class Hook(msgspec.Struct, frozen=True, omit_defaults=True):
    event: HookEvent
    matcher: str
    """Empty if it matches everything."""
    handler: Handler
    source: str
    """The file that it came from."""
    timeout: float = 600
    condition: str | None = None
    """`if`: a permission rule that the call must match."""
    in_background: bool = False
    fails_closed: bool = False
    """Whether a crash or a timeout counts as a refusal."""
    status_message: str = ""
    agent: str | None = None
    """The agent definition that it came from, and to whose agents it is confined. Or `/name`, for a skill's."""

    def describe(self) -> str:
        """When it runs and what it does, on one line. Nothing is cut, since the user decides by it whom to trust."""
        when = self.event + (f" ({self.matcher})" if self.matcher else "")
        when += f" if {self.condition}" if self.condition else ""
        when += ", in the background," if self.in_background else ""
        line = f"{when} {self.handler.describe()}"
        return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in line)


def with_variables(hooks: Iterable[Hook], variables: Mapping[str, str]) -> tuple[Hook, ...]:
    return tuple(
        replace(hook, handler=replace(hook.handler, variables=tuple(variables.items())))
        if isinstance(hook.handler, Command)
        else hook
        for hook in hooks
    )


@dataclass(frozen=True)
class HttpLimits:
    """`allowedHttpHookUrls` and `httpHookAllowedEnvVars`. None is no limit."""

    urls: Collection[str] | None
    variables: Collection[str] | None
    source: str

    def applied_to(self, hooks: Iterable[Hook], warnings: list[str]) -> Iterator[Hook]:
        """Raises `UsageError` if that would leave out a hook that has to pass."""
        for hook in hooks:
            if not isinstance(http := hook.handler, Http):
                yield hook
            elif self.urls is not None and not any(url_fits(http.url, pattern) for pattern in self.urls):
                problem = f"allowedHttpHookUrls in {self.source} does not allow the {hook.event} hook in {hook.source}"
                if hook.fails_closed:
                    raise UsageError(f"{problem}, which has to pass. List its address, or remove the hook.")
                warnings.append(f"{problem}, so it does not run.")
            else:
                names = tuple(name for name in http.variables if self.variables is None or name in self.variables)
                yield replace(hook, handler=replace(http, variables=names))
