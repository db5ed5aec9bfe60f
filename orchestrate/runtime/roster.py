"""Who is in a run, and what each is doing."""

from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from orchestrate.errors import OrchestrateError
from orchestrate.text import check_agent_name

Kind = Literal["main", "lead", "teammate"]
State = Literal["working", "waiting", "idle", "stopped", "dead"]

LEAD = "lead"
MAIN = "main"
RUNTIME = "runtime"
"""The inbox of the process that drives the run, and the sender of its mail."""
MERGE_QUEUE = "merge-queue"
RESERVED_NAMES = (LEAD, MAIN, RUNTIME, MERGE_QUEUE, "user")


class Member(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    kind: Kind
    pooled: bool = False
    """Takes any task, and starts each with a fresh context."""
    slot: int = 0
    state: State = "idle"
    pid: int | None = None
    worktree: str | None = None
    task: str | None = None

    @property
    def is_gone(self) -> bool:
        return self.state in ("stopped", "dead")


class Roster(msgspec.Struct, frozen=True):
    members: dict[str, Member] = {}


def join(roster: Roster, member: Member) -> Roster:
    """Add a member, with the lowest slot that no living one has. Slot 0 is the merge queue's."""
    if check_agent_name(member.name).lower() in map(str.lower, roster.members):
        raise OrchestrateError(f"There is already an agent named {member.name!r}. Choose another name.")
    taken = {other.slot for other in roster.members.values() if not other.is_gone}
    slot = next(number for number in range(1, len(taken) + 2) if number not in taken)
    return Roster({**roster.members, member.name: replace(member, slot=slot)})


def amend(roster: Roster, name: str, **facts: Any) -> Roster:
    return Roster({**roster.members, name: replace(roster.members[name], **facts)})
