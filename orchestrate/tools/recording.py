"""Records what one tool call changes, and asks the user first if it would destroy a file that has no copy."""

import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from itertools import pairwise
from pathlib import Path

import trio

from orchestrate.concurrency import in_background
from orchestrate.policy.access import Attempt, RunsCommand
from orchestrate.policy.agent_paths import AgentPaths
from orchestrate.policy.commands import Analysis, analyse
from orchestrate.store.files import real_path
from orchestrate.text import listing
from orchestrate.tools.background import BackgroundCommand, BackgroundCommands
from orchestrate.tools.checkpoints.journal import UNKNOWN, by_file, changes_in, look_at
from orchestrate.tools.checkpoints.recorder import Recorder
from orchestrate.tools.checkpoints.scan import NoCopyError, scan
from orchestrate.tools.checkpoints.watches import Watch

_DESTROY_ALL_OPERANDS = frozenset({"rm", "unlink", "shred", "truncate", "tee"})
_DESTROY_LAST_OPERAND = frozenset({"cp", "mv", "ln", "install", "rsync"})
_EDIT_IN_PLACE = frozenset({"sed", "perl"})
Confirm = Callable[[str], Awaitable[None]]
"""Gets the reason why a call could not be undone, and raises if it may not run."""

_ANYWAY = "To allow such calls unasked, use --permission-mode bypassPermissions."


@dataclass(frozen=True)
class Targets:
    paths: frozenset[Path] = frozenset()
    """Existing paths that the command destroys. A folder stands for all that is in it."""
    names: frozenset[str] = frozenset()
    """Patterns for the names of files, in any folder."""
    moved: frozenset[Path] = frozenset()
    """Paths that the command moves. Nothing is lost, but undoing the move needs a copy."""

    def among(self, uncopied: Sequence[Path]) -> list[Path]:
        return [
            each
            for each in uncopied
            if not self.paths.isdisjoint((each, *each.parents))
            or (each.name != ".git" and any(fnmatch(each.name, pattern) for pattern in self.names))
        ]


def _targets_of_command(analysis: Analysis) -> Targets:
    """The files that a command would delete, overwrite or move, as far as its arguments show. It blocks."""
    commands = [spelling.split() for part in analysis.parts if not part.read_only for spelling in part.spellings]
    destroyed = _named(analysis, (word for command in commands for word in _destroyed_by(command)))
    moved = _named(analysis, (word for command in commands if command[:1] == ["mv"] for word in command[1:-1]))
    removed = (*analysis.wipes, *(path for path in destroyed if not os.path.isdir(path)))  # noqa: PTH112 - it never raises.
    paths = [*(real_path(path) for path in analysis.writes), *map(_located, removed)]
    names = (pattern for command in commands for pattern in _patterns_deleted_by(command))
    return Targets(frozenset(filter(os.path.lexists, paths)), frozenset(names), frozenset(map(_located, moved)))


def _named(analysis: Analysis, words: Iterable[str]) -> list[Path]:
    """The analysis locates every word of a command, but does not say which program got it. Names can hold spaces."""
    endings = {Path(word).name for word in words}
    return [path for path in analysis.mentions if path.name.rpartition(" ")[2] in endings]


def _destroyed_by(command: list[str]) -> list[str]:
    program, *arguments = command or [""]
    if program in _DESTROY_ALL_OPERANDS or (program in _EDIT_IN_PLACE and _has_flag(arguments, "i", "--in-place")):
        return arguments
    if program in _DESTROY_LAST_OPERAND:
        return arguments[-1:]
    return [each.removeprefix("of=") for each in arguments if program == "dd" and each.startswith("of=")]


def _patterns_deleted_by(command: list[str]) -> Iterator[str]:
    if command[:2] == ["git", "clean"] and not _has_flag(command, "n", "--dry-run"):
        yield "*"
    if command[:1] == ["find"] and not {"-delete", "rm"}.isdisjoint(command):
        yield from (value for test, value in pairwise(command) if test in ("-name", "-iname"))
        if "-size" in command and "-name" not in command:
            yield "*"


def _has_flag(words: list[str], letter: str, long: str) -> bool:
    return any(word.startswith(long) or (word[:1] == "-" and word[:2] != "--" and letter in word) for word in words)


def _located(path: Path) -> Path:
    """Resolves the folder but not the name, since removing a link leaves its target."""
    return Path(os.path.normpath(real_path(path.parent) / path.name))


@asynccontextmanager
async def watching(
    recorder: Recorder,
    attempt: Attempt,
    agent_paths: AgentPaths,
    background: BackgroundCommands | None,
    confirm: Confirm,
) -> AsyncIterator[None]:
    """Record a call that may change any file. A command that outlasts its call is watched until it ends."""
    targets = await trio.to_thread.run_sync(_targets, attempt, agent_paths)
    if targets is None:
        yield
        return
    elsewhere = await trio.to_thread.run_sync(_in_other_directories, targets, agent_paths, recorder.root)
    await confirm_losses(recorder, elsewhere, confirm)
    if (watch := await _begin(recorder, targets, confirm)) is None:
        yield
        return
    try:
        async with in_background(watch.heartbeat), recorder.journaling(elsewhere):
            yield
    finally:
        if background and background.accompany(attempt.id, partial(_watch_to_its_end, recorder, watch)):
            watch.move_to_background()
        else:
            await recorder.finish(watch)


async def confirm_losses(recorder: Recorder, paths: Sequence[Path], confirm: Confirm) -> None:
    """Ask before a change to any of these files that cannot be copied."""
    uncopied = await trio.to_thread.run_sync(lambda: [path for path in paths if look_at(path)[0] == UNKNOWN])
    await _confirm(recorder, uncopied, confirm)


def _targets(attempt: Attempt, agent_paths: AgentPaths) -> Targets | None:
    """None for a command that only reads."""
    for access in attempt.accesses:
        if isinstance(access, RunsCommand):
            analysis = analyse(access.command, access.cwd, agent_paths.home, root=agent_paths.project)
            return None if analysis.read_only else _targets_of_command(analysis)
    return Targets()


def _in_other_directories(targets: Targets, agent_paths: AgentPaths, root: Path) -> list[Path]:
    """`additionalDirectories` have no mirror, so only what a command names there is copied."""
    found = {
        path
        for path in targets.paths | targets.moved
        if not path.is_relative_to(root) and any(map(path.is_relative_to, agent_paths.additional))
    }
    for folder in [path for path in found if path.is_dir() and not path.is_symlink()]:
        found.update(Path(os.fsdecode(each)) for each in scan(folder, agent_paths.state, (), math.inf).found)
    return sorted(path for path in found if not path.is_relative_to(root))


async def _begin(recorder: Recorder, targets: Targets, confirm: Confirm) -> Watch | None:
    wanted = targets.paths | targets.moved
    try:
        if await _confirm(recorder, targets.among(await recorder.prepare(wanted)), confirm):
            await recorder.prepare(wanted)  # The user may have been long in answering.
        return await recorder.watch()
    except NoCopyError as error:
        await confirm(f"it could not be undone. No copy of {recorder.root} can be made: {error}. {_ANYWAY}")
        return None


async def _confirm(recorder: Recorder, uncopied: list[Path], confirm: Confirm) -> bool:
    """Returns whether there was anything to confirm. What the run has made itself, it may destroy."""
    histories = by_file(changes_in(await recorder.journal.entries())) if uncopied else []
    made = {first.file for first, *_ in histories if first.before is None and not first.doubt}
    if names := [str(path).removeprefix(f"{recorder.root}/") for path in uncopied if path not in made]:
        await confirm(
            f"it may destroy {listing(names)}, and that could not be undone: no copy is kept of "
            f"what does not fit, of what cannot be read, or of a .git folder. {_ANYWAY}"
        )
    return bool(names)


async def _watch_to_its_end(recorder: Recorder, watch: Watch, command: BackgroundCommand) -> None:
    try:
        async with in_background(watch.heartbeat):
            await command.ended.wait()
    finally:
        with trio.CancelScope(shield=True):
            await command.ended.wait()  # Whatever cancels this task is killing the command.
        await recorder.finish(watch)
