"""What only the board on PostgreSQL has to get right: others write between its read and its write."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg
import pytest
import trio

from orchestrate.store.files import StoreError
from orchestrate.store.lease import LeaseLostError
from orchestrate.store.outages import OutageRetry
from orchestrate.store.postgres.database import Database
from orchestrate.store.postgres.namespace import PostgresNamespace
from orchestrate.tasks import claims, planning
from orchestrate.tasks.postgres_board import PostgresBoard
from orchestrate.tasks.task import BoardError, TaskSpec
from tests.support.scripts import PATIENCE


@pytest.fixture
def namespace(store_url):
    return lambda name="run": PostgresNamespace(Database.at(store_url), name, OutageRetry(0))


async def board_of(namespace, ids):
    board = PostgresBoard(namespace)
    await board.commit(planning.add, [TaskSpec(id=each, subject=each) for each in ids])
    return board


def elsewhere(job, *arguments):
    """As another process would, while this one stands still."""
    with ThreadPoolExecutor() as threads:
        return threads.submit(trio.run, job, *arguments).result(PATIENCE)


def overtaken(function, by):
    """The first call of `function` is followed by the job `by`, before its caller can write. It counts its calls."""

    def call(*arguments):
        result = function(*arguments)
        call.count += 1
        if call.count == 1:
            elsewhere(by)
        return result

    call.count = 0
    return call


async def test_a_claim_passes_over_a_task_that_has_changed_since_it_looked(namespace):
    rules = {
        "cancelled": partial(planning.cancel, task_id="a"),
        "blocked": partial(planning.edit, task_id="a", add_blocked_by=["b"]),
        "reassigned": partial(planning.edit, task_id="a", fields={"assignee": "bob"}),
        "deleted": partial(planning.delete, task_id="a"),
        "claimed": partial(claims.claim, task_id="a", agent="bob"),
    }
    for how, rule in rules.items():
        board, other = await board_of(namespace(how), "ab"), PostgresBoard(namespace(how))

        claimed = await board.claim_next("ann", overtaken(claims.any_task, by=partial(other.commit, rule)))

        assert claimed.id == "b", how
        assert (await other.read()).held_by("ann") == claimed


async def test_a_claim_keeps_an_edit_that_overtook_it_and_gives_nobody_a_second_task(namespace):
    board, other = await board_of(namespace(), "a"), PostgresBoard(namespace())
    edit = partial(other.commit, planning.edit, "a", fields={"subject": "New"})
    assert (await board.claim_next("ann", overtaken(claims.any_task, by=edit))).subject == "New"

    await board_of(namespace(), "bc")
    with pytest.raises(BoardError, match="bob is busy with task 'b'"):
        await board.claim_next("bob", overtaken(claims.any_task, by=partial(other.claim_next, "bob")))


async def test_a_claim_does_not_wait_for_a_task_that_another_is_writing(namespace, store_url):
    board = await board_of(namespace(), ["a", "'{b\\}\" é"])

    with psycopg.connect(store_url) as writer:
        writer.execute("SELECT FROM orchestrate.board_tasks WHERE task = 'a' FOR UPDATE")
        assert (await board.claim_next("ann")).id == "'{b\\}\" é"

    assert (await board.claim_next("bob")).id == "a"


async def test_a_rule_runs_again_only_if_what_it_looked_at_has_changed(namespace):
    board, other = await board_of(namespace(), "abc"), PostgresBoard(namespace())
    complete = overtaken(claims.complete, by=partial(other.claim_next, "bob", lambda task: task.id == "c"))
    await board.commit(complete, await board.claim_next("ann"))
    assert complete.count == 1

    await board_of(namespace(), "d")
    b_after_d = partial(planning.edit, task_id="b", add_blocked_by=["d"])
    d_after_b = partial(other.commit, planning.edit, "d", add_blocked_by=["b"])
    with pytest.raises(BoardError, match="cycle"):
        await board.commit(overtaken(b_after_d, by=d_after_b))

    add = partial(planning.add, specs=[TaskSpec(subject="Numbered")])
    assert [task.id for task in await board.commit(overtaken(add, by=partial(other.commit, add)))] == ["2"]


async def test_a_rule_gets_in_between_endless_claims_and_holds_them_up_only_for_a_while(namespace, monkeypatch):
    monkeypatch.setattr("orchestrate.tasks.postgres_board._FIRST_RESERVATION", 0.02)
    board, other, claimed = await board_of(namespace(), map(str, range(100))), PostgresBoard(namespace()), []

    async def claim_for(seconds):
        with trio.move_on_after(seconds):
            claimed.append(await other.claim_next(f"agent-{len(claimed)}"))

    def slow_rule(state):
        assert len(claimed) < 20, "it starves"
        elsewhere(claim_for, 0.1)
        return planning.add(state, [TaskSpec(subject="At last")])

    assert await board.commit(slow_rule)

    claimed.clear()
    await other.commit(planning.add, [TaskSpec(id="late", subject="Late")])

    def frozen_rule(state):
        """Its third run has the board reserved, and ends only once another process has written."""
        if len(claimed) < 3:
            claimed.append(elsewhere(other.claim_next, f"later-{len(claimed)}"))
        return planning.add(state, [TaskSpec(subject="Thawed")])

    assert await board.commit(frozen_rule)
    assert len({task.id for task in claimed}) == 3


async def test_a_process_that_has_lost_its_lease_neither_claims_nor_commits(namespace):
    board = await board_of(namespace(), "ab")
    revoke = namespace().lease("ann").revoke

    async def as_holder(write):
        async with namespace().lease("ann").held():
            with trio.CancelScope(shield=True):  # So that it is the server that refuses.
                await write()

    for write in (
        partial(board.claim_next, "ann", overtaken(claims.any_task, by=revoke)),
        partial(board.commit, overtaken(planning.cancel, by=revoke), "a"),
    ):
        with pytest.raises(LeaseLostError):
            await as_holder(write)

    assert (await board.read()).counts["pending"] == 2


async def test_sleepers_share_their_queries(namespace, monkeypatch):
    board, queries, read = await board_of(namespace(), "a"), [], Database.read

    async def counted(database, query, *arguments, **more):
        queries.append(query)
        return await read(database, query, *arguments, **more)

    monkeypatch.setattr(Database, "read", counted)
    async with trio.open_nursery() as nursery:
        for _ in range(200):
            nursery.start_soon(board.until, lambda state: state.held)
        await board.read()
        await PostgresBoard(namespace()).claim_next("ann")

    assert len(queries) < 20


async def test_a_board_that_was_removed_refuses_the_writes_of_those_who_knew_it(namespace):
    board = await board_of(namespace(), "a")
    await board.read()
    await namespace().remove()

    for write in (partial(board.claim_next, "ann"), partial(board.commit, planning.cancel, "a")):
        with pytest.raises(StoreError, match="was removed"):
            await write()
    await board_of(namespace(), "a")
