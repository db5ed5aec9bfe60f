"""prompt_toolkit needs asyncio, so the prompt runs in a thread. This is the only way in and out of that thread."""

import os
import signal
import sys
import termios
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from prompt_toolkit.application import Application, run_in_terminal
from prompt_toolkit.data_structures import Size
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output

from orchestrate.cli.chat.frame import Action, Broke, Frame, Key, Left
from orchestrate.cli.chat.keys import key_bindings
from orchestrate.cli.chat.menu import QUIET_SECONDS
from orchestrate.cli.chat.prompt import STYLE, Prompt

_BEGIN_UPDATE, _END_UPDATE = "\x1b[?2026h", "\x1b[?2026l"
_HUNG_UP = 128 + signal.SIGHUP
_PATIENCE_SECONDS = 5
_SET_BY_TERMINALS_THAT_REWRAP = (
    "TMUX", "TERM_PROGRAM", "VTE_VERSION", "KONSOLE_VERSION", "KITTY_WINDOW_ID", "ALACRITTY_WINDOW_ID", "WT_SESSION"
)  # fmt: skip


def window_size() -> Size:
    with suppress(OSError):
        columns, rows = os.get_terminal_size(sys.stdout.fileno())
        return Size(rows or 24, columns or 80)
    return Size(24, 80)


def _rewraps() -> bool:
    """No terminal can be asked. Where it is not known, some litter is better than an erased reply."""
    return any(name in os.environ for name in _SET_BY_TERMINALS_THAT_REWRAP)


class _Output(Vt100_Output):
    _is_holding = False

    @contextmanager
    def as_one_update(self) -> Iterator[None]:
        """Erasing the prompt, printing above it and drawing it again reach the terminal together, so nothing blinks."""
        self._is_holding = True
        self.write_raw(_BEGIN_UPDATE)
        try:
            yield
        finally:
            self._is_holding = False
            self.write_raw(_END_UPDATE)
            self.flush()

    def erase_down(self) -> None:
        """From the first column. Asked to do that in its top corner, tmux would copy the prompt to the scrollback."""
        self.write_raw("\x1b[K\x1b[C\x1b[J\r")

    def flush(self) -> None:
        if self._is_holding:
            return
        try:
            super().flush()
        except OSError:  # The window has been closed. Python's own flush at exit would fail too.
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())


class Bridge:
    """Its methods are for the main thread, and return at once."""

    def __init__(self, directory: Path, first_input: str = "") -> None:
        self.actions: SimpleQueue[Action] = SimpleQueue()
        self._prompt = Prompt(directory, self.actions.put)
        if first_input:
            self._prompt.submit(first_input)
        self._output = _Output(
            sys.stdout, window_size, os.environ.get("TERM"), ColorDepth.from_env(), enable_bell=False, enable_cpr=False
        )
        self._app: Application[None] = Application(
            self._prompt.layout,
            STYLE,
            include_default_pygments_style=False,
            key_bindings=key_bindings(self._prompt),
            erase_when_done=True,
            before_render=self._before_render,
            after_render=self._after_render,
            terminal_size_polling_interval=None,
            output=self._output,
        )
        self._app.ttimeoutlen = self._app.timeoutlen = 0.05  # Esc is a key here, so it cannot wait long for another.
        self._app.key_processor.before_key_press += self._note_key
        self._modes_at_first = termios.tcgetattr(sys.stdin)
        self._unprinted = ""
        self._is_redraw_due = False
        self._last_absence: object = None
        self._is_up = threading.Event()

    @contextmanager
    def opened(self) -> Iterator[None]:
        """However the block ends, the terminal is as it was."""
        thread = threading.Thread(target=self._run, name="prompt", daemon=True)
        with self._signals_as_actions():
            thread.start()
            try:
                self._is_up.wait()
                yield
            finally:
                self._call(self._exit)
                thread.join(_PATIENCE_SECONDS)
                self._restore_modes()  # In case that thread did not get to it.

    @property
    def draft(self) -> str:
        return self._prompt.draft.text

    def paint(self, finished: str, frame: Frame) -> None:
        """`finished` goes to the scrollback."""
        self._call(lambda: self._paint(finished, frame))

    def put_back(self, text: str) -> None:
        self._call(lambda: self._prompt.put_back(text))

    def hint(self, text: str) -> None:
        self._call(lambda: self._prompt.hint(text))

    def recall(self, history: list[str]) -> None:
        self._call(lambda: self._prompt.recall(history))

    def offer(self, commands: Mapping[str, str]) -> None:
        def set_commands() -> None:
            self._prompt.completer.commands = commands
            if self._prompt.draft.text.startswith("/"):
                self._prompt.draft.start_completion()

        self._call(set_commands)

    def _call(self, function: Callable[[], object]) -> None:
        def call_and_redraw() -> None:
            function()
            self._app.invalidate()

        if loop := self._app.loop:
            with suppress(RuntimeError):  # The prompt has just ended.
                loop.call_soon_threadsafe(call_and_redraw)

    def _run(self) -> None:
        def report_bugs() -> None:
            assert self._app.loop
            self._app.loop.set_exception_handler(lambda _, about: self._report(about.get("exception")))

        try:
            self._app.run(report_bugs, set_exception_handler=False, handle_sigint=False)
        except (EOFError, OSError, termios.error):
            self.actions.put(Left(_HUNG_UP))
        except Exception as error:
            self._report(error)
        finally:
            self._is_up.set()

    def _report(self, error: BaseException | None) -> None:
        if error:
            self.actions.put(Broke(error))

    def _exit(self) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit()

    def _paint(self, finished: str, frame: Frame) -> None:
        self._prompt.show(frame)
        self._unprinted += finished
        self._print()

    def _print(self) -> None:
        """prompt_toolkit's own way, `run_in_terminal`, leaves raw mode each time: keys would echo, and Ctrl-C kill."""
        if self._unprinted and not self._app._running_in_terminal:
            text, self._unprinted = self._unprinted, ""
            with self._output.as_one_update():
                self._erase()
                self._output.write_raw(text)
                self._app._redraw()

    def _erase(self) -> None:
        self._output.cursor_up(self._rows_gained())
        self._app.renderer.erase()

    def _rows_gained(self) -> int:
        """Above the cursor, because the window has been narrowed and the terminal has wrapped what was drawn."""
        renderer, columns = self._app.renderer, window_size().columns
        drawn, size, cursor = renderer.last_rendered_screen, renderer._last_size, renderer._cursor_pos
        if not (drawn and size and columns < size.columns and _rewraps()):
            return 0
        rows = (drawn.data_buffer[row].items() for row in range(cursor.y))
        ends = (max((column for column, cell in row if cell.char != " "), default=0) for row in rows)
        return sum(end // columns for end in (*ends, cursor.x))

    def _before_render(self, _app: object) -> None:
        if self._rows_gained():
            self._erase()
        absence, self._last_absence = self._last_absence, self._app._running_in_terminal_f
        if self._prompt.menu and absence is not self._last_absence:
            self._prompt.menu.note_absence()
        self._prompt.settle_focus()

    def _after_render(self, _app: object) -> None:
        self._is_up.set()
        if self._unprinted:  # It came while an editor had the terminal.
            self._call(self._print)
        menu = self._prompt.menu
        changes_by_itself = self._prompt.current_hint or (menu and not menu.is_armed)
        if changes_by_itself and not self._is_redraw_due and self._app.loop:
            self._is_redraw_due = True
            self._app.loop.call_later(QUIET_SECONDS / 4, self._redraw)

    def _redraw(self) -> None:
        self._is_redraw_due = False
        self._app.invalidate()

    def _note_key(self, _processor: object) -> None:
        if self._prompt.menu:
            self._prompt.menu.note_key()

    def _suspend(self) -> None:
        """In the main thread, which alone can give the signal its usual effect. Returns when the job is continued."""
        has_let_go, is_continued = threading.Event(), threading.Event()

        def stand_by() -> None:
            self._restore_modes()  # prompt_toolkit puts back only some.
            has_let_go.set()
            is_continued.wait()

        if not self._app._running_in_terminal:  # An editor sees to the terminal itself.
            self._call(lambda: run_in_terminal(stand_by))
            has_let_go.wait(_PATIENCE_SECONDS)
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        is_continued.set()

    def _restore_modes(self) -> None:
        with suppress(termios.error):
            termios.tcsetattr(sys.stdin, termios.TCSANOW, self._modes_at_first)

    def _resized(self) -> None:
        self._call(lambda: None)  # Which redraws.
        self.actions.put(Key.RESIZED)

    @contextmanager
    def _signals_as_actions(self) -> Iterator[None]:
        def leave(number: int, _frame: object) -> None:
            self.actions.put(Left(128 + number))

        handlers: dict[signal.Signals, Callable[[int, Any], object]] = {
            **dict.fromkeys((signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT), leave),
            signal.SIGWINCH: lambda *_: self._resized(),
            signal.SIGTSTP: lambda *_: self._suspend(),
        }
        with ExitStack() as stack:
            for number, handler in handlers.items():
                stack.callback(signal.signal, number, signal.signal(number, handler))
            yield
