"""How far each job of a batch file has got, kept so that running the file again does only the rest."""

import hashlib
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import trio
from msgspec.structs import replace

from orchestrate.batch.file import BatchJob
from orchestrate.budget.rules import Account, combined
from orchestrate.config.home import prepare_home
from orchestrate.config.options import Options
from orchestrate.control.steering import STOP_SECONDS
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.runs.home import Home
from orchestrate.runs.limits import renewed
from orchestrate.runs.store import BatchStore, account_on
from orchestrate.store.damage import set_aside, where_kept
from orchestrate.store.document import Document, FileDocument
from orchestrate.store.locks import Mutex, try_lock, unlock
from orchestrate.store.log import FileLog, Log
from orchestrate.text import well_formed

FORMAT_VERSION = 1
_POLL_SECONDS = 0.05

T = TypeVar("T")


class Header(msgspec.Struct, frozen=True):
    """The batch as it was last started, which is all that `resume` needs to go on with it."""

    format: int
    file: str = ""
    directory: str = ""
    at_once: int = 1
    options: dict[str, Any] = {}

    @property
    def chosen(self) -> dict[str, Any]:
        """`options`, with the types that JSON does not keep."""
        typed = msgspec.convert(self.options, Options)
        return {name: getattr(typed, name) for name in self.options if name in Options.__struct_fields__}


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """Written when a job gets its run, and again when it has completed. The last one counts."""

    id: str
    directory: str
    digest: str
    run_id: str
    result: dict[str, Any] | None = None


class _Stop(msgspec.Struct, frozen=True):
    is_requested: bool = False


class Journal:
    def __init__(
        self, store: BatchStore, log: Log[Entry], entries: dict[tuple[str, str], Entry], warnings: list[str]
    ) -> None:
        self.store = store
        self.warnings = warnings
        self._log = log
        self._latest = entries

    async def begin_execution(self, directory: Path, at_once: int, chosen: Mapping[str, Any]) -> None:
        facts = {"directory": well_formed(str(directory)), "at_once": at_once, "options": dict(chosen)}
        await _header(self.store).update(lambda header: replace(header, **facts))
        # The hard budget may have room again too, since the file may differ.
        await self.store.shared_account.account.update(lambda account: replace(renewed(account), reached=None))

    async def wait_for_stop(self) -> None:
        await _stop(self.store).until(lambda stop: stop.is_requested)

    def earlier(self, job: BatchJob) -> Entry | None:
        """The latest entry for this job, if its line and its directory are unchanged."""
        entry = self._latest.get((job.id, well_formed(job.directory)))
        return entry if entry and entry.digest == job.digest else None

    async def note(self, job: BatchJob, run_id: str, result: dict[str, Any] | None = None) -> None:
        entry = Entry(job.id, well_formed(job.directory), job.digest, run_id, result)
        await self._log.append(entry)
        self._latest[entry.id, entry.directory] = entry


@asynccontextmanager
async def open_journal(home: Home, file: Path, *, fresh: bool = False) -> AsyncIterator[Journal]:
    """No other batch can work on `file` inside the block."""
    prepare_home(home.path)
    await home.connect()
    real_path = os.path.realpath(file)
    store = BatchStore.named(hashlib.sha256(os.fsencode(real_path)).hexdigest()[:16], home.storage())
    if (lock := try_lock(_lock_file(store))) is None:
        raise UsageError(f"Another batch is working on {file}. Wait for it to end, or stop it.")
    try:
        log: FileLog[Entry] = FileLog(store.folder / "jobs.jsonl", Entry)
        saved_header(store)  # A newer release's files are not for this one to repair.
        await trio.to_thread.run_sync(_stop(store).rewrite, _Stop())  # Any request was for an earlier execution.
        warnings = await trio.to_thread.run_sync(lambda: list(_repair(store, log, home)))
        facts = {"file": well_formed(real_path), **({"options": {}} if fresh else {})}
        await _header(store).update(lambda header: replace(header, **facts))
        if fresh:
            await trio.to_thread.run_sync(log.rewrite, ())
            await store.shared_account.account.update(lambda _: Account())
        entries, _ = await log.read()
        yield Journal(store, log, {(entry.id, entry.directory): entry for entry in entries}, warnings)
    finally:
        unlock(lock)


def is_running(store: BatchStore) -> bool:
    return Mutex(_lock_file(store)).is_held()


async def stop_batch(store: BatchStore) -> None:
    """Returns once the batch and all its jobs have stopped."""
    with trio.move_on_after(STOP_SECONDS):
        while is_running(store):
            await _stop(store).update(lambda _: _Stop(is_requested=True))  # Again, since one that starts clears it.
            await trio.sleep(_POLL_SECONDS)
        return
    raise OrchestrateError(f"The batch has not stopped after {STOP_SECONDS:.0f} s. The request stands.")


def saved_header(store: BatchStore) -> Header:
    """Reads past damage, which `open_journal` repairs."""
    if (header := _header(store).salvage().value).format > FORMAT_VERSION:
        raise UsageError(
            f"The batch in {store.folder} is stored in format {header.format}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade orchestrate to go on with it."
        )
    return header


def _lock_file(store: BatchStore) -> Path:
    return store.folder / "lock"


def _stop(store: BatchStore) -> FileDocument[_Stop]:
    return FileDocument(store.folder / "stop.json", _Stop())


def _header(store: BatchStore) -> FileDocument[Header]:
    return FileDocument(store.folder / "batch.json", Header(FORMAT_VERSION))


async def _account_of(home: Home, run_id: str) -> Account:
    if not (home.store_url or (home.runs / run_id).exists()):
        return Account()
    account = account_on(home.storage().namespace(run_id))
    return account.salvage().value if isinstance(account, FileDocument) else await account.read()


def _repair(store: BatchStore, log: FileLog[Entry], home: Home) -> Iterator[str]:
    """Set damaged files aside, write what can be trusted in their place, and say so."""

    def restore(document: Document[T], loss: str, stand_in: Callable[[], T] | None = None) -> Iterator[str]:
        assert isinstance(document, FileDocument)
        if (salvage := document.salvage()).damage:
            kept = set_aside(document.path, store.folder)
            document.rewrite(stand_in() if salvage.has_lost and stand_in else salvage.value)
            yield f"{salvage.damage} {loss if salvage.has_lost else 'Its spare copy is used.'}{where_kept(kept)}"

    def added_up() -> Account:
        return combined(trio.from_thread.run(_account_of, home, run_id) for run_id in {each.run_id for each in entries})

    lines = log.salvage()
    entries = [entry for entry in lines.value if entry]
    if lines.damage:
        kept = set_aside(log.path, store.folder)
        log.rewrite(entries)
        yield f"{lines.damage} Jobs whose lines are lost may be done again.{where_kept(kept)}"
    yield from restore(_header(store), "The saved options are lost, any budget among them.")
    yield from restore(store.shared_account.account, "It was added up again from the runs of the jobs.", added_up)
    yield from restore(store.health, "Nothing of worth is lost.")
