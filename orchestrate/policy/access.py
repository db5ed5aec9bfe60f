"""What a tool call would do: read or write a path, run a command, reach a host. The permission gate checks these."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrate.policy.domains import Endpoint


@dataclass(frozen=True)
class ReadsPath:
    path: Path
    """With links resolved."""
    written: Path | None = None
    """Absolute, with links as they were given."""


@dataclass(frozen=True)
class WritesPath:
    path: Path
    written: Path | None = None


@dataclass(frozen=True)
class RunsCommand:
    command: str
    cwd: Path
    leaves_sandbox: bool = False
    """It would run outside, although no setting excludes it."""


@dataclass(frozen=True)
class StartsAgent:
    definition: str


@dataclass(frozen=True)
class UsesSkill:
    names: tuple[str, ...]
    """All that it answers to, its full one first."""


@dataclass(frozen=True)
class ReachesDomain:
    endpoint: Endpoint
    url: str


@dataclass(frozen=True)
class HasEffects:
    """Changes something, in a way that only plan mode objects to."""


Access = ReadsPath | WritesPath | RunsCommand | StartsAgent | UsesSkill | ReachesDomain | HasEffects


@dataclass(frozen=True)
class Attempt:
    """One tool call."""

    tool: str
    accesses: Sequence[Access] = ()
    input: Mapping[str, object] = field(default_factory=dict)
    id: str = ""
    preview: Callable[[], str] | None = field(default=None, compare=False)
    """What the call would change, for whoever is asked about it. It blocks."""
