"""`--fork`: a new job that begins with the conversation of an old one."""

from msgspec.structs import replace

from orchestrate.agents.conversation import Conversation
from orchestrate.agents.framing import notice
from orchestrate.agents.transcript import Record, Resulted, Told
from orchestrate.config.names import MAIN
from orchestrate.errors import UsageError
from orchestrate.models.messages import ToolResult
from orchestrate.runs.store import RunStore

FORKED = "forked"
"""The mark of a conversation whose last words, the new prompt, no hook has seen yet."""

_LEFT_BEHIND = "This call stayed with the run that this one was forked from. Its outcome is unknown."
_ELSEWHERE = notice(
    "The conversation above is from another run. Its agents, tasks, worktrees and background commands are not here."
)


async def inherit_conversation(old: RunStore, prompt: str | None, new: RunStore) -> None:
    """The messages stay byte for byte the same, so the cache and the thinking still hold."""
    conversation, transcript = Conversation(), new.transcript(MAIN)
    for record in (await old.transcript(MAIN).read())[0]:
        conversation.apply(record)
        await transcript.append(_without_ties(record))
    if not conversation.has_begun:
        raise UsageError(f"Run {old.id} has no conversation yet, so there is nothing to fork.")
    for call_id in conversation.unanswered:
        await transcript.append(Resulted(ToolResult(call_id, _LEFT_BEHIND, is_error=True)))
    await transcript.append(Told(_ELSEWHERE, mark=FORKED))
    if prompt:
        await new.journal.mark(number := conversation.prompts + 1)
        await transcript.append(Told(prompt, prompt=prompt, checkpoint=number))


def _without_ties(record: Record) -> Record:
    """The new run will use the same mail ids for mail of its own."""
    if isinstance(record, Told):
        return replace(record, mail_ids=())
    if isinstance(record, Resulted):
        return replace(record, denied=False, traces=replace(record.traces, commands=None))
    return record
