"""Syncs from the driver's side: following a branch, and landing a sync on a run that has ended."""

import trio

from orchestrate.analysis.results import goal_verdict
from orchestrate.control.sync import queue_sync
from orchestrate.errors import UsageError
from orchestrate.runs.record import RunRecord
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runtime.landing.base import check_base
from orchestrate.runtime.landing.queue import land_plain_syncs
from orchestrate.runtime.lifecycle.driver import Verdict
from orchestrate.tasks.syncs import open_syncs, sync_of, syncs_on
from orchestrate.text import one_line

FOLLOW_SECONDS = 2.0


async def follow(run: Run, repository: RunRepository) -> None:
    """Runs until cancelled. One sync at a time, so that no two agents resolve the same conflict."""
    while True:
        await run.store.board.until(lambda state: not open_syncs(state))
        await sync_if_moved(run, repository)
        await trio.sleep(FOLLOW_SECONDS)


async def sync_if_moved(run: Run, repository: RunRepository) -> None:
    """A commit is tried once. If that fails or is cancelled, the branch has to move again."""
    ref, git = str(run.record.started_on), repository.private.checkout.git
    commit = await git.resolve(ref)
    if not commit or sync_of(syncs_on(await run.store.board.read()), commit):
        return
    if not await repository.private.git.contains(await repository.tip(), commit):
        try:
            await queue_sync(run.store, commit, ref.removeprefix("refs/heads/"), is_upstream=True)
        except UsageError as error:
            await run.store.warn_once(str(error))


async def land_syncs(run: Run, repository: RunRepository, before: RunRecord) -> Verdict | None:
    """Needs no model. Returns the state that the run is left in, or None if it is over and can be judged."""
    await check_base(run, repository)
    await land_plain_syncs(run, repository)
    await run.amend(ending=before.ending)
    state = await run.store.board.read()
    if waiting := open_syncs(state):
        return Verdict("stopped", f"Task {waiting[0].id} needs an agent. {one_line(waiting[0].feedback or '', 300)}")
    lead_is_through = before.prompt is None or before.state == "completed" or goal_verdict(run.record).met is not None
    if lead_is_through and not (state.held or any(state.ready())):
        return None
    if before.state in ("running", "completed"):
        return Verdict("stopped", "It has work left to do.")
    return Verdict(before.state, before.reason, before.cause)
