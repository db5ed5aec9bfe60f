"""Rules for what the user does to a task that has landed: reopen it, or drop it."""

from collections.abc import Mapping

from msgspec.structs import replace

from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import BoardError, Redo, Task, status_in_words


def redo(state: BoardState, task_id: str, feedback: str, assignee: str | None) -> Change:
    """What it has landed stays, and the new work comes on top."""
    task = state.get(task_id)
    if task.status in ("failed", "cancelled"):
        raise BoardError(f"Task {task_id!r} {status_in_words(task.status)}. To try it again: orchestrate task retry")
    if task.status != "completed":
        raise BoardError(f"Task {task_id!r} {status_in_words(task.status)}. Only a task that has landed can be redone.")
    if task.already_done or task.sync:
        raise BoardError(f"Task {task_id!r} is not the run's own work. To change it: orchestrate task add")
    reopened = replace(
        _unlanded(task),
        status="pending",
        owner=None,
        assignee=assignee,
        origin=None if (task.origin or "").startswith("merge/") else task.origin,  # A teammate does it this time.
        attempts=0,
        earlier_commits=task.commits,
        redos=(*task.redos, Redo(task.owner, feedback, task.changed_check, task.verified)),
    )
    return Change((reopened,))


def with_dependents(state: BoardState, task_id: str) -> list[Task]:
    """The task first, and then all that would go with it."""
    found = {task_id: state.get(task_id)}
    waiting = [task_id]
    while waiting:
        new = [each for each in state.blocks(waiting.pop()) if each not in found and not state.get(each).already_done]
        found |= {each: state.get(each) for each in new}
        waiting += new
    return [task for task in found.values() if task.commits or task.status != "cancelled"]


def drop(
    state: BoardState, task_id: str, kept: Mapping[str, tuple[str, str] | None], rewritten: Mapping[str, str]
) -> Change:
    """Cancel the tasks in `kept`, and give the others their new commits. Doing it twice changes nothing."""
    changed = []
    for task in state.tasks.values():
        if task.id in kept and not task.is_dropped:
            branch, commit = kept[task.id] or (task.branch, task.kept)
            error = "The user dropped it." if task.id == task_id else f"The user dropped {task_id}, which it needs."
            gone = replace(_unlanded(task), status="cancelled", error=error, drafted_by=None, is_dropped=True)
            changed.append(replace(gone, earlier_commits=(), branch=branch, kept=commit))
        elif any(commit in rewritten for commit in task.commits):
            earlier = tuple(rewritten.get(each, each) for each in task.earlier_commits)
            changed.append(replace(task, earlier_commits=earlier, commit=rewritten.get(task.commit or "", task.commit)))
    return Change(tuple(changed))


def _unlanded(task: Task) -> Task:
    fences = (*task.earlier_fences, task.fence) if task.status == "completed" else task.earlier_fences
    return replace(
        task,
        fence=task.fence + 1,
        earlier_fences=fences,
        commit=None,
        commit_message=None,
        submission=None,
        verified=False,
        review=None,
        changed_check=None,
    )
