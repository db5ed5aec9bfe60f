"""Reads one hook's JSON output, and combines the outputs of several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec

from orchestrate.errors import OrchestrateError
from orchestrate.policy.hooks.events import EVENTS, HookEvent
from orchestrate.text import one_line, well_formed

MAX_CHARACTERS = 10_000
NO_REASON = "It gave no reason."


class HookError(OrchestrateError):
    """A hook gave no answer. The message completes a sentence that starts with "The hook"."""


@dataclass(frozen=True)
class Verdict:
    refusal: str | None = None
    """Why the thing may not happen; for a stop, why the agent has to go on."""
    permission: Literal["allow", "ask"] | None = None
    permission_reason: str = ""
    stop: str | None = None
    """Why the agent's turn has to end."""
    context: tuple[str, ...] = ()
    """For the model."""
    messages: tuple[str, ...] = ()
    """For the user."""
    updated_input: dict[str, Any] | None = None
    updated_output: str | None = None
    action: Literal["accept", "decline", "cancel"] | None = None
    content: dict[str, Any] | None = None
    """These two answer an MCP server's question."""


SILENCE = Verdict()


def refusing(event: HookEvent, reason: str, verdict: Verdict = SILENCE) -> Verdict:
    reason = clipped(reason) or NO_REASON
    if not EVENTS[event].can_block:
        return replace(verdict, messages=(*verdict.messages, reason))
    return replace(verdict, refusal=reason, permission=None, updated_input=None)


def read_output(event: HookEvent, output: Mapping[str, Any]) -> Verdict:
    """Each field is read by itself, so that a fault in one cannot cost a refusal in another."""
    specific = _object(output.get("hookSpecificOutput"))
    verdict = Verdict(
        stop=(_text(output.get("stopReason")) or NO_REASON) if output.get("continue") is False else None,
        context=_texts(specific.get("additionalContext")),
        messages=_texts(output.get("systemMessage")),
    )
    if event == "PreToolUse":
        verdict = _before_call(verdict, output, specific)
    elif event == "PermissionRequest":
        verdict = _in_place_of_user(verdict, _object(specific.get("decision")))
    elif event in ("PostToolUse", "PostToolUseFailure"):
        given = (each.get(key) for each in (specific, output) for key in ("updatedToolOutput", "updatedMCPToolOutput"))
        if (updated := next((each for each in given if each is not None), None)) is not None:
            verdict = replace(verdict, updated_output=_tool_output(updated))
    elif event in ("Elicitation", "ElicitationResult"):
        verdict = _answering_server(event, verdict, specific)
    if _word(output.get("decision")) in ("block", "deny"):
        return refusing(event, _text(output.get("reason")), verdict)
    return verdict


def combine(verdicts: Sequence[Verdict]) -> Verdict:
    """A refusal beats a question, which beats a permission. The first new input counts, and the last new output."""
    refusal = _joined([each.refusal for each in verdicts])
    inputs = [each.updated_input for each in verdicts if each.updated_input is not None]
    outputs = [each.updated_output for each in verdicts if each.updated_output is not None]
    updated_input = inputs[0] if inputs and not refusal else None
    asking = [each for each in verdicts if each.permission == "ask"]
    # A hook that allowed one input has not allowed what another hook made of it.
    allowing = [each for each in verdicts if each.permission == "allow" and each.updated_input == updated_input]
    deciding = SILENCE if refusal else next(iter(asking + allowing), SILENCE)
    messages = [message for each in verdicts for message in each.messages]
    if any(each != inputs[0] for each in inputs):
        messages.append("Several hooks rewrote the same call. Only the first rewrite counts.")
    answers = sorted((each for each in verdicts if each.action), key=lambda each: each.action == "accept")
    answer = next(iter(answers), SILENCE)
    return Verdict(
        refusal=refusal,
        permission=deciding.permission,
        permission_reason=deciding.permission_reason,
        stop=_joined([each.stop for each in verdicts]),
        context=tuple(text for each in verdicts for text in each.context),
        messages=tuple(messages),
        updated_input=updated_input,
        updated_output=outputs[-1] if outputs else None,
        action=answer.action,
        content=answer.content,
    )


def clipped(text: str) -> str:
    text = well_formed(text).strip()
    if len(text) <= MAX_CHARACTERS:
        return text
    half = MAX_CHARACTERS // 2 - 50
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"


def _before_call(verdict: Verdict, output: Mapping[str, Any], specific: Mapping[str, Any]) -> Verdict:
    older_form = "allow" if _word(output.get("decision")) == "approve" else None
    decision = _word(specific.get("permissionDecision")) or older_form
    reason = _text(specific.get("permissionDecisionReason") or output.get("reason"))
    return _deciding("PreToolUse", verdict, decision, reason, specific.get("updatedInput"))


def _in_place_of_user(verdict: Verdict, decision: Mapping[str, Any]) -> Verdict:
    behavior, reason = _word(decision.get("behavior")), _text(decision.get("message"))
    if behavior == "deny" and decision.get("interrupt") is True:
        verdict = replace(verdict, stop=reason or NO_REASON)
    if decision.get("updatedPermissions"):
        verdict = replace(verdict, messages=(*verdict.messages, "`updatedPermissions` is not applied to the run."))
    return _deciding("PermissionRequest", verdict, behavior, reason, decision.get("updatedInput"))


def _answering_server(event: HookEvent, verdict: Verdict, specific: Mapping[str, Any]) -> Verdict:
    action, content = _word(specific.get("action")), specific.get("content")
    if not isinstance(content, dict | None):
        return refusing(event, "Its `content` is not an object.", verdict)
    if action in ("decline", "cancel"):
        return replace(verdict, action="decline" if action == "decline" else "cancel")
    if action not in (None, "accept"):
        return refusing(event, f"Its action, {one_line(action or '')!r}, is not accept, decline or cancel.", verdict)
    return replace(verdict, action="accept", content=content) if action else verdict


def _deciding(event: HookEvent, verdict: Verdict, decision: str | None, reason: str, updated: object) -> Verdict:
    """What cannot be carried out as the hook meant it is refused."""
    if decision == "deny":
        return refusing(event, reason, verdict)
    if decision == "defer":
        return refusing(event, f"It deferred the call, and calls cannot be put off here. {reason}", verdict)
    if decision not in (None, "allow", "ask"):
        return refusing(event, f"Its decision, {one_line(decision or '')!r}, is not allow, ask or deny.", verdict)
    if updated is not None and not isinstance(updated, dict):
        return refusing(event, "Its `updatedInput` is not an object.", verdict)
    verdict = replace(verdict, permission_reason=reason, updated_input=updated)
    return replace(verdict, permission="allow" if decision == "allow" else "ask") if decision else verdict


def _tool_output(updated: object) -> str:
    """A hook may hand back the `tool_response` that it was given, changed, or an MCP server's content blocks."""
    if isinstance(updated, dict) and isinstance(updated.get("content"), list):
        updated = updated["content"]
    if isinstance(updated, list):
        updated = "\n".join(map(_tool_output, updated))
    elif isinstance(updated, dict) and isinstance(updated.get("stdout"), str):
        updated = "\n".join(filter(None, [updated["stdout"], str(updated.get("stderr") or "")]))
    elif isinstance(updated, dict) and isinstance(updated.get("text"), str):
        updated = updated["text"]
    return (updated if isinstance(updated, str) else msgspec.json.encode(updated).decode()) or "(no output)"


def _object(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _word(value: object) -> str | None:
    return _text(value).lower() or None


def _text(value: object) -> str:
    return "" if value is None else clipped(value if isinstance(value, str) else msgspec.json.encode(value).decode())


def _texts(value: object) -> tuple[str, ...]:
    return (text,) if (text := _text(value)) else ()


def _joined(reasons: Sequence[str | None]) -> str | None:
    return "\n".join(dict.fromkeys(filter(None, reasons))) or None
