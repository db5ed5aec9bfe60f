import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from orchestrate.store.group_commit import GroupCommit
from orchestrate.store.locks import Mutex


class Disk:
    def __init__(self, folder):
        self.mutex = Mutex(folder / "lock")
        self.commit = GroupCommit(self.mutex, self._write)
        self.writes, self.returned, self.scopes = [], [], {}
        self.is_ready = trio.Event()

    async def _write(self, items):
        await self.is_ready.wait()
        if "bad" in items:
            raise OSError("full")
        self.writes.append(items)

    async def submit(self, item):
        with trio.CancelScope() as self.scopes[item]:
            await self.commit.submit(item)
            self.returned.append(item)

    async def start(self, nursery, items):
        for item in items:
            nursery.start_soon(self.submit, item)
            await wait_all_tasks_blocked()


async def test_those_who_wait_share_a_write_and_only_what_was_written_returns(tmp_path):
    disk = Disk(tmp_path)
    async with trio.open_nursery() as nursery:
        async with disk.mutex.held():
            await disk.start(nursery, "abcd")
            disk.scopes["a"].cancel()  # The first in the queue, and one behind it.
            disk.scopes["c"].cancel()
            await wait_all_tasks_blocked()
        await wait_all_tasks_blocked()
        await disk.start(nursery, "ef")
        disk.scopes["b"].cancel()  # Too late for both: their write has begun.
        disk.scopes["d"].cancel()
        disk.is_ready.set()

    assert disk.writes == [["b", "d"], ["e", "f"]]
    assert sorted(disk.returned) == ["b", "d", "e", "f"]


async def test_a_failed_write_fails_its_whole_group_and_no_other(tmp_path):
    disk = Disk(tmp_path)

    async def fails(item):
        with pytest.raises(OSError, match="full"):
            await disk.commit.submit(item)

    async with trio.open_nursery() as nursery:
        async with disk.mutex.held():
            nursery.start_soon(fails, "good")
            nursery.start_soon(fails, "bad")
            await wait_all_tasks_blocked()
        await wait_all_tasks_blocked()
        await disk.start(nursery, "z")
        disk.is_ready.set()

    assert disk.writes == [["z"]]
