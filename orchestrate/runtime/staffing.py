"""Hires a swarm's teammates as its board calls for them."""

from functools import partial
from itertools import islice

from orchestrate.concurrency import race
from orchestrate.runtime.roster import Member, Roster, join
from orchestrate.runtime.run import Run
from orchestrate.tasks.state import BoardState


async def keep_staffed(run: Run) -> None:
    """Runs until cancelled. It only adds to the roster; the supervisor starts whoever is on it."""
    store = run.store
    while True:
        state = await store.board.read()
        roster = await store.roster.update(partial(_staffed, state, run.options.agents))
        await _wait_for_vacancy(run, roster)


def _staffed(state: BoardState, places: int, roster: Roster) -> Roster:
    while newcomer := _next_hire(state, roster, places):
        roster = join(roster, newcomer)
    return roster


async def _wait_for_vacancy(run: Run, roster: Roster) -> None:
    async def board_calls() -> None:
        await run.store.board.until(lambda state: _next_hire(state, roster, run.options.agents))

    async def team_changes() -> None:
        await run.store.roster.until(lambda present: present.version != roster.version)

    await race(board_calls, team_changes)


def _next_hire(state: BoardState, roster: Roster, places: int) -> Member | None:
    """A task's named owner joins when the task is ready.

    The pool grows to `places`, and past that only to stand in for members that wait, up to twice as many.
    """
    absent = {name for name in state.assignees if not roster.find(name)}
    if absent and (owner := next((task.assignee for task in state.ready() if task.assignee in absent), None)):
        return Member(name=owner, kind="teammate")
    pool = [member for member in roster.living("teammate") if member.pooled]
    free = len({member.name for member in pool} - {task.owner for task in state.held.values()})
    wanted = len(list(islice((task for task in state.ready() if not task.assignee), free + 1)))
    stand_ins = sum(member.state == "waiting" and member.phase == "present" for member in pool)
    if wanted <= free or len(pool) >= places + min(places, stand_ins):
        return None
    return Member(name=roster.unused_name("worker"), kind="teammate", pooled=True)
