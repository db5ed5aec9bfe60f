"""What the store holds about work that is on another machine."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from orchestrate.text import listing, safe_name

CommitId = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{40,64}$")]


class Conflict(msgspec.Struct, frozen=True):
    """What came of catching up with the tip."""

    work: CommitId
    """The agent's changes as they were. It is the snapshot's second parent, so it travels along."""
    paths: tuple[str, ...]
    occasion: str | None


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    """An agent's worktree, as it was last pushed."""

    base: CommitId | None = None
    """None if it has no worktree."""
    commit: CommitId | None = None
    """Its changes to the base, if there are any."""
    conflicted: tuple[str, ...] = ()
    conflict: Conflict | None = None
    left_behind: tuple[str, ...] = ()
    """Changed files that may not be pushed."""
    ignored: tuple[str, ...] = ()
    """Files that a child on a worker wrote, and that git ignores."""
    is_safe: bool = False
    """The changes are on a branch too."""
    answered: int = 0
    """It holds the effects of this many of the agent's tool calls."""
    machine: str | None = None
    """Where the worktree itself is. A copy anywhere else is out of date."""
    worker: str | None = None
    directory: str | None = None
    earlier_directories: tuple[str, ...] = ()
    """Those that the present conversation knows the worktree by."""
    moves: int = 0
    """From machine to machine, in the present conversation."""
    branch: str | None = None
    superseded: tuple[str, ...] = ()
    """Branches for the next push to delete. That is safe only now that the store names their successor."""

    @property
    def location(self) -> str:
        return f"{self.directory} on the worker {self.worker}" if self.worker else self.directory or ""


class Departure(msgspec.Struct, frozen=True):
    """A worker's word on an agent's stay. If the stay is over and there is none, the worker was lost."""

    worker: str | None = None
    has_ended: bool = False
    wants_other_worker: bool = False
    crash: str | None = None


class Handed(msgspec.Struct, frozen=True):
    task: str
    commit: CommitId


class HandedIn(msgspec.Struct, frozen=True):
    """Unlanded work from workers, which the driver has yet to put on branches of the user's."""

    waiting: tuple[Handed, ...] = ()


def left_behind_by(name: str, paths: Sequence[str], where: str) -> str:
    return (
        f"No branch or merge carries these files of {name}, which are huge, look like keys or are ignored by git: "
        f"{listing(paths, 20)}. They are in {where}"
    )


def snapshot_branch(agent: str, commit: str) -> str:
    return f"snapshots/{safe_name(agent)}-{commit[:12]}"
