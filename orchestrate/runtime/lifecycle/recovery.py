"""Resuming a run: what carries over, and what is put right before its actors start. They find the rest in the store."""

import secrets
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from orchestrate.config.options import OPTIONS, flag_of
from orchestrate.config.policy import Grants, Policy
from orchestrate.control.drop import finish_drop
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.policy.hooks.hook import Function
from orchestrate.runs.home import Home
from orchestrate.runs.record import RunRecord
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.roster import Roster, amend, wake
from orchestrate.runs.run import Run
from orchestrate.runtime import prompts
from orchestrate.runtime.landing.base import check_as_base
from orchestrate.runtime.landing.queue import return_lost_submissions
from orchestrate.store.files import StoreError
from orchestrate.text import listing, plural
from orchestrate.worktrees.git import GitError


async def recover(run: Run, repository: RunRepository) -> None:
    """Every process of the earlier execution must be gone."""
    await recover_repository(run, repository)
    await run.store.grants.update(lambda old: Grants(allowed=old.allowed))
    await run.store.roster.update(_recall_interrupted)
    if not run.store.batch():  # A batch says so itself.
        await run.store.warn(await _what_goes_on(run))


async def recover_repository(run: Run, repository: RunRepository) -> None:
    if run.record.has_repository or run.record.base:
        branches = [run.record.branch, repository.unlanded_branches] if run.record.branch else []
        await (await repository.open()).clear_debris([*branches, repository.agents_branches])
        await repository.private.refresh()
        if run.record.dropping:
            run.record = await finish_drop(run.store, run.directory)
        await repository.take_recorded_tip()
        for member in (await run.store.roster.read()).members.values():
            with suppress(GitError):  # Its agent meets that too, and no other is held up.
                await repository.worktree(member.worktree_name).known_files.restore()
        await repository.take_ownership()
    if run.record.branch:
        await _follow_branch(run, repository)
        await return_lost_submissions(run, repository)


async def _follow_branch(run: Run, repository: RunRepository) -> None:
    """Take up what the user has done to the run's branch. One that only lags behind the tip catches up later."""
    private, branch = repository.private, await repository.result_branch.located()
    if branch.name != run.record.branch:  # Or the old name would come back, and hide the user's.
        await run.amend(branch=branch.name)
    tip, head = await private.tip(), await branch.head()
    if head is None or head == tip == run.record.tip:
        return
    await private.publish(tip, None)
    try:
        # It descends from the tip as well, or work that began there would bring back what the user has dropped.
        joined = await branch.joined(head, tip)
    except OrchestrateError as error:
        raise UsageError(f"{error}\nThen resume again.") from error
    if joined != tip or joined == head:  # The record is written last, so an adoption that was cut off is done again.
        await run.store.warn(
            f"{branch.name} has moved on to {head[:8]}. That is checked, and the run goes on from there."
        )
        await private.keep(joined)
        await check_as_base(run, repository, joined)
        await repository.share_tip(joined)
        await private.advance(tip, joined)
        await run.amend(tip=joined)


async def _what_goes_on(run: Run) -> str:
    state = await run.store.board.read()
    if not state.tasks:
        return f"Resuming run {run.store.id}."
    done = f"{state.counts['completed']:,} of {plural(len(state.tasks), 'task')}"
    under_way = f"; under way: {listing(state.held)}" if state.held else ""
    return f"Resuming run {run.store.id}: {done} {'landed' if run.record.branch else 'completed'}{under_way}."


def _recall_interrupted(roster: Roster) -> Roster:
    """Bring back whoever was left unfinished, by the run's end or by being killed."""
    for member in roster.members.values():
        if member.kind == "reviewer":  # It is started when its review is wanted.
            roster = amend(roster, member.name, state="stopped", due=False)
        elif member.is_leader or member.due or not member.is_gone:
            roster = wake(amend(roster, member.name, state="stopped"), member.name, foreground=member.foreground)
    return roster


def with_news(verify: str | None, prompt: str | None, record: RunRecord, *, was_cut_off: bool) -> RunRecord:
    """One write, so that no kill leaves a new check that counts as having passed."""
    if verify != record.options.verify:
        record = replace(
            record, options=replace(record.options, verify=verify), base_is_checked=False, other_checks=None
        )
    if prompt and record.kind == "run":
        is_unfinished = was_cut_off and not record.goal_review
        if prompt == (record.feedback[-1] if record.feedback else record.prompt) and is_unfinished:
            return record  # It is the same command, typed again.
        if record.prompt is None:  # A plan gets a lead, whose goal this is.
            return replace(record, prompt=prompt)
        record = replace(record, feedback=(*record.feedback, prompt), goal_review=None)
        prompt = prompts.feedback_for_lead(prompt)
    if prompt and prompt not in record.waiting_prompts.values():  # It may be the same command, typed again.
        record = replace(record, waiting_prompts={**record.waiting_prompts, f"prompt/{secrets.token_hex(8)}": prompt})
    return record


def lost_functions(before: Policy, now: Policy) -> list[str]:
    had, has = (
        {hook.handler.name for hook in each.hooks if isinstance(hook.handler, Function)} for each in (before, now)
    )
    lost = listing(sorted(had - has))
    return [f"The run goes on without the Python hooks {lost}. To keep them, pass hooks= again."] if lost else []


def check_can_resume(record: RunRecord, chosen: Mapping[str, Any]) -> None:
    if record.options.dry_run and record.state == "completed":
        what = shlex.quote(record.prompt) if record.prompt else "--plan FILE"
        raise UsageError(
            f"Run {record.id} was a dry run, and has finished. To do the work, run it again without --dry-run:\n"
            f"  orchestrate run {what}"
        )
    for name, value in chosen.items():
        if OPTIONS[name].on_resume == "fixed" and value != getattr(record.options, name):
            raise UsageError(f"{flag_of(name)} cannot be changed on resuming. Leave it out.")
    if chosen.get("remote") and not record.options.remote:
        raise UsageError(f"Run {record.id} was started without --remote, which cannot be added now. Leave it out.")
    if chosen.get("lead_model") and not (record.kind == "run" and record.prompt):
        raise UsageError(f"Run {record.id} has no lead. Leave out --lead-model.")
    if not Path(record.directory).is_dir():
        raise UsageError(
            f"Run {record.id} was started in {record.directory}, which is gone. "
            "If you have moved the project, resume it from its new place. Otherwise put it back to go on."
        )


async def trusted_digest(home: Home, record: RunRecord) -> str | None:
    with suppress(StoreError):  # Reopening the run repairs it.
        return (await (await home.open(record.id)).policy.read()).trusted_digest
    return None
