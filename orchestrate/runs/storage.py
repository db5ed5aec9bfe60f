"""Where a process finds the namespaces of runs: in their folders, or in a database."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from orchestrate.runs.record import RunRecord, decode_record, read_record
from orchestrate.store.document import spare_of
from orchestrate.store.lease import LEASE_SECONDS
from orchestrate.store.namespace import FileNamespace, Namespace
from orchestrate.store.outages import OutageRetry
from orchestrate.tasks.board import Board, FileBoard

if TYPE_CHECKING:
    from orchestrate.store.postgres.database import Database
    from orchestrate.store.postgres.namespace import PostgresNamespace


@dataclass(frozen=True)
class Storage:
    home_path: Path
    database: "Database | None"
    patience: OutageRetry
    lease_seconds: float = LEASE_SECONDS

    def namespace(self, run_id: str) -> Namespace:
        return self.postgres_namespace(run_id) or FileNamespace(self.home_path / "runs" / run_id)

    def postgres_namespace(self, run_id: str) -> "PostgresNamespace | None":
        if self.database is None:
            return None
        from orchestrate.store.postgres.namespace import PostgresNamespace

        return PostgresNamespace(self.database, run_id, self.patience, self.lease_seconds)

    async def records(self, prefix: str = "") -> Mapping[str, Callable[[], RunRecord]]:
        """By id, how to read each, so that one which cannot be read does not hide the others."""
        if self.database is None:
            folders = (each for each in sorted((self.home_path / "runs").glob("*")) if each.name.startswith(prefix))
            return {folder.name: partial(read_record, folder) for folder in folders if holds_run(folder)}
        from orchestrate.store.postgres.namespace import documents_named

        found = await documents_named(self.database, "run", msgspec.Raw, self.patience)
        ids = sorted(name for name in found if name.startswith(prefix) and name.isalnum())  # They name folders.
        return {run_id: partial(decode_record, found[run_id], run_id) for run_id in ids}

    async def record(self, run_id: str) -> RunRecord | None:
        if self.database is None:
            return read_record(folder) if holds_run(folder := self.home_path / "runs" / run_id) else None
        data = await self.namespace(run_id).document("run", msgspec.Raw()).read()
        return decode_record(data, run_id) if len(data) else None

    async def until_reachable(self) -> None:
        if self.database:
            await self.database.read("SELECT", patience=self.patience)


def database_at(url: str) -> "Database":
    from orchestrate.store.postgres.database import Database

    return Database.at(url)


def board_of(postgres: "PostgresNamespace | None", folder: Path) -> Board:
    if postgres is None:
        return FileBoard(folder / "tasks")
    from orchestrate.tasks.postgres_board import PostgresBoard

    return PostgresBoard(postgres)


def holds_run(folder: Path) -> bool:
    return (folder / "run.json").exists() or spare_of(folder / "run.json").exists()
