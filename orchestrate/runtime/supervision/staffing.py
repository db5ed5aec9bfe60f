"""Hires a swarm's teammates as its board calls for them, and gives up on guests that do not come."""

from collections.abc import Callable
from functools import partial
from itertools import islice

import trio
from msgspec.structs import replace

from orchestrate.concurrency import in_background, race
from orchestrate.config.options import Options
from orchestrate.events import TaskFailed
from orchestrate.runs.roster import Member, Roster, join
from orchestrate.runs.store import RunStore
from orchestrate.runtime.roles.quiet import held_by_guests
from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import ANY_GUEST, Task

_HIRES_AT_ONCE = 100
"""Each looks through the roster, and meanwhile no lease is renewed."""


async def keep_staffed(store: RunStore, options: Options) -> None:
    """Runs until cancelled. It only adds to the roster; the supervisor starts whoever is on it."""
    async with in_background(partial(_await_guests, store, options.guest_wait)):
        while True:
            state = await store.board.read()
            roster = await store.roster.update(partial(_staffed, state, options.agents))
            await _wait_for(store, roster, partial(_next_hire, places=options.agents))


async def _await_guests(store: RunStore, seconds: float) -> None:
    """Tasks that only a guest may take fail once they have been ready for `--guest-wait` with no guest at work."""
    board = store.board
    error = f"No guest claimed it in {seconds:g} s (--guest-wait)."

    async def until(*, is_awaited: bool) -> None:
        def has_come(state: BoardState, roster: Roster) -> bool:
            return bool(_unclaimed(state, roster)) == is_awaited

        while not has_come(await board.read(), roster := await store.roster.read()):
            await _wait_for(store, roster, has_come)

    def fail(state: BoardState, roster: Roster) -> Change:
        return Change(tuple(replace(task, status="failed", error=error) for task in _unclaimed(state, roster)))

    while True:
        await board.until(lambda state: state.assignees)
        await until(is_awaited=True)
        with trio.move_on_after(seconds) as patience:
            await until(is_awaited=False)
        for task in await board.commit(fail, await store.roster.read()) if patience.cancelled_caught else ():
            await store.emit(TaskFailed(task.id, error))


def _unclaimed(state: BoardState, roster: Roster) -> list[Task]:
    guests = state.assignees & {ANY_GUEST, *(member.name for member in roster.members.values() if member.is_guest)}
    if not guests or held_by_guests(state, roster):
        return []
    return [task for task in state.ready() if task.assignee in guests]


def _staffed(state: BoardState, places: int, roster: Roster) -> Roster:
    for _ in range(_HIRES_AT_ONCE):
        if not (newcomer := _next_hire(state, roster, places)):
            break
        roster = join(roster, newcomer)
    return roster


async def _wait_for(store: RunStore, roster: Roster, condition: Callable[[BoardState, Roster], object]) -> None:
    """Or for another roster."""

    async def board_calls() -> None:
        await store.board.until(lambda state: condition(state, roster))

    async def team_changes() -> None:
        await store.roster.until(lambda present: present.version != roster.version)

    await race(board_calls, team_changes)


def _next_hire(state: BoardState, roster: Roster, places: int) -> Member | None:
    """A task's named owner joins when the task is ready.

    The pool grows to `places`, and past that only to stand in for members that wait, up to twice as many.
    """
    absent = {name for name in state.assignees if name != ANY_GUEST and not roster.find(name)}
    if absent and (owner := next((task.assignee for task in state.ready() if task.assignee in absent), None)):
        return Member(name=owner, kind="teammate")
    pool = [member for member in roster.living("teammate") if member.pooled]
    free = len({member.name for member in pool} - {task.owner for task in state.held.values()})
    wanted = len(list(islice((task for task in state.ready() if not task.assignee), free + 1)))
    stand_ins = sum(member.state == "waiting" and member.phase == "present" for member in pool)
    if wanted <= free or len(pool) >= places + min(places, stand_ins):
        return None
    return Member(name=roster.unused_name("worker"), kind="teammate", pooled=True)
