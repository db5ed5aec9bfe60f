"""The loop that every kind of agent runs: take mail, ask the model, run tools, record."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile

from orchestrate.agents.conversation import Conversation
from orchestrate.agents.framing import frame, notice, one_helping
from orchestrate.agents.transcript import Began, Reconfigured, Record, Replied, Resulted, ThinkingDropped, Told
from orchestrate.agents.turn import Ending, Repeats, TurnEnd
from orchestrate.events import AgentSaid, Emit, ModelCalled, ModelRetried
from orchestrate.mailbox.mail import Mail, Message
from orchestrate.mailbox.mailbox import Mailbox
from orchestrate.models.catalogue import DEFAULT_MAX_TOKENS, Catalogue, Effort
from orchestrate.models.messages import Reply, Request, ToolResult, ToolUse
from orchestrate.models.provider import Fault, ModelError
from orchestrate.models.retry import Model
from orchestrate.store.log import Log
from orchestrate.tools.executor import Executor, open_executor
from orchestrate.tools.toolbox import Outcome, Toolbox

_RAISED_MAX_TOKENS = 64_000
_MAX_CONTINUATIONS = 3
_ORDINARY_STOPS = ("end_turn", "stop_sequence", "tool_use", "max_tokens", "pause_turn")
_ENDINGS = {"refusal": Ending.REFUSAL, "model_context_window_exceeded": Ending.CONTEXT_EXHAUSTED}

_CONTINUE = "Your reply ran into the output limit. Go on from where it stopped, in smaller pieces."
_INTERRUPTED = "This call was interrupted, and its outcome is unknown. Check its effects before you repeat it."
_STOPPED = "Not run, because the reply was stopped."
_NEVER_BEGUN = "Not run, because a call before it was interrupted."


@dataclass
class Agent:
    name: str
    transcript: Log[Record]
    mailbox: Mailbox
    toolbox: Toolbox
    model: Model
    catalogue: Catalogue
    emit: Emit
    recollect: Callable[[], Awaitable[str]]
    """Describes the team and the board, for a conversation that has just been summarised."""
    context_window: int | None = None
    """If not the model's own."""
    effort: Effort | None = None
    calls_left: int = 0
    """Model calls before the turn is ended. Whoever gives the agent its work sets this."""
    conversation: Conversation = field(default_factory=Conversation)
    owes_reply: dict[str, str] = field(default_factory=dict)
    """Agents that wait for an answer, each with the id of its question."""
    has_replied: bool = False
    """Since it was loaded."""
    _last_reply: float = math.inf

    async def load(self) -> None:
        """Take up the stored conversation, if there is one."""
        workspace = self.toolbox.workspace
        for record in (await self.transcript.read())[0]:
            self.conversation.apply(record)
            if isinstance(record, Began):
                workspace.start_afresh()
            elif isinstance(record, Resulted):
                workspace.retrace(record.traces)
        await workspace.report_lost_commands()

    async def begin(self, model: str, system: Sequence[str], task: str | None = None) -> None:
        """Start a fresh conversation."""
        self.toolbox.workspace.start_afresh()
        await self._record(Began(model, tuple(system), self.toolbox.schemas(), task))

    async def reconfigure(self, model: str, system: Sequence[str]) -> None:
        """Go on with this model, this prompt and the toolbox's present tools. It costs nothing if they are the same."""
        opening, wanted = self.conversation.opening, (model, tuple(system), self.toolbox.schemas())
        if wanted != (opening.model, opening.system, opening.tools):
            await self._record(Reconfigured(*wanted))

    async def tell(self, text: str, mark: str | None = None, *, heard: Sequence[str] = ()) -> None:
        await self._record(Told(text, tuple(heard), mark))

    @property
    def has_wrapped_up(self) -> bool:
        return self._last_reply < math.inf

    def wrap_up(self, replies: int) -> None:
        """End the present turn, as a success, after at most this many more replies."""
        self._last_reply = min(self._last_reply, self.conversation.replies + replies)

    async def has_mail(self) -> bool:
        return any(mail.wakes_model for mail in await self._unread())

    async def wait_for_mail(self) -> None:
        while not await self.has_mail():
            await self.mailbox.wait(self.name, lambda mail: mail.wakes_model)

    async def run_turn(self) -> TurnEnd:
        """Work until the model has nothing more to do and no mail is unread.

        Cancellation leaves what a crash would: calls with no result, which the next turn settles first.
        """
        self._last_reply = math.inf
        try:
            await self._settle_open_calls()
            return TurnEnd(await self._loop())
        except ModelError as error:
            too_long = error.fault is Fault.PROMPT_TOO_LONG
            return TurnEnd(Ending.CONTEXT_EXHAUSTED if too_long else Ending.MODEL_ERROR, error)

    async def give_up_open_calls(self) -> None:
        """For a turn that was cancelled because its work is no longer wanted."""
        await self._answer_open_calls(_INTERRUPTED)

    async def _settle_open_calls(self) -> None:
        """Run again what is safe to. The first call that is not may have had its effect, and the rest never began."""
        conversation = self.conversation
        calls = list(takewhile(self.toolbox.can_replay, conversation.unanswered.values()))
        if calls:
            run = partial(self._run_call, conversation.replies - 1)
            async with open_executor(run, self.toolbox.pace_of) as executor:
                await executor.run_all(calls, conversation.unusable_calls, self._record_outcome)
        for position, call_id in enumerate(list(conversation.unanswered)):
            await self._record(Resulted(ToolResult(call_id, _NEVER_BEGUN if position else _INTERRUPTED, is_error=True)))

    async def _loop(self) -> Ending:
        repeats, continuations = Repeats(), 0
        while self.conversation.replies < self._last_reply and (
            self.conversation.awaits_reply or await self.has_mail()
        ):
            if not self.calls_left:
                return Ending.MAX_TURNS
            self.calls_left -= 1
            await self._read_mail()
            reply = await self._step(repeats)
            continuations = continuations + 1 if reply.stop_reason == "max_tokens" else 0
            if reply.stop_reason not in _ORDINARY_STOPS:
                return _ENDINGS.get(reply.stop_reason, Ending.UNKNOWN_STOP)
            if repeats.is_stuck:
                return Ending.STUCK
            if continuations > _MAX_CONTINUATIONS:
                return Ending.OUTPUT_LIMIT
            if advice := _CONTINUE if continuations else repeats.warning:
                await self.tell(notice(advice))
        return Ending.COMPLETED

    async def _read_mail(self) -> None:
        """Mail is acknowledged only once the transcript holds it. A crash in between shows it once, not twice."""
        if mail := one_helping(await self._unread()):
            ids = tuple(each.id for each in mail)
            await self._record(Told("\n".join(map(frame, mail)), ids))
            self.owes_reply |= {m.sender: m.id for m in mail if isinstance(m.body, Message) and m.body.awaits_reply}
            await self.mailbox.acknowledge(self.name, ids)

    async def _unread(self) -> list[Mail]:
        mail = [each for each in await self.mailbox.unread(self.name) if not each.is_control]
        if redelivered := {each.id for each in mail} & self.conversation.mail_seen:
            await self.mailbox.acknowledge(self.name, redelivered)
        return [each for each in mail if each.id not in redelivered]

    async def _step(self, repeats: Repeats) -> Reply:
        """One model call, and the tools that it asks for."""
        results: list[ToolResult] = []

        async def record(call: ToolUse, outcome: Outcome) -> None:
            results.append(outcome.result)
            await self._record_outcome(call, outcome)

        async with open_executor(partial(self._run_call, self.conversation.replies), self.toolbox.pace_of) as executor:
            reply = await self._ask(executor)
            self.has_replied = True
            stopped = reply.stop_reason not in _ORDINARY_STOPS
            unusable = {call.id: _STOPPED for call in reply.calls} if stopped else dict(reply.unusable_calls)
            await self._record(Replied(reply.model, reply.content, reply.stop_reason, reply.usage, unusable))
            if reply.text:
                await self.emit(AgentSaid(self.name, reply.text))
            await executor.run_all(reply.calls, unusable, record)
        repeats.note(reply.calls, results)
        return reply

    async def _run_call(self, reply_number: int, call: ToolUse) -> Outcome:
        return await self.toolbox.run(call, f"{self.name}/{reply_number}/{call.id}", self._in_context)

    async def _record_outcome(self, _call: ToolUse, outcome: Outcome) -> None:
        await self._record(Resulted(outcome.result, outcome.denied, self.toolbox.workspace.new_traces()))

    async def _ask(self, executor: Executor) -> Reply:
        async def on_retry(error: ModelError, seconds: float) -> None:
            executor.discard()
            await self.emit(ModelRetried(self.name, str(error), round(seconds, 2)))

        await self.emit(ModelCalled(self.name))
        try:
            request = self._request()
            reply = await self.model.ask(request, executor.call_streamed, on_retry)
        except ModelError as error:
            if error.fault is not Fault.THINKING_REJECTED or not self.conversation.has_thinking:
                raise
            await self._record(ThinkingDropped())
            return await self._ask(executor)
        more_room = min(_RAISED_MAX_TOKENS, self.catalogue.max_output(request.model))
        if reply.stop_reason != "max_tokens" or more_room <= request.max_tokens:
            return reply
        executor.discard()
        return await self.model.ask(replace(request, max_tokens=more_room), executor.call_streamed, on_retry)

    def _request(self) -> Request:
        model = self.conversation.opening.model
        effort = (
            self.effort if self.effort and self.catalogue.supports(model, self.effort) else None
        )  # It is inherited.
        return self.conversation.request(min(DEFAULT_MAX_TOKENS, self.catalogue.max_output(model)), effort)

    def _in_context(self, call_id: str) -> bool:
        return self.conversation.has_result_of(call_id.rpartition("/")[2])

    async def _answer_open_calls(self, text: str) -> None:
        for call_id in list(self.conversation.unanswered):
            await self._record(Resulted(ToolResult(call_id, text, is_error=True)))

    async def _record(self, record: Record) -> None:
        """The transcript comes first: memory never holds what a crash would lose."""
        await self.transcript.append(record)
        self.conversation.apply(record)
