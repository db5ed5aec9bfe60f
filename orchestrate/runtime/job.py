"""A headless job: one main agent and whatever it spawns. It ends when nothing runs and nothing is unread."""

from functools import partial

from orchestrate.concurrency import in_background
from orchestrate.events import RunStarted
from orchestrate.runtime import preflight
from orchestrate.runtime.driver import Verdict, connected
from orchestrate.runtime.hooks.session import session
from orchestrate.runtime.landing import land_submissions
from orchestrate.runtime.leader import Input, lead
from orchestrate.runtime.run import Run
from orchestrate.runtime.sandboxing import describe_sandbox
from orchestrate.runtime.supervisor import supervising
from orchestrate.runtime.verdicts import out_of_turns, why_pending
from orchestrate.text import listing, plural


async def job(run: Run, given: Input) -> Verdict:
    options = run.options
    await preflight.check_instructions(run, run.directory)
    if options.coordinator:
        await preflight.open_branch(run, include_dirty=options.include_dirty)
    elif options.isolated:
        await run.open_repository()
    if not (
        run.policy.is_sandboxed
        or options.coordinator
        or options.sandbox == "off"
        or run.policy.sandbox.enabled is False
    ):
        await run.warn(describe_sandbox(run.policy))
    async with connected(run, filter(None, (options.model, options.fallback_model))), session(run):
        if options.coordinator:
            await preflight.check_base(run)
        await run.emit(RunStarted(run.store.id, run.record.base, run.record.branch))
        async with in_background(partial(land_submissions, run)), supervising(run):
            end = await lead(run, given)
    if paused := out_of_turns(end, await run.store.board.read(), await run.store.roster.read()):
        return paused
    return await _judge_branch(run) if end.succeeded else Verdict("failed", end.explanation)


async def _judge_branch(run: Run) -> Verdict:
    """Whatever the model says at the end, work that was meant to land and did not is no success."""
    record, state = await run.store.record.read(), await run.store.board.read()
    if record.branch and (stuck := why_pending(state, await run.store.roster.read())):
        await run.warn(stuck)
    if record.branch and (failed := [task.id for task in state.tasks.values() if task.status == "failed"]):
        return Verdict("failed", f"{plural(len(failed), 'task')} did not land: {listing(failed)}.")
    if record.tolerated_failure:
        return Verdict("failed", f"--verify still fails. {record.tolerated_failure}")
    return Verdict("completed")
