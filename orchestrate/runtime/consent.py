"""Who answers an agent's questions: in the mode `auto` a model, and otherwise the user."""

import html

import msgspec

from orchestrate.events import PermissionAsked
from orchestrate.mailbox.mail import PermissionRequest
from orchestrate.models.messages import Message, Request, Text
from orchestrate.models.provider import ModelError
from orchestrate.models.retry import Model
from orchestrate.policy.access import Attempt
from orchestrate.policy.decision import Decision
from orchestrate.policy.rules import EDITORS
from orchestrate.runtime import approvals
from orchestrate.runtime.run import Run
from orchestrate.text import one_line, packaged_text, well_formed

_CLASSIFIER_PROMPT = packaged_text(__package__, "classifier.md")
_MAX_TOKENS = 4000
_PREVIEW_LINES = 40
_MAX_CHARACTERS = 20_000


async def ask_user(run: Run, agent: str, attempt: Attempt, question: Decision) -> Decision:
    question_id, detail = approvals.short_id(attempt.id), well_formed(question.subject)
    request = PermissionRequest(
        attempt.tool,
        detail,
        well_formed(question.reason),
        tuple(map(well_formed, question.suggestions)),
        well_formed(_preview(attempt)),
    )
    await run.emit(PermissionAsked(question_id, agent, attempt.tool, detail, run.record.can_ask))
    answer = await approvals.ask(run.store, agent, question_id, request)
    if answer.allowed:
        return Decision("allow", "the user said yes.")
    return Decision("deny", f"the user said no. {answer.reason}".strip())


async def classify(run: Run, model: Model, attempt: Attempt, question: Decision) -> Decision:
    """It sees the user's words and the action, and nothing that the agent or a file has said."""
    if len(question.subject) > _MAX_CHARACTERS:
        return Decision("deny", "it is too long for the classifier to judge. Split it.")
    goal = (run.record.prompt or "Work off a list of coding tasks in this repository.")[:_MAX_CHARACTERS]
    facts = {"user-request": goal, "project": run.policy.project, "tool": attempt.tool, "action": question.subject}
    text = "\n".join(f"<{tag}>{html.escape(well_formed(value), quote=False)}</{tag}>" for tag, value in facts.items())
    message = msgspec.Raw(msgspec.json.encode(Message("user", (Text(text),))))

    async def keep_waiting(_error: ModelError, _seconds: float) -> None:
        pass

    try:
        request = Request(run.options.model, [_CLASSIFIER_PROMPT], msgspec.Raw(b"[]"), [message], _MAX_TOKENS)
        reply = await model.ask(request, lambda _: None, keep_waiting)
    except ModelError as error:
        return Decision("deny", f"the classifier could not be asked. {error}")
    if reply.stop_reason == "end_turn" and reply.text.strip(" .*").upper() == "ALLOW":
        return Decision("allow", "the classifier allowed it.")
    reason = one_line(reply.text.removeprefix("DENY").lstrip(" :."), 300)
    return Decision("deny", f"the classifier did not allow it: {reason or 'no reason given'}")


def _preview(attempt: Attempt) -> str:
    given = attempt.input if attempt.tool in EDITORS else {}
    sides = (("-", given.get("old_string")), ("+", given.get("new_string") or given.get("content")))
    lines = [f"{sign} {line}" for sign, text in sides if isinstance(text, str) for line in text.splitlines()]
    rest = [f"… and {len(lines) - _PREVIEW_LINES:,} more lines"] if len(lines) > _PREVIEW_LINES else []
    return "\n".join([*(line if len(line) <= 300 else f"{line[:300]}…" for line in lines[:_PREVIEW_LINES]), *rest])
