"""What a worktree stores about itself, so that any change of its files can be finished after a crash."""

from typing import TypedDict

import msgspec

from orchestrate.worktrees.workdir.leftovers import Leftovers


class Move(msgspec.Struct, frozen=True):
    """A change of the files, written down before it starts so that it can be finished after a crash."""

    base: str
    files: str
    """A commit or a tree."""
    work: str | None = None
    """The agent's changes as they were, if they are being carried over. Otherwise all that is there goes."""
    conflicts: tuple[str, ...] = ()
    occasion: str | None = None


class Memory(msgspec.Struct, frozen=True):
    """What git does not know about a worktree. It is kept beside the worktree's index."""

    base: str = ""
    """The commit that the agent's changes are changes to, wherever the agent has moved HEAD."""
    conflicted: frozenset[str] = frozenset()
    leftovers: Leftovers = Leftovers()
    installed_for: str | None = None
    """The fingerprint of the dependency files with which set-up last succeeded."""
    installation_lasts: bool = True
    """False if set-up relied on more than its leftovers, so that it has to run again once the files move."""
    moving: Move | None = None
    last_move: Move | None = None
    installing: tuple[str, frozenset[str]] | None = None
    """While set-up runs: the tree and the ignored files that were there before it."""


class MemoryUpdate(TypedDict, total=False):
    base: str
    conflicted: frozenset[str]
    leftovers: Leftovers
    installed_for: str | None
    installation_lasts: bool
    moving: Move | None
    last_move: Move | None
    installing: tuple[str, frozenset[str]] | None
