"""Puts an agent's questions to the user, and waits for the answers."""

from dataclasses import dataclass

import trio

from orchestrate.concurrency import task_group
from orchestrate.events import PermissionAsked
from orchestrate.mailbox.mail import PermissionAnswer, PermissionRequest
from orchestrate.policy.access import Attempt
from orchestrate.policy.decision import Decision
from orchestrate.runs import approvals
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.hooks.agent import AgentHooks
from orchestrate.text import well_formed


@dataclass(frozen=True)
class User:
    me: Membership
    hooks: AgentHooks
    can_be_asked: bool
    is_present: bool
    """If not, a question waits for `orchestrate approve`."""
    answers_only_yes_or_no: bool

    async def ask(self, call_id: str, request: PermissionRequest, notification: str) -> PermissionAnswer:
        store, name, question_id = self.me.store, self.me.name, approvals.short_id(call_id)
        is_call = call_id.startswith(f"{name}/")
        async with self.me.waiting(), task_group() as nursery:
            nursery.start_soon(self.hooks.notify, "permission_prompt", notification)
            facts = (request.tool, request.detail, self.is_present, bool(request.questions))
            await store.emit(PermissionAsked(question_id, name, *facts, call_id if is_call else ""))
            return await approvals.ask(store, name, question_id, request)

    async def decide(self, attempt: Attempt, question: Decision) -> Decision:
        """Answers a question of the permission gate."""
        request = PermissionRequest(
            attempt.tool,
            well_formed(question.subject),
            well_formed(question.reason),
            tuple(map(well_formed, question.suggestions)),
            await trio.to_thread.run_sync(attempt.preview) if attempt.preview else "",
        )
        answer = await self.ask(attempt.id, request, f"{self.me.name} needs your permission for {attempt.tool}")
        if answer.allowed:
            return Decision("allow", "the user said yes.")
        return Decision("deny", f"the user said no. {answer.reason}".strip())
