"""How far each job of a batch file has got, kept so that running the file again does only the rest."""

import hashlib
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from orchestrate.errors import UsageError
from orchestrate.runtime.batch_file import BatchJob
from orchestrate.runtime.budget import Account
from orchestrate.runtime.home import Home
from orchestrate.runtime.options import Options
from orchestrate.runtime.run_store import BatchStore
from orchestrate.store.document import Document, FileDocument
from orchestrate.store.locks import try_lock
from orchestrate.store.log import FileLog, Log
from orchestrate.text import well_formed

FORMAT_VERSION = 1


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


class Journal:
    def __init__(self, store: BatchStore, log: Log[Entry], entries: dict[tuple[str, str], Entry]) -> None:
        self.store = store
        self._log = log
        self._earlier = entries

    async def begin_sitting(self, directory: Path, at_once: int, chosen: Mapping[str, Any]) -> None:
        facts = {"directory": well_formed(str(directory)), "at_once": at_once, "options": dict(chosen)}
        await _header(self.store).update(lambda header: replace(header, **facts))
        await self.store.purse.account.update(lambda account: replace(account, reached=None))  # The file may differ.

    def earlier(self, job: BatchJob) -> Entry | None:
        """What an earlier sitting did about this very job: the same line, in the same directory."""
        entry = self._earlier.get((job.id, well_formed(job.directory)))
        return entry if entry and entry.digest == job.digest else None

    async def note(self, job: BatchJob, run_id: str, result: dict[str, Any] | None = None) -> None:
        await self._log.append(Entry(job.id, well_formed(job.directory), job.digest, run_id, result))


@asynccontextmanager
async def open_journal(home: Home, file: Path, *, fresh: bool = False) -> AsyncIterator[Journal]:
    """No other batch can work on `file` inside the block."""
    home.prepare()
    real_path = os.path.realpath(file)
    store = BatchStore.named(hashlib.sha256(os.fsencode(real_path)).hexdigest()[:16], home.path)
    if (lock := try_lock(store.folder / "lock")) is None:
        raise UsageError(f"Another batch is working on {file}. Wait for it to end, or stop it.")
    try:
        await read_header(store)
        facts = {"file": well_formed(real_path), **({"options": {}} if fresh else {})}
        await _header(store).update(lambda header: replace(header, **facts))
        log: FileLog[Entry] = FileLog(store.folder / "jobs.jsonl", Entry)
        if fresh:
            log.path.unlink(missing_ok=True)
            await store.purse.account.update(lambda _: Account())
        entries, _ = await log.read()
        yield Journal(store, log, {(entry.id, entry.directory): entry for entry in entries})
    finally:
        os.close(lock)


async def read_header(store: BatchStore) -> Header:
    if (header := await _header(store).read()).format > FORMAT_VERSION:
        raise UsageError(
            f"The batch in {store.folder} is stored in format {header.format}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade orchestrate to go on with it."
        )
    return header


def _header(store: BatchStore) -> Document[Header]:
    return FileDocument(store.folder / "batch.json", Header(FORMAT_VERSION))
