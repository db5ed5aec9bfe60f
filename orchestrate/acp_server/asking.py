"""The run's questions as permission requests, which are the only way that the protocol has to ask anything."""

import json
import secrets
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace

from orchestrate.acp import schema
from orchestrate.acp.rpc import ConnectionLostError, RpcError
from orchestrate.acp_server import calls
from orchestrate.acp_server.view import View
from orchestrate.config.names import MAIN, RUNTIME
from orchestrate.runs.approvals import Answer, Pending
from orchestrate.text import one_line, printable

Put = Callable[[schema.ToolCall, list[schema.PermissionOption]], Awaitable[schema.PermissionOutcome]]


class _Choice(NamedTuple):
    id: str
    name: str
    kind: str
    answer: Answer


_YES = _Choice("yes", "Yes", "allow_once", Answer(allowed=True))
_NO = _Choice("no", "No", "reject_once", Answer(allowed=False))
_YES_TO_EDITS = _Choice("acceptEdits", "Yes, and accept its edits without asking", "allow_always", _YES.answer)
_IN_WORDS = Answer(allowed=False, reason="Ask in your reply, and end your turn: the answer will be the next message.")


async def ask(put: Put, view: View, pending: Pending) -> Answer:
    try:
        if pending.questions:
            return await _ask_questions(put, view, pending)
        chosen = await _choose(put, view, pending, _subject(view, pending), _choices(pending))
    except (RpcError, ConnectionLostError) as error:
        return Answer(allowed=False, reason=f"The editor could not ask: {error}")
    if chosen is _YES_TO_EDITS:
        await view.controls.set_mode("acceptEdits")
    return chosen.answer


def _choices(pending: Pending) -> list[_Choice]:
    always = Answer(allowed=True, always=True)
    if pending.tool == "ExitPlanMode":
        return [_YES, *([_YES_TO_EDITS] if pending.agent == MAIN else []), _NO._replace(name="No, plan on")]
    if pending.may_last:
        for_run = _Choice("run", "Yes, in this chat", "allow_always", Answer(allowed=True, for_run=True))
        return [_YES, for_run, _Choice("always", "Always, in this project", "allow_always", always), _NO]
    if pending.always:
        name = f"Yes, and until I leave allow {printable(', '.join(pending.always))}"
        return [_YES, _Choice("always", name, "allow_always", always), _NO]
    return [_YES, _NO]


def _subject(view: View, pending: Pending) -> schema.ToolCall:
    """All that is being allowed is in its content, since a title is cut to one line."""
    own = view.story.call_that_asks(pending.tool, pending.detail) if pending.agent == MAIN else None
    call = view.story.described(own or _new_id(), pending.tool, pending.detail, "pending")
    content = calls.verbatim(printable(pending.detail), whole=True)
    notes = [f"It asks because {pending.reason}"]
    if pending.tool == "ExitPlanMode":
        call, content, notes = replace(call, title="Carry out this plan?"), calls.markdown(pending.detail), []
    elif block := pending.block:
        call = replace(call, title=f"Let a command {one_line(block.action, 200)}")
        notes.insert(0, f"It wants to {block.action}")
        if pending.may_last:
            notes.append(f"In this chat, or always, allows: {json.dumps(block.settings, ensure_ascii=False)}")
    elif pending.preview and call.locations:
        content += calls.changes(call.locations[0].path, pending.preview)
    return replace(call, content=content + (calls.markdown(calls.quoted(printable("\n".join(notes)))) if notes else []))


async def _ask_questions(put: Put, view: View, pending: Pending) -> Answer:
    answers: list[str] = []
    for question in pending.questions:
        choices = [
            _Choice(str(number), one_line(each.label), "allow_once", Answer(allowed=True, answers=(each.label,)))
            for number, each in enumerate(question.options, 1)
        ]
        if pending.tool == "AskUserQuestion":
            choices.append(_Choice("no", "I will answer in a message", "reject_once", _IN_WORDS))
        else:
            choices.append(_NO._replace(name="Do not answer"))
        lines = [
            question.question,
            *(f"{each.label}: {each.description}" for each in question.options if each.description),
        ]
        content = calls.markdown(calls.quoted("\n".join(lines)))
        call = schema.ToolCall(_new_id(), one_line(question.question, 200), "other", "pending", content)
        if not (answer := (await _choose(put, view, pending, call, choices)).answer).allowed:
            return answer
        answers += answer.answers
    return Answer(allowed=True, answers=tuple(answers))


async def _choose(put: Put, view: View, pending: Pending, call: schema.ToolCall, choices: list[_Choice]) -> _Choice:
    """Anything but one of the choices is a no."""
    if pending.agent not in (MAIN, RUNTIME):
        call = replace(call, title=f"{pending.agent}: {call.title}")
    view.story.show(call)
    chosen = _NO
    try:
        outcome = await put(call, [schema.PermissionOption(each.id, each.name, each.kind) for each in choices])
        if outcome.outcome == "selected":
            chosen = next((each for each in choices if each.id == outcome.option_id), _NO)
        elif pending.agent != RUNTIME and await view.controls.is_part_of_turn(pending.agent):
            await view.controls.interrupt()  # Before the no arrives, or the model would be asked what to do about it.
    finally:
        if call.tool_call_id.startswith("question/"):  # A real call is ended by its events.
            view.story.show(
                schema.ToolCall(call.tool_call_id, status="completed" if chosen.answer.allowed else "failed")
            )
    return chosen


def _new_id() -> str:
    return f"question/{secrets.token_hex(8)}"
