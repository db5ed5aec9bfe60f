"""A gate, and the submission that it judges."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from orchestrate.config.policy import Policy
from orchestrate.errors import OrchestrateError
from orchestrate.policy.gate import Gate as PermissionGate
from orchestrate.runtime.hooks.agent import AgentHooks
from orchestrate.tasks.task import Task


class Changes(Protocol):
    """What an agent has changed: in a worktree that it still has, or as work that was saved when it ended."""

    @property
    def root(self) -> Path:
        """The worktree in which rules see the paths."""

    async def exist(self) -> bool:
        """Unlike the rest, this does not fix the content."""

    async def commit(self) -> str | None:
        """None if nothing has changed. The first call fixes the content."""

    async def paths(self) -> Sequence[str]: ...

    async def screen(self) -> Sequence[str]:
        """What `worktrees/screening.py` finds in them."""


@dataclass(frozen=True)
class Submission:
    changes: Changes
    submitter: str
    """A teammate submits its own work, and a lead or a coordinator that of its subagent."""
    permissions: PermissionGate
    hooks: AgentHooks
    policy: Policy
    task: Task | None = None
    """The one that the submitter holds."""
    is_declared_done: bool = False
    approved: Collection[Path] = ()
    """What file tools wrote, with the permission that they needed."""


@dataclass(frozen=True)
class Gate:
    findings: Callable[[Submission], Awaitable[Sequence[str]]]
    """Why the submission may not land, in words for its author. It passes if there are none."""
    needs: tuple["Gate", ...] = ()
    """It is skipped unless these earlier gates passed."""


class TaskFailedError(OrchestrateError):
    """No further attempt would help."""
