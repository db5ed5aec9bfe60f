"""Telling when a run has nothing left to do: nobody works, nothing can start, and no mail waits for a teammate."""

from orchestrate.concurrency import race
from orchestrate.runs.roster import Member, Roster
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import Task


async def wait_until_quiet(run: Run) -> None:
    """The agent that the user talks to is left out of account: it is the one that asks."""
    store = run.store
    while True:
        roster = await store.roster.until(lambda roster: roster if _all_at_rest(roster) else None)
        board_rests = _board_rests(run, await store.board.read(), roster)
        # Three reads are not one. But an agent that acted in between would have changed the roster.
        if board_rests and not await _mail_waits(run, roster) and (await store.roster.read()).version == roster.version:
            return
        await _wait_for_change(run, roster, board_rests)


async def wait_for_work(store: RunStore, teammate: Member) -> None:
    """On behalf of one that is not running."""

    async def mail_comes() -> None:
        await store.mailbox.wait(teammate.name, lambda mail: mail.wakes_model)

    async def task_comes() -> None:
        await store.board.until(lambda state: any(map(teammate.may_take, state.ready())))

    await race(mail_comes, task_comes)


def has_taker(run: Run, task: Task, roster: Roster) -> bool:
    """Whether some teammate could claim the task, counting those that a swarm would start for it."""
    is_hiring = run.record.kind == "run" and not (run.options.dry_run or run.record.plan_awaits_approval)
    will_be_hired = is_hiring and not (task.assignee and roster.find(task.assignee))
    return will_be_hired or any(member.may_take(task) for member in roster.living("teammate"))


def held_by_guests(state: BoardState, roster: Roster) -> bool:
    guests = {member.name for member in roster.living("teammate") if member.is_guest}
    return any(task.owner in guests for task in state.held.values())


def _all_at_rest(roster: Roster) -> bool:
    return all(each.is_gone or each.state == "idle" for each in roster.members.values() if each.is_supervised)


def _board_rests(run: Run, state: BoardState, roster: Roster) -> bool:
    if state.counts["landing"] or held_by_guests(state, roster):  # A guest claims before its teammate wakes.
        return False
    return not any(has_taker(run, task, roster) for task in state.ready())


async def _mail_waits(run: Run, roster: Roster) -> bool:
    for member in roster.living("teammate"):
        if not member.is_guest and any(mail.wakes_model for mail in await run.store.mailbox.unread(member.name)):
            return True
    return False


async def _wait_for_change(run: Run, roster: Roster, board_rested: bool) -> None:
    async def team_changes() -> None:
        await run.store.roster.until(lambda present: present.version != roster.version)

    async def board_changes() -> None:
        await run.store.board.until(lambda state: _board_rests(run, state, roster) != board_rested)

    await race(team_changes, board_changes)
