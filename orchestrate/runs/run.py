"""What one process needs to take part in a run."""

import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import trio

from orchestrate.config.home import user_home
from orchestrate.config.model_choice import check_definition, with_allowed_model
from orchestrate.config.names import LEAD, MERGE_QUEUE
from orchestrate.config.options import Options
from orchestrate.config.policy import Policy
from orchestrate.config.settings_file import catalogue_for
from orchestrate.config.validation import find_definition
from orchestrate.errors import UsageError
from orchestrate.events import Event, Warned
from orchestrate.extensions.definitions import Definition
from orchestrate.models.catalogue import Catalogue
from orchestrate.models.providers.switchboard import Switchboard
from orchestrate.policy.hooks.handlers import HookFunction
from orchestrate.policy.modes import Mode
from orchestrate.policy.territory import Territory
from orchestrate.processes.warm import WarmProcess
from orchestrate.runs.home import Home
from orchestrate.runs.machine import KEEP_FILE, Loan
from orchestrate.runs.record import RunRecord, usual_mode
from orchestrate.runs.store import RunStore
from orchestrate.store.files import remove_tree, write_atomically
from orchestrate.store.semaphore import FileSemaphore, Semaphore
from orchestrate.text import listing, well_formed
from orchestrate.tools.contract import AnyTool
from orchestrate.tools.mcp.pool import Pool
from orchestrate.worktrees.checkout import Checkout, NoHistoryError
from orchestrate.worktrees.git import check_git_version
from orchestrate.worktrees.remote.remote import Remote
from orchestrate.worktrees.repository import Repository
from orchestrate.worktrees.uncommitted import Snapshot, UsersFiles
from orchestrate.worktrees.worktree import Worktree

Expand = Callable[[str], Awaitable[str]]
"""From what follows a command's name to the text for the model. Raises `OrchestrateError`."""


@dataclass
class Run:
    home: Home
    store: RunStore
    record: RunRecord
    """As this process last read or wrote it."""
    environment: Mapping[str, str]
    catalogue: Catalogue
    definitions: Mapping[str, Definition]
    policy: Policy
    own_tools: Sequence[AnyTool] = ()
    """Added through the Python API."""
    hook_functions: Sequence[HookFunction] = ()
    """So are these. The policy's hooks name them by their position."""
    switchboard: Switchboard | None = None
    """None until the run is known to need a model."""
    warm_process: WarmProcess | None = None
    """It forks the hosts of the process backend. Only the driver has one."""
    hears_only_yes_or_no: bool = False
    """Whoever answers can allow or deny, and no more."""
    slash_commands: dict[str, Expand] = field(default_factory=dict)
    """Those that are no skills, by name in lower case. See `slash.offer`."""
    mcp: Pool | None = None
    """None unless this process is at work on the run."""
    cache_turns: dict[Path, FileSemaphore] = field(default_factory=dict)
    """See `cache_warming`."""
    loan: Loan | None = None
    """None unless this process is a worker."""
    seat: Semaphore | None = None
    """On a worker, one agent's way to the places of both the run and the worker."""
    remote: Remote | None = None
    """That of `--remote`."""
    tip_branch: str = field(default_factory=lambda: f"tip/{secrets.token_hex(4)}")
    """On the remote. Each execution has its own, so a driver that has been replaced cannot move its successor's."""
    _repository: Repository | None = None
    _warned: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if self.options.remote and not self.remote:
            self.remote = Remote(self.options.remote, self.store.id, self.store.patience)

    @classmethod
    async def attach(
        cls,
        store: RunStore,
        environment: Mapping[str, str],
        own_tools: Sequence[AnyTool] = (),
        hook_functions: Sequence[HookFunction] = (),
    ) -> Self:
        home = Home(store.home_path)
        record = await store.record.read()
        catalogue = catalogue_for(home.path, record.options, environment)
        definitions = (await store.definitions.read()).by_name
        run = cls(
            home,
            store,
            record,
            environment,
            catalogue,
            definitions,
            await store.policy.read(),
            own_tools,
            hook_functions,
        )
        if run.record.has_repository and store.repository.exists():
            await run.open_repository()
        return run

    @property
    def options(self) -> Options:
        return self.loan.options if self.loan else self.record.options

    @property
    def directory(self) -> Path:
        return self.loan.directory if self.loan else Path(self.record.directory)

    @property
    def places(self) -> Semaphore:
        return self.seat or self.store.places

    @property
    def repository(self) -> Repository:
        assert self._repository, "open_repository comes before any use of a worktree"
        return self._repository

    @cached_property
    def users_files(self) -> UsersFiles:
        return UsersFiles(self.repository)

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

    async def open_repository(self) -> Repository:
        """The run's private repository. Whoever needs it first makes it, so an agent that works alone has none."""
        if self._repository:
            return self._repository
        async with self.store.repository_lock.held():
            self._repository = self._repository or await self._open_or_create_repository()
        return self._repository

    async def can_have_worktrees(self) -> bool:
        """Any other trouble is raised: an agent that took it for a no would write to the user's own files."""
        try:
            await self.open_repository()
        except NoHistoryError:
            return False
        return True

    async def tip(self) -> str:
        """With a remote, a landing counts once the record has it: a write that only the present driver can make."""
        record = await self.store.record.read() if self.remote else None
        if record and (tip := record.tip or record.shared_start):
            await self.fetch(tip)
            return tip
        return await self.repository.tip()

    async def snapshot_checkout(self) -> Snapshot:
        """The user's files as they are, but for those that screening keeps out of commits, which a warning names."""
        snapshot = await self.users_files.snapshot()
        if snapshot.left_out:
            await self.warn_once(
                f"Your uncommitted changes to {listing(snapshot.left_out, 30)} are left out of what agents start from: "
                "they look like keys, or are huge files or a virtual environment. Your own files keep them. "
                "To give agents such a file and never commit it, have git ignore it and list it in .worktreeinclude"
            )
        return snapshot

    async def fetch(self, *commits: str) -> None:
        """Make sure of commits that another machine may have made."""
        if self.remote:
            await self.remote.fetch(self.repository.git, *commits)

    async def share(self, commit: str, branch: str, dropping: Sequence[str] = ()) -> None:
        """Do this before the store names the commit."""
        if self.remote:
            await self.remote.push(self.repository.git, commit, branch, dropping=dropping)

    def keep_folder(self) -> None:
        """For when a worktree holds files that are nowhere else. A worker would delete it as the run completes."""
        if self.loan:
            (self.store.folder / KEEP_FILE).touch()

    def territory(self, agent: str, root: Path, worktree: Path | None = None) -> Territory:
        return Territory(
            root=root,
            state=self.home.path,
            scratch=self.store.scratch / agent,
            outputs=self.store.outputs,
            home=user_home(self.environment),
            project=Path(self.policy.project),
            worktree=worktree,
        )

    def worktree(self, name: str) -> Worktree:
        path, is_agents = self.store.worktrees / name, name not in (LEAD, MERGE_QUEUE)
        return Worktree(self.repository, path, is_sandboxed=self.policy.is_sandboxed, is_agents=is_agents)

    def definition(self, name: str) -> Definition:
        role = find_definition(self.definitions, name)
        check_definition(role, self.options, self.catalogue, is_trusted=self.policy.is_trusted)
        return with_allowed_model(role, self.catalogue)

    async def amend(self, **facts: Any) -> None:
        self.record = await self.store.amend_record(**facts)

    async def emit(self, event: Event) -> None:
        await self.store.events.append(event)

    async def warn(self, text: str) -> None:
        await self.emit(Warned(well_formed(text)))

    async def warn_once(self, text: str) -> None:
        """For what every agent of this process comes across."""
        if text not in self._warned:
            self._warned.add(text)
            await self.warn(text)

    async def _open_or_create_repository(self) -> Repository:
        path = self.store.repository
        checkout = await Checkout.find(self.directory)
        if self.remote:
            return await self._open_own_copy(checkout)
        if (await self.store.record.read()).has_repository and path.exists():
            return await Repository.open(path, checkout)
        await check_git_version()
        if (tip := self.record.tip) and not await checkout.git.has_commit(tip):
            raise UsageError(f"{commits_are_gone(self.store.id)} Fetch {tip} from another clone, or start a new run.")
        await self.amend(has_repository=False)  # Until it is whole: a crash may leave half of it, or have done so.
        await trio.to_thread.run_sync(partial(remove_tree, path, within=self.store.folder))
        repository = await Repository.create(path, checkout, setup_command=self.options.setup)
        if tip:  # The run had been cleaned.
            await repository.keep(tip)
            await repository.advance(await repository.tip(), tip)
        await self.amend(has_repository=True)
        return repository

    async def _open_own_copy(self, checkout: Checkout) -> Repository:
        """Each machine has one, so the record cannot say whether it is whole. Its commits are fetched when needed."""
        path = self.store.repository
        if (whole := path / "orchestrate-is-whole").exists():
            repository = await Repository.open(path, checkout)
        else:
            await check_git_version()
            await trio.to_thread.run_sync(partial(remove_tree, path, within=self.store.folder))
            repository = await Repository.create(path, checkout, setup_command=self.options.setup)
            write_atomically(whole, b"")
        if not (self.loan or self.record.has_repository):
            await self.amend(has_repository=True)
        return repository


def commits_are_gone(run_id: str) -> str:
    return f"The commits of run {run_id} are gone: it was cleaned, and its branch deleted."
