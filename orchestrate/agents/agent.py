"""The loop that every kind of agent runs: take mail, ask the model, run tools, record."""

import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from orchestrate.agents.asides import Asides
from orchestrate.agents.calls import Calls
from orchestrate.agents.compaction import Compactor, RestoreContext
from orchestrate.agents.conversation import Conversation
from orchestrate.agents.framing import GO_ON, is_from_runtime, notice
from orchestrate.agents.interfaces import ChatCallbacks, LoopHooks
from orchestrate.agents.mail_reader import MailReader
from orchestrate.agents.narrator import Narrator
from orchestrate.agents.tool_search import ToolLoader
from orchestrate.agents.transcript import (
    Began,
    Inherited,
    Reconfigured,
    Record,
    Replied,
    Resulted,
    Rewound,
    Stopped,
    ThinkingDropped,
    Told,
)
from orchestrate.agents.turn import Ending, Repeats, TurnEnd, end_after
from orchestrate.events import AgentSaid, Emit, ModelCalled, ModelRetried
from orchestrate.mailbox.mailbox import Mailbox
from orchestrate.models.catalogue import Catalogue, Effort
from orchestrate.models.messages import CUT_SHORT, Reply, Request, Text, Usage
from orchestrate.models.provider import Fault, ModelError
from orchestrate.models.retry import Model
from orchestrate.store.log import Log
from orchestrate.tools.executor import Executor
from orchestrate.tools.toolbox import Toolbox

_MAX_CONTINUATIONS = 3
_MAX_MISFITS = 3

_CONTINUE = "Your reply ran into the output limit. Go on from where it stopped, in smaller pieces."
_LOST_CALL = "Your reply arrived with no tool call. If you made one, it did not run: make it again."
_STOPPED = "Not run, because the reply was stopped."


@dataclass
class Agent:
    name: str
    transcript: Log[Record]
    mailbox: Mailbox
    toolbox: Toolbox
    model: Model
    catalogue: Catalogue
    emit: Emit
    restore_context: RestoreContext
    context_window: int | None = None
    """If not the model's own."""
    effort: Effort | None = None
    calls_left: int = 0
    """Model calls before the turn is ended. Whoever gives the agent its work sets this."""
    conversation: Conversation = field(default_factory=Conversation)
    has_replied: bool = False
    """Since it was loaded."""
    narrator: Narrator | None = None
    on_checkpoint: Callable[[int], Awaitable[None]] | None = None
    """Gets the number of each message of the user's, just before that is recorded."""
    before_step: list[Callable[[], Awaitable[TurnEnd | None]]] = field(default_factory=list)
    """Run when the model is about to be asked. One that gives an end ends the turn."""
    stand_in: Callable[[], Awaitable[TurnEnd]] | None = None
    """Takes the turns in place of this loop, and records them in the same conversation."""
    _last_reply: float = math.inf
    _chat: ChatCallbacks | None = None
    _hooks: LoopHooks | None = None

    def __post_init__(self) -> None:
        self._reader = MailReader(self.name, self.mailbox, self.conversation, self.toolbox, self._record)
        self.asides = Asides(self.conversation, self.toolbox, self._record)
        self.loader = ToolLoader(self.conversation, self.toolbox, self.catalogue, self._record)
        self.compactor = Compactor(
            self.name,
            self.conversation,
            self.toolbox,
            self.catalogue,
            self.context_window,
            self.restore_context,
            self._send,
            self._record,
            self.emit,
        )
        self.calls = Calls(
            self.name, self.conversation, self.toolbox, self.compactor, self._record, self._is_past_last_reply
        )

    def attach(self, hooks: LoopHooks) -> None:
        self._hooks = self.compactor.hooks = self._reader.hooks = hooks

    def attach_chat(self, chat: ChatCallbacks) -> None:
        self._chat = self._reader.chat = chat
        self.narrator = Narrator(self.name, self.emit)

    async def load(self) -> None:
        """Take up the stored conversation, if there is one."""
        workspace = self.toolbox.workspace
        seen_by_parent = dict(workspace.seen)
        for record in (await self.transcript.read())[0]:
            self.conversation.apply(record)
            if isinstance(record, Began):
                workspace.start_afresh()
            elif isinstance(record, Inherited):
                workspace.note_seen(seen_by_parent)
            elif isinstance(record, Resulted):
                workspace.retrace(record.traces)
            elif isinstance(record, Rewound):
                self._retrace_conversation()
        await workspace.report_lost_commands()

    async def begin(self, model: str, system: Sequence[str], task: str | None = None) -> None:
        """Start a fresh conversation."""
        self.toolbox.workspace.start_afresh()
        tools = await self.loader.for_fresh_start(self.compactor.window_of(model).tokens)
        await self._record(Began(model, tuple(system), tools, task))

    async def take_over(self, past: Conversation, task: str, text: str) -> None:
        """Start a fresh conversation as a copy of one that has ended, and add `text` to it."""
        self.toolbox.workspace.start_afresh()
        await self._record(Began(past.opening.model, past.opening.system, past.opening.tools, task))
        await self._record(past.for_fork("The turn ended here.", text))

    async def reconfigure(self, model: str, system: Sequence[str]) -> None:
        """Go on with this model, this prompt and the toolbox's present tools. It costs nothing if they are the same."""
        opening, tools_after = self.conversation.opening, self.loader.for_going_on
        if (model, tuple(system), tools_after(opening.tools)) != (opening.model, opening.system, opening.tools):
            if self.conversation.is_paused:  # Only the very same conversation can be taken up in mid-reply.
                await self.tell(GO_ON)
            await self._record(Reconfigured(model, tuple(system), tools_after(self.conversation.tools)))

    async def tell(
        self, text: str, mark: str | None = None, *, heard: Sequence[str] = (), prompt: str | None = None
    ) -> None:
        """Text that is not framed as the runtime's is taken for the user's, and is repeated after a summary."""
        await self._record(
            Told(text, tuple(heard), mark, None if is_from_runtime(text) or not text else "user", prompt)
        )

    async def record(self, record: Record) -> None:
        await self._record(record)

    async def rewind(self, checkpoint: int | None, note: str) -> None:
        """Between turns."""
        await self._record(Rewound(checkpoint, note))
        self._retrace_conversation()

    def _retrace_conversation(self) -> None:
        """A file counts as read only if the conversation, as it now stands, has read it."""
        self.toolbox.workspace.start_afresh()
        self.toolbox.workspace.retrace(self.conversation.traces)

    @property
    def has_wrapped_up(self) -> bool:
        return self._last_reply < math.inf

    def wrap_up(self, replies: int) -> None:
        """End the present turn, as a success, after at most this many more replies."""
        self._last_reply = min(self._last_reply, self.conversation.replies + replies)

    async def stop_for_hook(self, reason: str) -> None:
        """End the present turn, as a failure, once the calls of its last reply have their results."""
        await self._record(Stopped(reason))

    @property
    def hook_stop(self) -> TurnEnd | None:
        reason = self.conversation.stopped_by_hook
        return TurnEnd(Ending.HOOK_STOPPED, detail=reason) if reason else None

    async def has_mail(self) -> bool:
        return await self._reader.has_mail()

    async def wait_for_mail(self) -> None:
        await self._reader.wait_for_mail()

    async def read_mail(self, *, only_notices: bool = False) -> None:
        """`only_notices` leaves the user's messages unread."""
        await self._reader.read(self.compactor.window.message_characters, only_notices=only_notices)

    async def run_turn(self) -> TurnEnd:
        """Work until the model has nothing more to do and no mail is unread.

        Cancellation leaves what a crash would: calls with no result, which the next turn settles first.
        """
        self._last_reply = math.inf
        if self.stand_in:
            return await self.stand_in()
        try:
            await self.calls.settle()
            if self.conversation.stopped_by_hook:
                await self.read_mail()  # Which lifts the stop, if there is any.
            return await self._loop()
        except ModelError as error:
            too_long = error.fault is Fault.PROMPT_TOO_LONG
            return TurnEnd(Ending.CONTEXT_EXHAUSTED if too_long else Ending.MODEL_ERROR, error)

    async def keep_interrupted_reply(self) -> None:
        """After a cancelled turn. The user has read what was streamed, so the model should know that it said it."""
        if self.narrator and (text := self.narrator.text):
            await self.narrator.catch_up()
            await self._record(Replied(self.conversation.opening.model, (Text(text),), "interrupted", Usage()))
            self.narrator.forget()
            await self.emit(AgentSaid(self.name, text))

    async def _loop(self) -> TurnEnd:
        """What a reply's stop reason calls for is read from the conversation, so a crash cannot make it a success."""
        conversation, repeats, continuations = self.conversation, Repeats(), 0
        while await self._has_more_to_do():
            if not self.calls_left:
                return TurnEnd(Ending.MAX_TURNS)
            if self._chat:
                await self._chat.between_steps()
            if advice := self._advice_on_last_reply() or repeats.warning:
                await self.tell(notice(advice))
            await self.read_mail()
            if not conversation.awaits_reply:  # A hook turned the mail away.
                continue
            if end := await self._prepare_step():
                return end
            self.calls_left -= 1
            reply = await self._step(repeats)
            continuations = continuations + 1 if reply.stop_reason in CUT_SHORT else 0
            if end := end_after(reply.stop_reason, reply.stop_detail):
                return end
            if repeats.is_stuck:
                return TurnEnd(Ending.STUCK)
            if continuations > _MAX_CONTINUATIONS:
                return TurnEnd(Ending.CONTEXT_EXHAUSTED if conversation.has_overflowed else Ending.OUTPUT_LIMIT)
        end = self.hook_stop or end_after(conversation.stop_reason, conversation.stop_detail)
        return end or TurnEnd(Ending.COMPLETED)

    def _advice_on_last_reply(self) -> str | None:
        conversation = self.conversation
        return _CONTINUE if conversation.is_cut_short else _LOST_CALL if conversation.has_lost_call else None

    async def _prepare_step(self) -> TurnEnd | None:
        for prepare in self.before_step:
            if end := await prepare() or self.hook_stop:
                return end
        for aside in self._hooks.asides() if self._hooks else ():
            await self._record(aside)
        return None

    def _is_past_last_reply(self) -> bool:
        return self.conversation.replies >= self._last_reply

    async def _has_more_to_do(self) -> bool:
        conversation = self.conversation
        if conversation.stopped_by_hook or self._is_past_last_reply():
            return False
        return conversation.awaits_reply or await self.has_mail()

    async def _step(self, repeats: Repeats) -> Reply:
        """One model call, and the tools that it asks for."""
        async with self.calls.for_next_reply() as executor:
            reply = await self.compactor.with_room(partial(self._ask, executor))
            self.has_replied = True
            stopped = end_after(reply.stop_reason, reply.stop_detail)
            unusable = {call.id: _STOPPED for call in reply.calls} if stopped else dict(reply.unusable_calls)
            await self._record(
                Replied(reply.model, reply.content, reply.stop_reason, reply.usage, unusable, reply.stop_detail)
            )
            if self.narrator:
                self.narrator.forget()
            if reply.text:
                await self.emit(AgentSaid(self.name, reply.text))
            results = await self.calls.finish(executor, reply.calls, unusable)
        repeats.note(reply.calls, results)
        return reply

    async def _ask(self, executor: Executor) -> Reply:
        """A reply that is cut at `max_tokens` is asked for once more, with more room."""
        conversation, window = self.conversation, self.compactor.window
        await self.asides.show(window)  # Here, since making room may just have dropped some.
        await self.emit(ModelCalled(self.name, conversation.tokens, window.tokens))
        reply = await self._send(partial(conversation.request, window.max_tokens), executor)
        more_room = window.raised_max_tokens(conversation.tokens)
        if reply.stop_reason != "max_tokens" or more_room <= window.max_tokens:
            return reply
        if self.narrator:  # Which voids what it has passed on.
            await self.emit(ModelCalled(self.name, conversation.tokens, window.tokens))
        return await self._send(partial(conversation.request, more_room), executor)

    async def _send(self, build: Callable[[], Request], executor: Executor | None = None) -> Reply:
        """Ask until there is a reply that may be kept. Without an executor, none of its calls starts."""
        discard = executor.discard if executor else lambda: None
        on_call = executor.call_streamed if executor else lambda _: None
        narrator = self.narrator if executor else None
        on_thinking = narrator.add_thinking if narrator else None

        async def on_retry(error: ModelError, seconds: float) -> None:
            discard()
            if narrator:
                narrator.forget()
            await self.emit(ModelRetried(self.name, str(error), round(seconds, 2)))

        misfit = ModelError(Fault.INVALID, "The service could not make the reply fit its schema.")
        for _ in range(_MAX_MISFITS):
            discard()
            try:
                async with narrator.narrating() if narrator else nullcontext() as on_text:
                    reply = await self.model.ask(self._with_effort(build()), on_call, on_retry, on_text, on_thinking)
            except ModelError as error:
                if error.fault is Fault.THINKING_REJECTED and self.conversation.has_thinking:
                    await self._record(ThinkingDropped())
                elif not await self.compactor.drop_media_after(error):
                    raise
                return await self._send(build, executor)
            if reply.stop_reason != "schema_enforcement_failed":
                return reply
            await on_retry(misfit, 0)
        raise misfit

    def _with_effort(self, request: Request) -> Request:
        """The effort may be inherited from an agent whose model has levels that this one lacks."""
        is_supported = self.effort and self.catalogue.supports(request.model, self.effort)
        return replace(request, effort=self.effort) if is_supported else request

    async def _record(self, record: Record) -> None:
        """The transcript comes first: memory never holds what a crash would lose."""
        if self.on_checkpoint and isinstance(record, Told) and record.prompt:
            await self.on_checkpoint(number := self.conversation.prompts + 1)
            record = msgspec.structs.replace(record, checkpoint=number)
        await self.transcript.append(record)
        self.conversation.apply(record)
