"""`orchestrate` on a real pseudo-terminal, and what a person would see there."""

import os
import select
import subprocess
import termios
import threading
import time
from contextlib import contextmanager

import pyte

from tests.support.scripts import PATIENCE

ENTER, ESCAPE, TAB, SHIFT_TAB, BACKSPACE = "\r", "\x1b", "\t", "\x1b[Z", "\x7f"
UP, DOWN, RIGHT, LEFT = "\x1b[A", "\x1b[B", "\x1b[C", "\x1b[D"
_SWITCHES = {"the other screen": b"\x1b[?1049", "bracketed paste": b"\x1b[?2004", "mouse reports": b"\x1b[?1000"}


def control(letter):
    return chr(ord(letter.upper()) - ord("@"))


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


@contextmanager
def on_screen(user, *arguments, script=None, columns=100, rows=30, env=None):
    """Yields the `Screen` of a command. A value of None in `env` takes that variable away."""
    ours, theirs = os.openpty()
    try:
        screen = Screen(ours, columns, rows)
        wanted = {**os.environ, "TERM": "xterm-256color", **(env or {})}
        environment = {name: value for name, value in wanted.items() if value is not None}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        screen.process = user.spawn(*arguments, script=script, env=environment, **streams)
        yield screen
    finally:
        os.close(theirs)
        os.close(ours)


@contextmanager
def shell_on_screen(script):
    """A script of `sh` with job control, which Ctrl-Z needs."""
    ours, theirs = os.openpty()
    screen, environment = Screen(ours, 100, 30), {**os.environ, "TERM": "xterm-256color"}
    screen.process = subprocess.Popen(["sh", "-mc", script], env=environment, preexec_fn=lambda: os.login_tty(theirs))
    waiter = threading.Thread(target=screen.process.wait)  # It sets `returncode`.
    waiter.start()
    try:
        yield screen
    finally:
        os.close(theirs)
        os.close(ours)  # That hangs up on whatever still runs.
        waiter.join(PATIENCE)


class _Emulator(pyte.Screen):
    """Keeps what scrolls off the top, and answers when it is asked where its cursor is."""

    def __init__(self, descriptor, columns, rows):
        super().__init__(columns, rows)
        self._descriptor = descriptor
        self.scrollback = []

    def row(self, number):
        cells = self.buffer[number]
        return "".join(cells[column].data for column in range(self.columns)).rstrip()

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.row(0))
        super().index()

    def write_process_input(self, data):
        os.write(self._descriptor, data.encode())


class Screen:
    """It changes only inside `expect`, `until` and `wait`."""

    def __init__(self, descriptor, columns, rows):
        self.process = None
        self.raw = b""
        self.emulator = _Emulator(descriptor, columns, rows)
        self._stream = pyte.ByteStream(self.emulator)
        self._descriptor = descriptor
        self._modes_at_first = termios.tcgetattr(descriptor)
        termios.tcsetwinsize(descriptor, (rows, columns))

    @property
    def lines(self):
        return [self.emulator.row(number) for number in range(self.emulator.lines)]

    @property
    def text(self):
        """What is in view."""
        return "\n".join(self.lines).rstrip()

    @property
    def everything(self):
        """The scrollback too."""
        return "\n".join([*self.emulator.scrollback, *self.lines]).rstrip()

    def colour_of(self, text):
        """Of the first letter of `text`, where it is last in view."""
        row, line = [(row, line) for row, line in enumerate(self.lines) if text in line][-1]
        return self.emulator.buffer[row][line.index(text)].fg

    def type(self, *keys):
        os.write(self._descriptor, "".join(keys).encode())

    def resize(self, columns, rows):
        self.emulator.resize(rows, columns)
        termios.tcsetwinsize(self._descriptor, (rows, columns))

    def expect(self, *texts):
        """Wait until all of these are in view at once."""
        self.until(lambda: all(text in self.text for text in texts), f"{texts} never showed")

    def expect_gone(self, text):
        self.until(lambda: text not in self.text, f"{text!r} never went")

    def until(self, look, complaint="it never happened"):
        deadline = time.monotonic() + PATIENCE
        while not (found := look()):
            has_ended = self.process.returncode is not None
            if not self._read(0.05) and has_ended:
                deadline = 0
            assert time.monotonic() < deadline or look(), f"{complaint}. The screen:\n{self.everything}"
        return found

    def wait(self):
        """Wait for the command to end, check that it left the terminal as it found it, and return its exit code."""
        self.until(lambda: self.process.returncode is not None, "the command never ended")
        self._read(0.05)
        self.assert_restored()
        return self.process.returncode

    def assert_restored(self):
        assert termios.tcgetattr(self._descriptor) == self._modes_at_first, "the terminal's modes were left changed"
        assert not self.emulator.cursor.hidden, "the cursor was left hidden"
        assert pyte.modes.DECAWM in self.emulator.mode, "line wrapping was left off"
        for name, switch in _SWITCHES.items():
            assert self.raw.rfind(switch + b"h") <= self.raw.rfind(switch + b"l"), f"{name} was left on"

    def _read(self, seconds):
        size_before = len(self.raw)
        while select.select([self._descriptor], [], [], seconds)[0]:
            data = os.read(self._descriptor, 65536)
            self.raw += data
            self._stream.feed(data)
            seconds = 0
        return len(self.raw) > size_before
