"""Whatever ended a run, the user gets all that landed, and a branch for all that did not."""

from orchestrate.config.names import MAIN
from orchestrate.control.clean import remove_finished_worktrees
from orchestrate.errors import OrchestrateError
from orchestrate.runs.relocation import renew_stamps
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.roster import Roster, amend
from orchestrate.runs.run import Run
from orchestrate.runtime import prompts
from orchestrate.runtime.hooks.firing import RunHooks
from orchestrate.runtime.landing.salvage import holds_loose_work, keep_unlanded_work, save_work
from orchestrate.tasks.state import BoardState
from orchestrate.worktrees.merge.deleted_tests import deleted_tests


async def shut_down(run: Run, repository: RunRepository, hooks: RunHooks) -> None:
    await run.store.roster.update(_stand_down)
    await renew_stamps(run.store)
    run.record = await run.store.record.read()
    if not (run.record.has_repository and run.store.repository.exists()):
        return
    private = await repository.open()
    if run.record.branch and run.record.base:
        await repository.take_recorded_tip()
        tip = await private.tip()
        if refusal := await repository.publish(tip):
            await run.store.warn(
                f"The branch {run.record.branch} was not moved to the run's result ({refusal}). "
                f"Nothing is lost: `orchestrate apply {run.store.id}` merges all of it."
            )
        await run.amend(tip=tip)
    await repository.collect_handed_in()
    state = await run.store.board.read()
    is_all_home = await _put_work_on_branches(repository, hooks, state, names_loose_work=run.record.kind == "run")
    # What is under way goes on in its worktree if the run is resumed.
    members = (await run.store.roster.read()).members.values()
    is_interrupted = any(
        member.due and member.worktree and (member.is_child or member.name == MAIN) for member in members
    )
    if not (is_interrupted or any(task.owner != MAIN for task in state.held.values())):
        kept = await remove_finished_worktrees(run.store, private, hooks.removing_worktree)
        if not kept and is_all_home:
            await repository.tidy()
    if run.record.base and run.record.tip:
        start = await repository.fork_point(run.record.tip)
        await run.amend(deleted_tests=tuple(await deleted_tests(private.git, start, run.record.tip)))


def _stand_down(roster: Roster) -> Roster:
    """For a run that was resumed, and stopped again before its agents had started."""
    for member in roster.members.values():
        if not member.is_gone:
            roster = amend(roster, member.name, state="stopped", due=True)
    return roster


async def _save_work_of_main(repository: RunRepository, hooks: RunHooks, *, goes_on: bool) -> None:
    if repository.store.has_worktree(MAIN):
        await save_work(repository, hooks, MAIN, goes_on=goes_on)
        if not goes_on and (kept := prompts.ignored_files_kept(await repository.store.assignment(MAIN).read())):
            await repository.store.warn(kept)


async def _put_work_on_branches(
    repository: RunRepository, hooks: RunHooks, state: BoardState, *, names_loose_work: bool
) -> bool:
    """Returns whether that went well for all."""
    went_well = True
    for member in (await repository.store.roster.read()).members.values():
        try:
            if member.kind == "teammate":
                await repository.collect(member)
            if member.name == MAIN:
                await _save_work_of_main(repository, hooks, goes_on=member.due)
            elif member.is_child:
                await repository.keep_agent_work(member.name, goes_on=member.due)
            elif member.kind == "teammate" and member.worktree and (task := state.held_by(member.name)):
                await keep_unlanded_work(repository, repository.worktree(member.worktree_name), task)
            elif member.kind == "teammate" and member.due and await holds_loose_work(repository, member):
                await save_work(repository, hooks, member.name, goes_on=True)
                if names_loose_work:  # A job's result names it.
                    await repository.store.warn(
                        prompts.loose_work(member.name, await repository.store.assignment(member.name).read())
                    )
        except OrchestrateError as error:
            await repository.store.warn(
                f"The work of {member.name} could not be put on a branch ({error}). See {member.worktree}"
            )
            went_well = False
    return went_well
