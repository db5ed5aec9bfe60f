"""The AskUserQuestion tool."""

from functools import partial
from typing import Annotated

from msgspec import Meta

from orchestrate.mailbox.mail import PermissionRequest
from orchestrate.mailbox.questions import AgentsQuestion
from orchestrate.runtime.actor import consent
from orchestrate.runtime.actor.actor import Actor
from orchestrate.text import packaged_text
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing

ASK_USER_QUESTION = "AskUserQuestion"


class AskArguments(Arguments):
    questions: Annotated[tuple[AgentsQuestion, ...], Meta(min_length=1, max_length=4)]


async def ask(actor: Actor, arguments: AskArguments, call: Call) -> str:
    questions = arguments.questions
    if actor.gate.permissions.mode == "dontAsk":
        raise ToolError("The mode is dontAsk, so the user cannot be asked. Decide, and say what you assumed.")
    if any(len({option.label.casefold() for option in each.options}) < len(each.options) for each in questions):
        raise ToolError("Two options of a question have the same label. Give each its own.")
    request = PermissionRequest(ASK_USER_QUESTION, _wording(arguments), questions=questions)
    async with actor.waiting_for_user(f"{actor.name} has a question for you"):
        answer = await consent.put_to_user(actor.run, actor.name, call.id, request)
    if not (answer.allowed and len(answer.answers) == len(questions)):
        return f"The user chose not to answer. {answer.reason or 'Use your own judgement, and say what you assumed.'}"
    pairs = zip(questions, answer.answers, strict=True)
    return "\n\n".join(f"{each.question}\nThe user answers: {text or '(nothing)'}" for each, text in pairs)


def _wording(arguments: AskArguments) -> str:
    return "\n".join(each.question for each in arguments.questions)


def ask_tools(actor: Actor) -> list[AnyTool]:
    """None where nobody could answer."""
    run = actor.run
    if not (actor.member.is_leader and run.can_ask) or actor.execution.caller.answers_only_yes_or_no:
        return []
    return [
        Tool(
            name=ASK_USER_QUESTION,
            description=packaged_text(__package__, "ask_user_question.md"),
            arguments=AskArguments,
            run=partial(ask, actor),
            access=touches_nothing,
            summary=_wording,
            replayable=True,
        )
    ]
