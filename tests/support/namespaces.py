"""Shelves of every kind, for the contract suites."""

import secrets

import msgspec
import pytest
import trio

from orchestrate.store import doorbell
from orchestrate.store.namespace import FileNamespace
from orchestrate.store.outages import OutageRetry
from orchestrate.store.postgres.database import Database
from orchestrate.store.postgres.namespace import PostgresNamespace
from orchestrate.store.shared_file import SYNC_FOLDER
from tests.support.scripts import PATIENCE


class Count(msgspec.Struct, frozen=True):
    value: int = 0
    note: str = ""


def increment(count):
    return Count(count.value + 1, count.note)


def namespace_at(url, process="", *, name="run", lease=PATIENCE, patience=None):
    """Each `process` has connections of its own."""
    database = Database.at(f"{url}?application_name={process}" if process else url)
    return PostgresNamespace(database, name, patience or OutageRetry(PATIENCE), lease)


async def eventually(condition):
    with trio.fail_after(PATIENCE):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.01)


@pytest.fixture
def only_the_doorbell_wakes(monkeypatch):
    monkeypatch.setattr(doorbell, "FALLBACK_SECONDS", 3600)


@pytest.fixture(params=["files", "postgres"])
def open_namespace(request, tmp_path, only_the_doorbell_wakes):
    """Each call gives a new handle to the same namespace."""
    if request.param == "files":
        (tmp_path / SYNC_FOLDER).mkdir()
        return lambda: FileNamespace(tmp_path)
    url, name = request.getfixturevalue("shared_url"), secrets.token_hex(8)
    return lambda: namespace_at(url, name=name)
