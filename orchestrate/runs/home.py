"""`ORCHESTRATE_HOME`, with the database if there is one: finding the runs that are stored there."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import trio

from orchestrate.config.home import orchestrate_home
from orchestrate.config.names import RUNTIME
from orchestrate.config.privacy import make_private
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.runs.location import is_driven_from, of_clones
from orchestrate.runs.record import RunRecord
from orchestrate.runs.relocation import Project, follow_project, is_in_place
from orchestrate.runs.storage import Storage, database_at
from orchestrate.runs.store import RunStore
from orchestrate.store.damage import report_damage
from orchestrate.store.document import FileDocument
from orchestrate.store.files import StoreError
from orchestrate.store.lease import LEASE_SECONDS
from orchestrate.store.location import STORE_VARIABLE, store_url
from orchestrate.store.outages import PATIENCE_SECONDS, OutageRetry
from orchestrate.text import listing
from orchestrate.worktrees.checkout import Checkout, NoHistoryError

if TYPE_CHECKING:
    from orchestrate.store.postgres.database import Database

ID_BYTES = 4

Sort = Literal["branch", "exec", "chat"]
OnUnreadable = Callable[[str, OrchestrateError], None]


@dataclass(frozen=True)
class Home:
    path: Path
    store_url: str | None = field(default=None, repr=False)
    """The database that holds the runs. Their folders here then hold only what is this machine's."""
    patience_seconds: float = PATIENCE_SECONDS
    announce: Callable[[str], None] = lambda _: None
    """Tells the user of a wait."""

    @classmethod
    def locate(cls, environment: Mapping[str, str]) -> Self:
        return cls(orchestrate_home(environment), store_url(environment))

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def database(self) -> "Database | None":
        return database_at(self.store_url) if self.store_url else None

    def storage(self, lease_seconds: float = LEASE_SECONDS) -> Storage:
        """Each has a patience of its own, so that hurrying one run hurries no other."""
        return Storage(self.path, self.database, OutageRetry(self.patience_seconds, self.announce), lease_seconds)

    async def connect(self) -> None:
        """Before a run is started or looked for, a database that is out of reach is an error and not an outage."""
        if database := self.database:
            await database.open()

    async def records(
        self, directory: Path | None = None, on_unreadable: OnUnreadable = lambda *_: None
    ) -> list[RunRecord]:
        """Newest first: all, or those of the project at `directory`. One that cannot be read hides no other."""
        make_private(self.path)
        await self.connect()
        records = []
        for run_id, read in (await self.storage().records()).items():
            try:
                records.append(read())
            except OrchestrateError as error:
                on_unreadable(run_id, error)
        if directory:
            records = await self._of_project(records, directory)
        listed = [record for record in records if await self._is_worth_listing(record)]
        return sorted(listed, key=lambda record: record.started_at, reverse=True)

    async def open(self, run_id: str, folder: Path | None = None, lease_seconds: float | None = None) -> RunStore:
        """With `folder`, this machine works on the run there, and not in `runs`."""
        if not (record := await self.storage().record(run_id)):
            raise self._no_such_run(run_id)
        store = RunStore(folder or self.runs / run_id, record, self.storage(lease_seconds or record.options.lease))
        if folder:
            store.make_folder()
        if not store.postgres:
            store.record = _ForgivingRecord(store.folder / "run.json", record)
        return store

    async def find(self, prefix: str | None, directory: Path, *, only: Sort | None = None) -> RunStore:
        """The run with this id or unique prefix; by default the project's latest."""
        if prefix is None:
            return await self.open(await self._latest(directory, only))
        make_private(self.path)
        await self.connect()
        run_id = await self._whole_id(prefix)
        # Only if its folder is not as it was is git asked where we are.
        if (record := await self.storage().record(run_id)) and not is_in_place(record):
            await self._followed(record, await Project.around(directory))
        return await self.open(run_id)

    async def _whole_id(self, prefix: str) -> str:
        if len(prefix) == 2 * ID_BYTES and prefix.isalnum():  # It needs no search.
            return prefix.lower()
        matches = list(await self.storage().records(prefix.lower())) if prefix else []
        if len(matches) > 1:
            raise UsageError(f"{prefix!r} fits several runs: {listing(matches)}. Type more of the id.")
        if not matches:
            raise self._no_such_run(prefix)
        return matches[0]

    async def _followed(self, record: RunRecord, project: Project) -> RunRecord:
        """The record with its new paths, if its project has moved and is this one."""
        if is_driven_from(self.runs / record.id, record) and await project.has_moved_from(record):
            with suppress(StoreError):  # Whoever goes on to use the run names the file.
                return await follow_project(await self.open(record.id), record, project)
        return record

    async def _latest(self, directory: Path, only: Sort | None) -> str:
        unreadable: dict[str, OrchestrateError] = {}
        records = await self.records(directory, unreadable.__setitem__)
        latest = next((each for each in records if only in (None, each.kind, each.branch and "branch")), None)
        for run_id, error in unreadable.items():
            folder = self.runs / run_id
            if not latest or (folder.exists() and folder.stat().st_mtime > latest.started_at):
                raise UsageError(f"{error}\nThat may be the latest run here. If you mean another, give its id.")
        if latest:
            return latest.id
        what = {None: "run", "branch": "run with a branch", "exec": "exec job", "chat": "chat"}[only]
        start = {"exec": 'exec "PROMPT"', "chat": "chat"}.get(only or "", 'run "GOAL"')
        raise UsageError(
            f"There is no {what} for {directory} yet.\n{await _about_failing_git(directory)}"
            f"  To start one: orchestrate {start}\n"
            f"  To list every project's: orchestrate runs --all{self._where_else}"
        )

    def _no_such_run(self, name: str) -> UsageError:
        return UsageError(f"There is no run {name!r}. To list the runs: orchestrate runs --all{self._where_else}")

    @property
    def _where_else(self) -> str:
        if self.store_url:
            return (
                f"\n  Only the database was searched. For runs in files, give no --store, and unset {STORE_VARIABLE}."
            )
        return f"\n  For a run in a database, add --store URL or set {STORE_VARIABLE}."

    async def _of_project(self, records: list[RunRecord], directory: Path) -> list[RunRecord]:
        """A path says nothing about a run of another machine's."""
        project = await Project.around(directory)
        records = [await self._followed(each, project) for each in records]
        cloned = await of_clones(project.checkout, records)
        return [
            each
            for each in records
            if each.id in cloned or (each.project == str(project.path) and is_driven_from(self.runs / each.id, each))
        ]

    async def _is_worth_listing(self, record: RunRecord) -> bool:
        """Not a chat that was killed before anything was said."""
        is_blank = record.kind == "chat" and not record.prompt
        return not is_blank or await self.storage().namespace(record.id).lease(RUNTIME).is_held()


class _ForgivingRecord(FileDocument[RunRecord]):
    """A run's record has to be read before the run can be reopened, and so before it can be repaired."""

    async def read(self) -> RunRecord:
        await trio.lowlevel.checkpoint()
        salvage = self.salvage()
        report_damage(salvage.damage)
        return salvage.value


async def _about_failing_git(directory: Path) -> str:
    """A repository's runs are found through git, so they seem to be missing while it fails."""
    try:
        with suppress(NoHistoryError):
            await Checkout.find(directory)
    except UsageError as error:
        return f"  Those of a repository cannot be found now: {str(error).strip()}\n"
    return ""


async def project_of(directory: Path) -> str:
    checkout = await Checkout.around(directory)
    return str(checkout.common_dir if checkout else directory)
