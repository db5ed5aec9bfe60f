"""Where actors run. They meet only through the store, so the same actor code runs on every host."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Protocol

from orchestrate.config.options import Options
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.roster import Member, Roster
from orchestrate.runs.run import Run
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.supervision.hosts.process import ProcessHost, warm_process_for
from orchestrate.runtime.supervision.hosts.task import TaskHost
from orchestrate.runtime.supervision.hosts.tmux import TmuxHost

__all__ = ["Host", "TaskHost", "goes_remote", "remote_host", "start_backend"]


class Host(Protocol):
    async def run(self, name: str) -> str:
        """Run a member of the roster until it ends, and return any last output of its process. Cancelling kills it.

        However this ends, the member's commands and git calls have ended too. A process that hangs is killed.
        """


@asynccontextmanager
async def start_backend(run: Run) -> AsyncIterator[Callable[[Execution], Host]]:
    """Yields what makes the host of the agents that stay on this machine. Enter it early, so that it can warm up."""
    match run.options.backend:
        case "task" | "remote":
            yield TaskHost
        case "tmux":
            yield lambda _: TmuxHost(run)
        case "process":
            async with warm_process_for(run) as source:
                yield lambda _: ProcessHost(run, source)


def remote_host(run: Run, repository: RunRepository) -> Host | None:
    if not repository.is_shared:
        return None
    from orchestrate.runtime.supervision.hosts.remote import RemoteHost  # It needs the extra `postgres`.

    return RemoteHost(run, repository)


def goes_remote(member: Member, roster: Roster, options: Options) -> bool:
    """What a remote agent spawns is remote too, so that nothing of its choosing runs on the driver's machine."""

    def is_sent(each: Member) -> bool:
        works_apart = not (each.is_leader or each.is_guest or each.foreground) and (each.can_edit or not each.is_child)
        return each.wants_remote or (options.backend == "remote" and works_apart)

    return any(map(is_sent, roster.lineage(member.name)))
