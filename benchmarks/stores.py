"""A scratch run on either store, and processes that work on it at once."""

import multiprocessing
import secrets
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import trio

from benchmarks.bench import PATIENCE_SECONDS, UnfinishedError
from orchestrate.mailbox.mailbox import Mailbox, NamespaceMailbox
from orchestrate.store.namespace import FileNamespace, Namespace
from orchestrate.store.outages import OutageRetry
from orchestrate.store.postgres.database import Database
from orchestrate.store.postgres.namespace import PostgresNamespace
from orchestrate.tasks.board import Board, FileBoard
from orchestrate.tasks.postgres_board import PostgresBoard

T = TypeVar("T")


@dataclass(frozen=True)
class Store:
    namespace: Namespace
    board: Board
    mailbox: Mailbox


Opener = Callable[[], Store]


@contextmanager
def on_files(parent: Path) -> Iterator[Opener]:
    with tempfile.TemporaryDirectory(dir=parent) as name:
        folder = Path(name)
        yield lambda: Store(
            namespace := FileNamespace(folder), FileBoard(folder / "tasks"), NamespaceMailbox(namespace)
        )


@contextmanager
def on_postgres(url: str) -> Iterator[Opener]:
    new_namespace = partial(PostgresNamespace, Database.at(url), f"bench-{secrets.token_hex(8)}", OutageRetry(0))
    try:
        yield lambda: Store(namespace := new_namespace(), PostgresBoard(namespace), NamespaceMailbox(namespace))
    finally:
        trio.run(new_namespace().remove)


@contextmanager
def database(url: str | None) -> Iterator[str | None]:
    """The URL if it can be used. Without one, that of a server of our own, or None if PostgreSQL is not installed."""
    if url:
        trio.run(Database.at(url).open)
        yield url
        return
    from tests.support import postgres

    if not postgres.binaries():
        yield None
        return
    with postgres.Postgres(settings={"fsync": "on", "shared_buffers": "128MB"}) as server:
        yield server.url


def side_by_side(open_store: Opener, jobs: Sequence[Callable[[Store], Awaitable[T]]]) -> tuple[list[T], float]:
    """Run each job in a process of its own. Gives their results, and the seconds from when all were ready."""
    forks, lines, processes = multiprocessing.get_context("fork"), [], []
    try:
        for number, job in enumerate(jobs):
            ours, theirs = forks.Pipe()
            with theirs:
                process = forks.Process(target=trio.run, args=(_take_part, open_store, number, job, theirs))
                process.start()
            lines.append(ours)
            processes.append(process)
        for line in lines:
            line.recv()
        began = time.perf_counter()
        for line in lines:
            line.send("go")
        return [line.recv() for line in lines], time.perf_counter() - began
    except EOFError:
        raise UnfinishedError("One of the processes failed.") from None
    finally:
        for process in processes:
            process.join(1)
            process.kill()
            process.join()


async def _take_part(open_store: Opener, number: int, job: Callable[[Store], Awaitable[Any]], line: Connection) -> None:
    store = open_store()
    async with store.namespace.lease(f"agent-{number}").held():  # An agent's writes are fenced.
        await store.board.read()
        line.send("ready")
        await trio.to_thread.run_sync(line.recv)
        with trio.fail_after(PATIENCE_SECONDS):
            result = await job(store)
    line.send(result)
