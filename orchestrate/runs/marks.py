"""A teammate's conversation carries a mark, which says how far it has been told about its work."""

from collections.abc import Sequence

from orchestrate.agents.conversation import Conversation
from orchestrate.agents.transcript import Began, Record, Replied
from orchestrate.runs.assignment import Assignment
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import Task

ABANDONED = "abandoned"
IDLE = "idle"
FREE = "free"
"""Followed by a number: a turn with no task is under way, and the worktree may hold its changes."""


def attempt_at(task: Task) -> str:
    """Which claim on the task, and which submission."""
    return f"{task.id}/{task.fence}/{task.attempts + task.lost_races}"


def task_of(mark: str) -> str:
    return mark.rsplit("/", 2)[0] if "/" in mark else ""


def is_about(mark: str, task: Task) -> bool:
    """Whether the mark is of this claim on the task, at any attempt."""
    return mark.rpartition("/")[0] == attempt_at(task).rpartition("/")[0]


def taken_away(mark: str, state: BoardState, held: Task | None) -> Task | None:
    """The task that the teammate was working on, if it has lost it and its work is still to be set aside."""
    last = state.tasks.get(task_of(mark))
    if not last or last.status == "completed" or int(mark.rsplit("/", 2)[1]) in last.earlier_fences:
        return None
    return None if held and is_about(mark, held) else last


def conversation_about(task: Task, transcript: Sequence[Record]) -> Conversation | None:
    """The latest in which a model worked on the task, as it stood when the agent began another."""
    found, present = None, Conversation()
    for record in transcript:
        present = Conversation() if isinstance(record, Began) else present
        present.apply(record)
        if isinstance(record, Replied) and present.opening.system and task_of(present.mark) == task.id:
            found = present
    return found


def owes_free_turn(conversation: Conversation, assignment: Assignment) -> bool:
    """One was cut off, or the teammate has a first prompt and has not begun."""
    return conversation.mark.startswith(FREE) or bool(assignment.prompt and not conversation.has_begun)
