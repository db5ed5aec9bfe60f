"""Taking back all that a job or a chat changed in the user's files, and taking that back in turn."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import trio

from orchestrate.config.names import MAIN, RUNTIME
from orchestrate.control.rewind import name_of, worth_naming
from orchestrate.errors import UsageError
from orchestrate.mailbox.mail import Notice
from orchestrate.runs.record import RunRecord
from orchestrate.runs.store import RunStore
from orchestrate.text import listing
from orchestrate.tools.checkpoints import undoing
from orchestrate.tools.checkpoints.journal import UNKNOWN, Changed, Entry, Journal, Undone, by_file, changes_in
from orchestrate.tools.checkpoints.undoing import FileRewind


@dataclass(frozen=True)
class Undo:
    directory: Path
    is_redo: bool
    """It took back an earlier undo."""
    steps: list[FileRewind]
    aside: Path


async def undo(store: RunStore) -> Undo:
    """If it is killed, the next one finishes its work."""
    record = await store.record.read()
    await _check(store, record)
    recorder, root = store.recorder(record.directory), Path(record.directory)
    await recorder.catch_up()
    changes, is_redo = _to_take_back(await store.journal.entries())
    aside = store.set_aside / f"undo-{secrets.token_hex(3)}"
    steps = worth_naming(await undoing.undo(recorder, changes, aside, by_undo=True))
    await store.journal.log.append(Undone())
    if names := [name_of(step.path, root) for step in steps if not step.problem]:
        text = f"The user has {'put back' if is_redo else 'undone'} your changes to these files: {listing(names, 30)}."
        await store.post(RUNTIME, MAIN, f"undo/{aside.name}", Notice(text))
    return Undo(root, is_redo, steps, aside)


async def count_changed_files(journal: Journal) -> int:
    ends = ((history[0].before, history[-1].after) for history in by_file(changes_in(await journal.entries())))
    differing = (pair for pair in ends if pair[0] != pair[1] or pair[0] == UNKNOWN)
    return sum(any(version and not version.is_folder for version in pair) for pair in differing)


async def _check(store: RunStore, record: RunRecord) -> None:
    if record.kind == "run":
        raise UsageError(
            f"Run {store.id} is a swarm, which changes none of your files: its work is on a branch.\n"
            f"  To see it: orchestrate diff {store.id}\n"
            "  If you have applied it, take that back with git: git reflog shows where you were before.\n"
            "  To undo a job or a chat, give its id. To list them: orchestrate runs"
        )
    if await store.presence(RUNTIME).is_held():
        way = "Use /rewind in that chat, or leave it" if record.kind == "chat" else f"Run: orchestrate stop {store.id}"
        raise UsageError(f"Run {store.id} is still going, so nothing was undone. {way}")
    if not await store.journal.entries():
        raise UsageError(
            f"Run {store.id} has no copies of your files here: it has been cleaned, or it ran on another machine."
        )
    if not await trio.Path(record.directory).is_dir():
        raise UsageError(f"Run {store.id} worked in {record.directory}, which is gone. Move it back, or create it.")


def _to_take_back(entries: Sequence[Entry]) -> tuple[list[Changed], bool]:
    """All changes; or, if the run stands undone, those of that undo. The second value tells which."""
    changes = changes_in(entries)
    real = {change.id for change in changes}
    last_undo: list[Changed] = []
    unfinished: list[Changed] = []
    for entry in entries:
        if isinstance(entry, Changed) and entry.by_undo:
            unfinished.append(entry)
        elif isinstance(entry, Undone) and unfinished:
            last_undo, unfinished = [] if last_undo else unfinished, []
        elif isinstance(entry, Changed) and entry.id in real:
            last_undo, unfinished = [], []
    return (changes_in([*last_undo, *unfinished]), True) if last_undo else (changes, False)
