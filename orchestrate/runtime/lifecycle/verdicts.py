"""Why a run that has come to rest did not succeed."""

from collections.abc import Iterable
from itertools import islice

from orchestrate.agents.turn import Ending, TurnEnd
from orchestrate.config.names import MAIN
from orchestrate.runs.roster import Roster
from orchestrate.runtime.lifecycle.driver import Verdict
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import Task
from orchestrate.text import listing, plural

_TASKS_EXPLAINED = 5
_DEAD_ENDS = {"failed": "has failed", "cancelled": "was cancelled"}


def out_of_turns(end: TurnEnd | None, state: BoardState, roster: Roster) -> Verdict | None:
    if end and end.ending is Ending.MAX_TURNS:
        return Verdict("stopped", end.explanation, "max_turns")
    pausing = [member for member in roster.members.values() if member.phase == "pausing" and member.due]
    paused = [f"task {task.id}" for member in pausing if (task := state.held_by(member.name))]
    paused += [member.name for member in pausing if not member.task]
    if paused:
        return Verdict(
            "stopped", f"The model calls that --max-turns allows ran out for {listing(paused)}.", "max_turns"
        )
    return None


def why_held(state: BoardState) -> str | None:
    """What the main agent holds is only on its checklist."""
    held = [task.id for task in state.held.values() if task.owner != MAIN]
    return f"{plural(len(held), 'task')} did not finish: {listing(held)}." if held else None


def why_pending(tasks: Iterable[Task], state: BoardState, roster: Roster) -> str | None:
    if not (pending := [task for task in tasks if task.status == "pending"]):
        return None
    causes = (f"Task {task.id} {cause}." for task in pending if (cause := _first_cause(task, state, roster)))
    explained = islice(causes, _TASKS_EXPLAINED)
    return " ".join([f"{plural(len(pending), 'task')} could not start: {listing(t.id for t in pending)}.", *explained])


def _first_cause(task: Task, state: BoardState, roster: Roster) -> str | None:
    """None for a task that only waits for others that are pending too."""
    if blockers := [state.get(each) for each in state.open_blockers(task)]:
        dead_end = next((each for each in blockers if each.status in _DEAD_ENDS), None)
        return f"waits for {dead_end.id}, which {_DEAD_ENDS[dead_end.status]}" if dead_end else None
    if task.drafted_by:
        return f"is a draft that {task.drafted_by} did not finish"
    if task.assignee and (author := roster.find(task.assignee)) and author.is_child:
        return f"is the work of {author.name}, which was not merged again"
    if task.assignee:
        return f"is reserved for {task.assignee}, " + (
            "who has stopped" if roster.find(task.assignee) else "who never joined"
        )
    return "has no teammate " + (f"of the type {task.agent}" if task.agent else "that can do it")
