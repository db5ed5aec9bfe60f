"""A swarm run from start to finish: check, plan, work and land, then wind down."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from orchestrate.concurrency import in_background
from orchestrate.errors import OrchestrateError
from orchestrate.events import RunStarted
from orchestrate.runtime import preflight
from orchestrate.runtime.cleanup import remove_finished_worktrees
from orchestrate.runtime.driver import AskUser, Verdict, connected, drive
from orchestrate.runtime.landing import land_submissions, publish_branch
from orchestrate.runtime.lead import Lead
from orchestrate.runtime.pool import open_pool
from orchestrate.runtime.roster import LEAD, Member, join
from orchestrate.runtime.run import Run
from orchestrate.runtime.salvage import keep_unlanded_work
from orchestrate.runtime.validation import check_effort
from orchestrate.tasks import planning
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import TaskSpec
from orchestrate.text import listing, plural
from orchestrate.worktrees.deleted_tests import deleted_tests
from orchestrate.worktrees.worktree import Worktree


async def run_swarm(run: Run, tasks: Sequence[TaskSpec], ask: AskUser | None) -> None:
    """How it went is in the store afterwards. Raises `UsageError` if it could not start."""
    await drive(run, partial(_work, run, tasks), partial(_wind_down, run), ask)


async def _work(run: Run, tasks: Sequence[TaskSpec]) -> Verdict:
    has_lead, dry_run = run.record.prompt is not None, run.options.dry_run
    await preflight.open_repository(run)
    await run.store.board.commit(planning.add, tasks, reviewer=LEAD if has_lead else None)
    models = _models(run, tasks)
    async with connected(run, models) if has_lead or not dry_run else nullcontext():
        if dry_run:
            return await _plan_only(run, has_lead)
        await preflight.check_base(run)
        await run.emit(RunStarted(run.store.id, run.record.base, run.record.branch))
        async with in_background(partial(land_submissions, run)), open_pool(run):
            lead_failure = await _lead(run) if has_lead else None
            await run.store.board.until(BoardState.is_drained)
    return await _judge(run, lead_failure)


def _models(run: Run, tasks: Sequence[TaskSpec]) -> list[str]:
    options = run.options
    named = [options.model, options.lead_model, options.fallback_model, *(task.model for task in tasks)]
    models = [run.catalogue.resolve(name) for name in dict.fromkeys(named) if name]
    for model in models:
        check_effort(model, options, run.catalogue)
    return models


async def _plan_only(run: Run, has_lead: bool) -> Verdict:
    if has_lead and (failure := await _lead(run)):
        return Verdict("failed", failure)
    if not (await run.store.board.read()).tasks:
        return Verdict("failed", "The lead made no tasks.")
    return Verdict("completed", "This was a dry run: it stopped after planning.")


async def _lead(run: Run) -> str | None:
    roster = await run.store.roster.update(lambda roster: join(roster, Member(name=LEAD, kind="lead")))
    lead = Lead(run, roster.members[LEAD])
    await lead.live()
    return lead.failure


async def _judge(run: Run, lead_failure: str | None) -> Verdict:
    state = await run.store.board.read()
    reasons = [lead_failure] if lead_failure else []
    for status, words in (("failed", "failed"), ("pending", "could not start")):
        if ids := [task.id for task in state.tasks.values() if task.status == status]:
            reasons.append(f"{plural(len(ids), 'task')} {words}: {listing(ids)}.")
    if not reasons and not state.counts["completed"]:
        reasons.append("Every task was cancelled." if state.tasks else "The lead made no tasks.")
    if failure := (await run.store.record.read()).tolerated_failure:
        reasons.append(f"--verify still fails. {failure}")
    return Verdict("failed", " ".join(reasons)) if reasons else Verdict("completed")


async def _wind_down(run: Run) -> None:
    """Whatever ended the run, the user gets all that landed and a branch for all that did not."""
    if not run.record.base:
        return
    if run.record.branch:
        tip = await run.repository.tip()
        if refusal := await publish_branch(run, tip):
            await run.warn(
                f"The branch {run.record.branch} was not moved to the run's result ({refusal}). "
                f"Nothing is lost: `orchestrate apply {run.store.id}` merges all of it."
            )
        deleted = await deleted_tests(run.repository.git, run.record.base, tip)
        await run.store.amend_record(tip=tip, deleted_tests=tuple(deleted))
        await _keep_work_in_progress(run)
    await remove_finished_worktrees(run.store, run.repository)


async def _keep_work_in_progress(run: Run) -> None:
    members = (await run.store.roster.read()).members
    for task in list((await run.store.board.read()).held.values()):
        path = members[task.owner].worktree if task.owner in members else None
        try:
            if path:
                await keep_unlanded_work(run, Worktree(run.repository, run.store.worktrees / path), task)
        except OrchestrateError as error:
            await run.warn(f"The work on task {task.id} could not be put on a branch ({error}). It is in {path}")
