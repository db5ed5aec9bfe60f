"""Runs an agent's tool calls, and sees that each gets a result: also one that was interrupted."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

from orchestrate.agents.compaction import Compactor
from orchestrate.agents.conversation import Conversation
from orchestrate.agents.transcript import (
    Record,
    Resulted,
)
from orchestrate.models.messages import ToolResult, ToolUse
from orchestrate.tools.executor import Executor, open_executor
from orchestrate.tools.toolbox import Outcome, Toolbox

_EXCERPT_CHARACTERS = 12_500
_INTERRUPTED = "This call was interrupted, and its outcome is unknown. Check its effects before you repeat it."
_STOPPED_BY_HOOK = "Not run, because a hook ended the turn."
_NEVER_BEGUN = "Not run, because a call before it was interrupted."


@dataclass
class Calls:
    name: str
    conversation: Conversation
    toolbox: Toolbox
    compactor: Compactor
    record: Callable[[Record], Awaitable[None]]
    is_last_step: Callable[[], bool]
    on_result: Callable[[ToolUse], None] = lambda _: None
    _begun: dict[str, Outcome | None] = field(default_factory=dict)
    """The calls of the present step, with the outcomes of those that have ended."""

    def for_next_reply(self) -> AbstractAsyncContextManager[Executor]:
        """Its calls may start while it is still being streamed."""
        self._begun = {}
        return self._executor(self.conversation.replies)

    async def finish(
        self, executor: Executor, calls: Sequence[ToolUse], unusable: Mapping[str, str]
    ) -> list[ToolResult]:
        results: list[ToolResult] = []

        async def record(call: ToolUse, outcome: Outcome) -> None:
            results.append(outcome.result)
            await self._record_outcome(call, outcome)

        await executor.run_all(calls, unusable, record)
        return results

    async def give_up(self) -> None:
        """For a turn that was cancelled because its work is no longer wanted."""
        for call_id in list(self.conversation.unanswered):
            await self.record(Resulted(ToolResult(call_id, _INTERRUPTED, is_error=True)))

    async def close(self) -> None:
        """Run nothing again. A call that had ended keeps its outcome, and one that never began says so."""
        is_known = bool(self._begun)  # Not after a restart.
        for call in list(self.conversation.unanswered.values()):
            text = _NEVER_BEGUN if is_known and call.id not in self._begun else _INTERRUPTED
            outcome = self._begun.get(call.id) or Outcome(ToolResult(call.id, text, is_error=True))
            await self._record_outcome(call, outcome)

    async def settle(self) -> None:
        """Run again what is safe to. The first call that is not may have had its effect, and the rest never began."""
        conversation = self.conversation
        calls = list(takewhile(self.toolbox.can_replay, conversation.unanswered.values()))
        if calls:
            async with self._executor(conversation.replies - 1) as executor:
                await executor.run_all(calls, conversation.unusable_calls, self._record_outcome)
        for position, call_id in enumerate(list(conversation.unanswered)):
            await self.record(Resulted(ToolResult(call_id, _NEVER_BEGUN if position else _INTERRUPTED, is_error=True)))

    def _executor(self, reply_number: int) -> AbstractAsyncContextManager[Executor]:
        return open_executor(partial(self._run, reply_number), self.toolbox.pace_of)

    async def _run(self, reply_number: int, call: ToolUse) -> Outcome:
        if self.conversation.stopped_by_hook:
            return Outcome(ToolResult(call.id, _STOPPED_BY_HOOK, is_error=True))
        self._begun[call.id] = None
        outcome = await self.toolbox.run(call, f"{self.name}/{reply_number}/{call.id}", self.conversation.has_result_of)
        self._begun[call.id] = outcome
        return outcome

    async def _record_outcome(self, call: ToolUse, outcome: Outcome) -> None:
        workspace, result = self.toolbox.workspace, self.compactor.admit(outcome.result)
        most = self.compactor.window.result_characters(self.conversation.unread_characters)
        if is_excerpt := len(result.text) > most:
            result = result.with_text(await workspace.shorten(result.text, min(most, _EXCERPT_CHARACTERS)))
        await self.record(Resulted(result, outcome.denied, workspace.new_traces(), is_excerpt, self.is_last_step()))
        self.on_result(call)
