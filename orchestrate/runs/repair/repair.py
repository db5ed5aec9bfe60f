"""Goes through a run's files, sets the damaged ones aside, and writes in their place all that can be trusted."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import trio
from msgspec.structs import replace

from orchestrate.agents.transcript import Condensed, Replied
from orchestrate.budget.ledger import Spending
from orchestrate.config.settings_file import catalogue_for
from orchestrate.errors import UsageError
from orchestrate.mailbox.mailbox import inbox_files
from orchestrate.models.messages import Usage
from orchestrate.runs.repair import records
from orchestrate.runs.repair.worktrees import Worktrees
from orchestrate.runs.store import RunStore
from orchestrate.store.damage import DamagedError, set_aside, where_kept
from orchestrate.store.document import Document, FileDocument
from orchestrate.store.log import FileLog, Log
from orchestrate.store.shared_file import SharedFile, agents_in
from orchestrate.tasks.board import FileBoard
from orchestrate.tasks.state import BoardState, Change
from orchestrate.text import plural

T = TypeVar("T")


@dataclass(frozen=True)
class _Repair:
    damage: DamagedError
    file: SharedFile[Any]
    """Whose lock to hold."""
    rewrite: Callable[[], object]
    outcome: str
    unsettles_work: bool = False
    """Agents may no longer know what their worktrees hold."""


async def repair(store: RunStore, budget: float | None) -> None:
    """The caller must hold the run. Each repair is reported as a warning, and a crash between two is harmless.

    Raises `UsageError`, after repairing, if `budget` can no longer be vouched for.
    """
    if store.postgres:
        await _repair_worktrees(store)
    else:
        await (await trio.to_thread.run_sync(_Repairer, store)).repair(budget)


async def _repair_worktrees(store: RunStore) -> None:
    """The rest is in a database, which looks after its own files."""
    _, store.earlier_events = await store.events.read()
    if worktrees := await Worktrees.of(store, await store.record.read()):
        for warning in await worktrees.repair():
            await store.warn(warning)


class _Repairer:
    def __init__(self, store: RunStore) -> None:
        assert isinstance(store.board, FileBoard)
        self._store, self._board = store, store.board
        self._record = _document(store.record).salvage().value
        self._roster = _document(store.roster).salvage()
        self._account = _document(store.shared_account.account)
        self._board_salvage = store.board.salvage()
        _ = store.journal  # It is made on first use, and only then is it among the store's files.
        self._files = [*_files_of(store), *inbox_files(store.folder)]
        self._assignments = {
            name: _document(store.assignment(name)) for name in agents_in(store.folder / "agents", ".json")
        }
        self._transcripts = {
            name: _log(store.transcript(name)) for name in agents_in(store.folder / "transcripts", ".jsonl")
        }

    async def repair(self, budget: float | None) -> None:
        store = self._store
        about_events = [await self._make(repair) for repair in self._plain_log(_log(store.events))]
        _, store.earlier_events = await store.events.read()  # The warnings go there, and are news.
        for warning in about_events:
            await store.warn(warning)
        landed: Mapping[str, str] = {}
        if worktrees := await Worktrees.of(store, self._record):
            for warning in await worktrees.repair():
                await store.warn(warning)
            if self._board_salvage.damage or self._roster.has_lost:
                landed = await worktrees.landed()
        repairs = await trio.to_thread.run_sync(lambda: list(self._survey(landed)))
        if worktrees and any(repair.unsettles_work for repair in repairs):
            for warning in await worktrees.rescue():
                await store.warn(warning)
        warnings: dict[object, str] = {}
        for repair in repairs:
            warnings[repair.file] = await self._make(repair)
            await store.warn(warnings[repair.file])
        await self._settle_board(landed)
        await self._move_torn_lines()
        about_ledger = warnings.get(store.ledger)
        if about_ledger and budget is not None and not self._account.salvage().value.calls:
            raise UsageError(
                f"{about_ledger}\nWith {self._account.path.name} lost too, --budget can count only that. "
                f"To go on all the same: orchestrate resume {store.id}"
            )

    def _survey(self, landed: Mapping[str, str]) -> Iterator[_Repair]:
        """What is repaired from another file comes before that file."""
        store = self._store
        yield from self._ledger()
        yield from self._tasks(landed)
        for name, transcript in self._transcripts.items():
            yield from self._transcript(name, transcript)
        for name, assignment in self._assignments.items():
            loss = f"{name} goes on in the mode dontAsk. Work that it had finished stays on its branch."
            yield from _restore(assignment, loss, records.narrowest_assignment(self._record))
        loss = "Agents that have a type can now only read, and no more can be started."
        yield from _restore(_document(store.definitions), loss, records.narrowest_definitions(self._roster.value))
        for repair in _restore(_document(store.roster), "The agents are lost, and their tasks go to new ones."):
            yield dataclasses.replace(repair, unsettles_work=self._roster.has_lost)
        yield from _restore(self._account, "It starts again from the ledger, which lacks calls that were cut off.")
        special: tuple[object, ...] = (store.events, store.ledger, store.definitions, store.roster, self._account)
        for file in self._files:
            if isinstance(file, FileDocument) and file not in special:
                yield from _restore(file, "What it held is lost.")
            elif isinstance(file, FileLog) and file not in special:
                yield from self._plain_log(file)

    def _plain_log(self, log: FileLog[Any]) -> Iterator[_Repair]:
        if damage := (salvage := log.salvage()).damage:
            kept = [record for record in salvage.value if record is not None]
            yield _Repair(damage, log, partial(log.rewrite, kept), f"It keeps {plural(len(kept), 'line')}.")

    def _transcript(self, name: str, log: FileLog[Any]) -> Iterator[_Repair]:
        if damage := (salvage := log.salvage()).damage:
            kept = records.replayable(salvage.value)
            replies = plural(sum(isinstance(record, Replied) for record in kept), "model call")
            outcome = f"{name} remembers {replies}, and has forgotten the rest."
            yield _Repair(damage, log, partial(log.rewrite, kept), outcome, unsettles_work=True)

    def _ledger(self) -> Iterator[_Repair]:
        ledger = _log(self._store.ledger)
        if not (damage := (salvage := ledger.salvage()).damage):
            return
        used: dict[tuple[str, str], Usage] = {}
        for name, transcript in self._transcripts.items():
            for reply in transcript.salvage().value:
                if isinstance(reply, Replied | Condensed) and reply.model:
                    used[name, reply.model] = used.get((name, reply.model), Usage()) + reply.usage
        kept = [entry for entry in salvage.value if entry is not None]
        catalogue = catalogue_for(self._store.home_path, self._record.options)
        kept += records.missing_charges(kept, used, catalogue)
        usd = Spending().add(kept).total.cost_usd
        cost = "" if usd is None else f", which brings it to ${usd:.2f}"
        outcome = (
            f"It was made up from the replies in the transcripts{cost}. "
            "Calls that left no reply there may be missing, so the true cost may be higher."
        )
        yield _Repair(damage, ledger, partial(ledger.rewrite, kept), outcome)

    def _tasks(self, landed: Mapping[str, str]) -> Iterator[_Repair]:
        board, salvage = self._board, self._board_salvage
        for damage in board.damaged_task_files():
            yield _Repair(damage, board.journal, damage.path.unlink, "It is written again from the board.")
        if salvage.damage:
            whole = replace(salvage.value, tasks=records.settled(salvage.value.tasks, landed, self._roster.value))
            outcome = f"The board was made again from the task files and the commits: {_describe(whole)}."
            yield _Repair(salvage.damage, board.journal, partial(board.rewrite, whole), outcome, unsettles_work=True)

    async def _settle_board(self, landed: Mapping[str, str]) -> None:
        def without_lost_holders(state: BoardState) -> Change:
            return Change(records.settled(state.held.values(), landed, self._roster.value))

        if self._roster.has_lost:
            await self._board.commit(without_lost_holders)
        async with self._board.journal.mutex.held():
            tasks = tuple((await self._board.read()).tasks.values())
            await trio.to_thread.run_sync(self._board.write_task_files, Change(tasks))

    async def _make(self, repair: _Repair) -> str:
        async with repair.file.mutex.held():
            kept = await trio.to_thread.run_sync(set_aside, repair.damage.path, self._store.folder)
            await trio.to_thread.run_sync(repair.rewrite)
        return f"{repair.damage} {repair.outcome}{where_kept(kept)}"

    async def _move_torn_lines(self) -> None:
        files = (*self._files, self._board.journal, *self._transcripts.values())
        for log in (file for file in files if isinstance(file, FileLog)):
            async with log.mutex.held():
                was_torn = log.move_torn_line()
            if was_torn:
                warning = f"{log.path} ended in a half-written line, which never counted. See {log.torn_lines}"
                await self._store.warn(warning)


def _files_of(owner: object) -> Iterator[SharedFile[Any]]:
    """Found by inspection, so that a file which is added to the store, or to a dataclass in it, is repaired too."""
    for part in vars(owner).values():
        if isinstance(part, SharedFile):
            yield part
        elif dataclasses.is_dataclass(part):
            yield from _files_of(part)


def _restore(document: FileDocument[T], loss: str, stand_in: T | None = None) -> Iterator[_Repair]:
    if damage := (salvage := document.salvage()).damage:
        value = stand_in if salvage.has_lost and stand_in is not None else salvage.value
        outcome = f"So is its spare copy. {loss}" if salvage.has_lost else "Its spare copy is used: nothing is lost."
        yield _Repair(damage, document, partial(document.rewrite, value), outcome)


def _describe(board: Change) -> str:
    tasks = [task for task in board.tasks if task.id not in board.deleted]
    return f"{plural(len(tasks), 'task')}, {sum(task.status == 'completed' for task in tasks)} completed"


def _document(document: Document[T]) -> FileDocument[T]:
    assert isinstance(document, FileDocument)
    return document


def _log(log: Log[T]) -> FileLog[T]:
    assert isinstance(log, FileLog)
    return log
