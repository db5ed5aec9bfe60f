"""What an agent must still know of its place in the run once its conversation has been summarised.

It comes from the store, so it is right whatever the summary left out.
"""

from collections.abc import Callable, Sequence
from functools import partial

from orchestrate.agents.framing import reminder
from orchestrate.runs.roster import Member
from orchestrate.runs.store import RunStore
from orchestrate.runtime.prompts.board import describe_board
from orchestrate.tasks.task import Task
from orchestrate.text import listing

_MOST_LINES = 100


async def restore_context(store: RunStore, verify: str | None, name: str, characters: int) -> list[str]:
    """The task is a part of its own, worded as in its brief, so that it can be left out where that is in view."""
    members, board = (await store.roster.read()).members, await store.board.read()
    member = members[name]
    task = board.held_by(name) if member.kind == "teammate" else None
    facts = [_identity(member)]
    if task:
        facts += _task_facts(verify, task, characters // 4)
    elif member.kind == "teammate":
        facts.append("You hold no task now.")
    others = sorted(
        (other for other in members.values() if other.name != name),
        key=lambda other: (other.is_gone, name != other.parent and other.name != member.parent),
    )
    if others:
        facts.append("The other agents:\n" + _within(characters // 3, partial(_describe_members, others)))
    if board.tasks:
        counts = ", ".join(f"{count:,} {status}" for status, count in board.counts.items() if count)
        facts.append(f"The board ({counts}):\n" + _within(characters // 3, partial(describe_board, board)))
    parts = [reminder("\n\n".join(facts))]
    if task:
        parts.append("\n\n".join(filter(None, [f"Your task (id {task.id}): {task.subject}", task.description])))
    return parts


def _identity(member: Member) -> str:
    role = f", in the role {member.role}" if member.role else ""
    parent = f", started by {member.parent}" if member.parent else ""
    return f"As things stand now: you are {member.name} ({member.kind}{role}{parent})."


def _task_facts(verify: str | None, task: Task, characters: int) -> list[str]:
    facts = [f"You hold task {task.id}; any earlier task of yours is over."]
    if task.files:
        facts.append(f"Its files: {listing(task.files, 20)}")
    if checks := dict.fromkeys(f"`{command}`" for command in (verify, task.verify) if command):
        facts.append(f"It will be checked with {' and '.join(checks)}.")
    if task.feedback:
        cut = " […]" if len(task.feedback) > characters else ""
        facts.append(f"Its last submission came back: {task.feedback[:characters]}{cut}")
    return facts


def _describe_members(members: Sequence[Member], most: int) -> str:
    lines = [
        f"{member.name} ({member.role or member.kind}) is {member.state}"
        + (f", on task {member.task}." if member.task else ".")
        for member in members[:most]
    ]
    return "\n".join([*lines, f"… and {len(members) - most:,} more."] if len(members) > most else lines)


def _within(characters: int, describe: Callable[[int], str]) -> str:
    """The description with as many lines as fit."""
    lines = _MOST_LINES
    while len(text := describe(lines)) > characters and lines:
        lines = lines * 3 // 4
    return text
