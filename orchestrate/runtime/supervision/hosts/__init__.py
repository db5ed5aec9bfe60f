"""Where actors run. They meet only through the store, so the same actor code runs on every host."""

from typing import Protocol

from orchestrate.config.options import Options
from orchestrate.runs.roster import Member, Roster
from orchestrate.runs.run import Run
from orchestrate.runtime.supervision.hosts.process import ProcessHost
from orchestrate.runtime.supervision.hosts.task import TaskHost
from orchestrate.runtime.supervision.hosts.tmux import TmuxHost

__all__ = ["Host", "TaskHost", "goes_remote", "host_for", "remote_host"]


class Host(Protocol):
    async def run(self, name: str) -> str:
        """Run a member of the roster until it ends, and return any last output of its process. Cancelling kills it.

        However this ends, the member's commands and git calls have ended too. A process that hangs is killed.
        """


def host_for(run: Run) -> Host:
    """For the agents that stay on this machine."""
    match run.options.backend:
        case "task" | "remote":
            return TaskHost(run)
        case "process":
            return ProcessHost(run)
        case "tmux":
            return TmuxHost(run)


def remote_host(run: Run) -> Host | None:
    if not run.remote:
        return None
    from orchestrate.runtime.supervision.hosts.remote import RemoteHost  # It needs the extra `postgres`.

    return RemoteHost(run)


def goes_remote(member: Member, roster: Roster, options: Options) -> bool:
    """What a remote agent spawns is remote too, so that nothing of its choosing runs on the driver's machine."""

    def is_sent(each: Member) -> bool:
        works_apart = not (each.is_leader or each.is_guest or each.foreground) and (each.can_edit or not each.is_child)
        return each.wants_remote or (options.backend == "remote" and works_apart)

    return any(map(is_sent, roster.lineage(member.name)))
