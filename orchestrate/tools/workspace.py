"""Where an agent's tools act, and what they remember between calls."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class SeenFile:
    """A file as the model last read or wrote it."""

    digest: str
    shown_by: str | None = None
    """The `Read` call that showed it, if one did."""
    lines: tuple[int, int] | None = None
    """That call's offset and limit."""


@dataclass
class Workspace:
    root: Path
    cwd: Path
    """Relative paths start here. `cd` in a command moves it, within `root`."""
    environment: Mapping[str, str]
    """The whole environment of this agent's commands."""
    outputs: Path
    """Where output that is too long for the conversation is kept."""
    seen: dict[Path, SeenFile] = field(default_factory=dict)

    def resolve(self, path: str) -> Path:
        """The real location of a path that a model wrote. Tools act on this, and the gate judges this."""
        return (self.cwd / Path(path).expanduser()).resolve()

    def display(self, path: Path) -> str:
        return str(path.relative_to(self.cwd) if path.is_relative_to(self.cwd) else path)

    def start_afresh(self) -> None:
        self.cwd = self.root
        self.seen.clear()
