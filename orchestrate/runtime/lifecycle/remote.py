"""The driver's dealings with the remote as an execution starts and ends."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from orchestrate.concurrency import in_background
from orchestrate.errors import UsageError
from orchestrate.runs.run import Run
from orchestrate.runtime.landing.salvage import keep_what_is_handed_in
from orchestrate.runtime.landing.snapshots import forget_snapshot
from orchestrate.runtime.lifecycle.driver import Verdict
from orchestrate.store.files import StoreError
from orchestrate.store.outages import OutageError, Patience
from orchestrate.worktrees.remote.remote import START, RefusedError, Remote


async def with_remote(run: Run, work: Callable[[], Awaitable[Verdict]]) -> Verdict:
    """Make sure of the remote before anything is spent."""
    if not run.remote:
        return await work()
    await _check(run, run.remote)
    async with in_background(partial(_follow_what_is_handed_in, run)):
        return await work()


async def _check(run: Run, remote: Remote) -> None:
    git = (await run.open_repository()).git
    start = run.record.shared_start or await run.repository.checkout.head()
    try:  # This machine may be new to the run.
        await Remote(remote.url, run.store.id, Patience(seconds=0)).fetch(git, start, run.record.tip or start)
    except StoreError as error:
        raise UsageError(str(error)) from error
    await remote.check(git, commit=start)
    await run.amend(shared_start=start)


async def _follow_what_is_handed_in(run: Run) -> None:
    while True:
        await run.store.handed_in.until(lambda handed: handed.waiting)
        await keep_what_is_handed_in(run)


async def take_recorded_tip(run: Run) -> None:
    """A landing that never reached the record is made again, and those of other machines are taken up."""
    if run.remote and run.record.tip:
        await run.repository.advance(await run.repository.tip(), await run.tip())


async def tidy_remote(run: Run) -> None:
    """For a run with no work under way. Its start and its tip stay, and so does work that has not landed."""
    if not run.remote:
        return
    with suppress(OutageError, RefusedError):  # What is left does no harm.
        # Listed before the fenced writes, so that a driver which has been replaced deletes nothing of its successor's.
        branches = await run.remote.branches(git := run.repository.git)
        has_kept_work = any(task.branch for task in (await run.store.board.read()).tasks.values())
        for name in (await run.store.roster.read()).members:
            await forget_snapshot(run, name)
            has_kept_work |= bool((await run.store.assignment(name).read()).work)
        if run.record.tip and run.tip_branch not in branches:
            await run.share(run.record.tip, run.tip_branch)
        spared = (START, run.tip_branch, *(["kept/"] if has_kept_work else []))
        await run.remote.delete(git, [branch for branch in branches if not branch.startswith(spared)])
