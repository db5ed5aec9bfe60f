"""`orchestrate run`: check the base, let the lead plan, have teammates work, and land what they submit."""

from collections.abc import Sequence
from functools import partial

from orchestrate.agents.turn import TurnEnd
from orchestrate.analysis.results import goal_verdict
from orchestrate.concurrency import in_background
from orchestrate.config.validation import check_may_stay, check_model
from orchestrate.errors import UsageError
from orchestrate.events import RunStarted
from orchestrate.runs.record import RunRecord
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.runtime.execution.execution import Caller, Execution, executing
from orchestrate.runtime.execution.programs import check_programs, uses_model
from orchestrate.runtime.hooks.firing import hooks_of
from orchestrate.runtime.landing import base
from orchestrate.runtime.lifecycle.check_choice import try_suggestions
from orchestrate.runtime.lifecycle.driver import Verdict
from orchestrate.runtime.lifecycle.plan_approval import GoAhead, agree_on_plan, check_can_be_approved
from orchestrate.runtime.lifecycle.reviews import landing, review_goal
from orchestrate.runtime.lifecycle.session_hooks import session
from orchestrate.runtime.lifecycle.syncing import follow, land_syncs, sync_if_moved
from orchestrate.runtime.lifecycle.verdicts import out_of_turns, why_held, why_pending
from orchestrate.runtime.roles.leader import lead
from orchestrate.runtime.roles.quiet import wait_until_quiet
from orchestrate.runtime.roles.reviewer import is_reviewed_outside, reviewers_model
from orchestrate.runtime.supervision.hosts import start_backend
from orchestrate.runtime.supervision.reviewers import Reviewers, find_reviewers
from orchestrate.runtime.supervision.staffing import keep_staffed
from orchestrate.runtime.supervision.supervisor import supervising
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.syncs import syncs_on
from orchestrate.tasks.task import TaskSpec
from orchestrate.text import listing, plural


async def swarm(run: Run, repository: RunRepository, caller: Caller, *, user: GoAhead | None) -> Verdict:
    async with start_backend(run) as host_for:
        models = await _prepare(run, repository, user)
        if run.options.dry_run and run.record.prompt is None:
            return await _judge_plan(run.store, None)
        async with executing(run, repository, caller, models) as execution, session(hooks_of(execution)):
            if run.options.dry_run:
                async with supervising(execution, host_for):
                    end = await lead(execution)
                return await _judge_plan(run.store, end)
            reviewers = await find_reviewers(execution, uses_model=bool(models))
            await try_suggestions(run, repository, user)
            await base.check_base(run, repository)
            await run.store.emit(RunStarted(run.store.id, run.record.base, run.record.branch))
            async with landing(execution, reviewers), supervising(execution, host_for):
                outcome = await _work(execution, user, reviewers)
    return outcome if isinstance(outcome, Verdict) else await _judge(run.store, outcome)


async def only_sync(run: Run, repository: RunRepository, before: RunRecord) -> Verdict:
    """An execution that lands the syncs which need no agent. `before` is the record as the last one left it."""
    return await land_syncs(run, repository, before) or await _judge(run.store, None)


async def _work(execution: Execution, user: GoAhead | None, reviewers: Reviewers | None) -> Verdict | TurnEnd | None:
    """Returns how the lead's last turn ended, if there is a lead, or why the work never started."""
    run = execution.run
    if user and run.record.plan_awaits_approval and (end := await agree_on_plan(execution, user)):
        return end
    async with in_background(partial(keep_staffed, run.store, run.options)):
        while True:
            async with in_background(*([partial(follow, run, execution.repository)] if run.options.follow else [])):
                end = None if run.record.prompt is None else await lead(execution)
                await wait_until_quiet(run)
            if run.options.follow:
                await sync_if_moved(run, execution.repository)
            if not await _has_gaps(run, end, reviewers):
                return end


async def _has_gaps(run: Run, end: TurnEnd | None, reviewers: Reviewers | None) -> bool:
    """Whether the lead has been sent more to do. A sync that comes during the review is seen through too."""
    while True:
        seen = len(syncs_on(await run.store.board.read()))
        if seen:
            await wait_until_quiet(run)
        if reviewers and await _has_result(run.store, end) and await review_goal(reviewers):
            return True
        if len(syncs_on(await run.store.board.read())) == seen:
            return False


def _has_landed_work(state: BoardState) -> bool:
    return state.counts["completed"] > sum(task.status == "completed" for task in syncs_on(state))


async def _has_result(store: RunStore, end: TurnEnd | None) -> bool:
    """Whether the lead is through with a goal, and something was done for it."""
    state = await store.board.read()
    return bool(end and end.succeeded and _has_landed_work(state) and not state.held)


async def _prepare(run: Run, repository: RunRepository, user: GoAhead | None) -> list[str]:
    """Refuse what cannot work, and give the run its branch. Returns the models that it needs."""
    await check_can_be_approved(run, user)
    await base.open_branch(run, repository, include_dirty=run.options.include_dirty)
    if run.options.follow and run.record.started_on in (None, "HEAD"):
        raise UsageError("--follow needs a branch to follow, and the run starts from none. Switch to one first.")
    tasks = (await run.store.board.read()).tasks.values()
    # Those that an agent added have no say: a model that it made up is its own mistake.
    users_tasks = [task for task in tasks if task.creator is None and task.status == "pending"]
    models = _models(run, users_tasks)
    check_programs(run, [] if run.options.dry_run else users_tasks)
    if not run.options.dry_run:
        for name in {task.agent for task in users_tasks if task.agent and run.options.backend != "remote"}:
            check_may_stay(run.definition(name))
    return models if uses_model(run, tasks) else []


def _models(run: Run, tasks: Sequence[TaskSpec]) -> list[str]:
    options = run.options
    of_tasks = (task.model or (run.definition(task.agent).named_model if task.agent else None) for task in tasks)
    named = [options.model, options.lead_model, options.fallback_model, *of_tasks]
    named += [reviewers_model(run)] if options.review != "off" and not is_reviewed_outside(run) else []
    models = [run.catalogue.resolve(name) for name in dict.fromkeys(named) if name]
    for model in models:
        check_model(model, options, run.catalogue)
    return models


async def _judge_plan(store: RunStore, end: TurnEnd | None) -> Verdict:
    if end:
        if paused := out_of_turns(end, await store.board.read(), await store.roster.read()):
            return paused
        if failure := _lead_failure(end):
            return Verdict("failed", failure)
    if not (await store.board.read()).tasks:
        return Verdict("failed", "The lead made no tasks.")
    return Verdict("completed", "This was a dry run: it stopped after planning.")


def _lead_failure(end: TurnEnd | None) -> str | None:
    return f"The lead could not go on. {end.explanation}" if end and not end.succeeded else None


async def _judge(store: RunStore, end: TurnEnd | None) -> Verdict:
    state, roster = await store.board.read(), await store.roster.read()
    if paused := out_of_turns(end, state, roster):
        return paused
    record = await store.record.read()
    gaps = "".join(f"\n- {gap}" for gap in goal_verdict(record).gaps)
    reasons = list(filter(None, [_lead_failure(end)]))
    if failed := [task.id for task in state.tasks.values() if task.status == "failed"]:
        reasons.append(f"{plural(len(failed), 'task')} failed: {listing(failed)}.")
    reasons += filter(None, [why_held(state), why_pending(state.tasks.values(), state, roster)])
    planned = [task for task in state.tasks.values() if not task.sync]
    had_nothing_to_do = planned and all(task.already_done for task in planned)
    if not (reasons or _has_landed_work(state) or had_nothing_to_do):
        reasons.append("Every task was cancelled." if planned else "The lead made no tasks.")
    if failure := record.tolerated_failure:
        reasons.append(f"--verify still fails. {failure}")
    reason = "\n".join(filter(None, [gaps and f"The goal is not met:{gaps}", " ".join(reasons)]))
    return Verdict("failed", reason) if reason else Verdict("completed")
