"""What the documents, logs, leases and semaphores of every namespace promise."""

import pytest
import trio
import trio.testing

from tests.support.namespaces import Count, eventually, increment
from tests.support.scripts import PATIENCE

AWKWARD = "a\nb\0\\u0000 \u2028é\ufeff🙂'; --"


async def test_concurrent_updates_lose_nothing_and_each_sees_its_own_result(open_namespace):
    shared, seen = open_namespace().document("count", Count()), []

    async def add(document):
        seen.append((await document.update(increment)).value)

    async with trio.open_nursery() as nursery:
        for number in range(40):
            nursery.start_soon(add, shared if number % 4 else open_namespace().document("count", Count()))

    assert sorted(seen) == list(range(1, 41))
    assert await shared.read() == Count(40)


async def test_an_update_that_raises_changes_nothing_and_fails_no_other(open_namespace):
    document = open_namespace().document("count", Count())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(document.update, increment)
        with pytest.raises(ZeroDivisionError):
            await document.update(lambda _: Count(1 // 0))

    assert await open_namespace().document("count", Count()).update(increment) == Count(2)


async def test_a_cancelled_write_either_returns_or_changes_nothing(open_namespace):
    namespace, returned = open_namespace(), []
    document, log = namespace.document("count", Count()), namespace.log("log", int)

    async def write(number, ticks):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel_after, ticks, nursery.cancel_scope)
            if not ticks:
                nursery.cancel_scope.cancel()
            await (log.append(number) if number % 2 else document.update(increment))
            returned.append(number)

    async def cancel_after(ticks, scope):
        for _ in range(ticks):
            await trio.lowlevel.checkpoint()
        scope.cancel()

    for ticks in (0, 1, 2, 3, 5, 8, 13, 21):
        async with trio.open_nursery() as nursery:
            for number in range(4):
                nursery.start_soon(write, ticks * 4 + number, ticks)
    await log.append(-1)

    assert len(returned) <= 28
    assert sorted((await log.read())[0]) == [-1, *sorted(number for number in returned if number % 2)]
    assert (await document.update(increment)).value == 1 + sum(number % 2 == 0 for number in returned)


async def test_a_write_wakes_sleeping_readers(open_namespace):
    looks = []
    with trio.fail_after(PATIENCE):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(
                open_namespace().document("a", Count()).until, lambda now: looks.append(now) or now.value
            )
            nursery.start_soon(open_namespace().log("log", str).wait, 0)
            await eventually(lambda: len(looks) > 1)
            assert len(nursery.child_tasks) == 2
            await open_namespace().document("a", Count()).update(increment)
            await open_namespace().log("log", str).append("a")


async def test_what_is_written_to_a_document_is_kept_even_if_it_is_the_initial_value(open_namespace):
    await open_namespace().document("inboxes/ann", Count(1, AWKWARD)).update(lambda count: count)

    assert await open_namespace().document("inboxes/ann", Count()).read() == Count(1, AWKWARD)
    assert await open_namespace().document("inboxes/bob", Count()).read() == Count()


@pytest.mark.parametrize("durable", [True, False])
async def test_a_log_is_read_on_from_a_cursor(open_namespace, durable):
    log, large = open_namespace().log("log", str, durable=durable), "c" * 5_000_000
    await log.append(AWKWARD)
    first, cursor = await open_namespace().log("log", str).read()
    await log.append(large)
    second, end = await log.read(cursor)
    nothing, same = await log.read(end)

    assert (first, second == [large], list(nothing), same) == ([AWKWARD], True, [], end)


async def test_a_follower_misses_no_record_of_racing_writers(open_namespace):
    followed, cursor = [], 0

    async def write(writer):
        log = open_namespace().log("log", tuple[int, int])
        for number in range(15):
            await log.append((writer, number))

    with trio.fail_after(PATIENCE):
        async with trio.open_nursery() as nursery:
            for writer in range(4):
                nursery.start_soon(write, writer)
            while len(followed) < 60:
                records, cursor = await open_namespace().log("log", tuple[int, int]).wait(cursor)
                followed += records

    assert sorted(followed, key=lambda record: record[0]) == [(who, number) for who in range(4) for number in range(15)]


async def test_a_semaphore_admits_its_number_across_handles(open_namespace):
    held = [await open_namespace().semaphore("places", 3).acquire() for _ in range(3)]
    with trio.move_on_after(0.05) as full:
        await open_namespace().semaphore("places", 3).acquire()
    held.pop()()
    inside = most = 0

    async def hold():
        nonlocal inside, most
        release = await open_namespace().semaphore("places", 3).acquire()
        inside += 1
        most = max(most, inside)
        await trio.sleep(0.002)
        inside -= 1
        release()

    with trio.fail_after(PATIENCE / 2):
        async with trio.open_nursery() as nursery:
            for _ in range(6):
                nursery.start_soon(hold)
    for release in held:
        release()

    assert (full.cancelled_caught, most) == (True, 1)


async def test_a_lease_has_one_holder_at_a_time_and_is_free_however_its_block_ends(open_namespace):
    lease, story = open_namespace().lease("ann"), []

    async def follow():
        async with open_namespace().lease("ann").held():
            story.append("second")
            raise KeyError

    async def second():
        with pytest.raises(KeyError):
            await follow()

    with trio.fail_after(PATIENCE / 2):
        async with trio.open_nursery() as nursery:
            with trio.CancelScope() as scope:
                async with lease.held():
                    nursery.start_soon(second)
                    with trio.move_on_after(0.05):
                        await open_namespace().lease("ann").until_free()
                        story.append("free")
                    assert await open_namespace().lease("ann").is_held()
                    assert await open_namespace().held_among({"ann", "calling/ann", "{bob,ann}"}) == {"ann"}
                    story.append("first")
                    scope.cancel()
                    await trio.sleep_forever()
        await lease.until_free()
        await lease.revoke()

    assert story == ["first", "second"]
    assert not await lease.is_held()
