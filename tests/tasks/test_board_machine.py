"""Any history of changes, races and crashes leaves every process with the same, lawful board."""

import json
from contextlib import suppress
from functools import partial
from graphlib import TopologicalSorter

import msgspec
import pytest
import trio
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from orchestrate.store.outages import OutageRetry
from orchestrate.store.postgres.database import Database
from orchestrate.store.postgres.namespace import PostgresNamespace
from orchestrate.tasks import claims, planning
from orchestrate.tasks.board import FileBoard
from orchestrate.tasks.postgres_board import PostgresBoard
from orchestrate.tasks.task import HELD, BoardError, TaskSpec
from tests.support.machines import PROCESSES, Machine, a_process, at_once, break_the_file_lock
from tests.support.sizes import size

an_id = st.sampled_from("abcdefg")
a_number = st.integers(0, 99)

PLANNING = {
    "add": lambda state, x, y: planning.add(state, [spec(x, y) if y in state.tasks else spec(x)]),
    "wire": lambda state, x, y: planning.edit(state, x, add_blocked_by=[y]),
    "block": lambda state, x, y: planning.edit(state, x, add_blocks=[y]),
    "unwire": lambda state, x, y: planning.edit(state, x, remove_blocked_by=[y]),
    "retry": lambda state, x, _: planning.retry(state, x),
    "cancel": lambda state, x, _: planning.cancel(state, x),
    "delete": lambda state, x, _: planning.delete(state, x),
}
# For each step of a claim's holder: its rule, the statuses that allow it, and the status that follows.
WORKING = {
    "submit": (partial(claims.submit, commit="c0ffee", result=None), ("in_progress",), "landing"),
    "send back": (partial(claims.send_back, feedback="No."), HELD, "in_progress"),
    "complete": (claims.complete, HELD, "completed"),
    "fail": (partial(claims.fail, error="No."), ("in_progress",), "failed"),
    "release": (claims.release, ("in_progress",), "pending"),
}


def spec(task_id, *blockers):
    return TaskSpec(id=task_id, subject=task_id, blocked_by=blockers)


class BoardMachine(Machine):
    def __init__(self):
        super().__init__()
        self.boards = [self.open() for _ in range(PROCESSES)]
        self.tasks = {}  # As the commits returned them.
        self.granted = []  # Every claim ever, stale ones too.
        self.valid = {}  # The latest claim on each task.
        self.completed = set()

    async def commit(self, process, board_rule, *arguments):
        """Returns None if the board refuses."""
        try:
            changed = await self.boards[process].commit(board_rule, *arguments)
        except BoardError:
            return None
        self.tasks |= {task.id: task for task in changed}
        return changed

    async def claim_next(self, process):
        with suppress(BoardError):
            if task := await self.boards[process].claim_next(str(process)):
                self.tasks[task.id] = task
            return task

    @initialize()
    def start(self):
        trio.run(self.commit, 0, planning.add, [spec("a"), spec("b"), spec("c", "a"), spec("d", "b", "c")])

    @rule(process=a_process, name=st.sampled_from(list(PLANNING)), x=an_id, y=an_id)
    def plan(self, process, name, x, y):
        if trio.run(self.commit, process, PLANNING[name], x, y) is not None and name == "delete":
            del self.tasks[x]

    @rule(racers=st.sets(a_process, min_size=1))
    def claim(self, racers):
        ready, free = self.ready(), racers - {int(task.owner) for task in self.held()}

        results = at_once(*(partial(self.claim_next, each) for each in sorted(racers)))

        won = [task for task in results if task]
        assert len({task.id for task in won}) == len(won), "a task was claimed twice"
        assert {task.id for task in won} <= ready
        assert len(won) == min(len(ready), len(free))
        self.granted += won
        self.valid |= {task.id: task for task in won}

    @precondition(lambda self: self.granted)
    @rule(process=a_process, name=st.sampled_from(list(WORKING)), age=st.integers(1, 4))
    def work(self, process, name, age):
        claim = self.granted[-min(age, len(self.granted))]
        board_rule, allowed, then = WORKING[name]
        holds = self.valid[claim.id] is claim and claim.id in self.tasks and self.tasks[claim.id].status in allowed

        changed = trio.run(self.commit, process, board_rule, claim)

        assert [task.status for task in changed or ()] == ([then] if holds else [])

    @rule(process=a_process)
    def look(self, process):
        """A rule, not an invariant, so that processes also fall behind."""
        for board in (self.boards[process], self.open()):
            state = trio.run(board.read)
            assert state.tasks == self.tasks
            assert sorted(task.id for task in state.ready()) == sorted(self.ready())
            assert set(state.held) == {task.id for task in self.held()}
            assert {(task.id, blocker) for task in self.tasks.values() for blocker in task.blocked_by} == {
                (dependent, task_id) for task_id in self.tasks for dependent in state.blocks(task_id)
            }

    @invariant()
    def the_board_is_lawful(self):
        TopologicalSorter({task.id: task.blocked_by for task in self.tasks.values()}).prepare()
        completed = {task.id for task in self.tasks.values() if task.status == "completed"}
        assert completed >= self.completed, "a completed task came back"
        self.completed = completed
        for task in self.tasks.values():
            assert set(task.blocked_by) <= (completed if task.status in (*HELD, "completed") else set(self.tasks))
        assert len({task.owner for task in self.held()}) == len(self.held()), "an agent holds two tasks"

    def held(self):
        return [task for task in self.tasks.values() if task.status in HELD]

    def ready(self):
        pending = (task for task in self.tasks.values() if task.status == "pending")
        return {task.id for task in pending if all(self.tasks[each].status == "completed" for each in task.blocked_by)}


class FileBoardMachine(BoardMachine):
    def open(self):
        return FileBoard(self.folder / "tasks")

    @rule(process=a_process, torn=st.sampled_from([b"", b"{", b'{"tasks":[{"id":"a","subject":"torn"}']))
    def crash(self, process, torn):
        with (self.folder / "tasks.jsonl").open("ab") as journal:
            journal.write(torn)
        self.boards[process] = self.open()

    @rule(line=a_number)
    def any_one_line_could_be_lost(self, line):
        journal = self.folder / "tasks.jsonl"
        intact = journal.read_bytes()
        lines = intact.split(b"\n")
        lines[line % (len(lines) - 1)] = b"garbage"
        journal.write_bytes(b"\n".join(lines))
        salvage = self.open().salvage()
        journal.write_bytes(intact)

        assert salvage.damage
        assert {task.id: task for task in salvage.value.tasks if task.id in self.tasks} == self.tasks

    @invariant()
    def the_task_files_show_the_board(self):
        files = {file.stem: json.loads(file.read_bytes()) for file in (self.folder / "tasks").iterdir()}
        assert files == json.loads(msgspec.json.encode(self.tasks))


class PostgresBoardMachine(BoardMachine):
    database: Database

    def open(self):
        return PostgresBoard(PostgresNamespace(self.database, self.folder.name, OutageRetry(0)))

    @rule(process=a_process)
    def crash(self, process):
        self.boards[process] = self.open()


def check_the_board():
    FileBoardMachine.check(examples=15, steps=40)


def test_the_board_keeps_its_invariants():
    check_the_board()


@pytest.mark.slow
def test_the_board_on_postgres_keeps_them_too(store_url, monkeypatch):
    monkeypatch.setattr(PostgresBoardMachine, "database", Database.at(store_url), raising=False)

    PostgresBoardMachine.check(examples=size(quick=4, full=40), steps=40)


def test_without_the_file_lock_it_does_not(monkeypatch):
    break_the_file_lock(monkeypatch)

    with pytest.raises(AssertionError, match="a task was claimed twice"):
        check_the_board()
