from functools import partial
from typing import Annotated

from msgspec import Meta

from orchestrate.concurrency import race
from orchestrate.mailbox.inbox import MailRefusedError
from orchestrate.mailbox.mail import Message
from orchestrate.runtime.actor import Actor
from orchestrate.runtime.roster import Roster
from orchestrate.tasks import planning
from orchestrate.text import listing, one_line, packaged_text
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing


class SendArguments(Arguments):
    to: str
    message: Annotated[str, Meta(min_length=1)]
    summary: Annotated[str, Meta(description="A few words for the progress display")] = ""
    wait: bool = False


async def send_message(actor: Actor, arguments: SendArguments, call: Call) -> str:
    recipients = _recipients(await actor.store.roster.read(), actor.name, arguments.to)
    body = Message(arguments.message, arguments.summary, awaits_reply=arguments.wait)
    refusals = []
    for recipient in recipients:
        try:
            await actor.store.post(actor.name, recipient, call.id, body)
            actor.agent.owes_reply.pop(recipient, None)
        except MailRefusedError as error:
            refusals.append(f"Not sent to {recipient}: {error}")
    if refusals:
        raise ToolError("\n".join(refusals) + ("\nThe others got it." if len(refusals) < len(recipients) else ""))
    sent = f"Sent to {listing(recipients)}."
    return f"{sent} {await _wait_for_answer(actor, recipients)}" if arguments.wait else sent


async def _wait_for_answer(actor: Actor, recipients: list[str]) -> str:
    """Any mail ends the wait. Since every wait starts by sending mail, agents cannot end up waiting in a circle."""

    async def mail_arrives() -> str:
        await actor.agent.wait_for_mail()
        return "Mail has come for you; it follows."

    async def all_have_gone() -> str:
        await actor.store.roster.until(lambda roster: all(roster.members[name].is_gone for name in recipients))
        return "No answer will come, because the recipient has stopped. Decide for yourself."

    await actor.store.board.commit(planning.publish, actor.name)
    async with actor.waiting():
        return await race(mail_arrives, all_have_gone)


def _recipients(roster: Roster, sender: str, to: str) -> list[str]:
    others = [name for name, member in roster.members.items() if name != sender and not member.is_gone]
    chosen = [name for name in others if to == "*" or name.lower() == to.removeprefix("@").lower()]
    if not chosen:
        known = f"You can write to: {listing(others, 50)}." if others else "There is no other agent in this run."
        raise ToolError(f"There is no agent {to!r} to write to. {known}")
    return chosen


def message_tools(actor: Actor) -> list[AnyTool]:
    return [
        Tool(
            name="SendMessage",
            description=packaged_text(__package__, "send_message.md"),
            arguments=SendArguments,
            run=partial(send_message, actor),
            access=touches_nothing,
            summary=lambda arguments: f"to {arguments.to}: {arguments.summary or one_line(arguments.message)}",
        )
    ]
