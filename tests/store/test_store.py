"""The contracts of documents, logs and semaphores, and how the files behind them take a crash."""

import os
import subprocess
import sys
from contextlib import contextmanager

import msgspec
import pytest
import trio
import trio.testing

from orchestrate.store import doorbell, locks
from orchestrate.store.document import FileDocument
from orchestrate.store.files import StoreError, remove_tree, write_atomically
from orchestrate.store.locks import Mutex
from orchestrate.store.log import FileLog
from orchestrate.store.semaphore import FileSemaphore


class Count(msgspec.Struct, frozen=True):
    value: int = 0


@pytest.fixture(autouse=True)
def only_the_doorbell_wakes(monkeypatch):
    monkeypatch.setattr(doorbell, "FALLBACK_SECONDS", 3600)


@pytest.fixture
def open_document(tmp_path):
    return lambda: FileDocument(tmp_path / "count.json", Count())


@pytest.fixture
def open_log(tmp_path):
    return lambda: FileLog(tmp_path / "log.jsonl", str)


@contextmanager
def killed_afterwards(code):
    """Runs `code` in a process of its own until it prints a line, and kills it when the block ends."""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield
        finally:
            process.kill()


async def test_concurrent_updates_lose_nothing(open_document):
    shared = open_document()
    async with trio.open_nursery() as nursery:
        for number in range(60):
            nursery.start_soon((shared if number % 2 else open_document()).update, lambda count: Count(count.value + 1))

    assert await open_document().read() == Count(60)


async def test_an_update_that_raises_changes_nothing_and_frees_the_lock(open_document):
    with pytest.raises(ZeroDivisionError):
        await open_document().update(lambda _: Count(1 // 0))

    assert await open_document().update(lambda count: Count(count.value + 1)) == Count(1)


async def test_a_write_wakes_sleeping_readers(open_document, open_log):
    with trio.fail_after(30):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(open_document().until, lambda count: count.value)
            nursery.start_soon(open_log().wait, 0)
            await trio.testing.wait_all_tasks_blocked()
            assert len(nursery.child_tasks) == 2
            await open_document().update(lambda _: Count(1))
            await open_log().append("a")


async def test_a_log_is_read_on_from_a_cursor(open_log):
    await open_log().append("a\nb")
    first, cursor = await open_log().read()
    await open_log().append("c" * 100_000)

    assert (first, (await open_log().read(cursor))[0]) == (["a\nb"], ["c" * 100_000])


async def test_a_semaphore_admits_its_number_across_handles(tmp_path):
    inside = most = 0

    async def hold():
        nonlocal inside, most
        release = await FileSemaphore(tmp_path, 3).acquire()
        inside += 1
        most = max(most, inside)
        await trio.testing.wait_all_tasks_blocked()
        inside -= 1
        release()

    with trio.fail_after(30):
        async with trio.open_nursery() as nursery:
            for _ in range(12):
                nursery.start_soon(hold)

    assert most == 3


async def test_a_killed_process_frees_its_lock_and_its_doorbell(tmp_path):
    lock, bell = tmp_path / "lock", tmp_path / "bell"
    holder = f"""
import trio, trio.testing, pathlib
from orchestrate.store.doorbell import Doorbell
from orchestrate.store.locks import Mutex
async def main():
    async with Mutex(pathlib.Path({str(lock)!r})).held(), trio.open_nursery() as nursery:
        nursery.start_soon(Doorbell(pathlib.Path({str(bell)!r})).until, trio.lowlevel.checkpoint)
        await trio.testing.wait_all_tasks_blocked()
        print(flush=True)
trio.run(main)
"""
    with killed_afterwards(holder):
        assert Mutex(lock).is_held()
        assert len(list(bell.iterdir())) == 1

    doorbell.Doorbell(bell).ring()

    assert not Mutex(lock).is_held()
    assert list(bell.iterdir()) == []


def test_a_failed_write_names_its_file_and_leaves_no_draft(tmp_path):
    (tmp_path / "taken").mkdir()

    with pytest.raises(OSError, match="taken"):
        write_atomically(tmp_path / "taken", b"x")

    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_removal_never_follows_a_link(tmp_path):
    inside, outside = tmp_path / "run", tmp_path / "precious"
    (outside / "folder").mkdir(parents=True)
    inside.mkdir()
    (inside / "link").symlink_to(outside)

    with pytest.raises(StoreError):
        remove_tree(inside / "link" / "folder", within=inside)
    remove_tree(inside / "link", within=inside)

    assert (outside / "folder").is_dir()
    assert list(inside.iterdir()) == []


async def test_a_lock_is_free_although_a_child_has_a_copy_of_its_descriptor(tmp_path, monkeypatch):
    copies, try_lock = [], locks.try_lock

    def with_a_copy(path):
        copies.append(os.dup(descriptor := try_lock(path)))
        return descriptor

    monkeypatch.setattr(locks, "try_lock", with_a_copy)
    async with (mutex := locks.Mutex(tmp_path / "lock")).held():
        assert mutex.is_held()
    assert not mutex.is_held()
    os.close(copies.pop())
