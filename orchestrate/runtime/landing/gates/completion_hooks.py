"""The user's `TaskCompleted` hooks."""

from orchestrate.runtime.landing.gates.gate import Gate, Submission, TaskFailedError


async def _findings(submission: Submission) -> list[str]:
    hooks, task = submission.hooks, submission.task
    if not (task and hooks.has("TaskCompleted") and (submission.is_declared_done or await submission.changes.exist())):
        return []
    refusal = await hooks.refusal_of("TaskCompleted", task)
    if refusal and hooks.agent.conversation.stopped_by_hook:
        raise TaskFailedError(refusal)
    return [refusal] if refusal else []


COMPLETION_HOOKS = Gate(_findings)
