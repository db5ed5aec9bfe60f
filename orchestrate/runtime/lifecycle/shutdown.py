"""Whatever ended a run, the user gets all that landed, and a branch for all that did not."""

from orchestrate.config.names import MAIN
from orchestrate.control.clean import remove_finished_worktrees
from orchestrate.errors import OrchestrateError
from orchestrate.runs.relocation import renew_stamps
from orchestrate.runs.roster import Roster, amend
from orchestrate.runs.run import Run
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.own_worktree import put_on_branch, save_work
from orchestrate.runtime.hooks.firing import RunHooks
from orchestrate.runtime.landing.queue import publish_branch
from orchestrate.runtime.landing.salvage import holds_loose_work, keep_unlanded_work, keep_what_is_handed_in
from orchestrate.runtime.landing.snapshots import bring_home
from orchestrate.runtime.lifecycle.remote import take_recorded_tip, tidy_remote
from orchestrate.tasks.state import BoardState
from orchestrate.worktrees.deleted_tests import deleted_tests


async def shut_down(run: Run) -> None:
    await run.store.roster.update(_stand_down)
    await renew_stamps(run.store)
    run.record = await run.store.record.read()
    if not (run.record.has_repository and run.store.repository.exists()):
        return
    repository = await run.open_repository()
    if run.record.branch and run.record.base:
        await take_recorded_tip(run)
        tip = await repository.tip()
        if refusal := await publish_branch(run, tip):
            await run.warn(
                f"The branch {run.record.branch} was not moved to the run's result ({refusal}). "
                f"Nothing is lost: `orchestrate apply {run.store.id}` merges all of it."
            )
        await run.amend(tip=tip)
    await keep_what_is_handed_in(run)
    state = await run.store.board.read()
    is_all_home = await _put_work_on_branches(run, state)
    # What is under way goes on in its worktree if the run is resumed.
    members = (await run.store.roster.read()).members.values()
    is_interrupted = any(
        member.due and member.worktree and (member.is_child or member.name == MAIN) for member in members
    )
    if not (is_interrupted or any(task.owner != MAIN for task in state.held.values())):
        kept = await remove_finished_worktrees(run.store, repository, RunHooks(run).removing_worktree)
        if not kept and is_all_home:
            await tidy_remote(run)
    if run.record.base and run.record.tip:
        await run.amend(deleted_tests=tuple(await deleted_tests(repository.git, run.record.base, run.record.tip)))


def _stand_down(roster: Roster) -> Roster:
    """For a run that was resumed, and stopped again before its agents had started."""
    for member in roster.members.values():
        if not member.is_gone:
            roster = amend(roster, member.name, state="stopped", due=True)
    return roster


async def _save_work_of_main(run: Run, *, goes_on: bool) -> None:
    if run.store.has_worktree(MAIN):
        await save_work(run, MAIN, goes_on=goes_on)
        if not goes_on and (kept := prompts.ignored_files_kept(await run.store.assignment(MAIN).read())):
            await run.warn(kept)


async def _put_work_on_branches(run: Run, state: BoardState) -> bool:
    """Returns whether that went well for all."""
    went_well = True
    for member in (await run.store.roster.read()).members.values():
        try:
            if member.kind == "teammate":
                await bring_home(run, member)
            if member.name == MAIN:
                await _save_work_of_main(run, goes_on=member.due)
            elif member.is_child:
                await put_on_branch(run, member.name, goes_on=member.due)
            elif member.kind == "teammate" and member.worktree and (task := state.held_by(member.name)):
                await keep_unlanded_work(run, run.worktree(member.worktree_name), task)
            elif member.kind == "teammate" and member.due and await holds_loose_work(run, member):
                await save_work(run, member.name, goes_on=True)
                if run.record.kind == "run":  # A job's result names it.
                    await run.warn(prompts.loose_work(member.name, await run.store.assignment(member.name).read()))
        except OrchestrateError as error:
            await run.warn(f"The work of {member.name} could not be put on a branch ({error}). See {member.worktree}")
            went_well = False
    return went_well
