"""How far each job of a batch file has got, kept so that running the file again does only the rest."""

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec

from orchestrate.errors import UsageError
from orchestrate.runtime.batch_file import BatchJob
from orchestrate.runtime.home import Home
from orchestrate.store.document import FileDocument
from orchestrate.store.locks import try_lock
from orchestrate.store.log import FileLog, Log
from orchestrate.text import well_formed

FORMAT_VERSION = 1


class _Header(msgspec.Struct, frozen=True):
    format: int
    file: str = ""


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """Written when a job gets its run, and again when it has completed. The last one counts."""

    id: str
    directory: str
    digest: str
    run_id: str
    result: dict[str, Any] | None = None


class Journal:
    def __init__(self, log: Log[Entry], entries: dict[tuple[str, str], Entry]) -> None:
        self._log = log
        self._earlier = entries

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
    folder = home.path / "batches" / hashlib.sha256(os.fsencode(real_path)).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    if (lock := try_lock(folder / "lock")) is None:
        raise UsageError(f"Another batch is working on {file}. Wait for it to end, or stop it.")
    try:
        header = FileDocument(folder / "batch.json", _Header(FORMAT_VERSION, well_formed(real_path)))
        if (version := (await header.update(lambda stored: stored)).format) > FORMAT_VERSION:
            raise UsageError(
                f"The progress of {file} is stored in format {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade orchestrate to go on with it."
            )
        log: FileLog[Entry] = FileLog(folder / "jobs.jsonl", Entry)
        if fresh:
            log.path.unlink(missing_ok=True)
        entries, _ = await log.read()
        yield Journal(log, {(entry.id, entry.directory): entry for entry in entries})
    finally:
        os.close(lock)
