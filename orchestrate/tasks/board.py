"""The board protocol, and its implementation as a journal with one JSON file per task."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Concatenate, ParamSpec, Protocol, TypeVar

import msgspec
import trio

from orchestrate.store.damage import DamagedError, Salvage, reads_past_damage, report_damage
from orchestrate.store.doorbell import check_of
from orchestrate.store.files import StoreError, write_atomically, writing
from orchestrate.store.log import FileLog
from orchestrate.store.shared_file import decode, readable_json
from orchestrate.tasks import claims
from orchestrate.tasks.replica import Replica, rebuild
from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import Task
from orchestrate.text import safe_name

P = ParamSpec("P")
R = TypeVar("R")

_TASK_DECODER = msgspec.json.Decoder(Task)


class Board(Protocol):
    async def read(self) -> BoardState:
        """The present state. It may move on at the caller's next `await`; the tasks in it never change."""

    async def commit(
        self, rule: Callable[Concatenate[BoardState, P], Change], *args: P.args, **kwargs: P.kwargs
    ) -> tuple[Task, ...]:
        """Apply a rule atomically and durably, and return the tasks it changed. If this raises, nothing changed."""

    async def claim_next(
        self, agent: str, may_take: Callable[[Task], bool] = claims.any_task, group: str | None = None
    ) -> Task | None:
        """Claim the best of `claims.candidates` that nobody else gets first. An agent that holds a task is refused."""

    async def until(self, condition: Callable[[BoardState], R | None]) -> R:
        """Sleep until `condition` gives a true value."""


class FileBoard:
    """A change commits when its line is in the journal. Each process reads only the lines it has not seen.

    The task files are rewritten straight after, for people and their scripts to read, and to repair the journal from.
    """

    def __init__(self, folder: Path) -> None:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self.journal: FileLog[Change] = FileLog(folder.with_suffix(".jsonl"), Change)
        self._replica = Replica(self._read_journal, self._out_of_sequence)
        self._last_written = Change()

    async def read(self) -> BoardState:
        try:
            return await self._replica.catch_up()
        except DamagedError as damage:
            if not reads_past_damage():
                raise
            report_damage(damage)
        state = BoardState()
        state.apply((await trio.to_thread.run_sync(self.salvage)).value)
        return state

    async def commit(
        self, rule: Callable[Concatenate[BoardState, P], Change], *args: P.args, **kwargs: P.kwargs
    ) -> tuple[Task, ...]:
        async with self.journal.mutex.held():
            change = rule(await self._replica.catch_up(), *args, **kwargs)
            if change.tasks or change.deleted:
                await trio.to_thread.run_sync(self._write, self._replica.latest, change)
            return change.tasks

    async def claim_next(
        self, agent: str, may_take: Callable[[Task], bool] = claims.any_task, group: str | None = None
    ) -> Task | None:
        def claim_best(state: BoardState) -> Change:
            best = next(claims.candidates(state, agent, may_take, group), None)
            return claims.claim(state, best.id, agent, group) if best else Change()

        return next(iter(await self.commit(claim_best)), None)

    async def until(self, condition: Callable[[BoardState], R | None]) -> R:
        return await self.journal.doorbell.until(check_of(self.read, condition))

    def salvage(self) -> Salvage[Change]:
        """The whole board as one change, from what is left of the journal and of the task files."""
        lines = self.journal.salvage()
        change, is_sound = rebuild(lines.value, self._read_task_files()[0])
        damage = lines.damage or (None if is_sound else self._out_of_sequence())
        return Salvage(change, damage, has_lost=damage is not None)

    def rewrite(self, board: Change) -> None:
        """For repairing. Call it before the board is read, since it voids every cursor."""
        self.journal.rewrite([board] if board.tasks else [])

    def damaged_task_files(self) -> list[DamagedError]:
        return self._read_task_files()[1]

    def write_task_files(self, change: Change) -> None:
        for task in change.tasks:
            path, content = self._file(task.id), readable_json(task)
            with writing(path):
                if not path.exists() or path.read_bytes() != content:
                    write_atomically(path, content, durable=False)
        for task_id in change.deleted:
            with writing(path := self._file(task_id)):
                path.unlink(missing_ok=True)

    async def _read_journal(self, cursor: int) -> tuple[Sequence[Change], int]:
        expected = 0 if cursor else self.journal.expected_length()
        changes, end = await self.journal.read_intact(cursor)
        if end + 1 < expected:
            raise DamagedError(self.journal.path, "part of it is missing")
        return changes, end

    def _out_of_sequence(self) -> DamagedError:
        return DamagedError(self.journal.path, "a line does not follow from those before it")

    def _write(self, previous: Change, change: Change) -> None:
        if previous != self._last_written:
            self.write_task_files(previous)  # Its writer may have died between the journal and the files.
        self.journal.write(change)
        with suppress(StoreError):  # The change has been made. The next one tries again, and fails in good time.
            self.write_task_files(change)
            self._last_written = change

    def _read_task_files(self) -> tuple[list[Task], list[DamagedError]]:
        tasks, damaged = [], []
        for path in sorted(self._folder.glob("[!.]*.json")):
            try:
                task = decode(path, path.read_bytes(), _TASK_DECODER)
            except DamagedError as damage:
                damaged.append(damage)
            else:
                tasks += [task] if path == self._file(task.id) else []
        return tasks, damaged

    def _file(self, task_id: str) -> Path:
        return self._folder / f"{safe_name(task_id)}.json"
