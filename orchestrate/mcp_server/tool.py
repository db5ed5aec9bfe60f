"""What a tool of the server is. Its function's name and docstring are what the client's model reads."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

from msgspec import Meta

from orchestrate.mcp_server.session import ClientSession
from orchestrate.tools.contract import Arguments

# Many clients give up on a call after a minute.
OutageRetry = Annotated[float, Meta(ge=0, le=3600, description="How many seconds to wait at most")]
USUAL_PATIENCE = 45.0
Words = Annotated[str, Meta(pattern=r"\S", max_length=60_000)]


class InRun(Arguments, kw_only=True):
    run_id: Annotated[
        str | None, Meta(description="By default the run that you last started or joined, or else the latest")
    ] = None


class WaitArguments(InRun, kw_only=True):
    timeout_seconds: OutageRetry = USUAL_PATIENCE


@dataclass(frozen=True)
class ServerTool:
    function: Callable[[ClientSession, Any], Awaitable[object]]
    read_only: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def description(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split())

    @property
    def arguments(self) -> type:
        arguments: type = list(get_type_hints(self.function).values())[1]
        return arguments
