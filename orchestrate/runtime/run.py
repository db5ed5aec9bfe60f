"""What one process needs to take part in a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrate.events import Event, Warned
from orchestrate.models.catalogue import Catalogue
from orchestrate.models.provider import Provider
from orchestrate.models.retry import Throttle
from orchestrate.policy.gate import Rules
from orchestrate.runtime.home import Home
from orchestrate.runtime.options import Options
from orchestrate.runtime.run_store import RunRecord, RunStore
from orchestrate.text import well_formed
from orchestrate.worktrees.repository import Repository
from orchestrate.worktrees.worktree import Worktree


@dataclass
class Run:
    home: Home
    store: RunStore
    record: RunRecord
    """As it was at the start. Read the store for what changes."""
    environment: Mapping[str, str]
    catalogue: Catalogue
    provider: Provider | None = None
    """None until the run is known to need a model."""
    throttle: Throttle = field(default_factory=Throttle)
    private_repository: Repository | None = None

    @property
    def options(self) -> Options:
        return self.record.options

    @property
    def directory(self) -> Path:
        return Path(self.record.directory)

    @property
    def repository(self) -> Repository:
        assert self.private_repository, "only a run with a branch has worktrees"
        return self.private_repository

    @property
    def rules(self) -> Rules:
        options = self.options
        mode = options.permission_mode or ("acceptEdits" if self.record.kind == "run" else "default")
        return Rules(mode, options.allow, options.deny, tuple(filter(None, (options.verify, options.setup))))

    def worktree(self, name: str) -> Worktree:
        return Worktree(self.repository, self.store.worktrees / name)

    async def emit(self, event: Event) -> None:
        await self.store.events.append(event)

    async def warn(self, text: str) -> None:
        await self.emit(Warned(well_formed(text)))
