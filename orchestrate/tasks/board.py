"""The board protocol, and its implementation as a journal with one JSON file per task."""

from collections.abc import Callable
from pathlib import Path
from typing import Concatenate, ParamSpec, Protocol, TypeVar

import trio

from orchestrate.store.files import write_atomically
from orchestrate.store.log import FileLog
from orchestrate.store.shared_file import readable_json
from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import Task
from orchestrate.text import safe_name

P = ParamSpec("P")
R = TypeVar("R")


class Board(Protocol):
    async def read(self) -> BoardState:
        """The present state. It may move on at the caller's next `await`; the tasks in it never change."""

    async def commit(
        self, rule: Callable[Concatenate[BoardState, P], Change], *args: P.args, **kwargs: P.kwargs
    ) -> tuple[Task, ...]:
        """Apply a rule atomically and durably, and return the tasks it changed. If this raises, nothing changed."""

    async def until(self, condition: Callable[[BoardState], R | None]) -> R:
        """Sleep until `condition` gives a true value."""


class FileBoard:
    """A change commits when its line is in the journal. Each process reads only the lines it has not seen.

    The task files are rewritten straight after, for people and their scripts to read.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._journal: FileLog[Change] = FileLog(folder.with_suffix(".jsonl"), Change)
        self._state = BoardState()
        self._cursor = 0
        self._latest = Change()
        self._last_written = Change()

    async def read(self) -> BoardState:
        while True:
            start = self._cursor
            changes, end = await self._journal.read(start)
            if self._cursor == start:  # Otherwise another task applied these lines meanwhile.
                break
        for change in changes:
            self._state.apply(change)
            self._latest = change
        self._cursor = end
        return self._state

    async def commit(
        self, rule: Callable[Concatenate[BoardState, P], Change], *args: P.args, **kwargs: P.kwargs
    ) -> tuple[Task, ...]:
        async with self._journal.mutex.held():
            change = rule(await self.read(), *args, **kwargs)
            if change.tasks or change.deleted:
                await trio.to_thread.run_sync(self._write, self._latest, change)
            return change.tasks

    async def until(self, condition: Callable[[BoardState], R | None]) -> R:
        async def look() -> R | None:
            return condition(await self.read())

        return await self._journal.doorbell.until(look)

    def _write(self, previous: Change, change: Change) -> None:
        if previous != self._last_written:
            self._write_task_files(previous)  # Its writer may have died between the journal and the files.
        self._journal.write(change)
        self._write_task_files(change)
        self._last_written = change

    def _write_task_files(self, change: Change) -> None:
        for task in change.tasks:
            path, content = self._file(task.id), readable_json(task)
            if not path.exists() or path.read_bytes() != content:
                write_atomically(path, content, durable=False)
        for task_id in change.deleted:
            self._file(task_id).unlink(missing_ok=True)

    def _file(self, task_id: str) -> Path:
        return self._folder / f"{safe_name(task_id)}.json"
