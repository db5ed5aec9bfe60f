"""What the runtime says to another vendor's agent, beside the prompt of its role."""

from collections.abc import Sequence

import msgspec

from orchestrate.agents.conversation import Conversation
from orchestrate.agents.framing import notice, reminder
from orchestrate.models.messages import Message, Text, ToolUse
from orchestrate.text import one_line

_CALLS_SHOWN = 40

_TOOLS = (
    "Use your own tools for files and commands. The team's tools that are named above come from the MCP server "
    "`orchestrate`, perhaps with that prefix. Do not use your own task list or messaging in their place: nobody else "
    "sees those. You cannot spawn teammates."
)
INTERRUPTED = notice("You were interrupted. Check what became of your last step, and go on.")


def briefing(prompts: Sequence[str]) -> str:
    """What our own model would have as its system prompt."""
    return reminder("\n\n".join(filter(None, [*prompts, _TOOLS])))


def summary(conversation: Conversation) -> str:
    """For an agent that has lost the conversation: all that was said in it, and the latest calls."""
    messages = [msgspec.json.decode(each, type=Message) for each in conversation.messages()]
    blocks = [(message.role, block) for message in messages for block in message.content]
    recent = [block for _, block in blocks if isinstance(block, ToolUse)][-_CALLS_SHOWN:]
    parts = []
    for role, block in blocks:
        if isinstance(block, Text):
            parts.append(block.text if role == "user" else f"[You said: {one_line(block.text, 1000)}]")
        elif isinstance(block, ToolUse) and block in recent:
            parts.append(f"[You called {block.name}: {one_line(msgspec.json.encode(block.input).decode(), 300)}]")
    lost = "Your earlier conversation was lost, and the above sums it up. The files are as you left them. Go on."
    return "\n\n".join([*parts, notice(lost)])
