"""What an agent was spawned to do and what has come of it. With its transcript, this is all a host needs."""

from typing import Literal, TypedDict

import msgspec

from orchestrate.config.names import LEAD
from orchestrate.models.catalogue import Effort
from orchestrate.models.messages import Usage
from orchestrate.policy.modes import Mode


class Site(msgspec.Struct, frozen=True):
    """Where an agent works."""

    directory: str
    worktree: str | None = None
    """The name of the worktree that holds the directory; None in the user's own files."""
    aliases: tuple[str, ...] = ()
    """The directories that this one is a copy of."""

    @property
    def is_view(self) -> bool:
        """A lead's or coordinator's read-only view of the run's branch. Changes reach it only by the merge queue."""
        return self.worktree == LEAD


class Work(msgspec.Struct, frozen=True, kw_only=True):
    """Changes that an agent made in its own worktree, and that have not been merged."""

    base: str
    commit: str
    files: tuple[str, ...]
    problems: tuple[str, ...] = ()
    """Why the merge queue would not take it."""
    branch: str | None = None


class Report(msgspec.Struct, frozen=True, kw_only=True):
    status: Literal["completed", "failed", "killed"]
    text: str = ""
    error: str | None = None
    denials: tuple[str, ...] = ()
    calls: int = 0
    usage: Usage = Usage()
    cost_usd: float | None = 0.0


class Declaration(msgspec.Struct, frozen=True):
    """A teammate's own word on its task."""

    attempt: str
    status: str
    reason: str


class Assignment(msgspec.Struct, frozen=True, kw_only=True):
    prompt: str = ""
    description: str = ""
    model: str | None = None
    effort: Effort | None = None
    mode: Mode | None = None
    """Its parent's, which its own may not exceed."""
    tools: tuple[str, ...] | None = None
    """For a fork, its parent's."""
    seen: dict[str, str] = {}
    """For a fork, the digests of the files that its parent had read."""
    skills: tuple[str, ...] = ()
    """Those whose rules and hooks held for its parent."""
    own_skill: str | None = None
    """The one that it carries out."""
    site: Site | None = None
    """Its parent's."""
    isolation: Literal["none", "on_write", "at_once"] = "none"
    merges_itself: bool = False

    lives: int = 1
    """Mail revives a finished child. Each life ends with one report."""
    reports: tuple[Report, ...] = ()
    announced: int = 0
    """For how many lives the work has been put away and the parent told."""
    work: Work | None = None
    earlier_branches: tuple[str, ...] = ()
    """For the main agent: the unmerged work of worktrees before its latest."""
    ignored: tuple[str, ...] = ()
    """Files that it wrote in its worktree and that git ignores."""
    ignored_kept_in: str | None = None
    left_behind: tuple[str, ...] = ()
    """Files that it wrote and that may not or cannot go by the run's remote."""
    left_behind_in: str = ""
    must_plan: bool = False
    """By its own choice or its parent's, as opposed to the user's."""
    plan_approved_for: str | None = None
    """The piece of work."""
    declared: Declaration | None = None
    session: str | None = None
    """An outside agent's own id for the present conversation."""
    session_usd: float = 0.0
    """What it last said that this has cost."""

    @property
    def has_reported(self) -> bool:
        return len(self.reports) >= self.lives


class AssignmentUpdate(TypedDict, total=False):
    """The fields of `Assignment` that change after the agent has been spawned."""

    isolation: Literal["none", "on_write", "at_once"]
    merges_itself: bool
    lives: int
    reports: tuple[Report, ...]
    announced: int
    work: Work | None
    earlier_branches: tuple[str, ...]
    ignored: tuple[str, ...]
    ignored_kept_in: str | None
    left_behind: tuple[str, ...]
    left_behind_in: str
    must_plan: bool
    plan_approved_for: str | None
    declared: Declaration | None
    session: str | None
    session_usd: float
