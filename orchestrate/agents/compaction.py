"""Keeps a conversation inside its window, by the cheapest means that will do.

Each rewrite is one record, written only when it is complete. A crash before that leaves the conversation as it was.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from orchestrate.agents.archive import archive
from orchestrate.agents.attachments import admitted, surplus
from orchestrate.agents.conversation import Conversation
from orchestrate.agents.framing import GO_ON, reminder
from orchestrate.agents.history import abridged, blocks_in, encode
from orchestrate.agents.restoration import Restoration, fitted
from orchestrate.agents.transcript import Cleared, Condensed, MediaDropped, Record, Told
from orchestrate.agents.window import Window, sizes_in
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.events import Compacted, Emit, Summarising, Warned
from orchestrate.models.catalogue import Catalogue
from orchestrate.models.media import all_media, weight, weight_of_block
from orchestrate.models.messages import Media, Message, Reply, Request, Text, ToolResult, ToolUse, size_of
from orchestrate.models.provider import Fault, ModelError
from orchestrate.text import packaged_text
from orchestrate.tools.toolbox import Toolbox

RestoreContext = Callable[[int], Awaitable[Sequence[str]]]
"""Describes the agent's place, task, team and board. All but the task fits in about so many characters."""

_MAX_ATTEMPTS = 3
_MAX_TRIMS = 3
_RESULTS_KEPT = 5
_CACHE_SECONDS = 300
_WORTH_CLEARING_TOKENS = 10_000
_LEAST_ROOM_BYTES = 2_000
_REQUEST_TOO_LARGE = 413
# A compaction that left more than these shares of the room in use would soon be followed by another.
_FULL_AFTER_CLEARING = 0.6
_FULL_AFTER_SUMMARY = 0.75
_NEARLY_FULL = 0.8
# What other agents said cannot be had again by repeating the call.
_NEVER_CLEARED = ("Agent", "SendMessage", "TaskOutput", "ToolSearch")

_SUMMARY_REQUEST = packaged_text(__package__, "summary_request.md")
_CLEARED = "[This old result was cleared to make room.]"
_WARNING_KEY = "nearly full"
_WARNING = reminder(
    f"Your context is nearly full, so all but the last {_RESULTS_KEPT} tool results may soon be cleared. "
    "Say in your next reply whatever you still need from them."
)
_DROPPED = "It was removed, because a request can hold only so many."
_REFUSED = "It was removed, because the service refused a request that held it."


class _NoSummaryError(Exception):
    pass


class SummaryHooks(Protocol):
    """`instructions` is None unless the user asked for the summary."""

    async def refusal_of_summary(self, instructions: str | None) -> str | None: ...

    async def summarised(self, summary: str, instructions: str | None) -> None: ...


@dataclass
class Compactor:
    agent: str
    conversation: Conversation
    toolbox: Toolbox
    catalogue: Catalogue
    context_window: int | None
    restore_context: RestoreContext
    send: Callable[[Callable[[], Request]], Awaitable[Reply]]
    """Asks the model, and runs no tools."""
    record: Callable[[Record], Awaitable[None]]
    emit: Emit
    hooks: SummaryHooks | None = None
    _real_windows: dict[str, int] = field(default_factory=dict)
    """By model, as the service's errors have named them."""

    @property
    def window(self) -> Window:
        return self.window_of(self.conversation.opening.model)

    def window_of(self, model: str) -> Window:
        tokens = self.catalogue.context_window(model, self.context_window)
        return Window(min(tokens, self._real_windows.get(model, tokens)), self.catalogue.max_output(model))

    async def with_room(self, ask: Callable[[], Awaitable[Reply]]) -> Reply:
        """Call `ask` once the conversation fits, and again if the service says that it does not."""
        conversation = self.conversation
        if conversation.has_media and (count := surplus(all_media(conversation.messages()))):
            await self._rewrite(MediaDropped(count, _DROPPED), "thinned")
        if time.time() - conversation.replied_at > _CACHE_SECONDS:  # So a rewrite costs nothing more.
            await self._clear_results(int(self.window.scaled(_WORTH_CLEARING_TOKENS) * conversation.bytes_per_token))
        problem = "The reply ran into the end of the window." if conversation.has_overflowed else None
        attempts = 0
        while True:
            if not problem and conversation.tokens <= self.window.threshold:
                await self._warn_if_nearly_full()
                try:
                    return await ask()
                except ModelError as error:
                    problem = self._learn_from(error)
                    conversation.note_tokens((sizes_in(problem) or (0, 0))[0])
            if attempts == _MAX_ATTEMPTS:
                raise _exhausted(f"Compaction failed {_MAX_ATTEMPTS} times. {problem or 'It is still too long.'}")
            used = conversation.size - conversation.overhead
            if await self._clear_results(used - int(_FULL_AFTER_CLEARING * min(used, self._room()))):
                problem = None
            elif not attempts and (refusal := await self._refusal()):
                if problem:
                    raise _exhausted(f"A PreCompact hook refused a summary. {refusal}")
                return await ask()  # There is some room above the threshold.
            else:
                problem = await self._condense(attempts)
                attempts += 1

    def admit(self, result: ToolResult, beside: Sequence[Media] = ()) -> ToolResult:
        """With only those of its images and PDFs that the next request can take."""
        if not result.attachments:
            return result
        abilities = self.catalogue.abilities(self.conversation.opening.model)
        return admitted(result, [*self.conversation.unread_media, *beside], abilities, self.window)

    async def drop_media_after(self, error: ModelError) -> bool:
        """A refusal that an image or a PDF has caused would otherwise meet every later request too."""
        could_be_cause = error.fault is Fault.INVALID or error.status == _REQUEST_TOO_LARGE
        if not (could_be_cause and (count := len(all_media(self.conversation.messages())))):
            return False
        await self.emit(Warned(f"{self.agent} goes on without its images and PDFs. {error}"))
        await self._rewrite(MediaDropped(count, _REFUSED), "thinned")
        return True

    async def summarise(self, instructions: str) -> None:
        """Because the user asks for it, however much room there is."""
        if not self.conversation.sealed_count:
            raise UsageError("There is nothing to compact yet.")
        if refusal := await self._refusal(instructions):
            raise UsageError(f"A PreCompact hook refused a summary. {refusal}")
        if problem := await self._condense(0, instructions):
            raise OrchestrateError(f"The conversation stays as it was. {problem}")

    async def _refusal(self, instructions: str | None = None) -> str | None:
        if not (self.hooks and self.conversation.sealed_count):
            return None
        return await self.hooks.refusal_of_summary(instructions)

    async def _warn_if_nearly_full(self) -> None:
        conversation, most = self.conversation, self.window.threshold - len(_WARNING)  # It must fit itself.
        is_due = _WARNING_KEY not in conversation.asides and _NEARLY_FULL * most < conversation.tokens < most
        if is_due and not conversation.is_paused and _clearable_results(conversation):
            await self.record(Told(_WARNING, key=_WARNING_KEY))

    async def _clear_results(self, least_gain: int) -> bool:
        """Only if that frees enough: it voids the cache, which a summary could have read from."""
        gains = _clearable_results(self.conversation)
        if not gains or sum(gains.values()) < least_gain:
            return False
        where = await archive(self.conversation, self.toolbox.workspace)
        note = reminder(f"Old tool results were cleared, as they may be again. {where}".strip())
        await self._rewrite(Cleared(tuple(gains), _CLEARED, note), "cleared")
        return True

    async def _condense(self, attempt: int, instructions: str | None = None) -> str | None:
        """Returns what went wrong, if anything. Each attempt keeps less than the one before."""
        conversation, workspace = self.conversation, self.toolbox.workspace
        if self._room() < _LEAST_ROOM_BYTES:
            raise _exhausted(
                f"The system prompt and the tools alone take about "
                f"{conversation.overhead / conversation.bytes_per_token:,.0f} of {self.window.tokens:,} tokens, "
                "which leaves no room to work. Raise --context-window, or offer fewer tools with --tools."
            )
        if not conversation.sealed_count:  # The model has said nothing that it could summarise.
            texts = [block.text for block in blocks_in(conversation.messages()) if isinstance(block, Text)]
            if (shorter := await fitted(texts, self._room_after(attempt), workspace)) != texts:
                await self._rewrite(Condensed(tuple(shorter)), "cut")
            return None
        try:
            summary = await self._summary(instructions)
        except _NoSummaryError as error:
            await self.emit(Warned(f"The conversation of {self.agent} could not be summarised. {error}"))
            return str(error)
        room = self._room_after(attempt)
        restoration = Restoration(conversation, workspace, self.window, room, await archive(conversation, workspace))
        texts, kept = await restoration.compose(summary.text, await self.restore_context(room // 5), bare=attempt > 0)
        await self._rewrite(Condensed(tuple(texts), kept, summary.text, summary.model, summary.usage), "summarised")
        if self.hooks:
            await self.hooks.summarised(summary.text, instructions)
        return None

    async def _summary(self, instructions: str | None) -> Reply:
        await self.emit(Summarising(self.agent))
        conversation = self.conversation
        most = conversation.size if self._tokens_left() >= self.window.reserve // 2 else self._room()
        for _ in range(1 + _MAX_TRIMS):
            try:
                reply = await self.send(partial(self._summary_request, most, instructions))
            except ModelError as error:
                problem = self._learn_from(error)
            else:
                if reply.stop_reason != "model_context_window_exceeded":
                    return _checked(reply)
                problem = "The summary ran into the end of the window."
            most = min(self._room(), min(most, conversation.size - conversation.overhead) // 2)
        raise _NoSummaryError(problem)

    def _summary_request(self, most: int, instructions: str | None) -> Request:
        """It comes at the end of the same conversation, so that it reads from the cache; unless that is too long."""
        conversation, window = self.conversation, self.window
        words = min(window.max_tokens // 2, self._room() // 40, 4_000)
        messages, max_tokens = conversation.messages(), min(window.reserve, self._tokens_left())
        if sum(map(weight, messages)) > most or max_tokens < window.reserve // 2:
            messages, max_tokens = abridged(messages, max(most, _LEAST_ROOM_BYTES)), window.reserve
        wish = f"\n\nThe user asks this of the summary: {instructions}" if instructions else ""
        question = encode(Message("user", (Text(_SUMMARY_REQUEST.format(words=f"{words:,}") + wish),)))
        return conversation.request(max_tokens, [*messages, question])

    async def _rewrite(self, record: Cleared | MediaDropped | Condensed, how: str) -> None:
        if self.conversation.is_paused:  # Only the very same conversation can be taken up in mid-reply.
            await self.record(Told(GO_ON))
        before = self.conversation.tokens
        await self.record(record)
        await self.emit(Compacted(self.agent, how, before, self.conversation.tokens))

    def _learn_from(self, error: ModelError) -> str:
        """Any error but a prompt that is too long is raised again."""
        if error.fault is not Fault.PROMPT_TOO_LONG:
            raise error
        if sizes := sizes_in(str(error)):
            self._real_windows[self.conversation.opening.model] = sizes[1]
        return str(error)

    def _tokens_left(self) -> int:
        """For a summary, if the whole conversation is sent."""
        question = size_of(_SUMMARY_REQUEST) // 3
        return self.window.tokens - self.conversation.tokens - question

    def _room(self) -> int:
        """The bytes that messages may take up."""
        return int(self.window.threshold * self.conversation.bytes_per_token) - self.conversation.overhead

    def _room_after(self, attempt: int) -> int:
        """The last attempt no longer trusts the window or the estimate, and halves whatever there is."""
        room = int(self._room() * _FULL_AFTER_SUMMARY)
        if attempt < _MAX_ATTEMPTS - 1:
            return room
        return max(_LEAST_ROOM_BYTES, min(room, self.conversation.size - self.conversation.overhead) // 2)


def _clearable_results(conversation: Conversation) -> dict[str, int]:
    """The bytes that each would free, by the id of its call. Results that the model has yet to read stay."""
    blocks = list(blocks_in(conversation.messages()))
    spared = {block.id for block in blocks if isinstance(block, ToolUse) and block.name in _NEVER_CLEARED}
    spared |= {conversation.sent_id(call.id) for call in conversation.last_calls}
    old = [block for block in blocks if isinstance(block, ToolResult)][:-_RESULTS_KEPT]
    gains = {
        result.tool_use_id: weight_of_block(result) - weight_of_block(replace(result, content=_CLEARED))
        for result in old
    }
    return {call_id: gain for call_id, gain in gains.items() if gain > len(_CLEARED) and call_id not in spared}


def _checked(reply: Reply) -> Reply:
    """A summary that was cut short will do, since what matters most comes first."""
    if reply.calls:
        raise _NoSummaryError("The model called a tool instead of writing a summary.")
    if reply.stop_reason not in ("end_turn", "stop_sequence", "max_tokens"):
        raise _NoSummaryError(f"The summary stopped with {reply.stop_reason}.")
    if not reply.text:
        raise _NoSummaryError("The model's summary was empty.")
    return reply


def _exhausted(why: str) -> ModelError:
    return ModelError(Fault.PROMPT_TOO_LONG, why)
