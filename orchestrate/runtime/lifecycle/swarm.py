"""A swarm run: check, plan, ask, work and land."""

from collections.abc import Sequence
from functools import partial

from orchestrate.agents.turn import TurnEnd
from orchestrate.concurrency import in_background
from orchestrate.config.validation import check_may_stay, check_model
from orchestrate.events import RunStarted
from orchestrate.runs.run import Run
from orchestrate.runtime.execution.mcp_servers import using_servers
from orchestrate.runtime.execution.programs import check_programs, uses_model
from orchestrate.runtime.execution.providers import connected
from orchestrate.runtime.landing import base
from orchestrate.runtime.landing.queue import land_submissions
from orchestrate.runtime.lifecycle.driver import Verdict
from orchestrate.runtime.lifecycle.plan_approval import GoAhead, agree_on_plan, check_can_be_approved
from orchestrate.runtime.lifecycle.session_hooks import session
from orchestrate.runtime.lifecycle.verdicts import out_of_turns, why_held, why_pending
from orchestrate.runtime.roles.leader import lead
from orchestrate.runtime.roles.quiet import wait_until_quiet
from orchestrate.runtime.supervision.staffing import keep_staffed
from orchestrate.runtime.supervision.supervisor import supervising
from orchestrate.tasks.task import TaskSpec
from orchestrate.text import listing, plural


async def swarm(run: Run, user: GoAhead | None = None) -> Verdict:
    await check_can_be_approved(run, user)
    has_lead, dry_run = run.record.prompt is not None, run.options.dry_run
    await base.open_branch(run, include_dirty=run.options.include_dirty)
    tasks = (await run.store.board.read()).tasks.values()
    # Those that an agent added have no say: a model that it made up is its own mistake.
    users_tasks = [task for task in tasks if task.creator is None and task.status == "pending"]
    models = _models(run, users_tasks)
    if not dry_run:
        check_programs(run, users_tasks)
        for name in {task.agent for task in users_tasks if task.agent and run.options.backend != "remote"}:
            check_may_stay(run.definition(name))
    if not uses_model(run, tasks):
        models = []
    if dry_run and not has_lead:
        return await _plan_only(run, has_lead)
    async with using_servers(run), connected(run, models), session(run):
        if dry_run:
            return await _plan_only(run, has_lead)
        await base.check_base(run)
        await run.emit(RunStarted(run.store.id, run.record.base, run.record.branch))
        async with in_background(partial(land_submissions, run)), supervising(run):
            end = await agree_on_plan(run, user) if user and run.record.plan_awaits_approval else None
            if end is None:
                async with in_background(partial(keep_staffed, run)):
                    end = await lead(run) if has_lead else None
                    await wait_until_quiet(run)
    return end if isinstance(end, Verdict) else await _judge(run, end)


def _models(run: Run, tasks: Sequence[TaskSpec]) -> list[str]:
    options = run.options
    of_tasks = (task.model or (run.definition(task.agent).named_model if task.agent else None) for task in tasks)
    named = [options.model, options.lead_model, options.fallback_model, *of_tasks]
    models = [run.catalogue.resolve(name) for name in dict.fromkeys(named) if name]
    for model in models:
        check_model(model, options, run.catalogue)
    return models


async def _plan_only(run: Run, has_lead: bool) -> Verdict:
    if has_lead:
        async with supervising(run):
            end = await lead(run)
        if paused := out_of_turns(end, await run.store.board.read(), await run.store.roster.read()):
            return paused
        if failure := _lead_failure(end):
            return Verdict("failed", failure)
    if not (await run.store.board.read()).tasks:
        return Verdict("failed", "The lead made no tasks.")
    return Verdict("completed", "This was a dry run: it stopped after planning.")


def _lead_failure(end: TurnEnd | None) -> str | None:
    return f"The lead could not go on. {end.explanation}" if end and not end.succeeded else None


async def _judge(run: Run, end: TurnEnd | None) -> Verdict:
    state, roster = await run.store.board.read(), await run.store.roster.read()
    if paused := out_of_turns(end, state, roster):
        return paused
    reasons = [failure] if (failure := _lead_failure(end)) else []
    if failed := [task.id for task in state.tasks.values() if task.status == "failed"]:
        reasons.append(f"{plural(len(failed), 'task')} failed: {listing(failed)}.")
    reasons += filter(None, [why_held(state), why_pending(state.tasks.values(), state, roster)])
    had_nothing_to_do = state.tasks and not state.counts.total()
    if not (reasons or state.counts["completed"] or had_nothing_to_do):
        reasons.append("Every task was cancelled." if state.tasks else "The lead made no tasks.")
    if failure := (await run.store.record.read()).tolerated_failure:
        reasons.append(f"--verify still fails. {failure}")
    return Verdict("failed", " ".join(reasons)) if reasons else Verdict("completed")
