"""Putting files back as the journal has them. What someone else has written since is set aside, never dropped."""

import os
import secrets
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal

import trio

from orchestrate.store.files import open_real_folder, write_atomically
from orchestrate.tools.files.revision import overwrite
from orchestrate.tools.journal import UNKNOWN, Changed, Content, Journal, Version, look_at, missing_folder


@dataclass(frozen=True)
class FileRewind:
    path: Path
    action: Literal["restore", "remove"]
    is_foreign: bool
    """The user or a command has changed it too."""
    problem: str | None = None
    """Why it is left as it is."""
    kept_at: Path | None = None
    """Where a foreign version has been set aside."""


async def plan(journal: Journal, changes: Sequence[Changed]) -> list[FileRewind]:
    """What `undo` would do now."""
    looks = await trio.to_thread.run_sync(lambda: [_look(journal, each)[0] for each in _by_file(changes)])
    return [each for each in looks if each]


async def undo(journal: Journal, changes: Sequence[Changed], aside: Path) -> list[FileRewind]:
    """It goes into the journal like any change, so one that was cut off can be done again."""
    done = []
    for history in _by_file(changes):
        step, present, wanted = await trio.to_thread.run_sync(_look, journal, history)
        if step and not step.problem:
            try:
                if step.is_foreign and present:
                    place = aside / step.path.relative_to("/")
                    await trio.to_thread.run_sync(_set_aside, place, present)
                    step = replace(step, kept_at=place)
                await journal.note(step.path, present, wanted, missing_folder(step.path))
                await trio.to_thread.run_sync(_put, step.path, wanted)
            except OSError as error:
                step = replace(step, problem=error.strerror or str(error), kept_at=None)
        done += [step] if step else []
    await trio.to_thread.run_sync(_remove_new_folders, changes)
    return done


def _by_file(changes: Sequence[Changed]) -> list[list[Changed]]:
    histories: dict[str, list[Changed]] = {}
    for change in changes:
        histories.setdefault(change.path, []).append(change)
    return [histories[path] for path in sorted(histories)]


def _look(journal: Journal, history: list[Changed]) -> tuple[FileRewind | None, Content | None, Content | None]:
    """The step to take, if any; what the file holds; and what it should hold."""
    path, target = Path(history[0].path), history[0].before
    version, present = look_at(path)
    if version == target != UNKNOWN:
        return None, present, present
    handovers = [*((one.after, other.before) for one, other in pairwise(history)), (history[-1].after, version)]
    wanted, problem = journal.copy_of(target) if target else None, None
    if target and not wanted:
        problem = "there is no copy of it"
    elif version == UNKNOWN:
        problem = "what is there now cannot be set aside"
    is_foreign = not all(_is_as_left(*each) for each in handovers)
    return FileRewind(path, "restore" if target else "remove", is_foreign, problem), present, wanted


def _is_as_left(left: Version | None, found: Version | None) -> bool:
    if left and found:
        return left.digest == found.digest and left.mode in (None, found.mode)
    return left == found


def _set_aside(path: Path, content: Content) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    _put(path.parent.resolve() / path.name, content)


def _put(path: Path, content: Content | None) -> None:
    with open_real_folder(path.parent, create=content is not None) as folder:
        if content is None:
            os.unlink(path.name, dir_fd=folder)
            return
        assert content.mode is not None
        if stat.S_ISLNK(content.mode):
            draft = f".{secrets.token_hex(6)}.tmp"
            os.symlink(content.data, draft, dir_fd=folder)
            os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        elif os.path.lexists(path) and os.lstat(path.name, dir_fd=folder).st_mode == content.mode:
            overwrite(path, content.data, folder)
        else:
            write_atomically(path, content.data, mode=stat.S_IMODE(content.mode), folder=folder)


def _remove_new_folders(changes: Sequence[Changed]) -> None:
    """Only those that are empty."""
    made = {
        folder
        for change in changes
        for folder in Path(change.path).parents
        if change.new_folder and folder.is_relative_to(change.new_folder)
    }
    for folder in sorted(made, reverse=True):
        with suppress(OSError), open_real_folder(folder.parent) as parent:
            os.rmdir(folder.name, dir_fd=parent)
