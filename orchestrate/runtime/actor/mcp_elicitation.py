"""A server's questions to the user. Hooks may answer first, and may change the answer. No model ever does."""

import secrets
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from orchestrate.errors import UsageError
from orchestrate.mailbox.mail import PermissionAnswer, PermissionRequest
from orchestrate.policy.hooks.verdict import Verdict
from orchestrate.runtime.actor import consent
from orchestrate.runtime.hooks.agent import AgentHooks
from orchestrate.text import one_line, printable
from orchestrate.tools.mcp.connection import Elicitation, Elicited
from orchestrate.tools.mcp.forms import fields_of, values_of

_TRIES = 3


@dataclass(frozen=True)
class Elicitor:
    hooks: AgentHooks
    answers_only_yes_or_no: bool
    waiting_for_user: Callable[[str], AbstractAsyncContextManager[None]]

    async def __call__(self, asked: Elicitation) -> Elicited:
        about = {"mcp_server_name": asked.server, "mode": "url" if asked.url else "form"}
        details = {"url": asked.url} if asked.url else {"requested_schema": asked.schema}
        answer = _said_by(await self.hooks.fire("Elicitation", **about, message=asked.message, **details))
        answer = answer or await self._ask_user(asked)
        verdict = await self.hooks.fire("ElicitationResult", **about, action=answer.action, content=answer.content)
        return _said_by(verdict, answer) or answer

    async def _ask_user(self, asked: Elicitation) -> Elicited:
        run, fields = self.hooks.run, fields_of(asked.schema)
        is_there = run.can_ask and self.hooks.agent.toolbox.gate.permissions.mode != "dontAsk"
        words = f"The MCP server {asked.server} asks: {one_line(printable(asked.message), 1000)}"
        if not is_there or fields is None or (fields and self.answers_only_yes_or_no):
            await run.store.warn(f"{words} Nobody could answer, so it was declined.")
            return Elicited("decline")
        tool = f"the MCP server {asked.server}"
        if not fields:
            reason = "the server wants you to open that address, and then say yes." if asked.url else "the server does."
            request = PermissionRequest(tool, "\n".join(filter(None, (words, asked.url))), reason)
            return Elicited("accept", None if asked.url else {}) if (await self._put(request)).allowed else _DECLINED
        complaint = ""
        for _ in range(_TRIES):
            lead = f"{complaint}{words}"
            questions = tuple(field.question("" if number else lead) for number, field in enumerate(fields))
            answer = await self._put(PermissionRequest(tool, words, questions=questions))
            if not (answer.allowed and len(answer.answers) == len(fields)):
                return _DECLINED
            try:
                return Elicited("accept", values_of(fields, answer.answers))
            except UsageError as error:
                complaint = f"{error} Once more:\n"
        return Elicited("cancel")

    async def _put(self, request: PermissionRequest) -> PermissionAnswer:
        """No such question outlives its connection, so its id need not be the same on replay."""
        async with self.waiting_for_user(request.detail):
            return await consent.put_to_user(self.hooks.run, self.hooks.name, secrets.token_hex(8), request)


_DECLINED = Elicited("decline")


def _said_by(verdict: Verdict, earlier: Elicited | None = None) -> Elicited | None:
    if verdict.refusal or verdict.stop:
        return _DECLINED
    if verdict.action != "accept":
        return Elicited(verdict.action) if verdict.action else None
    return Elicited("accept", earlier.content if earlier and verdict.content is None else verdict.content)
