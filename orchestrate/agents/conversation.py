"""A conversation, as the sum of its transcript.

Between compactions it only grows: the service binds thinking to the exact prefix, and the cache charges for any change.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from orchestrate.agents.framing import leading_reminders
from orchestrate.agents.history import (
    blocks_in,
    encode,
    is_thinking,
    mended,
    replayable,
    unbound,
    with_results_replaced,
    without_media,
    without_references,
    without_thinking,
)
from orchestrate.agents.skill_history import Trail
from orchestrate.agents.transcript import (
    Began,
    Cleared,
    Condensed,
    Inherited,
    Loaded,
    MediaDropped,
    Quote,
    Reconfigured,
    Record,
    Replied,
    Resulted,
    Rewound,
    Stopped,
    ThinkingDropped,
    Told,
)
from orchestrate.models.media import has_media, weight
from orchestrate.models.messages import (
    CUT_SHORT,
    Block,
    Media,
    Message,
    Request,
    Text,
    ToolResult,
    ToolSchema,
    ToolUse,
    media_in,
    text_of,
)
from orchestrate.models.providers.chat_state import may_hold_chat_state
from orchestrate.tools.checkpoints.journal import CHECKPOINTS_KEPT
from orchestrate.tools.todo import TODO_WRITE
from orchestrate.tools.workspace import SeenFile, WorkspaceChanges

_CAUTIOUS_BYTES_PER_TOKEN = 3.0
_QUOTES_KEPT = {"user": 50, "agent": 3}
_NEVER_REWOUND = ("mail_seen", "replies", "answered", "prompts", "mark", "_checkpoints")
_LEFT_OPEN = "This call was interrupted, and its outcome is unknown."


@dataclass(frozen=True)
class Checkpoint:
    """The moment before a message of the user's."""

    number: int
    prompt: str
    at: float


class Conversation:
    _sealed: list[Raw]
    _sealed_weight: int
    _has_sealed_media: bool
    _has_chat_state: bool
    _results: list[ToolResult]
    _texts: list[Text | Media]
    _counted: tuple[int, int]
    """The size in bytes and in tokens, when the latter was last known."""
    opening: Began
    mark: str
    todo_list: str
    skills: Trail
    stopped_by_hook: str | None

    def __init__(self) -> None:
        self.mail_seen: set[str] = set()
        self.replies = 0
        """Like `mail_seen`, this runs on from one conversation of the agent to the next."""
        self.answered = 0
        """The calls that have a result."""
        self.prompts = 0
        """These run on too. A rewind takes none of the four back, so no id is used twice and no mail is shown again."""
        self._checkpoints: dict[int, tuple[Told, dict[str, Any]]] = {}
        self._begin(Began("", (), ()))

    @property
    def has_begun(self) -> bool:
        """An opening with no first message, as a crash can leave, does not count."""
        return bool(self._sealed or self._texts)

    @property
    def awaits_reply(self) -> bool:
        if self._is_wrapped_up:
            return bool(self.unanswered)
        return bool(self._results or self._texts or self.unanswered or self.is_paused or self.is_unfinished)

    @property
    def is_in_mid_turn(self) -> bool:
        """The model has made calls, and has been told nothing since but their results."""
        return bool(self.unanswered or self._results) and not self._texts

    @property
    def is_paused(self) -> bool:
        return self.stop_reason == "pause_turn" and not (self.last_calls or self._hollow_replies)

    @property
    def is_cut_short(self) -> bool:
        return self.stop_reason in CUT_SHORT

    @property
    def has_lost_call(self) -> bool:
        """The reply announced a call or more to come, and held none. Twice in a row is the server's habit."""
        return self.stop_reason is not None and self._hollow_replies == 1

    @property
    def is_unfinished(self) -> bool:
        return self.is_cut_short or self.has_lost_call

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return [Checkpoint(number, told.prompt or "", told.at) for number, (told, _) in self._checkpoints.items()]

    @property
    def traces(self) -> WorkspaceChanges:
        """The sum of those that came with its results."""
        return WorkspaceChanges(self._cwd, dict(self._seen))

    @property
    def tools(self) -> tuple[ToolSchema, ...]:
        """Those of its opening, and those that were loaded since."""
        return (*self.opening.tools, *self._loaded)

    @property
    def sealed_count(self) -> int:
        """The messages up to and including the last reply."""
        return len(self._sealed)

    @property
    def unread_characters(self) -> int:
        """Of the results since the last reply."""
        return sum(len(result.text) for result in self._results)

    @property
    def unread_texts(self) -> list[str]:
        """What the agent has been told since its last reply."""
        return [each.text for each in self._texts if isinstance(each, Text)]

    @property
    def unread_media(self) -> list[Media]:
        return list(media_in([*self._results, *self._texts]))

    @property
    def has_media(self) -> bool:
        return self._has_sealed_media or bool(self.unread_media)

    @property
    def size(self) -> int:
        """In bytes (see `weight`), as is `overhead`: that of the system prompt and the tools."""
        return self.overhead + self._sealed_weight + sum(map(weight, self._open_message()))

    @property
    def tokens(self) -> int:
        """What the service last counted, and a cautious estimate of what has come since."""
        size, tokens = self._counted
        return tokens + math.ceil((self.size - size) / min(self.bytes_per_token, _CAUTIOUS_BYTES_PER_TOKEN))

    def note_tokens(self, tokens: int) -> None:
        """The service counted this many in the conversation as it stands. Some servers count none."""
        if tokens:
            self._counted = (size := self.size, tokens)
            self.bytes_per_token = min(max(size / tokens, 2.0), 4.0)

    def has_result_of(self, call: str) -> bool:
        """Whether the model can still see all that the call gave. It is named as `agent/reply/id`, or by its id."""
        place, _, call_id = call.rpartition("/")
        unique = _unique_id(call_id, place.rpartition("/")[2])
        return (unique if unique in self._call_ids else call_id) in self._in_view

    def sent_id(self, call_id: str) -> str:
        """What a call of the last reply is called in the messages. Some servers give every turn's call the same id."""
        return self._new_ids.get(call_id, call_id)

    def apply(self, record: Record) -> None:  # noqa: C901 (one flat case per record)
        match record:
            case Began():
                self._begin(record)
            case Told():
                self._add_text(record)
            case Inherited():
                self._inherit(record)
            case Reconfigured():
                self._configure(Began(record.model, record.system, record.tools, self.opening.task))
                self._rewrite_all()
            case Loaded():
                self._declare((*self._loaded, *record.tools))
                if not all(tool.defer_loading for tool in record.tools):
                    self._rewrite_all()
            case Replied():
                self._add_reply(record)
            case Resulted():
                self.answered += 1
                self._add_result(record)
            case ThinkingDropped():
                self._rewrite([without_thinking(message) for message in self._sealed])
            case Cleared():
                self._in_view -= set(record.call_ids)
                self._rewrite(list(with_results_replaced(self._sealed, set(record.call_ids), record.text)))
                self._add_text(Told(record.note))
                self.has_overflowed = False
            case MediaDropped():
                self._drop_media(record)
            case Condensed():
                self._condense(record)
            case Rewound():
                self._rewind(record)
            case Stopped():
                self.stopped_by_hook = record.reason
        self.skills = self.skills.after(record)

    def for_fork(self, placeholder: str, directive: str) -> Inherited:
        """For a fork that is spawned by a call of the last reply."""
        results = tuple(ToolResult(self.sent_id(call.id), placeholder) for call in self.last_calls)
        tokens, asides = self._counted[1], dict(self.asides)
        return Inherited(tuple(self._sealed), results, directive, tuple(self.quotes), tokens, asides, self._loaded)

    def messages(self) -> list[Raw]:
        return [*self._sealed, *self._open_message()]

    def request(self, max_tokens: int, messages: Sequence[Raw] | None = None) -> Request:
        opening, is_plain = self.opening, messages is None and not (self.has_media or self._has_chat_state)
        sent = messages or self.messages()
        return Request(opening.model, opening.system, self._tools, sent, max_tokens, is_plain=is_plain, thinks=True)

    def _begin(self, opening: Began) -> None:
        self._configure(opening)
        self.unanswered: dict[str, ToolUse] = {}
        self.unusable_calls: dict[str, str] = {}
        self.denied: list[ToolUse] = []
        self.last_calls: list[ToolUse] = []
        self._call_ids: set[str] = set()
        self._repeated_ids: set[str] = set()
        self._new_ids: dict[str, str] = {}
        self._hollow_replies = 0
        self.last_words = ""
        self.mark = ""
        self.quotes: list[Quote] = []
        self.asides: dict[str, str] = {}
        """Those that the model can still see, by key."""
        self.todo_list = ""
        self.skills = Trail()
        self.stop_reason: str | None = None
        """Of the last reply, until the model is told something."""
        self.stop_detail = ""
        self.stopped_by_hook = None
        self.replied_at = math.inf
        self.has_overflowed = False
        """The last reply ran into the end of the window, and no room has been made since."""
        self.has_thinking = False
        self.bytes_per_token = _CAUTIOUS_BYTES_PER_TOKEN
        self._counted = (0, 0)
        self._is_wrapped_up = False
        self._seal((), afresh=True)
        self._in_view: set[str] = set()
        self._cwd: str | None = None
        self._seen: dict[str, SeenFile] = {}
        self._results = []
        self._texts = []

    def _configure(self, opening: Began) -> None:
        self.opening = opening
        self._declare(())

    def _declare(self, loaded: tuple[ToolSchema, ...]) -> None:
        self._loaded = loaded
        self._tools = encode(self.tools)
        self.overhead = len(self._tools) + len(encode(self.opening.system))

    def _inherit(self, record: Inherited) -> None:
        self._seal(list(map(mended, record.messages)), afresh=True)
        self._call_ids = {block.id for block in blocks_in(self._sealed) if isinstance(block, ToolUse)}
        self._declare(record.loaded)
        self.note_tokens(record.tokens)
        self._results, self._texts = list(record.results), [Text(record.text)]
        self.asides = dict(record.asides)
        self.quotes = [*record.quotes, Quote(record.text, "brief")]
        self.has_thinking = True

    def _add_text(self, told: Told) -> None:
        if told.checkpoint:
            self._add_checkpoint(told.checkpoint, told)
        self.mail_seen.update(told.mail_ids)
        self.mark = told.mark or self.mark
        if told.key:
            self.asides[told.key] = told.text
        if not told.text:
            return
        if source := told.source if self.has_begun else "brief":
            self.quotes.append(Quote(told.text, source))
            alike = [quote for quote in self.quotes if quote.source == source]
            if len(alike) > _QUOTES_KEPT.get(source, math.inf):
                self.quotes.remove(alike[0])
        self._texts += [Text(told.text), *told.attachments]
        self.stop_reason = self.stopped_by_hook = None
        self._is_wrapped_up = False

    def _add_reply(self, reply: Replied) -> None:
        self.unanswered = {block.id: block for block in reply.content if isinstance(block, ToolUse)}
        self._new_ids = {each: _unique_id(each, self.replies) for each in self.unanswered if each in self._call_ids}
        self._repeated_ids.update(self._new_ids)
        self._call_ids.update(map(self.sent_id, self.unanswered))
        self._seal([*self._open_message(), replayable(reply.content, self._new_ids)])
        self._results, self._texts, self._is_wrapped_up = [], [], False
        self.note_tokens(reply.usage.prompt_tokens and reply.usage.prompt_tokens + reply.usage.output_tokens)
        is_hollow = reply.stop_reason == "tool_use" or (
            reply.stop_reason == "pause_turn" and not text_of(reply.content)
        )
        self._hollow_replies = self._hollow_replies + 1 if is_hollow and not self.unanswered else 0
        self.unusable_calls = reply.unusable_calls
        self.last_calls = list(self.unanswered.values())
        self.stop_reason, self.stop_detail, self.replied_at = reply.stop_reason, reply.stop_detail, reply.at
        self.has_overflowed = reply.stop_reason == "model_context_window_exceeded"
        self.last_words = text_of(reply.content) or self.last_words
        self.has_thinking |= any(map(is_thinking, reply.content))
        self.replies += 1

    def _add_result(self, record: Resulted) -> None:
        call = self.unanswered.pop(record.result.tool_use_id)
        result = replace(record.result, tool_use_id=self.sent_id(call.id))
        self._results.append(result)
        self._cwd = record.traces.cwd or self._cwd
        self._seen |= record.traces.seen
        self._is_wrapped_up |= record.ends_turn and not self._texts
        self.denied += [call] if record.denied else []
        if not (result.is_error or record.is_excerpt):
            self._in_view.add(result.tool_use_id)
        if call.name == TODO_WRITE.name and not result.is_error:
            self.todo_list = result.text

    def _add_checkpoint(self, number: int, told: Told) -> None:
        """What the containers hold never changes, so shallow copies will do."""
        self.prompts = number
        state = {
            name: copy(value) if isinstance(value, list | dict | set) else value
            for name, value in vars(self).items()
            if name not in _NEVER_REWOUND
        }
        self._checkpoints[number] = (told, state)
        self._checkpoints.pop(number - CHECKPOINTS_KEPT, None)

    def _rewind(self, record: Rewound) -> None:
        """The model is not asked again until it is told something."""
        if record.checkpoint is not None:
            self._go_back_to(record.checkpoint)
        if self.has_begun:
            self._add_text(Told(record.note))
        self.stop_reason = self.stopped_by_hook = None
        self._is_wrapped_up = True

    def _go_back_to(self, number: int) -> None:
        (told, state), present = self._checkpoints[number], self.opening
        self._checkpoints = {earlier: kept for earlier, kept in self._checkpoints.items() if earlier < number}
        vars(self).update(state)
        if not self.has_begun:  # The first message also said where the agent is.
            self._add_text(Told(leading_reminders(told.text)))
        for call_id in list(self.unanswered):
            self._add_result(Resulted(ToolResult(call_id, _LEFT_OPEN, is_error=True)))
        if replace(self.opening, at=present.at) != present:
            self.apply(Reconfigured(present.model, present.system, present.tools))

    def _condense(self, record: Condensed) -> None:
        if self._loaded:  # The results that refer to them may go.
            self._rewrite_all()
        texts = [Text(text) for text in record.texts]
        if record.kept:
            tail = map(without_thinking, self._sealed[-record.kept :])
            self._rewrite([encode(Message("user", tuple(texts))), *tail])
        else:
            self._results, self._texts = [], [*texts]
            self._rewrite([])
        kept = {block.text for block in blocks_in(self.messages()) if isinstance(block, Text)}
        self.asides = {key: text for key, text in self.asides.items() if text in kept}
        self._in_view &= {block.tool_use_id for block in blocks_in(self.messages()) if isinstance(block, ToolResult)}
        self._call_ids = self._repeated_ids | {each.id for each in blocks_in(self._sealed) if isinstance(each, ToolUse)}
        self.has_overflowed = False

    def _drop_media(self, record: MediaDropped) -> None:
        messages = without_media(self.messages(), record.count, record.text)
        unread = list(blocks_in(messages[len(self._sealed) :]))
        self._results = [block for block in unread if isinstance(block, ToolResult)]
        self._texts = [block for block in unread if isinstance(block, Text | Media)]
        self._rewrite(messages[: len(self._sealed)])

    def _rewrite_all(self) -> None:
        """With no thinking left to keep valid, loaded tools are declared like any other, and need no reference."""
        self._declare(tuple(replace(tool, defer_loading=False) for tool in self._loaded))
        self._results = list(map(without_references, self._results))
        self._rewrite(list(map(unbound, self._sealed)))

    def _rewrite(self, sealed: list[Raw]) -> None:
        self._seal(sealed, afresh=True)
        self.has_thinking = any(map(is_thinking, blocks_in(sealed)))
        self._counted = (size := self.size, math.ceil(size / self.bytes_per_token))

    def _seal(self, messages: Sequence[Raw], *, afresh: bool = False) -> None:
        """The sums are kept up here, so that no step has to walk the whole conversation."""
        if afresh:
            self._sealed, self._sealed_weight, self._has_sealed_media, self._has_chat_state = [], 0, False, False
        self._sealed += messages
        self._sealed_weight += sum(map(weight, messages))
        self._has_sealed_media |= any(map(has_media, messages))
        self._has_chat_state |= any(map(may_hold_chat_state, messages))

    def _open_message(self) -> list[Raw]:
        """What has come since the last reply, as one message. Results must come before any text."""
        content: tuple[Block, ...] = (*self._results, *self._texts)
        return [encode(Message("user", content))] if content else []


def _unique_id(call_id: str, reply_number: int | str) -> str:
    """It follows from the transcript, so a conversation that is loaded again has the same messages."""
    return f"{call_id}_reply{reply_number}"
