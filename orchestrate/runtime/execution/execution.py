"""One process's part in one execution of a run: the time from a start or a `resume` until the run stops."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from orchestrate.policy.hooks.handlers import HookFunction
from orchestrate.runs.approvals import AskUser
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runtime.execution.mcp_servers import McpServers, using_servers
from orchestrate.runtime.execution.models import Models, connected
from orchestrate.store.semaphore import Semaphore
from orchestrate.tools.contract import AnyTool


@dataclass(frozen=True)
class Caller:
    """What the program that started the run brings. Only the process that drives the run has any of it."""

    ask: AskUser | None = None
    answers_only_yes_or_no: bool = False
    tools: Sequence[AnyTool] = ()
    hook_functions: Sequence[HookFunction] = ()
    """The policy's hooks name them by their position."""


@dataclass(frozen=True)
class Execution:
    """All that an actor is made from. It exists only inside `executing`, so none of it is ever missing."""

    run: Run
    repository: RunRepository
    caller: Caller
    models: Models
    servers: McpServers
    places: Semaphore
    """An agent holds one while it works. There are `-j` of them."""


@asynccontextmanager
async def executing(
    run: Run, repository: RunRepository, caller: Caller, models: Iterable[str] = (), *, has_main_agent: bool = False
) -> AsyncIterator[Execution]:
    """Connects to the providers of `models`, and makes sure of each. No server or connection outlives the block."""
    async with using_servers(run, has_main_agent=has_main_agent) as servers, connected(run, models) as connections:
        yield Execution(run, repository, caller, connections, servers, run.store.places)
