"""The bottom of the screen: what is unfinished, the input box or a menu, and the status line."""

import time
from collections.abc import Callable
from pathlib import Path

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completion, ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import ANSI, AnyFormattedText, StyleAndTextTuples
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.layout import (
    BufferControl,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.layout.controls import SearchBufferControl
from prompt_toolkit.layout.processors import AfterInput, BeforeInput, ConditionalProcessor, Processor
from prompt_toolkit.styles import Style

from orchestrate.cli.chat.completion import ChatCompleter
from orchestrate.cli.chat.frame import Action, Chose, Entered, Frame, Menu
from orchestrate.cli.chat.menu import OpenMenu
from orchestrate.text import one_line, printable

STYLE = Style.from_dict({"accent": "ansicyan", "shell": "ansimagenta bold", "hint": "ansiyellow"})
MARK = "❯"  # noqa: RUF001
ROWS_TO_TYPE_IN_MENU = 3

_PLACEHOLDER = "Ask anything · / commands · @ files · ! shell"
_HINT_SECONDS = 2
_COMPLETIONS_SHOWN = 8
_OPTIONS_SHOWN = 10


class Prompt:
    def __init__(self, directory: Path, act: Callable[[Action], None]) -> None:
        self.act = act
        self.frame = Frame()
        self.menu: OpenMenu | None = None
        self.completer = ChatCompleter(directory)
        self.draft = Buffer(completer=ThreadedCompleter(self.completer), complete_while_typing=True)
        self.draft.tempfile_suffix = ".md"
        self.field = Buffer(multiline=False)
        self.highlighted_completion = 0
        self.draft.on_text_changed += self._highlight_first
        self.is_choosing = Condition(lambda: self.menu is not None and self.menu.is_armed)
        self._has_frames = False
        self._answered: Menu | None = None
        self._hint, self._hint_until = "", 0.0
        self.layout = self._lay_out()

    def show(self, frame: Frame) -> None:
        self.frame, self._has_frames = frame, True
        wanted = None if frame.menu is self._answered else frame.menu
        if wanted is not (self.menu and self.menu.menu):
            self.field.reset()
            self.menu = OpenMenu(wanted, self.field) if wanted else None
        self.settle_focus()

    def settle_focus(self) -> None:
        if self.menu and not is_searching():
            self.menu.arm_if_quiet(has_draft=bool(self.draft.text))
        if self.is_choosing():
            self.layout.focus(self.field)
        elif self.layout.has_focus(self.field):
            self.layout.focus(self.draft)

    def submit(self, text: str) -> None:
        if not self._has_frames:  # The other half is still loading, and the text must not just vanish.
            self.frame = Frame((*self.frame.unfinished, f"{MARK} {printable(one_line(text))}"))
        self.act(Entered(text))

    def answer(self, choice: Chose) -> None:
        self._answered = choice.menu  # Frames that are on their way still hold it.
        self.show(self.frame)
        self.act(choice)

    def recall(self, earlier: list[str]) -> None:
        self.draft.history = InMemoryHistory([*earlier, *self.draft.history.get_strings()])
        self.draft.reset(self.draft.document)

    def put_back(self, text: str) -> None:
        """Into the input box, ahead of whatever has been typed there since."""
        self.draft.document = Document("\n".join(filter(None, (text, self.draft.text))))

    def hint(self, text: str) -> None:
        self._hint, self._hint_until = text, time.monotonic() + _HINT_SECONDS

    @property
    def current_hint(self) -> str:
        return self._hint if time.monotonic() < self._hint_until else ""

    @property
    def completions(self) -> list[Completion]:
        return self.draft.complete_state.completions if self.draft.complete_state else []

    def _highlight_first(self, _draft: Buffer) -> None:
        self.highlighted_completion = 0

    def _lay_out(self) -> Layout:
        """Nothing above the cursor is as wide as the window: narrowing it would wrap that line and leave litter."""
        search = SearchBufferControl(ignore_case=True, input_processors=[BeforeInput("  Search history: ", "dim")])
        draft = Window(
            BufferControl(
                self.draft,
                input_processors=[_placeholder(self.draft, lambda: "" if is_searching() else _PLACEHOLDER)],
                search_buffer_control=search,
                preview_search=True,
            ),
            height=lambda: Dimension(min=1, max=ROWS_TO_TYPE_IN_MENU if self.menu else max(1, _rows() // 2)),
            get_line_prefix=self._margin,
            wrap_lines=True,
            dont_extend_height=True,
        )
        field = Window(
            BufferControl(self.field, input_processors=[_placeholder(self.field, self._invitation)]),
            height=Dimension(min=1, max=ROWS_TO_TYPE_IN_MENU),
            get_line_prefix=lambda *_: "  ",
            wrap_lines=True,
            dont_extend_height=True,
        )
        parts = [
            Window(
                FormattedTextControl(self._unfinished),
                height=lambda: Dimension(max=len(self.frame.unfinished) + 1),
                dont_extend_height=True,
            ),
            ConditionalContainer(_text(self._menu, wraps=True), Condition(lambda: self.menu is not None)),
            ConditionalContainer(field, self.is_choosing),
            ConditionalContainer(draft, ~self.is_choosing),
            ConditionalContainer(Window(search, height=1), is_searching),
            Window(char="─", height=1, style="dim"),
            _text(self._footer),
        ]
        return Layout(HSplit(parts, align=VerticalAlign.TOP), focused_element=draft)

    def _unfinished(self) -> StyleAndTextTuples:
        """If the window is too short for all of it, the end stays in view."""
        drawn = ANSI("".join(f"{line}\n" for line in self.frame.unfinished)).__pt_formatted_text__()
        return [*drawn, ("[SetCursorPosition]", "")]

    def _margin(self, line: int, wraps: int) -> StyleAndTextTuples:
        style = "class:shell" if self.draft.text.startswith("!") else "class:accent bold"
        return [("", "  ")] if line or wraps else [(style, f"{MARK} ")]

    def _menu(self) -> StyleAndTextTuples:
        rows, columns = get_app().output.get_size()
        return self.menu.draw(max(2, min(_OPTIONS_SHOWN, rows - 8)), columns) if self.menu else []

    def _invitation(self) -> str:
        return (self.menu and self.menu.menu.own_words) or "Type to narrow the list"

    def _footer(self) -> AnyFormattedText:
        if hint := self.current_hint:
            return [("class:hint", f"  {hint}")]
        if self.menu:
            kept = " · Your message is kept" if self.draft.text and self.is_choosing() else ""
            return [("dim", f"  {self.menu.help}{kept}")]
        return self._completions() or ANSI(self.frame.status)

    def _completions(self) -> StyleAndTextTuples:
        start = max(0, self.highlighted_completion - _COMPLETIONS_SHOWN + 1)
        shown = self.completions[start : start + _COMPLETIONS_SHOWN]
        width = max((len(each.display_text) for each in shown), default=0)
        drawn: StyleAndTextTuples = []
        for number, each in enumerate(shown, start):
            style, mark = ("class:accent bold", "▸") if number == self.highlighted_completion else ("", " ")
            drawn += [(style, f"{mark} {each.display_text:<{width}}  "), ("dim", each.display_meta_text), ("", "\n")]
        return drawn[:-1]


def _rows() -> int:
    return get_app().output.get_size().rows


def _text(draw: Callable[[], AnyFormattedText], *, wraps: bool = False) -> Window:
    return Window(FormattedTextControl(draw), height=Dimension(min=1), dont_extend_height=True, wrap_lines=wraps)


def _placeholder(buffer: Buffer, words: Callable[[], str]) -> Processor:
    def fitted() -> str:
        return words()[: max(0, get_app().output.get_size().columns - 3)]

    return ConditionalProcessor(AfterInput(fitted, "dim"), Condition(lambda: not buffer.text))
