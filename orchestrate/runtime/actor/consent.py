"""Who answers an agent's questions: in the mode `auto` a model, and otherwise the user."""

import trio

from orchestrate.events import PermissionAsked
from orchestrate.mailbox.mail import PermissionAnswer, PermissionRequest
from orchestrate.models.provider import ModelError
from orchestrate.models.retry import Model
from orchestrate.policy.access import Attempt
from orchestrate.policy.decision import Decision
from orchestrate.runs import approvals
from orchestrate.runs.roster import Member
from orchestrate.runs.run import Run
from orchestrate.runtime.execution.models import halt_if_need_be
from orchestrate.runtime.execution.side_request import ask_aside
from orchestrate.text import one_line, packaged_text, well_formed

_CLASSIFIER_PROMPT = packaged_text(__package__, "classifier.md")
_MAX_CHARACTERS = 20_000


async def put_to_user(run: Run, agent: str, call_id: str, request: PermissionRequest) -> PermissionAnswer:
    question_id = approvals.short_id(call_id)
    facts = (request.tool, request.detail, run.record.can_ask, bool(request.questions))
    await run.store.emit(PermissionAsked(question_id, agent, *facts))
    return await approvals.ask(run.store, agent, question_id, request)


async def ask_user(run: Run, agent: str, attempt: Attempt, question: Decision) -> Decision:
    request = PermissionRequest(
        attempt.tool,
        well_formed(question.subject),
        well_formed(question.reason),
        tuple(map(well_formed, question.suggestions)),
        await trio.to_thread.run_sync(attempt.preview) if attempt.preview else "",
    )
    answer = await put_to_user(run, agent, attempt.id, request)
    if answer.allowed:
        return Decision("allow", "the user said yes.")
    return Decision("deny", f"the user said no. {answer.reason}".strip())


async def classify(run: Run, member: Member, model: Model, attempt: Attempt, question: Decision) -> Decision:
    """It sees the user's words and the action, and nothing that the agent or a file has said."""
    if len(question.subject) > _MAX_CHARACTERS:
        return Decision("deny", "it is too long for the classifier to judge. Split it.")
    asked = None if (await run.store.record.read()).is_clients else run.record.prompt
    goal = (asked or "Work off a list of coding tasks in this repository.")[:_MAX_CHARACTERS]
    if run.record.kind == "chat":
        goal = "\n\n".join((await run.store.record.read()).requests) or "(The user has asked for nothing.)"
    facts = {"user-request": goal, "project": run.policy.project, "tool": attempt.tool, "action": question.subject}
    try:
        reply = await ask_aside(model, run.options.model, _CLASSIFIER_PROMPT, facts)
    except ModelError as error:
        await halt_if_need_be(error, run, member, run.options.model)
        return Decision("deny", f"the classifier could not be asked. {error}")
    if reply.stop_reason == "end_turn" and reply.text.strip(" .*").upper() == "ALLOW":
        return Decision("allow", "the classifier allowed it.")
    reason = one_line(reply.text.removeprefix("DENY").lstrip(" :."), 300)
    return Decision("deny", f"the classifier did not allow it: {reason or 'no reason given'}")
