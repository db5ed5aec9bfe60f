"""`ORCHESTRATE_HOME`, with the database if there is one: making runs there, and finding them again."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import trio
from msgspec.structs import replace

from orchestrate.config.options import Options
from orchestrate.config.privacy import make_private
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.events import Warned
from orchestrate.mailbox.mail import Clear, Mail, Message, SetMode, SetModel, as_typed
from orchestrate.runs.location import first_whereabouts, is_driven_from, of_clones, settle_in
from orchestrate.runs.record import FORMAT_VERSION, RunKind, RunRecord
from orchestrate.runs.relocation import Project, follow_project, is_in_place
from orchestrate.runs.roster import MAIN, RUNTIME
from orchestrate.runs.storage import Storage, database_at, holds_run
from orchestrate.runs.store import RunStore
from orchestrate.runs.store_failure import StoppedByStoreError, stopping_on_store_failure
from orchestrate.runs.takeover import driving
from orchestrate.store.damage import tell_onlooker
from orchestrate.store.document import FileDocument
from orchestrate.store.files import StoreError, finish_discarding, is_nearly_full, remove_tree, writing
from orchestrate.store.lease import LEASE_SECONDS
from orchestrate.store.location import STORE_VARIABLE, store_url
from orchestrate.store.outages import PATIENCE_SECONDS, Patience
from orchestrate.text import listing, one_line, well_formed
from orchestrate.worktrees.checkout import Checkout

if TYPE_CHECKING:
    from orchestrate.store.postgres.database import Database

_SIGNS_OF_WORK = ("repo.git", "transcripts")
_ID_BYTES = 4

Fill = Callable[[RunStore], Awaitable[None]]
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
        chosen = environment.get("ORCHESTRATE_HOME")
        path = Path(chosen).expanduser() if chosen else user_home(environment) / ".orchestrate"
        return cls(path.resolve(), store_url(environment))

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def database(self) -> "Database | None":
        return database_at(self.store_url) if self.store_url else None

    def storage(self, lease_seconds: float = LEASE_SECONDS) -> Storage:
        """Each has a patience of its own, so that hurrying one run hurries no other."""
        return Storage(self.path, self.database, Patience(self.patience_seconds, self.announce), lease_seconds)

    async def connect(self) -> None:
        """Before a run is started or looked for, a database that is out of reach is an error and not an outage."""
        if database := self.database:
            await database.open()

    def prepare(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.runs.mkdir(mode=0o700, exist_ok=True)
            if not (ignore := self.runs / ".gitignore").exists():
                ignore.write_text("*\n")  # Some people's home folder is a repository.
        except OSError as error:
            raise UsageError(
                f"Cannot keep runs in {self.path}: {error.strerror}. Set ORCHESTRATE_HOME to a folder you can write to."
            ) from error
        make_private(self.path)

    @asynccontextmanager
    async def new_run(
        self, kind: RunKind, prompt: str | None, options: Options, directory: Path, fill: Fill, *, can_ask: bool
    ) -> AsyncIterator[RunStore]:
        """The run counts as alive inside the block. One that a `UsageError` ends never started, and is removed.

        Its record is written after what `fill` writes, so a run that can be found is whole.
        """
        self.prepare()
        project = await Project.around(directory)
        record = RunRecord(
            format=FORMAT_VERSION,
            id=secrets.token_hex(_ID_BYTES),
            kind=kind,
            prompt=prompt,
            options=options,
            directory=str(directory),
            project=str(project.path),
            location=project.location,
            can_ask=can_ask,
        )
        if well_formed(record.directory + str(self.path)) != record.directory + str(self.path):
            raise UsageError(f"The path {directory} or {self.path} is not valid UTF-8. Rename it.")
        await self.connect()
        folder = self.runs / record.id
        with writing(folder):
            folder.mkdir(mode=0o700)
        store, is_findable = None, False
        try:
            store = RunStore(folder, record, self.storage(options.lease))
            store.make_folder()
            async with driving(store):
                whereabouts = await first_whereabouts(store, directory) if store.postgres else None
                store.record = store.shelf.document("run", replace(record, whereabouts=whereabouts))
                await fill(store)
                await store.amend_record()
                is_findable = True
                async with self._removed_if_blank(store), stopping_on_store_failure(store):
                    yield store
        except (UsageError, StoreError) as error:
            if isinstance(error, StoreError) and (is_findable if self.store_url else _has_work(folder)):
                raise
            await self._remove(folder, store)
            if isinstance(error, StoppedByStoreError):  # There is nothing to resume: even its plan may be unwritten.
                raise StoreError(str(error.__cause__)) from error
            raise

    @asynccontextmanager
    async def reopen(self, record: RunRecord, kind: RunKind, *, can_ask: bool) -> AsyncIterator[RunStore]:
        """The run counts as alive again inside the block, with the options and paths of `record`.

        Any damaged file is mended. A `UsageError` puts its options and its state back as they were.
        """
        from orchestrate.runs.repair.repair import mend  # Late, so that the commands that only look start sooner.

        self.prepare()
        options = record.options
        store = RunStore(self.runs / record.id, record, self.storage(options.lease))
        store.make_folder()
        async with driving(store), _with_room(store, record), stopping_on_store_failure(store):
            if store.postgres:
                await settle_in(store, record)
            await mend(store, options.hard_budget)
            before = await store.record.read()
            for name in (RUNTIME, *(await store.roster.read()).members):  # It was meant for an earlier sitting.
                control = [mail for mail in await store.mailbox.unread(name) if mail.is_control]
                if stale := [mail for mail in control if not (kind == "chat" and _still_holds(mail, before, options))]:
                    await _drop(store, name, stale)
            await store.amend_record(
                kind=kind,
                options=options,
                can_ask=can_ask,
                state="running",
                reason=None,
                cause=None,
                ended_at=None,
                ending=None,
            )
            try:
                yield store
            except UsageError:
                with trio.CancelScope(shield=True):
                    await store.record.update(lambda _: before)
                raise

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
        if len(prefix) == 2 * _ID_BYTES and prefix.isalnum():  # It needs no search.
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
            f"There is no {what} for {directory} yet.\n"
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
        return not is_blank or await self.storage().shelf(record.id).lease(RUNTIME).is_held()

    @asynccontextmanager
    async def _removed_if_blank(self, store: RunStore) -> AsyncIterator[None]:
        is_chat = (await store.record.read()).kind == "chat"
        try:
            yield
        finally:
            with trio.CancelScope(shield=True), suppress(StoreError):
                if is_chat and await _is_blank(store):
                    await self._remove(store.folder, store)

    async def _remove(self, folder: Path, store: RunStore | None) -> None:
        with trio.CancelScope(shield=True):
            if store and store.postgres:
                store.patience.hurry()
                with suppress(StoreError):  # It must not hide why the run could not start.
                    await store.postgres.remove()
            await trio.to_thread.run_sync(lambda: remove_tree(folder, within=self.runs))


class _ForgivingRecord(FileDocument[RunRecord]):
    """A run's record has to be read before the run can be reopened, and so before it can be mended."""

    async def read(self) -> RunRecord:
        await trio.lowlevel.checkpoint()
        salvage = self.salvage()
        tell_onlooker(salvage.damage)
        return salvage.value


@asynccontextmanager
async def _with_room(store: RunStore, record: RunRecord) -> AsyncIterator[None]:
    from orchestrate.runs.full_disk import free_what_a_kill_left
    from orchestrate.runs.repair.worktrees import Worktrees

    await trio.to_thread.run_sync(finish_discarding, store.folder)
    if is_nearly_full(store.folder) and (worktrees := await Worktrees.of(store, record)):
        await free_what_a_kill_left(store, worktrees.repository)
    yield


async def _is_blank(chat: RunStore) -> bool:
    """If the user spoke but left before the model heard, the chat gets its first words here."""
    record, unread = await chat.record.read(), await chat.mailbox.unread(MAIN)
    if not record.prompt and (said := [mail.body.text for mail in unread if isinstance(mail.body, Message)]):
        record = await chat.amend_record(prompt=said[0][:4000])
    return not record.prompt


async def _drop(store: RunStore, name: str, controls: list[Mail]) -> None:
    for typed in filter(None, (as_typed(mail.body) for mail in controls)):
        await store.events.append(Warned(f"The chat ended before this was done, so it is dropped: {one_line(typed)}"))
    await store.mailbox.acknowledge(name, [mail.id for mail in controls])


def _still_holds(control: Mail, before: RunRecord, options: Options) -> bool:
    """Messages that wait behind it count on it. But an option that is given anew is the user's later word."""
    match control.body:
        case SetMode():
            return options.permission_mode == before.options.permission_mode
        case SetModel():
            return options.model == before.options.model
    return isinstance(control.body, Clear)


def _has_work(folder: Path) -> bool:
    return holds_run(folder) and any((folder / name).exists() for name in _SIGNS_OF_WORK)


def user_home(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("HOME") or Path.home())


async def project_of(directory: Path) -> str:
    checkout = await Checkout.around(directory)
    return str(checkout.common_dir if checkout else directory)
