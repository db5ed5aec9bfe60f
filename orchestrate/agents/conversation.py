"""A conversation, as the sum of its transcript.

It only grows: the service binds thinking to the exact prefix, and the cache charges for any change to it.
"""

import msgspec

from orchestrate.agents.transcript import (
    Began,
    Inherited,
    Reconfigured,
    Record,
    Replied,
    Resulted,
    ThinkingDropped,
    Told,
)
from orchestrate.models.messages import (
    Block,
    Message,
    RedactedThinking,
    Request,
    Text,
    Thinking,
    ToolResult,
    ToolUse,
    text_of,
)


class Conversation:
    _sealed: list[msgspec.Raw]
    _results: list[ToolResult]
    _texts: list[Text]
    _is_paused: bool
    opening: Began
    mark: str

    def __init__(self) -> None:
        self.mail_seen: set[str] = set()
        self.replies = 0
        """Like `mail_seen`, this runs on from one conversation of the agent to the next."""
        self._begin(Began("", (), ()))

    @property
    def has_begun(self) -> bool:
        """An opening with no first message, as a crash can leave, does not count."""
        return bool(self._sealed or self._texts)

    @property
    def awaits_reply(self) -> bool:
        return bool(self._results or self._texts or self._is_paused or self.unanswered)

    def has_result_of(self, tool_use_id: str) -> bool:
        return tool_use_id in self._answered

    def apply(self, record: Record) -> None:
        match record:
            case Began():
                self._begin(record)
            case Told():
                self.mail_seen.update(record.mail_ids)
                self.mark = record.mark or self.mark
                self._texts += [Text(record.text)] if record.text else []
            case Inherited():
                self._sealed = [message.copy() for message in record.messages]
                self._results, self._texts = list(record.results), [Text(record.text)]
                self.has_thinking = True
            case Reconfigured():
                self.opening = Began(record.model, record.system, record.tools, self.opening.task)
                self._tools = _encode(record.tools)
                self._drop_thinking()
            case Replied():
                self._add_reply(record)
            case Resulted():
                call = self.unanswered.pop(record.result.tool_use_id)
                self._results.append(record.result)
                self._answered.add(call.id)
                self.denied += [call] if record.denied else []
            case ThinkingDropped():
                self._drop_thinking()

    def bequest(self, placeholder: str, directive: str) -> Inherited:
        """For a fork that is spawned by a call of the last reply."""
        results = tuple(ToolResult(call.id, placeholder) for call in self.last_calls)
        return Inherited(tuple(self._sealed), results, directive)

    def request(self, max_tokens: int, effort: str | None) -> Request:
        messages = [*self._sealed, *self._open_message()]
        return Request(self.opening.model, self.opening.system, self._tools, messages, max_tokens, effort)

    def _begin(self, opening: Began) -> None:
        self.opening = opening
        self.unanswered: dict[str, ToolUse] = {}
        self.unusable_calls: dict[str, str] = {}
        self.denied: list[ToolUse] = []
        self.last_calls: list[ToolUse] = []
        self.last_words = ""
        self.mark = ""
        self._is_paused = False
        self.has_thinking = False
        self._tools = _encode(opening.tools)
        self._sealed = []
        self._answered: set[str] = set()
        self._results = []
        self._texts = []

    def _add_reply(self, reply: Replied) -> None:
        self._sealed += [*self._open_message(), _encode(Message("assistant", reply.content))]
        self._results, self._texts = [], []
        self.unanswered = {block.id: block for block in reply.content if isinstance(block, ToolUse)}
        self.unusable_calls = reply.unusable_calls
        self.last_calls = list(self.unanswered.values())
        self._is_paused = reply.stop_reason == "pause_turn"
        self.last_words = text_of(reply.content) or self.last_words
        self.has_thinking |= any(isinstance(block, Thinking | RedactedThinking) for block in reply.content)
        self.replies += 1

    def _drop_thinking(self) -> None:
        self._sealed = [_without_thinking(message) for message in self._sealed]
        self.has_thinking = False

    def _open_message(self) -> list[msgspec.Raw]:
        """What has come since the last reply, as one message. Results must come before any text."""
        content: tuple[Block, ...] = (*self._results, *self._texts)
        return [_encode(Message("user", content))] if content else []


def _encode(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))


def _without_thinking(encoded: msgspec.Raw) -> msgspec.Raw:
    message = msgspec.json.decode(encoded, type=Message)
    kept = tuple(block for block in message.content if not isinstance(block, Thinking | RedactedThinking))
    return _encode(Message(message.role, kept))
