"""The AskUserQuestion tool."""

from functools import partial
from typing import Annotated

from msgspec import Meta

from orchestrate.mailbox.mail import PermissionRequest
from orchestrate.mailbox.questions import AgentsQuestion
from orchestrate.policy.gate import Gate
from orchestrate.runtime.actor.consent import User
from orchestrate.text import packaged_text
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing

ASK_USER_QUESTION = "AskUserQuestion"


class AskArguments(Arguments):
    questions: Annotated[tuple[AgentsQuestion, ...], Meta(min_length=1, max_length=4)]


async def _ask(user: User, gate: Gate, arguments: AskArguments, call: Call) -> str:
    questions = arguments.questions
    if gate.permissions.mode == "dontAsk":
        raise ToolError("The mode is dontAsk, so the user cannot be asked. Decide, and say what you assumed.")
    if any(len({option.label.casefold() for option in each.options}) < len(each.options) for each in questions):
        raise ToolError("Two options of a question have the same label. Give each its own.")
    request = PermissionRequest(ASK_USER_QUESTION, _wording(arguments), questions=questions)
    answer = await user.ask(call.id, request, f"{user.me.name} has a question for you")
    if not (answer.allowed and len(answer.answers) == len(questions)):
        return f"The user chose not to answer. {answer.reason or 'Use your own judgement, and say what you assumed.'}"
    pairs = zip(questions, answer.answers, strict=True)
    return "\n\n".join(f"{each.question}\nThe user answers: {text or '(nothing)'}" for each, text in pairs)


def _wording(arguments: AskArguments) -> str:
    return "\n".join(each.question for each in arguments.questions)


def ask_tools(user: User, gate: Gate) -> list[AnyTool]:
    """None where nobody could answer."""
    if not (user.me.member.is_leader and user.can_be_asked) or user.answers_only_yes_or_no:
        return []
    return [
        Tool(
            name=ASK_USER_QUESTION,
            offered_to=("main", "lead", "coordinator"),
            description=packaged_text(__package__, "ask_user_question.md"),
            arguments=AskArguments,
            run=partial(_ask, user, gate),
            access=touches_nothing,
            summary=_wording,
            replayable=True,
        )
    ]
