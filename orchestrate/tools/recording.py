"""Recording one tool call, and saying when it could not be taken back."""

import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio

from orchestrate.concurrency import in_background
from orchestrate.policy.access import Attempt, RunsCommand
from orchestrate.policy.commands import analyse
from orchestrate.policy.territory import Territory
from orchestrate.text import MB, listing
from orchestrate.tools.background import BackgroundCommand, BackgroundCommands
from orchestrate.tools.checkpoints.journal import LARGEST_COPY, UNKNOWN, by_file, changes_in, look_at
from orchestrate.tools.checkpoints.recorder import Recorder
from orchestrate.tools.checkpoints.risk import Targets, targets_of
from orchestrate.tools.checkpoints.scan import NoCopyError, scan
from orchestrate.tools.checkpoints.watches import Watch

Confirm = Callable[[str], Awaitable[None]]
"""Gets the reason why a call could not be undone, and raises if it may not run."""

_ANYWAY = "To allow such calls unasked, use --permission-mode bypassPermissions."


@asynccontextmanager
async def watching(
    recorder: Recorder, attempt: Attempt, territory: Territory, background: BackgroundCommands | None, confirm: Confirm
) -> AsyncIterator[None]:
    """Around a call that may change any file. A command that outlasts its call is watched until it ends."""
    targets = await trio.to_thread.run_sync(_targets, attempt, territory)
    if targets is None:
        yield
        return
    elsewhere = await trio.to_thread.run_sync(_in_other_directories, targets, territory, recorder.root)
    await confirm_losses(recorder, elsewhere, confirm)
    if (watch := await _begin(recorder, targets, confirm)) is None:
        yield
        return
    try:
        async with in_background(watch.show_life), recorder.journaling(elsewhere):
            yield
    finally:
        if background and background.accompany(attempt.id, partial(_watch_to_its_end, recorder, watch)):
            watch.move_to_background()
        else:
            await recorder.finish(watch)


async def confirm_losses(recorder: Recorder, paths: Sequence[Path], confirm: Confirm) -> None:
    """Before a change to these files and no others."""
    uncopied = await trio.to_thread.run_sync(lambda: [path for path in paths if look_at(path)[0] == UNKNOWN])
    await _confirm(recorder, uncopied, confirm)


def _targets(attempt: Attempt, territory: Territory) -> Targets | None:
    """None for a command that only reads."""
    for access in attempt.accesses:
        if isinstance(access, RunsCommand):
            analysis = analyse(access.command, access.cwd, territory.home, root=territory.project)
            return None if analysis.read_only else targets_of(analysis)
    return Targets()


def _in_other_directories(targets: Targets, territory: Territory, root: Path) -> list[Path]:
    """`additionalDirectories` have no mirror, so only what a command names there is copied."""
    found = {
        path
        for path in targets.paths | targets.moved
        if not path.is_relative_to(root) and any(map(path.is_relative_to, territory.additional))
    }
    for folder in [path for path in found if path.is_dir() and not path.is_symlink()]:
        found.update(Path(os.fsdecode(each)) for each in scan(folder, territory.state, (), math.inf).found)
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
            f"it may destroy {listing(names)}, and that could not be undone: no copy is kept of a file over "
            f"{LARGEST_COPY // MB} MB, of what does not fit, or of a .git folder. {_ANYWAY}"
        )
    return bool(names)


async def _watch_to_its_end(recorder: Recorder, watch: Watch, command: BackgroundCommand) -> None:
    try:
        async with in_background(watch.show_life):
            await command.ended.wait()
    finally:
        with trio.CancelScope(shield=True):
            await command.ended.wait()  # Whatever cancels this task is killing the command.
        await recorder.finish(watch)
