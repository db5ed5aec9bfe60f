"""Leases that can be lost: fencing, frozen holders, and the postings that grant them."""

import signal
import subprocess
import sys

import pytest
import trio

from orchestrate.concurrency import in_background
from orchestrate.store.files import StoreError
from orchestrate.store.lease import LeaseLostError
from orchestrate.store.postgres import pool
from orchestrate.store.postgres.agent_queue import AgentQueue
from orchestrate.store.postgres.namespace import documents_named
from tests.support.namespaces import Count, eventually, increment, namespace_at
from tests.support.scripts import PATIENCE

pytestmark = pytest.mark.usefixtures("only_the_doorbell_wakes")

HOLDER = """
import sys, trio
from orchestrate.store.lease import LeaseLostError
from orchestrate.store.outages import OutageRetry
from orchestrate.store.postgres.database import Database
from orchestrate.store.postgres.namespace import PostgresNamespace
async def main():
    namespace = PostgresNamespace(Database.at(input()), "run", OutageRetry(), 0.5)
    try:
        async with namespace.lease("ann").held():
            while True:
                await namespace.log("log", str).append("old")
                await namespace.document("owner", "").update(lambda owner: "old" + str(trio.current_time()))
    except LeaseLostError:
        sys.exit(7)
trio.run(main)
"""


async def hold_until_lost(lease, losses, task_status):
    with pytest.raises(LeaseLostError):  # noqa: PT012
        async with lease.held():
            task_status.started()
            await trio.sleep_forever()
    losses.append(lease)


async def test_a_frozen_holder_blocks_nobody_and_writes_nothing_when_it_wakes(store_url):
    namespace = namespace_at(store_url)
    log, owner = namespace.log("log", str), namespace.document("owner", "")
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, text=True) as holder:
        try:
            print(store_url, file=holder.stdin, flush=True)
            with trio.fail_after(PATIENCE):
                await owner.until(bool)
                holder.send_signal(signal.SIGSTOP)
                async with namespace.lease("ann").held():
                    await log.append("new")
                    await owner.update(lambda _: "new")
                    holder.send_signal(signal.SIGCONT)
                    assert holder.wait(PATIENCE) == 7
        finally:
            holder.kill()

    assert ((await log.read())[0][-1], await owner.read()) == ("new", "new")


async def test_the_server_refuses_a_former_holder_and_not_those_who_share_its_write(postgres, store_url):
    namespace = namespace_at(store_url)
    document, log = namespace.document("count", Count()), namespace.log("log", str)
    writes = [lambda: document.update(increment), lambda: log.append("a"), lambda: document.update(lambda same: same)]
    refused = []

    async def write_as_former_holder(write, task_status):
        with pytest.raises(LeaseLostError, match="run/ann"):  # noqa: PT012
            async with namespace.lease("ann").held(), namespace.lease("calling/ann").held():
                # Behind its back, so that no notification tells it.
                postgres.sql("DELETE FROM orchestrate.leases WHERE name = 'ann'", url=store_url)
                task_status.started()
                with trio.CancelScope(shield=True), pytest.raises(LeaseLostError):
                    await write()
                refused.append(write)

    for write in writes:
        async with trio.open_nursery() as nursery:
            await nursery.start(write_as_former_holder, write)
            await write()

    assert refused == writes
    assert (await document.read(), (await log.read())[0]) == (Count(1), ["a"])


async def test_a_lease_that_ran_out_untaken_is_renewed_with_no_free_thread_or_connection(
    postgres, store_url, monkeypatch
):
    namespace = namespace_at(store_url, lease=0.2)
    monkeypatch.setattr(pool, "GRACE_SECONDS", 0)
    trio.to_thread.current_default_thread_limiter().total_tokens = 0

    async def occupy_a_connection():
        await namespace.database.read("SELECT pg_sleep(600)", patience=namespace.patience)

    def ask(query):
        return postgres.sql(query, url=store_url)

    async with namespace.lease("ann").held():
        async with in_background(*[occupy_a_connection] * 8):
            await eventually(lambda: len(ask("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")) == 4)
            ask("UPDATE orchestrate.leases SET renewed_at = '2000-01-01'")
            await eventually(lambda: ask("SELECT 1 FROM orchestrate.leases WHERE renewed_at > '2001-01-01'"))
        await namespace.log("log", str).append("still mine")


async def test_a_task_that_outlives_a_lease_that_was_given_back_can_still_write(shared_url):
    namespace, is_over = namespace_at(shared_url, name="outlived"), trio.Event()

    async def write_later():
        await is_over.wait()
        await namespace.document("count", Count()).update(increment)

    async with trio.open_nursery() as nursery:
        async with namespace.lease("calling/ann").held():
            nursery.start_soon(write_later)
        is_over.set()

    assert await namespace.document("count", Count()).read() == Count(1)


async def test_a_new_driver_ends_every_lease_of_its_run_and_removal_ends_everything(store_url):
    worker, driver, other = (
        namespace_at(store_url, "worker"),
        namespace_at(store_url),
        namespace_at(store_url, name="other"),
    )
    losses = []
    await worker.semaphore("places", 1).acquire()
    with trio.fail_after(PATIENCE / 2):
        async with other.lease("ann").held(), trio.open_nursery() as nursery:
            for name in ("ann", "seats/ann"):
                await nursery.start(hold_until_lost, worker.lease(name), losses)
            async with driver.lease("runtime").held():
                await driver.semaphore("places", 1).acquire()
                for namespace in (driver, other):
                    await namespace.document("run", Count()).update(increment)
                await driver.log("log", str).append("a")
                await nursery.start(hold_until_lost, worker.lease("bob"), losses)
                await driver.remove()

    assert len(losses) == 3
    assert await documents_named(driver.database, "run", Count) == {"other": Count(1)}
    assert (await driver.document("run", Count()).read(), await driver.log("log", str).read()) == (Count(), ([], 0))


async def test_each_posting_is_taken_once_and_only_under_the_driver_that_offered_it(store_url):
    driver, worker = namespace_at(store_url), namespace_at(store_url, "worker")
    offers, queue = AgentQueue(driver.database, driver.patience), AgentQueue(worker.database, worker.patience)
    taken = []

    async def work():
        async with queue.take(await queue.waiting_runs(but=lambda *_: False), PATIENCE) as posting:
            taken.append(posting.agent)
            await trio.sleep_forever()

    async def work_until_dropped():
        with pytest.raises(LeaseLostError):
            await work()

    with pytest.raises(StoreError, match="no process drives"):
        await offers.offer(driver, "ann")
    with trio.fail_after(PATIENCE / 2):
        async with driver.lease("runtime").held(), trio.open_nursery() as nursery:
            await offers.offer(driver, "ann")
            nursery.start_soon(work_until_dropped)
            await offers.until_taken(driver, "ann")
            assert await driver.lease("seats/ann").is_held()
            assert not await offers.withdraw(driver, "ann")
            for agent in ("bob", "cy", "bob", "ann", "dee"):
                await offers.offer(driver, agent)
            assert await offers.withdraw(driver, "cy")
            runs = await queue.waiting_runs(but=lambda *_: False)
            assert runs == [("run", await driver.lease("runtime").number())]
            async with queue.take(runs, PATIENCE) as first, queue.take(runs, PATIENCE) as second:
                assert second.number == await driver.lease("seats/ann").number()
        async with driver.lease("runtime").held():
            for driven in (runs, [("run", await driver.lease("runtime").number())]):
                async with queue.take(driven, PATIENCE) as void:
                    assert void is None

    assert [*taken, first.agent, second.agent] == ["ann", "bob", "ann"]


async def test_a_process_that_was_held_up_does_not_take_itself_for_dead(postgres, store_url):
    namespace, other = namespace_at(store_url), namespace_at(store_url, "other")
    async with namespace.lease("calling/ann").held():
        never_renewed = "CREATE RULE held_up AS ON UPDATE TO orchestrate.leases DO INSTEAD NOTHING"
        postgres.sql("UPDATE orchestrate.leases SET seconds = 0.1", never_renewed, url=store_url)
        await other.lease("calling/ann").until_free()

        assert await namespace.lease("calling/ann").is_held()
