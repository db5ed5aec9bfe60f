"""A database that restarts, is cut off, is slow or is full."""

import pytest
import trio

from orchestrate.concurrency import in_background
from orchestrate.store.files import StoreError
from orchestrate.store.outages import OutageError, OutageRetry
from orchestrate.store.postgres import pool
from tests.support.namespaces import Count, eventually, increment, namespace_at
from tests.support.postgres import PASSWORD, Postgres
from tests.support.proxy import proxy_to
from tests.support.scripts import PATIENCE

pytestmark = pytest.mark.usefixtures("only_the_doorbell_wakes")


@pytest.mark.slow
async def test_writers_lose_and_double_nothing_through_a_restart_a_crash_and_a_spell_as_a_standby():
    said, followed, appended, is_enough = [], [], [], trio.Event()

    async def write(namespace):
        while not is_enough.is_set():
            count = await namespace.document("count", Count()).update(increment)
            await namespace.log("log", int).append(count.value)
            appended.append(count.value)
            await trio.sleep(0.005)

    async def follow():
        cursor = 0
        while True:
            records, cursor = await one.log("log", int).wait(cursor)
            followed.extend(records)

    async def after_progress(mishap):
        before = len(followed)
        await eventually(lambda: len(followed) > before + 10)
        await trio.to_thread.run_sync(mishap)

    def become_standby():
        (server.folder / "data/standby.signal").touch()
        server.restart()

    with Postgres() as server:
        one, two = (
            namespace_at(server.url, name, patience=OutageRetry(PATIENCE, said.append)) for name in ("one", "two")
        )
        async with one.lease("runtime").held(), in_background(follow):
            async with trio.open_nursery() as nursery:
                for namespace in (one, one, two, two):
                    nursery.start_soon(write, namespace)
                await after_progress(server.restart)
                await after_progress(lambda: server.restart(crash=True))
                await after_progress(become_standby)
                with pytest.raises(OutageError, match="read-only"):
                    await namespace_at(server.url, "three", patience=OutageRetry(0)).lease("ann").is_held()
                server.sql("SELECT pg_promote(wait => false)")
                await after_progress(is_enough.set)
            await eventually(lambda: len(followed) >= len(appended))
        count = await two.document("count", Count()).read()

    assert sorted(followed) == sorted(appended) == list(range(1, count.value + 1))
    assert any(line.startswith("Cannot reach the database") for line in said)
    assert "The database is back." in said
    assert PASSWORD not in str(said)


async def test_a_write_counts_once_if_its_answer_is_lost_or_its_first_copy_comes_late(postgres, store_url):
    async with proxy_to(store_url) as proxy:
        namespace = namespace_at(proxy.url)
        log = namespace.log("log", str)
        with trio.fail_after(PATIENCE / 2):
            proxy.lose_answer_to = b"take_lease("
            async with namespace.lease("ann").held():
                proxy.lose_answer_to = b"swap_document("
                assert await namespace.document("count", Count()).update(increment) == Count(1)
                proxy.lose_answer_to = b"append_records("
                await log.append("a")
                proxy.hold_back = b"append_records("
                for record in "bcdefgh":
                    await log.append(record)
                proxy.let_go.set()
                await proxy.has_let_go.wait()

        assert (proxy.lose_answer_to, proxy.hold_back) == (None, None)
        assert (await namespace.document("count", Count()).read(), (await log.read())[0]) == (
            Count(1),
            list("abcdefgh"),
        )
    assert postgres.sql("SELECT count(*) FROM orchestrate.receipts", url=store_url) == [(1,)]


async def test_a_black_hole_is_noticed_can_be_cancelled_and_hides_no_ring(store_url, monkeypatch):
    said, looks, direct = [], [], namespace_at(store_url)
    async with proxy_to(store_url) as proxy, trio.open_nursery() as nursery:
        namespace = namespace_at(proxy.url, patience=OutageRetry(PATIENCE, said.append))
        log = namespace.log("log", str)
        await direct.database.open()
        monkeypatch.setattr(pool, "SILENCE_SECONDS", 0.3)
        nursery.start_soon(namespace.document("count", Count()).until, lambda now: looks.append(now) or now.value)
        await eventually(lambda: len(looks) > 1)
        said.clear()

        proxy.is_black_hole = True
        await direct.document("count", Count()).update(increment)
        async with in_background(lambda: log.append("given up")):
            await eventually(lambda: any("has not answered" in line for line in said))
            nursery.start_soon(log.append, "waited for")
        proxy.is_black_hole = False
        proxy.cut()
        await eventually(lambda: not nursery.child_tasks)

    assert (await direct.log("log", str).read())[0] == ["waited for"]


async def test_a_cursor_skips_nothing_after_a_crash_took_back_records_that_were_not_durable(postgres, store_url):
    log = namespace_at(store_url).log("events", str, durable=False)
    await log.append("lost")
    _, cursor = await log.read()
    postgres.sql("TRUNCATE orchestrate.logs, orchestrate.records", url=store_url)

    await log.append("new")

    assert (await log.read(cursor))[0] == ["new"]


async def test_nobody_is_judged_dead_within_a_lease_of_the_servers_start_or_the_judges_return(postgres, store_url):
    [(uptime,)] = postgres.sql("SELECT extract(epoch FROM now() - pg_postmaster_start_time())::float")
    leases = f"('run', 'ann', 0, {uptime + 600}, '2000-01-01'), ('run', 'bob', 0, {uptime}, '2000-01-01')"
    postgres.sql(
        f"INSERT INTO orchestrate.leases (shelf, name, slot, seconds, renewed_at) VALUES {leases}", url=store_url
    )
    async with proxy_to(store_url) as proxy:
        judge = namespace_at(proxy.url)
        await judge.database.open()
        assert 500 < await judge.lease("ann").seconds_left() <= 600
        assert not await namespace_at(store_url).lease("bob").is_held()

        proxy.lose_answer_to = b"seconds_left("

        assert await judge.lease("bob").is_held()


async def test_a_distant_writer_gets_its_turn_among_busy_ones(store_url):
    async def hammer():
        document = namespace_at(store_url).document("count", Count())
        while True:
            await document.update(increment)

    async with proxy_to(store_url) as proxy:
        distant = namespace_at(proxy.url).document("count", Count())
        async with in_background(hammer, hammer):
            await distant.until(lambda count: count.value)
            proxy.delay = 0.03
            with trio.fail_after(PATIENCE):
                assert (await distant.update(lambda count: Count(count.value, "far"))).note == "far"


async def test_two_hundred_sleepers_share_five_connections_and_one_copy_of_a_document(postgres, store_url):
    direct, looks, large = namespace_at(store_url), [], "x" * 1_000_000
    await direct.document("team", Count()).update(lambda _: Count(0, large))

    async def sleep(number):
        await namespace.document("team", Count()).until(lambda team: looks.append(team) or team.value)
        if number % 10 == 0:
            await namespace.document(f"inboxes/{number}", Count()).update(increment)

    async with proxy_to(store_url) as proxy:
        namespace = namespace_at(proxy.url, "busy")
        with trio.fail_after(PATIENCE):
            async with trio.open_nursery() as nursery:
                for number in range(200):
                    nursery.start_soon(sleep, number)
                await eventually(lambda: len(looks) >= 400)
                await direct.document("team", Count()).update(increment)
        [(connections,)] = postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'busy'")

    assert 2 <= connections <= 5
    assert len({id(team) for team in looks}) == 2
    assert proxy.bytes_answered < 2.5 * len(large)


async def test_a_server_with_no_room_is_waited_for_and_a_full_disk_is_not(postgres, store_url):
    said, database = [], store_url.rpartition("/")[2]
    log = namespace_at(store_url, patience=OutageRetry(PATIENCE, said.append)).log("log", str)
    postgres.sql(f"ALTER DATABASE {database} CONNECTION LIMIT 0")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(log.append, "a")
        await eventually(lambda: said)
        postgres.sql(f"ALTER DATABASE {database} CONNECTION LIMIT -1")
    assert "too many connections" in said[0]

    postgres.sql(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'",
        "CREATE TRIGGER fail BEFORE INSERT ON orchestrate.records EXECUTE FUNCTION public.fail()",
        url=store_url,
    )
    with pytest.raises(StoreError, match="Free some space"):
        await log.append("b")
    postgres.sql("REVOKE ALL ON orchestrate.logs FROM swarm", url=store_url)
    with pytest.raises(StoreError, match="permission denied for table logs"):
        await log.append("c")

    assert (await log.read())[0] == ["a"]
