"""A client is a model, so the user's `TaskCreated` hooks judge its tasks as they do an agent's."""

from collections.abc import Iterable, Mapping

from orchestrate.errors import UsageError
from orchestrate.runs.record import CLIENT
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.runtime.hooks.firing import RunHooks
from orchestrate.tasks.task import TaskSpec


async def vet_tasks(store: RunStore, environment: Mapping[str, str], tasks: Iterable[TaskSpec]) -> None:
    if not any(hook.event == "TaskCreated" for hook in (await store.policy.read()).hooks):
        return
    hooks = RunHooks(await Run.load(store, environment))
    for task in (task for task in tasks if not task.already_done):
        about = {"task_id": task.id, "task_subject": task.subject, "task_description": task.description}
        verdict = await hooks.fire("TaskCreated", **about, teammate_name=CLIENT, team_name=store.id)
        if why := verdict.refusal or verdict.stop:
            raise UsageError(f"A TaskCreated hook of the user's refused the task {task.subject!r}. {why}")
