"""Restores files from the journal. What someone else has written since is set aside, never dropped."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

import trio
from msgspec.structs import replace

from orchestrate.store.files import open_real_folder, write_atomically
from orchestrate.tools.checkpoints.journal import (
    UNKNOWN,
    Changed,
    Content,
    Journal,
    Version,
    by_file,
    look_at,
    missing_folder,
)
from orchestrate.tools.checkpoints.recorder import Recorder
from orchestrate.tools.files.revision import overwrite

_AFTER_KILL = "it was changed after the run was killed"
_NOT_EMPTY = "it is a folder with files that have no copy"


@dataclass
class FileRewind:
    path: Path
    present: Version | None
    wanted: Version | None
    is_foreign: bool
    """Someone else has changed it too, or may have."""
    problem: str | None = None
    """Why it is left as it is."""
    kept_at: Path | None = None
    """Where the other version was saved: the one that is not at `path` afterwards."""

    @property
    def action(self) -> Literal["restore", "remove"]:
        return "restore" if self.wanted else "remove"

    @property
    def is_folder(self) -> bool:
        return all(version.is_folder for version in (self.present, self.wanted) if version)


async def plan(journal: Journal, changes: Sequence[Changed]) -> list[FileRewind]:
    """What `undo` would do now."""
    looks = await trio.to_thread.run_sync(lambda: [_look(journal, each) for each in by_file(changes)])
    return [each for each in looks if each]


async def undo(
    recorder: Recorder, changes: Sequence[Changed], aside: Path, *, by_undo: bool = False
) -> list[FileRewind]:
    """Restore the files. That is journaled like any change, so an undo that was cut off can be done again.

    A second `orchestrate undo` reverses the first. Nothing reverses a rewind, so that sets aside all that it replaces:
    an edit that the user made while a command ran looks like the command's.
    """
    journal = recorder.journal

    def entries() -> Iterator[tuple[Changed, Content | None]]:
        for step in steps:
            if not step.problem:
                step.present, content = look_at(step.path)
                change = Changed.of(step.path, step.present, step.wanted, missing_folder(step.path))
                yield replace(change, by_undo=by_undo), content

    async with recorder.writing_to([change.file for change in changes]):
        steps = await plan(journal, changes)
        await journal.add(entries())
        await trio.to_thread.run_sync(_carry_out, journal, steps, aside, not by_undo)
        await trio.to_thread.run_sync(_remove_new_folders, changes)
    return steps


def _look(journal: Journal, history: list[Changed]) -> FileRewind | None:
    path, wanted = history[0].file, history[0].before
    present, _ = look_at(path)
    is_users = all(change.doubt == "after_kill" for change in history)
    if present == wanted != UNKNOWN or (is_users and not wanted):
        return None
    problem = None
    if wanted and not journal.copy_of(wanted):
        problem = "there is no copy of it"
    elif is_users:
        problem = _AFTER_KILL
    elif present == UNKNOWN:
        problem = "what is there now cannot be set aside"
    elif present and present.is_folder and history[-1].after == UNKNOWN and not wanted:
        problem = _NOT_EMPTY
    handovers = [*((one.after, other.before) for one, other in pairwise(history)), (history[-1].after, present)]
    is_foreign = any(change.doubt for change in history) or not all(_is_as_left(*each) for each in handovers)
    return FileRewind(path, present, wanted, is_foreign, problem)


def _is_as_left(left: Version | None, found: Version | None) -> bool:
    if left and found:
        return left.digest == found.digest and left.mode in (None, found.mode)
    return left == found


def _carry_out(journal: Journal, steps: list[FileRewind], aside: Path, keeps_all: bool) -> None:
    """A folder is emptied before it is removed, and gets its mode once it is filled."""
    removals = [step for step in reversed(steps) if not step.wanted]
    for step in (*removals, *(step for step in steps if step.wanted)):
        try:
            _take(journal, step, aside / step.path.relative_to("/"), keeps_all)
        except OSError as error:
            if not (step.is_folder and error.errno == errno.ENOTEMPTY):  # What is still in it is not the run's.
                step.problem, step.kept_at = error.strerror or str(error), None
    for step in reversed(steps):
        if step.wanted and step.wanted.is_folder and not step.problem:
            with suppress(OSError), open_real_folder(step.path) as folder:
                os.chmod(".", stat.S_IMODE(step.wanted.mode or 0), dir_fd=folder)


def _take(journal: Journal, step: FileRewind, place: Path, keeps_all: bool) -> None:
    wanted = journal.copy_of(step.wanted) if step.wanted else None
    if step.problem:
        if step.problem == _AFTER_KILL and wanted:  # The run may have changed it first.
            step.kept_at = _set_aside(place, wanted)
        return
    version, present = look_at(step.path)
    if version != step.present or version == UNKNOWN or (step.wanted and not wanted):
        step.problem = "it is being changed right now"
        return
    if (step.is_foreign or keeps_all) and present and not stat.S_ISDIR(present.mode or 0):
        _set_aside(place, present)
        step.kept_at = place if step.is_foreign else None
    _put(step.path, wanted, step.present)


def _set_aside(path: Path, content: Content) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    _put(path.parent.resolve() / path.name, content, None)
    return path


def _put(path: Path, content: Content | None, present: Version | None) -> None:
    mode = (content and content.mode) or 0
    with open_real_folder(path.parent, create=content is not None) as folder:
        if present and (content is None or present.is_folder != stat.S_ISDIR(mode)):
            (os.rmdir if present.is_folder else os.unlink)(path.name, dir_fd=folder)
        if content is None:
            return
        if stat.S_ISDIR(mode):
            with suppress(FileExistsError):
                os.mkdir(path.name, 0o700, dir_fd=folder)
        elif stat.S_ISLNK(mode):
            assert isinstance(content.data, bytes)
            draft = f".{secrets.token_hex(6)}.tmp"
            os.symlink(content.data, draft, dir_fd=folder)
            os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        elif present and present.mode == mode:
            overwrite(path, content.data, folder)
        else:
            write_atomically(path, content.data, mode=stat.S_IMODE(mode), folder=folder)


def _remove_new_folders(changes: Sequence[Changed]) -> None:
    """Remove the folders that were made for a file, if they are empty and were not there at the start."""
    made = {
        folder
        for change in changes
        if change.new_folder
        for folder in change.file.parents
        if folder.is_relative_to(change.new_folder)
    }
    made -= {first.file for first, *_ in by_file(changes) if first.before}
    for folder in sorted(made, reverse=True):
        with suppress(OSError), open_real_folder(folder.parent) as parent:
            os.rmdir(folder.name, dir_fd=parent)
