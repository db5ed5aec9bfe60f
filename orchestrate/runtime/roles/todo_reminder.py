"""Reminds a main agent, once, to check work whose todo list has no check in it."""

import re

from orchestrate.agents.agent import Agent
from orchestrate.agents.framing import reminder
from orchestrate.tools.todo import TODO_WRITE, count_completed

_LEAST_COMPLETED = 3
_ID = "reminder/verify"
_CHECK = re.compile(
    r"\b((py|unit|doc|vi)?tests?|testing|tested|verif\w+|\w*check(s|ed|ing)?|lint\w*|confirm\w*)\b", re.IGNORECASE
)
_TEXT = reminder(
    "You have completed several todos, and none of them is a check. Before you finish, run what you changed or its "
    "tests, unless you have already. If you cannot, say so in your last reply."
)


async def remind_to_verify(agent: Agent) -> None:
    """Before a step, so it causes no model call."""
    conversation = agent.conversation
    is_due = _ID not in conversation.mail_seen and any(call.name == TODO_WRITE.name for call in conversation.last_calls)
    if is_due and count_completed(todos := conversation.todo_list) >= _LEAST_COMPLETED and not _CHECK.search(todos):
        await agent.tell(_TEXT, heard=[_ID])
