"""A stored run, with the configuration under which this process sees it. It starts nothing, and holds nothing open."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self, Unpack

from orchestrate.config.home import user_home
from orchestrate.config.model_choice import check_definition, with_allowed_model
from orchestrate.config.options import Options
from orchestrate.config.policy import Policy
from orchestrate.config.settings_file import catalogue_for
from orchestrate.config.validation import find_definition
from orchestrate.extensions.definitions import Definition
from orchestrate.models.catalogue import Catalogue
from orchestrate.models.endpoints import without_credentials
from orchestrate.policy.agent_paths import AgentPaths
from orchestrate.policy.modes import Mode
from orchestrate.runs.record import RecordUpdate, RunRecord, usual_mode
from orchestrate.runs.store import RunStore


@dataclass
class Run:
    """On the user's own machine. `worker/run.py` has the other implementation."""

    store: RunStore
    record: RunRecord
    """As this process last read or wrote it."""
    environment: Mapping[str, str]
    catalogue: Catalogue
    definitions: Mapping[str, Definition]
    policy: Policy

    @classmethod
    async def load(cls, store: RunStore, environment: Mapping[str, str]) -> Self:
        record, definitions = await store.record.read(), await store.definitions.read()
        catalogue = catalogue_for(store.home_path, record.options, environment)
        return cls(store, record, environment, catalogue, definitions.by_name, await store.policy.read())

    @property
    def options(self) -> Options:
        return self.record.options

    @property
    def directory(self) -> Path:
        return Path(self.record.directory)

    @property
    def worker(self) -> str | None:
        """The name of the worker that this process is."""
        return None

    @property
    def has_users_files(self) -> bool:
        """Whether `directory` is the user's own, and the run's folder is one that they can open."""
        return True

    async def hand_over(self, reason: str) -> None:
        """For a fault of this machine. If another can take the run's agents, this never returns."""

    def keep_folder(self) -> None:
        """For when a worktree holds files that are nowhere else."""

    def locate(self, path: Path) -> str:
        """In words that tell the user where to look."""
        return str(path)

    @property
    def environment_without_keys(self) -> dict[str, str]:
        return without_credentials(self.environment, self.options.providers.values())

    @property
    def mode(self) -> Mode:
        return self.options.permission_mode or self.usual_mode

    @property
    def usual_mode(self) -> Mode:
        return self.policy.capped(usual_mode(self.record.kind))

    @property
    def can_ask(self) -> bool:
        return self.record.can_ask or self.options.wait_for_approval

    @property
    def own_commands(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.options.verify, self.options.setup)))

    @property
    def lets_run_commands(self) -> bool:
        is_denied = any(rule.behaviour == "deny" and rule.matches_whole("Bash") for rule in self.policy.rules)
        return self.policy.lets_run_commands or (self.mode == "bypassPermissions" and not is_denied)

    def agent_paths(self, agent: str, root: Path, worktree: Path | None = None) -> AgentPaths:
        return AgentPaths(
            root=root,
            state=self.store.home_path,
            scratch=self.store.scratch / agent,
            outputs=self.store.outputs,
            home=user_home(self.environment),
            project=Path(self.policy.project),
            worktree=worktree,
            # Our own git commands run them, from the checkout. Only a job or a chat changes the files there.
            hook_scripts=frozenset(map(Path, self.policy.driver_scripts if self.record.kind != "run" else ())),
        )

    def definition(self, name: str) -> Definition:
        role = find_definition(self.definitions, name)
        check_definition(role, self.options, self.catalogue, is_trusted=self.policy.is_trusted)
        return with_allowed_model(role, self.catalogue)

    async def amend(self, **facts: Unpack[RecordUpdate]) -> None:
        self.record = await self.store.amend_record(**facts)
