"""Who is in a run and what each is doing, and the pure functions that change that."""

from collections.abc import Iterator
from itertools import count
from typing import Annotated, Literal, TypedDict, Unpack

import msgspec
from msgspec.structs import replace

from orchestrate.errors import OrchestrateError
from orchestrate.tasks.task import ANY_GUEST, Task
from orchestrate.text import AGENT_NAME, check_agent_name

Kind = Literal["main", "lead", "coordinator", "teammate", "subagent", "fork", "reviewer"]
State = Literal["working", "waiting", "idle", "stopped", "dead"]
Phase = Literal["wanted", "present", "leaving", "pausing"]
AgentName = Annotated[str, msgspec.Meta(pattern=AGENT_NAME.pattern)]
"""Checked as it is read, since it names folders, and another machine may have stored it."""


class OpenQuestion(msgspec.Struct, frozen=True):
    """Mail whose sender is waiting for an answer."""

    mail_id: str
    recipients: tuple[str, ...]
    plan_for: str | None = None
    """If it asks for the approval of a plan: for which piece of work."""


class Member(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: AgentName
    kind: Kind
    parent: str | None = None
    origin: str | None = None
    """The tool call that spawned it. Replaying that call spawns nothing."""
    role: str | None = None
    """The name of its agent definition."""
    can_edit: bool = True
    pooled: bool = False
    """Takes any task, and starts each with a fresh context."""
    is_guest: bool = False
    """An MCP client does its work, and chooses its tasks."""
    foreground: bool = False
    """Its parent is blocked until it ends."""
    wants_remote: bool = False
    """It runs on a worker, whatever the backend."""
    slot: int = 0

    state: State = "waiting"
    phase: Phase = "wanted"
    """An actor that ends before `leaving` has died. One that is `pausing` keeps its work for a later execution."""
    due: bool = False
    """It has something to take up: mail that came as it was ending, or work that the run's end interrupted."""
    pid: int | None = None
    host: str | None = None
    """The worker that it last ran on. `pid` and `worktree` are then that machine's."""
    worktree: str | None = None
    task: str | None = None
    question: OpenQuestion | None = None

    @property
    def is_gone(self) -> bool:
        return self.state in ("stopped", "dead")

    @property
    def has_left(self) -> bool:
        """One that has only paused, or that the run's end stopped, is due to come back in a later execution."""
        return self.is_gone and not self.due

    @property
    def is_leader(self) -> bool:
        return self.kind in ("main", "lead", "coordinator")

    @property
    def is_supervised(self) -> bool:
        """The driver itself runs the leader and the reviewers."""
        return not self.is_leader and self.kind != "reviewer"

    @property
    def is_child(self) -> bool:
        return self.kind in ("subagent", "fork")

    @property
    def worktree_name(self) -> str:
        """A teammate that had to leave a worktree behind has numbered the next."""
        folder = (self.worktree or "").rpartition("/")[2]
        return folder if folder.startswith(f"{self.name}+") else self.name

    def may_take(self, task: Task) -> bool:
        """A teammate claims only what is meant for it and what its tools can do."""
        if task.assignee:
            return task.assignee == self.name or (self.is_guest and task.assignee == ANY_GUEST)
        if self.is_guest:
            return not task.agent
        if self.pooled:
            return True
        if self.role is None:  # The owner that a plan names does its own tasks only.
            return False
        return task.agent.lower() == self.role.lower() if task.agent else self.can_edit


class Roster(msgspec.Struct, frozen=True):
    members: dict[AgentName, Member] = {}
    version: int = 0

    def find(self, name: str) -> Member | None:
        wanted = name.removeprefix("@").lower()
        return next((member for member in self.members.values() if member.name.lower() == wanted), None)

    def living(self, kind: Kind) -> list[Member]:
        return [member for member in self.members.values() if member.kind == kind and not member.is_gone]

    def lineage(self, name: str) -> Iterator[Member]:
        """A member and then its ancestors, as far as the first that is no subagent or fork."""
        member = self.members[name]
        yield member
        if member.is_child and member.parent:
            yield from self.lineage(member.parent)

    def running_children(self, name: str) -> list[Member]:
        return [each for each in self.members.values() if each.parent == name and each.is_child and not each.is_gone]

    def unused_name(self, stem: str) -> str:
        taken = {name.lower() for name in self.members}
        return next(name for number in count(1) if (name := f"{stem}-{number}").lower() not in taken)


def join(roster: Roster, member: Member) -> Roster:
    if roster.find(check_agent_name(member.name)):
        raise OrchestrateError(f"There is already an agent named {member.name!r}. Choose another name.")
    return _with(roster, replace(member, slot=_free_slot(roster)))


class MemberUpdate(TypedDict, total=False):
    """The fields of `Member` that change after it has joined."""

    kind: Kind
    foreground: bool
    state: State
    phase: Phase
    due: bool
    pid: int | None
    host: str | None
    worktree: str | None
    task: str | None
    question: OpenQuestion | None


def amend(roster: Roster, name: str, **facts: Unpack[MemberUpdate]) -> Roster:
    return _with(roster, replace(roster.members[name], **facts))


def wake(roster: Roster, name: str, *, foreground: bool = False) -> Roster:
    """Have a member started again or, if it is still there, make sure that it does not end without a last look."""
    member = roster.members[name]
    if not member.is_gone:
        return _with(roster, replace(member, due=True))
    revived = replace(
        member, state="waiting", phase="wanted", due=False, foreground=foreground, slot=_free_slot(roster)
    )
    return _with(roster, revived)


def depart(roster: Roster, name: str, state: State, *, may_return: bool) -> Roster:
    """One step with `wake`, so that mail which arrives just as its recipient ends is never stranded."""
    is_due = roster.members[name].due
    roster = amend(roster, name, state=state, due=False, task=None, foreground=False, question=None)
    return wake(roster, name) if may_return and is_due else roster


def _with(roster: Roster, member: Member) -> Roster:
    if roster.members.get(member.name) == member:
        return roster
    return Roster({**roster.members, member.name: member}, roster.version + 1)


def _free_slot(roster: Roster) -> int:
    """The lowest that no living member has. Slot 0 is the merge queue's."""
    taken = {member.slot for member in roster.members.values() if not member.is_gone}
    return next(number for number in count(1) if number not in taken)
