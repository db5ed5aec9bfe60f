"""What every `Board` promises. A new back end joins by adding itself to `open_board`."""

import json
import shutil

import pytest
import trio

from orchestrate.store.outages import OutageRetry
from orchestrate.store.postgres.database import Database
from orchestrate.store.postgres.namespace import PostgresNamespace
from orchestrate.tasks import claims, planning
from orchestrate.tasks.board import FileBoard
from orchestrate.tasks.postgres_board import PostgresBoard
from orchestrate.tasks.task import BoardError, TaskSpec


@pytest.fixture(params=["files", "postgres"])
def open_board(request, tmp_path):
    if request.param == "files":
        return lambda: FileBoard(tmp_path / "tasks")
    database = Database.at(request.getfixturevalue("store_url"))
    return lambda: PostgresBoard(PostgresNamespace(database, "run", OutageRetry(0)))


def spec(task_id, *blockers, **more):
    return TaskSpec(id=task_id, subject=task_id, blocked_by=blockers, **more)


async def claim_next(board, agent="ann"):
    return await board.claim_next(agent)


async def work_off(board):
    order = []
    while task := await claim_next(board):
        await board.commit(claims.complete, task)
        order.append(task.id)
    return order


async def test_priority_goes_first_then_the_longest_chain_then_age(open_board):
    plan = [spec("lone"), spec("head"), spec("mid", "head"), spec("tail", "mid"), spec("urgent", priority=1)]
    await open_board().commit(planning.add, plan)

    assert await work_off(open_board()) == ["urgent", "head", "mid", "lone", "tail"]


async def test_a_claim_prefers_files_that_no_running_task_has(open_board):
    board = open_board()
    await board.commit(
        planning.add, [spec("a", files=("src",)), spec("b", files=("./src/x.py",)), spec("c", files=("src2",))]
    )

    assert [(await claim_next(board, agent)).id for agent in ("ann", "bob", "cy")] == ["a", "c", "b"]


async def test_a_claim_says_why_it_fails(open_board):
    board = open_board()
    await board.commit(
        planning.add, [spec("done"), spec("held"), spec("later", "held"), spec("free"), spec("hers", assignee="cy")]
    )
    await board.commit(claims.complete, *await board.commit(claims.claim, "done", "ann"))
    await board.commit(claims.claim, "held", "ann")

    for task_id, agent, why in [
        ("nope", "bob", "not found"),
        ("held", "bob", "already claimed by ann"),
        ("hers", "bob", "already claimed by cy"),
        ("done", "bob", "already resolved"),
        ("later", "bob", "blocked by held"),
        ("free", "ann", "ann is busy"),
    ]:
        with pytest.raises(BoardError, match=why):
            await open_board().commit(claims.claim, task_id, agent)


async def test_a_holder_that_lost_its_claim_cannot_write_even_under_the_same_name(open_board):
    board = open_board()
    await board.commit(planning.add, [spec("a")])
    stale = await claim_next(board)
    await board.commit(planning.cancel, "a")
    await board.commit(planning.retry, "a")
    fresh = await claim_next(board)

    for rule, arguments in [(claims.submit, ("c0ffee", None)), (claims.complete, ()), (claims.fail, ("No.",))]:
        with pytest.raises(claims.ClaimLostError):
            await open_board().commit(rule, stale, *arguments)
    assert (await board.commit(claims.submit, fresh, "c0ffee", None))[0].status == "landing"


async def test_only_completion_unblocks(open_board):
    board = open_board()
    await board.commit(planning.add, [spec("a"), spec("b", "a")])
    task = await claim_next(board)
    await board.commit(claims.submit, task, "c0ffee", None)
    assert await claim_next(board, "bob") is None

    async with trio.open_nursery() as nursery:
        nursery.start_soon(open_board().until, lambda state: next(state.ready(), None))
        await board.commit(claims.complete, task)

    assert (await claim_next(board, "bob")).id == "b"


async def test_a_cycle_is_refused_with_its_path_and_changes_nothing(open_board):
    board = open_board()
    await board.commit(planning.add, [spec("a"), spec("b", "a"), spec("c", "b"), spec("d")])

    with pytest.raises(BoardError, match="c -> b -> a -> c"):
        await board.commit(planning.edit, "c", add_blocks=["d", "a"])

    assert (await open_board().read()).get("d").blocked_by == ()


async def test_deleting_clears_edges_and_ids_are_never_reused(open_board):
    await open_board().commit(planning.add, [TaskSpec(subject="first"), spec("b", "1")])
    await open_board().commit(planning.delete, "1")

    (numbered,) = await open_board().commit(planning.add, [TaskSpec(subject="second")])

    assert numbered.id == "2"
    assert (await open_board().read()).get("b").blocked_by == ()
    with pytest.raises(BoardError, match="never reused"):
        await open_board().commit(planning.add, [spec("1")])


async def test_an_agents_tasks_are_drafts_and_replaying_its_call_adds_nothing(open_board):
    board = open_board()
    for _ in range(2):
        await board.commit(planning.add, [TaskSpec(subject="a")], creator="lead", origin="call-1")
    assert await claim_next(board) is None

    await board.commit(planning.publish, "lead")

    assert await work_off(board) == ["1"]


async def test_tasks_in_one_process_claim_nothing_twice(open_board):
    shared, claimed = open_board(), []
    await shared.commit(planning.add, [spec(str(number)) for number in range(20)])

    async def claim(board, agent):
        claimed.append(await claim_next(board, agent))

    async with trio.open_nursery() as nursery:
        for number in range(30):
            nursery.start_soon(claim, shared if number % 2 else open_board(), f"agent-{number}")

    assert sorted(int(task.id) for task in claimed if task) == list(range(20))


async def test_a_claim_on_files_does_not_read_the_board_again(tmp_path):
    board = FileBoard(tmp_path / "tasks")
    await board.commit(planning.add, [spec("a"), spec("b")])
    await board.read()
    journal = tmp_path / "tasks.jsonl"
    journal.write_bytes(b"?" * (journal.stat().st_size - 1) + b"\n")
    for file in (tmp_path / "tasks").iterdir():
        file.write_text("?")

    assert await work_off(board) == ["a", "b"]


async def test_task_files_that_a_crash_left_unwritten_are_made_good(tmp_path):
    await FileBoard(tmp_path / "tasks").commit(planning.add, [spec("a"), spec("b", "a")])
    shutil.rmtree(tmp_path / "tasks")

    await claim_next(FileBoard(tmp_path / "tasks"))

    assert json.loads((tmp_path / "tasks/b.json").read_text())["blockedBy"] == ["a"]
