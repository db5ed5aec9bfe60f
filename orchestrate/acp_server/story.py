"""The conversation as it unfolds: events come in, and messages and tool calls go to the editor."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from orchestrate import events
from orchestrate.acp import schema
from orchestrate.acp_server import calls
from orchestrate.agents.transcript import Record, Replied, Resulted
from orchestrate.analysis.notable import describe
from orchestrate.config.names import MAIN
from orchestrate.models.messages import ToolUse


class Story:
    def __init__(self, directory: Path, send: Callable[[schema.Update], None]) -> None:
        self._directory, self._send = directory, send
        self._reply = ""
        """What has been sent of the reply that is streaming."""
        self._follows_words = False
        self._held_back: list[str] = []
        self._has_begun = False
        self._open: set[str] = set()
        self._asking: dict[tuple[str, str], str] = {}
        """The main agent's calls that wait for the user, by tool and detail."""
        self._uses: dict[str, ToolUse] = {}
        self._results: dict[str, str] = {}
        self._cut_short: list[str] = []
        """Calls of which the editor has only an excerpt."""

    def note(self, news: Sequence[events.Event], records: Sequence[Record]) -> None:
        """Events say what happens and when. Only the transcript has a call's whole input and result."""
        for record in records:
            if isinstance(record, Replied):
                self._uses |= {each.id: each for each in record.content if isinstance(each, ToolUse)}
            elif isinstance(record, Resulted):
                self._results[record.result.tool_use_id] = record.result.shown
        for event in news:
            is_mains = getattr(event, "agent", MAIN) == MAIN
            if not (is_mains and (self._note_reply(event) or self._note_call(event))):
                self._note_news(event)
        for call in [each for each in self._cut_short if _use_id(each) in self._results]:
            self._cut_short.remove(call)
            self._send(schema.ToolCallUpdate(call, content=calls.verbatim(self._results.pop(_use_id(call)))))

    def note_prompt(self) -> None:
        self._follows_words &= bool(self._reply)
        self._begin()

    def tell(self, text: str) -> None:
        """Our own words, set off from the model's, and never in the middle of them."""
        self._held_back.append(text)
        self._tell_what_waits()

    def tell_of_ending(self, ended: events.TurnEnded) -> None:
        if ended.ending not in ("completed", "interrupted"):
            self.tell(ended.explanation)

    def call_that_asks(self, tool: str, detail: str) -> str | None:
        return self._asking.pop((tool, detail), None)

    def show(self, call: schema.ToolCall) -> None:
        """The first time starts the call, and later ones update it."""
        kind = schema.ToolCallUpdate if call.tool_call_id in self._open else schema.ToolCallStart
        self._open.add(call.tool_call_id)
        if call.status in ("completed", "failed"):
            self._open.remove(call.tool_call_id)
        self._follows_words &= kind is schema.ToolCallUpdate
        self._send(kind(**asdict(call)))

    def described(self, call: str, tool: str, summary: str, status: str) -> schema.ToolCall:
        use = self._uses.get(_use_id(call))
        return calls.described(call, tool, summary, status, use.input if use else None, self._directory)

    def close(self) -> None:
        """Whatever was under way will not finish. A question may be another agent's, and is left to its asker."""
        for call in [each for each in self._open if each.startswith(f"{MAIN}/")]:
            self.show(schema.ToolCall(call, status="failed"))
        self._end_reply()

    def _note_reply(self, event: events.Event) -> bool:
        match event:
            case events.TurnStarted():
                self._begin()
            case events.AgentSaying():
                self._say(event.text, is_new=not self._reply)
                self._reply += event.text
            case events.AgentSaid():
                if not self._reply:
                    self._say(event.text, is_new=True)
                elif event.text.startswith(self._reply):
                    self._say(event.text.removeprefix(self._reply), is_new=False)
                self._end_reply()
            case events.ModelCalled() | events.ModelRetried():
                if self._reply.strip():
                    self.tell("That reply broke off, and does not count.")
                self._end_reply()
                self._note_news(event)
            case events.TurnEnded():
                self.close()
            case _:
                return False
        return True

    def _note_call(self, event: events.Event) -> bool:
        match event:
            case events.PermissionAsked(wants_answers=False) if event.call:
                self._asking[event.tool, event.detail] = event.call
            case events.ToolStarted():
                self.show(self.described(event.call, event.tool, event.summary, "in_progress"))
            case events.ToolFinished():
                self._finish(event)
            case events.ToolDenied():
                call = self.described(event.call, event.tool, event.summary, "failed")
                self.show(replace(call, content=calls.verbatim(f"Denied: {event.reason}")))
            case _:
                return False
        return True

    def _finish(self, done: events.ToolFinished) -> None:
        call = self.described(done.call, done.tool, "", "failed" if done.is_error else "completed")
        if done.diff and call.locations and not done.is_error:
            content = calls.changes(call.locations[0].path, done.diff)
        else:
            content = calls.verbatim(done.excerpt)
            self._cut_short.append(done.call)
        self._uses.pop(_use_id(done.call), None)
        self.show(replace(call, content=content, title=None if done.call in self._open else call.title))

    def _note_news(self, event: events.Event) -> None:
        match event:
            case events.Warned():
                self.tell(event.text)
            case events.BackgroundEnded():
                self.tell(f"A command in the background {event.outcome}.")
            case events.TaskAdded() | events.TaskStarted():
                pass  # The plan shows it.
            case _ if described := describe(event):
                self.tell(f"{described[0]}: {described[2]}")

    def _begin(self) -> None:
        """Before the first prompt, an editor may have nowhere to show a warning."""
        self._has_begun = True
        self._tell_what_waits()

    def _end_reply(self) -> None:
        self._reply = ""
        self._tell_what_waits()

    def _tell_what_waits(self) -> None:
        while self._held_back and self._has_begun and not self._reply:
            self._say(calls.quoted(self._held_back.pop(0)), is_new=True)

    def _say(self, text: str, *, is_new: bool) -> None:
        """An editor joins the chunks that follow one another."""
        if text:
            gap = "\n\n" if is_new and self._follows_words else ""
            self._send(schema.AgentMessageChunk(schema.Content("text", gap + text)))
            self._follows_words = True


def _use_id(call: str) -> str:
    return call.rpartition("/")[2]
