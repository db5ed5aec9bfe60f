"""`exec` and the chat: one main agent and whatever it spawns. A job ends when nothing runs and no mail is unread."""

from functools import partial

import trio

from orchestrate.checks.sandboxing import describe_sandbox
from orchestrate.config.names import MAIN
from orchestrate.config.options import Chosen
from orchestrate.config.policy import lacks_sandbox
from orchestrate.events import RunStarted
from orchestrate.runs.record import RunRecord
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runtime.execution.execution import Caller, executing
from orchestrate.runtime.hooks.firing import hooks_of
from orchestrate.runtime.landing import base
from orchestrate.runtime.landing.submission import merge_tasks
from orchestrate.runtime.lifecycle.denied_work import Outset, why_all_was_denied
from orchestrate.runtime.lifecycle.driver import Verdict
from orchestrate.runtime.lifecycle.reviews import landing
from orchestrate.runtime.lifecycle.session_hooks import session
from orchestrate.runtime.lifecycle.verdicts import out_of_turns, why_held, why_pending
from orchestrate.runtime.roles.chat import ChatLeader
from orchestrate.runtime.roles.leader import Leader, lead
from orchestrate.runtime.supervision.hosts import start_backend
from orchestrate.runtime.supervision.reviewers import find_reviewers
from orchestrate.runtime.supervision.supervisor import supervising
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import Task
from orchestrate.text import listing, plural


async def job(
    run: Run, repository: RunRepository, caller: Caller, *, input_closed: trio.Event | None, chosen: Chosen
) -> Verdict:
    options, outset = run.options, await Outset.of(run)
    models = filter(None, (options.model, options.fallback_model, options.review_model))
    make_leader = ChatLeader if run.record.kind == "chat" else partial(Leader, input_closed=input_closed)
    async with start_backend(run) as host_for:
        await _prepare(run, repository)
        async with (
            executing(run, repository, caller, models, has_main_agent=True) as execution,
            session(hooks_of(execution)),
        ):
            if options.coordinator:
                await base.check_base(run, repository)
            await run.store.emit(RunStarted(run.store.id, run.record.base, run.record.branch))
            reviewers = await find_reviewers(execution, uses_model=True)
            async with landing(execution, reviewers), supervising(execution, host_for):
                end = await lead(execution, make_leader)
    if chosen.get("verify") and not run.record.branch:  # One from settings was not meant for this job alone.
        await run.store.warn(
            "--verify never ran: it checks what a team or a coordinator lands, and this job had neither."
        )
    if paused := out_of_turns(end, await run.store.board.read(), await run.store.roster.read()):
        return paused
    if end.succeeded and (denial := await why_all_was_denied(run, repository, outset)):
        return Verdict("failed", denial)
    return await _judge_branch(run) if end.succeeded else Verdict("failed", end.explanation)


async def _prepare(run: Run, repository: RunRepository) -> None:
    options = run.options
    if options.coordinator:
        await base.open_branch(run, repository, include_dirty=options.include_dirty)
    elif options.isolated:
        await repository.open()
    if lacks_sandbox(options, run.policy) and not options.coordinator:
        await run.store.warn(describe_sandbox(run.policy))


async def _judge_branch(run: Run) -> Verdict:
    """Whatever the model says at the end, work that was meant to land and did not is no success."""
    record, state, roster = await run.store.record.read(), await run.store.board.read(), await run.store.roster.read()
    if not record.branch:
        return Verdict("completed")
    owed = _owed(record, state)
    if left := why_pending((task for task in state.tasks.values() if task.id not in owed), state, roster):
        await run.store.warn(left)
    failed = [task.id for task in state.tasks.values() if task.status == "failed"]
    reasons = [
        f"{plural(len(failed), 'task')} did not land: {listing(failed)}." if failed else None,
        why_held(state),
        why_pending(owed.values(), state, roster),
        record.tolerated_failure and f"--verify still fails. {record.tolerated_failure}",
    ]
    reason = " ".join(filter(None, reasons)) or await _why_nothing_landed(run, record)
    return Verdict("failed", reason) if reason else Verdict("completed")


def _owed(record: RunRecord, state: BoardState) -> dict[str, Task]:
    """The tasks that are meant to land. The rest are the leader's own checklist, or it chose to leave them."""
    if record.options.coordinator:  # It has no way to tick off any other.
        return {task.id: task for task in merge_tasks(state)}
    tasks = (task for task in state.tasks.values() if task.assignee != MAIN and task.id not in record.left_undone)
    return {task.id: task for task in tasks if record.team}


async def _why_nothing_landed(run: Run, record: RunRecord) -> str | None:
    """A coordinator may well land nothing, if its workers were only to look."""
    if not record.options.coordinator or record.tip != record.base:
        return None
    causes = []
    for name in (await run.store.roster.read()).members:
        assignment = await run.store.assignment(name).read()
        if assignment.reports and assignment.reports[-1].status == "failed":
            causes.append(f"{name} failed")
        elif assignment.work:
            causes.append(f"the work of {name} was not merged")
    return f"Nothing landed: {listing(causes)}." if causes else None
