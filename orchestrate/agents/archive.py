"""Keeps what compaction removes where the agent can read it. Its transcript is hidden from it, or in a database."""

import hashlib
from collections.abc import Iterator

import msgspec
import trio

from orchestrate.agents.conversation import Conversation
from orchestrate.agents.history import blocks_in
from orchestrate.models.messages import Text, ToolResult, ToolUse
from orchestrate.tools.workspace import Workspace


async def archive(conversation: Conversation, workspace: Workspace) -> str:
    """Write the conversation to a file, and return a sentence that says where. Empty if it cannot be written."""
    data = "\n\n".join(_parts(conversation)).encode(errors="replace")
    file = trio.Path(workspace.outputs / f"conversation-{hashlib.sha256(data).hexdigest()[:8]}.txt")
    try:
        await file.parent.mkdir(parents=True, exist_ok=True)
        await file.write_bytes(data)
    except OSError:
        return ""
    return f"The full transcript up to here is in {file}. Search it for a detail that you miss."


def _parts(conversation: Conversation) -> Iterator[str]:
    for block in blocks_in(conversation.messages()):
        if isinstance(block, Text):
            yield block.text
        elif isinstance(block, ToolUse):
            yield f"[Call {block.id}] {block.name} {msgspec.json.encode(block.input).decode()}"
        elif isinstance(block, ToolResult):
            yield f"[Result of {block.tool_use_id}]\n{block.shown}"
