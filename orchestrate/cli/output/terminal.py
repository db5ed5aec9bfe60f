"""Writing to the user's terminal. Results go to stdout and progress to stderr; no text is ever read as markup."""

import errno
import os
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import IO, Any

import msgspec
from rich.console import Console, RenderableType
from rich.text import Text

from orchestrate.text import one_line, printable

STYLES = {
    **dict.fromkeys(("completed", "landed", "ok", "connected"), "green"),
    **dict.fromkeys(("running", "in_progress", "working"), "cyan"),
    **dict.fromkeys(("landing", "waiting", "stopped", "warning", "untrusted"), "yellow"),
    **dict.fromkeys(("failed", "dead", "error"), "red"),
    **dict.fromkeys(("pending", "cancelled", "idle"), "dim"),
}


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    STREAM_JSON = "stream-json"


class _Console(Console):
    def print(self, *objects: Any, **settings: Any) -> None:
        with reader_may_leave(self.file):
            super().print(*objects, **settings)

    def on_broken_pipe(self) -> None:
        _give_up_on(self.file)


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    # Off a terminal there is no width to fit, and cutting a line would lose part of it.
    return _Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 10_000
    )


def show(*parts: RenderableType, stderr: bool = False) -> None:
    target = console(stderr=stderr)
    for part in parts:
        target.print(plain(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str | Text))


def show_json(value: object) -> None:
    """One line, so that it also serves as a line of `stream-json`."""
    show_bytes(msgspec.json.encode(value) + b"\n")


def show_bytes(data: bytes) -> None:
    with reader_may_leave(sys.stdout):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


@contextmanager
def reader_may_leave(stream: IO[str]) -> Iterator[None]:
    """A reader that has left, such as `head` or a closed terminal, neither ends a run nor changes its exit code."""
    try:
        yield
    except OSError as error:
        has_hung_up = error.errno == errno.EIO and stat.S_ISCHR(os.fstat(stream.fileno()).st_mode)
        if not (has_hung_up or isinstance(error, BrokenPipeError)):
            raise
        _give_up_on(stream)


def _give_up_on(stream: IO[str]) -> None:
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def cell(text: str | None, style: str = "") -> Text:
    return Text(printable(one_line(text or "", 300)), style, no_wrap=True, overflow="ellipsis")


def state_label(state: str) -> Text:
    return Text(state.replace("_", " "), STYLES[state])


def task_label(status: str, *, has_branch: bool) -> Text:
    """In a run with a branch, a completed task has landed."""
    return state_label("landed" if has_branch and status == "completed" else status)


def money(dollars: float | None) -> str:
    if dollars is None:
        return "cost unknown"
    return f"${dollars:,.2f}" if dollars >= 0.1 or not dollars else f"${dollars:.4f}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def someone_is_there() -> bool:
    try:
        # A job in the background would be frozen by reading the terminal.
        return sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (OSError, AttributeError, ValueError):
        return False


def stop_signals() -> list[signal.Signals]:
    """`nohup` ignores SIGHUP so that a run survives its terminal. That is respected."""
    heeded = (each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN)
    return [signal.SIGINT, *heeded]


def progress_line(label: str, style: str, text: str) -> Text:
    return Text.assemble(plain(f"{label:>9} ", style), plain(text))
