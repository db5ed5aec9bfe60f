"""`task redo`: reopen a task that has landed, for its author to change."""

import shlex

from orchestrate.errors import UsageError
from orchestrate.runs.store import RunStore
from orchestrate.tasks import rework
from orchestrate.tasks.task import ANY_GUEST, BoardError, Task
from orchestrate.text import well_formed


async def redo_task(store: RunStore, task_id: str, feedback: str) -> Task:
    """A run that is going on takes the task up at once, and any other when it is resumed."""
    record = await store.record.read()
    if not feedback.strip():
        raise UsageError("--feedback is empty. Say what to change.")
    if record.kind != "run":
        raise UsageError(f"Run {store.id} is not a swarm. Ask its agent instead: orchestrate exec --resume {store.id}")
    if record.dropping:
        raise UsageError(
            f"A drop was cut off. Finish it first: orchestrate task drop {shlex.quote(record.dropping.task)}"
        )
    try:
        task = (await store.board.read()).get(task_id)
        author = (await store.roster.read()).find(task.owner or "")
        assignee = None  # Whoever claims it gets a copy of the author's conversation.
        if author and author.is_guest:
            assignee = ANY_GUEST
        elif author and author.kind == "teammate" and not author.has_left:
            assignee = author.name
        (task,) = await store.board.commit(rework.redo, task_id, well_formed(feedback), assignee)
    except BoardError as error:
        raise UsageError(str(error)) from error
    return task
