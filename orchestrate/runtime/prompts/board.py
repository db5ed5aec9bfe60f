"""The board in words, for a model."""

from orchestrate.tasks.state import BoardState
from orchestrate.text import listing, one_line

_MOST_PRESSING_FIRST = ("in_progress", "landing", "failed", "pending", "cancelled", "completed")


def describe_board(state: BoardState, most: int | None = None) -> str:
    """A line per task. If not all fit, those under way are the last to go."""
    tasks = list(state.tasks.values())
    if most is not None and len(tasks) > most:
        tasks = sorted(tasks, key=lambda task: _MOST_PRESSING_FIRST.index(task.status))[:most]
    lines = []
    for task in tasks:
        owner = f" ({task.owner or task.assignee})" if task.owner or task.assignee else ""
        waits = f", waits for {listing(blockers)}" if (blockers := state.open_blockers(task)) else ""
        lines.append(f"{task.id} [{task.status}{waits}] {one_line(task.subject)}{owner}")
    if len(tasks) < len(state.tasks):
        lines.append(f"… and {len(state.tasks) - len(tasks):,} more; TaskList shows all.")
    return "\n".join(lines) or "The board is empty."
