"""Starts teammates as the board calls for them, and shuts them down."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count, islice

import trio

from orchestrate.concurrency import in_background, race
from orchestrate.mailbox.mail import ShutdownRequest
from orchestrate.runtime.roster import RUNTIME, Member, Roster, join
from orchestrate.runtime.run import Run
from orchestrate.runtime.teammate import Teammate
from orchestrate.tasks.state import BoardState

SHUTDOWN_SECONDS = 10.0


@asynccontextmanager
async def open_pool(run: Run) -> AsyncIterator[None]:
    """When the block ends, teammates are asked to stop. Those still there at the deadline are cancelled."""
    async with in_background() as teammates:
        async with in_background(lambda: _keep_staffed(run, teammates)):
            yield
        await _ask_all_to_stop(run)


async def _keep_staffed(run: Run, teammates: trio.Nursery) -> None:
    store = run.store
    while True:
        roster = await store.roster.read()
        if newcomer := _next_hire(await store.board.read(), roster, run.options.agents):
            joined = await store.roster.update(lambda roster: join(roster, newcomer))
            teammates.start_soon(Teammate(run, joined.members[newcomer.name]).live)
        else:
            await _wait_for_vacancy(run, roster)


async def _wait_for_vacancy(run: Run, roster: Roster) -> None:
    async def board_calls() -> None:
        await run.store.board.until(lambda state: _next_hire(state, roster, run.options.agents))

    async def team_changes() -> None:
        await run.store.roster.until(lambda present: present != roster)

    await race(board_calls, team_changes)


def _next_hire(state: BoardState, roster: Roster, places: int) -> Member | None:
    """A task's named owner joins when the task is ready. The pool grows to `places`, and past that only to stand in
    for members that wait, up to twice as many.
    """
    names = {name.lower() for name in roster.members}
    absent = {name for name in state.assignees if name.lower() not in names}
    if absent and (owner := next((task.assignee for task in state.ready() if task.assignee in absent), None)):
        return Member(name=owner, kind="teammate")
    pool = [member for member in roster.members.values() if member.pooled]
    free = len({member.name for member in pool} - {task.owner for task in state.held.values()})
    wanted = len(list(islice((task for task in state.ready() if not task.assignee), free + 1)))
    room = places + min(places, sum(member.state == "waiting" for member in pool))
    if wanted <= free or len(pool) >= room:
        return None
    name = next(name for number in count(1) if (name := f"worker-{number}") not in names)
    return Member(name=name, kind="teammate", pooled=True)


async def _ask_all_to_stop(run: Run) -> None:
    def present(roster: Roster) -> list[str]:
        return [name for name, member in roster.members.items() if member.kind == "teammate" and not member.is_gone]

    for name in present(await run.store.roster.read()):
        await run.store.post(RUNTIME, name, "shutdown", ShutdownRequest("The run is over."))
    with trio.move_on_after(SHUTDOWN_SECONDS):
        await run.store.roster.until(lambda roster: not present(roster))
