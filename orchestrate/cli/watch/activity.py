"""What only a run's events say: what each agent is doing, how full its context is, and who wrote to whom."""

from collections import deque
from dataclasses import dataclass, replace

from orchestrate import events
from orchestrate.text import one_line

_MAIL_KEPT = 200
_BROADCAST_SECONDS = 10
_PHASES = {"setup": "set-up", "verify": "check"}


@dataclass(frozen=True)
class Doing:
    text: str
    since: float


@dataclass(frozen=True)
class Context:
    """As of the agent's latest model call or compaction."""

    tokens: int
    window: int

    @property
    def share(self) -> float:
        return self.tokens / self.window


@dataclass(frozen=True)
class Letter:
    at: float
    sender: str
    recipients: tuple[str, ...]
    summary: str


class Activity:
    """Fold events into it with `note`. The merge queue counts as an agent."""

    def __init__(self) -> None:
        self.doing: dict[str, Doing] = {}
        self.context: dict[str, Context] = {}
        self.mail: deque[Letter] = deque(maxlen=_MAIL_KEPT)
        self.last_at = 0.0
        self._last_tool: dict[str, str] = {}

    def note(self, event: events.Event) -> None:
        self.last_at = event.at
        self._note_doing(event)
        match event:
            case events.ModelCalled() if event.window:
                self.context[event.agent] = Context(event.tokens, event.window)
            case events.Compacted() if event.agent in self.context:
                self.context[event.agent] = replace(self.context[event.agent], tokens=event.tokens_after)
            case events.MailSent():
                self._note_mail(event)

    def _note_doing(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self.doing.clear()  # An execution that was killed left some.
            case events.ModelCalled():
                last = self._last_tool.get(event.agent)
                self.doing[event.agent] = Doing(f"thinking, after {last}" if last else "thinking", event.at)
            case events.ModelRetried():
                self.doing[event.agent] = Doing(f"retrying: {one_line(event.error)}", event.at)
            case events.ToolStarted():
                self._last_tool[event.agent] = one_line(f"{event.tool} {event.summary}", 300)
                self.doing[event.agent] = Doing(self._last_tool[event.agent], event.at)
            case events.HookStarted():
                self.doing[event.agent] = Doing(one_line(event.message), event.at)
            case events.Summarising():
                self.doing[event.agent] = Doing("summarising its conversation", event.at)
            case events.TaskStarted() | events.Compacted() | events.AgentEnded() | events.Reviewed():
                self.doing.pop(event.agent, None)
                self._last_tool.pop(event.agent, None)
            case events.CommandStarted():
                phase = "old check" if event.is_old_check else _PHASES.get(event.kind, event.kind)
                self.doing[event.worktree] = Doing(f"{phase}: {one_line(event.command, 300)}", event.at)
            case events.CommandFinished() | events.CommandCancelled():
                self.doing.pop(event.worktree, None)

    def _note_mail(self, event: events.MailSent) -> None:
        """A broadcast is one letter, though each recipient has an event."""
        last = self.mail[-1] if self.mail else None
        is_same = last and (last.sender, last.summary) == (event.sender, event.summary)
        if last and is_same and event.recipient not in last.recipients and event.at - last.at < _BROADCAST_SECONDS:
            self.mail[-1] = replace(last, recipients=(*last.recipients, event.recipient))
        else:
            self.mail.append(Letter(event.at, event.sender, (event.recipient,), event.summary))
