"""The `SendMessage` tool, and waiting for an answer."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from orchestrate.agents.agent import Agent
from orchestrate.concurrency import race
from orchestrate.mailbox.inbox import MailRefusedError
from orchestrate.mailbox.mail import Message
from orchestrate.runs.roster import Member, OpenQuestion, Roster
from orchestrate.runs.store import RunStore
from orchestrate.runtime.actor.membership import Membership
from orchestrate.text import listing, one_line, packaged_text
from orchestrate.tools.contract import WORKING_AGENTS, AnyTool, Arguments, Call, Tool, ToolError, touches_nothing


class SendArguments(Arguments):
    to: str
    message: Annotated[str, Meta(min_length=1)]
    summary: Annotated[str, Meta(description="A few words for the progress display")] = ""
    wait: bool = False


class LeaderSendArguments(SendArguments):
    approve_plan: Annotated[bool | None, Meta(description="Only in answer to a teammate's plan")] = None


@dataclass(frozen=True)
class MessageTools:
    store: RunStore
    me: Membership
    agent: Agent

    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                name="SendMessage",
                offered_to=(*WORKING_AGENTS, "lead", "coordinator"),
                kept_despite=teamwork(self.me.member),
                description=packaged_text(__package__, "send_message.md"),
                arguments=LeaderSendArguments
                if self.me.member.is_leader or self.me.member.kind == "fork"
                else SendArguments,
                run=self._send,
                access=touches_nothing,
                summary=lambda arguments: f"to {arguments.to}: {arguments.summary or one_line(arguments.message)}",
                replayable=True,
            )
        ]

    async def ask_and_wait(
        self, recipients: list[str], text: str, call: Call, *, summary: str = "", plan_for: str | None = None
    ) -> str:
        await self.me.update_roster(question=OpenQuestion(call.id, tuple(recipients), plan_for))
        try:
            sent = await self._deliver(recipients, Message(text, summary, awaits_reply=True), call)
            result = f"{sent} {await self._wait_for_answer(recipients)}"
        except ToolError:
            await self.me.update_roster(question=None)
            raise
        await self.me.update_roster(question=None)
        return result

    async def _send(self, arguments: SendArguments, call: Call) -> str:
        roster = await self.store.roster.read()
        recipients = _recipients(roster, self.me.name, arguments.to)
        if isinstance(arguments, LeaderSendArguments) and arguments.approve_plan:
            await self._approve_plan(roster, recipients)
        if not arguments.wait:
            return await self._deliver(recipients, Message(arguments.message, arguments.summary), call)
        _check_may_wait(roster, self.me.name, recipients)
        return await self.ask_and_wait(recipients, arguments.message, call, summary=arguments.summary)

    async def _approve_plan(self, roster: Roster, recipients: list[str]) -> None:
        """The approval is a fact in the store, written by the runtime. No text in a message can stand in for it."""
        question = roster.members[recipients[0]].question if len(recipients) == 1 else None
        if not (question and question.plan_for is not None and self.me.name in question.recipients):
            raise ToolError(
                f"{listing(recipients)} is not waiting for you to approve a plan. Send it without approve_plan."
            )
        await self.store.amend_assignment(recipients[0], plan_approved_for=question.plan_for)

    async def _deliver(self, recipients: list[str], body: Message, call: Call) -> str:
        refusals = []
        for recipient in recipients:
            try:
                await self.store.deliver(self.me.name, recipient, call.id, body)
            except MailRefusedError as error:
                refusals.append(f"Not sent to {recipient}: {error}")
        if refusals:
            raise ToolError("\n".join(refusals) + ("\nThe others got it." if len(refusals) < len(recipients) else ""))
        return f"Sent to {listing(recipients)}."

    async def _wait_for_answer(self, recipients: list[str]) -> str:
        """Any mail ends the wait. Since every wait starts by sending mail, agents cannot end up waiting in a circle."""

        async def mail_arrives() -> str:
            await self.agent.wait_for_mail()
            return "Mail has come for you; it follows."

        async def all_have_gone() -> str:
            await self.store.roster.until(lambda roster: all(roster.members[name].is_gone for name in recipients))
            if await self.agent.has_mail():  # A child reports, and then leaves.
                return await mail_arrives()
            return "No answer will come, because the recipient has stopped. Decide for yourself."

        async with self.me.waiting(for_others=True):
            return await race(mail_arrives, all_have_gone)


def teamwork(member: Member) -> tuple[Literal["definition"], ...]:
    """The `kept_despite` of a tool that a teammate needs to be part of the team, whatever its role."""
    return ("definition",) if member.kind == "teammate" else ()


def _recipients(roster: Roster, sender: str, to: str) -> list[str]:
    """Mail revives a finished child, but not a teammate that was shut down. A broadcast reaches only the team."""
    others = [each for each in roster.members.values() if each.name != sender and (each.is_child or not each.is_gone)]
    others = [each for each in others if each.kind != "reviewer"]  # An author must not talk its reviewer round.
    chosen = [each.name for each in others if (to == "*" and not each.is_child) or each is roster.find(to)]
    if not chosen:
        names = listing((each.name for each in others), 50)
        known = f"You can write to: {names}." if others else "There is no other agent in this run."
        raise ToolError(f"There is no agent {to!r} to write to. {known}")
    return chosen


def _check_may_wait(roster: Roster, sender: str, recipients: list[str]) -> None:
    """An agent that is blocked in an `Agent` call reads no mail, so nobody inside that call may wait on the outside."""
    blocking = next((member for member in roster.lineage(sender) if member.foreground), None)
    if blocking and any(blocking not in roster.lineage(name) for name in recipients):
        raise ToolError(
            f"{blocking.parent} is itself waiting for this job, so no answer could come. "
            "Decide for yourself, and put the question in your last reply."
        )
