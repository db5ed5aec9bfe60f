"""The few things that a new sitting of a run does before its actors start. They find the rest in the store."""

from orchestrate.runtime.policy import Grants
from orchestrate.runtime.roster import Roster, amend, wake
from orchestrate.runtime.run import Run
from orchestrate.runtime.salvage import agents_branches, unlanded_branches


async def recover(run: Run) -> None:
    """Every process of the earlier sitting must be gone."""
    if run.record.has_repository or run.record.base:
        branches = [run.record.branch, unlanded_branches(run)] if run.record.branch else []
        await (await run.open_repository()).clear_debris([*branches, agents_branches(run)])
    await run.store.grants.update(lambda _: Grants())
    await run.store.roster.update(_recall_interrupted)


def _recall_interrupted(roster: Roster) -> Roster:
    """Bring back whoever was left unfinished, by the run's end or by being killed."""
    for member in roster.members.values():
        if member.is_leader or member.due or not member.is_gone:
            roster = wake(amend(roster, member.name, state="stopped"), member.name, foreground=member.foreground)
    return roster
