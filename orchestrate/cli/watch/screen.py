"""The whole terminal, borrowed: frames go out, keys come in, and it is given back as it was found."""

import math
import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import trio
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.keys import Keys
from rich.console import Console
from rich.text import Text

from orchestrate.cli.watch.panes import fitted

# The other screen, no cursor, no wrapping at the edge, and pastes that are told from keys.
_TAKE = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h\x1b[2J"
_GIVE_BACK = "\x1b[0m\x1b[2J\x1b[H\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l"
_ESCAPE_SECONDS = 0.05

Press = tuple[str, str]
"""A key's name, and the text that it types."""


class Screen:
    def __init__(self, console: Console) -> None:
        self.console = console
        self._input = Vt100Input(sys.stdin)
        self._modes: list[Any] | None = None
        self._shown: list[tuple[Text, object]] = []
        self._size = (0, 0)
        self._may_hold_escape = False
        self._writing = threading.Lock()

    @property
    def is_taken(self) -> bool:
        return self._modes is not None

    def size(self) -> tuple[int, int]:
        """The window's own, since COLUMNS and LINES do not follow a resize."""
        columns, rows = os.get_terminal_size(self.console.file.fileno())
        return columns or self.console.width, rows or self.console.height

    def take(self) -> None:
        """Ctrl-C and Ctrl-Z stay signals. Ctrl-\\ is switched off, since it would leave no time to clear up."""
        with suppress(termios.error):
            self._modes, self._shown = termios.tcgetattr(sys.stdin), []
            modes = termios.tcgetattr(sys.stdin)
            modes[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN)
            modes[tty.IFLAG] &= ~(termios.IXON | termios.ICRNL)
            modes[tty.CC][termios.VMIN], modes[tty.CC][termios.VTIME] = 1, 0
            modes[tty.CC][termios.VQUIT] = os.fpathconf(sys.stdin.fileno(), "PC_VDISABLE")
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, modes)
            self._write(_TAKE)

    def give_back(self) -> None:
        with self._writing, suppress(OSError, termios.error):  # After a hang-up there is nothing to give back.
            modes, self._modes = self._modes, None
            if modes:
                termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Keys that were meant for the view are not for the shell.
                termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)
                self._write(_GIVE_BACK)

    def suspend(self) -> None:
        """What Ctrl-Z does by default. Returns when the process is continued."""
        self.give_back()
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)

    def forget(self) -> None:
        self._shown = []

    def changes(self, lines: Sequence[Text], size: tuple[int, int]) -> str:
        """What turns the last frame into this one."""
        before = self._shown if size == self._size else []
        self._shown, self._size = [(line, line.style) for line in lines], size
        with self.console.capture() as captured:
            changed = [row for row, shown in enumerate(self._shown) if before[row : row + 1] != [shown]]
            self.console.print(Text("\n").join(fitted(lines[row], size[0]) for row in changed), soft_wrap=True)
        return "".join(f"\x1b[{row + 1}H{line}" for row, line in zip(changed, captured.get().split("\n"), strict=False))

    async def paint(self, changes: str) -> None:
        """In a thread, so that a slow terminal holds up no agent."""

        def write() -> None:
            with self._writing:
                if self.is_taken and self._shown:
                    self._write(changes)

        if changes:
            await trio.to_thread.run_sync(write)

    async def presses(self) -> list[Press]:
        """Raises `EOFError` if the terminal has gone."""
        with trio.move_on_after(_ESCAPE_SECONDS if self._may_hold_escape else math.inf) as patience:
            await trio.lowlevel.wait_readable(sys.stdin)
        if not self.is_taken:
            return []
        # With nothing after it, an escape was the key and not the start of a sequence.
        self._may_hold_escape = not patience.cancelled_caught
        keys = self._input.read_keys() if self._may_hold_escape else self._input.flush_keys()
        if self._input.closed:
            raise EOFError
        return [_press(each.key, each.data) for each in keys]

    def _write(self, text: str) -> None:
        self.console.file.write(text)
        self.console.file.flush()


def _press(key: Keys | str, data: str) -> Press:
    if isinstance(key, Keys):
        return key.value, data if key is Keys.BracketedPaste else ""
    return key, key
