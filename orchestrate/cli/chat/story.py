"""The conversation as it unfolds. Events come in; what is finished goes to the scrollback, and the rest is kept."""

from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from orchestrate import events
from orchestrate.analysis.live_output import last_lines_of
from orchestrate.analysis.notable import describe
from orchestrate.cli.chat import calls
from orchestrate.cli.chat.markdown import Markdown, finished_part
from orchestrate.cli.chat.page import Hanging
from orchestrate.cli.chat.view import View, users_words
from orchestrate.cli.output.terminal import plain
from orchestrate.config.names import MAIN
from orchestrate.text import one_line
from orchestrate.tools.background import KILLED

_SHELL_LINES = 100
_SHOWN_ELSEWHERE = ("set_mode", "compact", "to_background")
_AFTER_SUMMARISING = events.Compacted | events.ModelCalled | events.TurnEnded | events.ControlDone


class Reply:
    """A model's words, which reach the scrollback a whole block at a time."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.text = ""
        self._printed = 0
        self._drawn: tuple[object, list[str]] = (None, [])

    @property
    def has_printed(self) -> bool:
        return self._printed > 0

    def unfinished(self) -> list[str]:
        """Print the blocks that have become whole, and return the lines of the last one."""
        page = self._view.page
        if self._drawn[0] != (state := (len(self.text), page.columns, page.rows)):
            self._print(finished_part(self.text[self._printed :]))
            lines = self.text[self._printed :].split("\n")
            # Only its end can be seen. Its first two lines say what kind of block it is.
            rest = "\n".join([*lines[:2], *lines[2:][-page.rows :]])
            self._drawn = state, page.draw(Text(), self._marked(rest)) if rest.strip() else []
        return self._drawn[1]

    def finish(self) -> None:
        self._print(self.text[self._printed :])

    def _print(self, part: str) -> None:
        if part.strip():
            self._view.add(Text(), self._marked(part))
            self._printed += len(part)

    def _marked(self, part: str) -> Hanging:
        return Hanging("  " if self.has_printed else "● ", Markdown(part))


class Story:
    def __init__(self, view: View, directory: Path) -> None:
        self._view, self._directory = view, directory
        self.reply = Reply(view)
        self.has_started = False
        self.turn_began_at: float | None = None
        self.running: dict[str, events.ToolStarted] = {}
        self.shell: events.ShellStarted | None = None
        self.in_background: dict[str, str] = {}
        """The commands that run there, by their calls."""
        self.is_summarising = False
        self.thought = ""
        self.taken_up: set[str] = set()
        """The ids of the user's messages and controls that wait no longer."""
        self._held_back: list[RenderableType] = []
        self._told_calls: set[str] = set()
        self._has_cause = False
        """Whether the screen shows why a turn would start."""

    def note(self, event: events.Event) -> None:
        self.has_started |= isinstance(event, events.RunStarted)
        if isinstance(event, events.PromptTaken | events.ShellStarted | events.ControlDone):
            self.taken_up.add(event.id)
        is_mains = getattr(event, "agent", MAIN) == MAIN
        if is_mains and isinstance(event, events.Summarising | _AFTER_SUMMARISING):
            self.is_summarising = isinstance(event, events.Summarising)
        if is_mains and isinstance(event, events.ModelCalled) and self.turn_began_at and not self._has_cause:
            self._add_news(plain("There is news from the background"), "cyan")
        if not (is_mains and (self._note_reply(event) or self._note_call(event) or self._note_turn(event))):
            self._note_news(event)
        self._view.refresh()

    def close(self) -> None:
        """Whatever was under way will not finish."""
        self._end_reply()
        for started in self.running.values():
            self._add_call(started.tool, started.summary, "yellow", [])
        self.running.clear()
        self.turn_began_at = self.shell = None

    def _note_reply(self, event: events.Event) -> bool:
        self.thought = event.text if isinstance(event, events.AgentThinking) else ""
        match event:
            case events.AgentThinking():
                pass
            case events.AgentSaying():
                self.reply.text += event.text
            case events.AgentSaid():
                if event.text.startswith(self.reply.text) or not self.reply.has_printed:
                    self.reply.text = event.text
                self._end_reply()
            case events.ModelCalled() | events.ModelRetried():
                void, self.reply = self.reply, Reply(self._view)
                self._end_reply()
                if void.has_printed:
                    self._view.tell("That reply broke off, and does not count.", style="yellow")
                if isinstance(event, events.ModelRetried):
                    self._view.tell(f"{event.error} Trying again in {event.seconds:.0f} s.", style="yellow")
            case _:
                return False
        return True

    def _note_call(self, event: events.Event) -> bool:
        match event:
            case events.ToolStarted():
                self.running[event.call] = event
            case events.BackgroundStarted():
                self.in_background[event.call] = event.command
                if started := self.running.pop(event.call, None):
                    self._add_call(started.tool, started.summary, "cyan", [plain("It runs in the background.", "dim")])
                self._told_calls.add(event.call)
            case events.BackgroundEnded():
                command = self.in_background.pop(event.call, "A command")
                if event.outcome != KILLED:  # The call that stopped it has a line, or the chat is over.
                    style = "green" if event.outcome == "completed" else "yellow"
                    self._add_news(Text.assemble(plain(command, "bold"), plain(f" {event.outcome}")), style)
            case events.ToolFinished() if event.call not in self._told_calls:
                started = self.running.pop(event.call, None)
                style = "red" if event.is_error else "green"
                self._add_call(event.tool, started.summary if started else "", style, calls.outcome(event))
            case events.ToolDenied():
                self.running.pop(event.call, None)
                self._add_call(event.tool, event.summary, "yellow", [calls.denial(event.reason)])
            case _:
                return False
        return True

    def _note_turn(self, event: events.Event) -> bool:
        match event:
            case events.PromptTaken():
                self._has_cause = True
                self._add(users_words(event.text))
            case events.TurnStarted():
                self.turn_began_at = event.at
            case events.TurnEnded():
                self.close()
                self._has_cause = False
                if event.ending == "interrupted":
                    self._view.tell("Interrupted. Say what to do instead.", style="yellow")
                elif event.ending != "completed":
                    self._view.tell(event.explanation, style="red")
            case events.ShellStarted():
                self.shell = event
                self._add(Hanging("! ", plain(event.command, "bold"), "magenta"))
            case events.ControlDone() if self.shell and event.id == self.shell.id:
                self._end_shell(self.shell, event)
            case events.ControlDone():
                # An interrupt that finds nothing is a second press, or came just too late.
                is_shown = event.control == "interrupt" or (event.succeeded and event.control in _SHOWN_ELSEWHERE)
                if event.text and not is_shown:
                    self._view.tell(event.text, style="dim" if event.succeeded else "red")
            case _:
                return False
        return True

    def _note_news(self, event: events.Event) -> None:
        """Of other agents, only what they are for and how they end. The unfinished part shows what they do."""
        match event:
            case events.AgentSpawned() if event.parent == MAIN and self.running:
                pass  # The call that spawned it has a line.
            case events.TaskAdded() if any(each.tool == "TaskCreate" for each in self.running.values()):
                pass
            case events.ModelRetried():
                pass
            case events.AgentEnded():
                how = {"completed": "has finished", "failed": "has failed"}.get(event.status, "was stopped")
                style = "green" if event.status == "completed" else "yellow"
                self._add_news(Text.assemble(plain(event.agent, "bold"), f" {how}"), style)
            case events.MailSent() if event.recipient == MAIN and event.sender != "user":
                self._add_news(calls.clipped(f"{event.sender} writes: {one_line(event.summary)}"), "cyan")
            case events.Warned():
                self._add(Hanging("  ", plain(event.text, "yellow")))
            case _ if described := describe(event):
                label, style, text = described
                self._add_news(Text.assemble(plain(label, style), " ", plain(text, "dim")), style)

    def _end_shell(self, shell: events.ShellStarted, done: events.ControlDone) -> None:
        self.shell = None
        lines = last_lines_of(Path(shell.output), _SHELL_LINES + 1)
        drawn = [plain(line) for line in lines[-_SHELL_LINES:]]
        if len(lines) > _SHELL_LINES or sum(map(len, lines)) > 7000:
            drawn.insert(0, plain(f"… all of it is in {shell.output}", "dim"))
        if not (drawn and done.succeeded):
            drawn.append(plain(done.text, "dim" if done.succeeded else "red"))
        self._view.add(calls.below(drawn))

    def _add_news(self, news: Text, style: str) -> None:
        self._has_cause = True
        self._add(Hanging("◆ ", news, style))

    def _add_call(self, tool: str, summary: str, style: str, outcome: list[Text]) -> None:
        self._add(calls.heading(tool, summary, self._directory, style), *([calls.below(outcome)] if outcome else []))

    def _add(self, *parts: RenderableType) -> None:
        """A call may finish while the reply that made it still streams. Its line waits for the reply's end."""
        if self.reply.text:
            self._held_back += [Text(), *parts]
        else:
            self._view.add(Text(), *parts)

    def _end_reply(self) -> None:
        self.reply.finish()
        self._view.add(*self._held_back)
        self.reply, self._held_back = Reply(self._view), []
