"""Letting a run go on without whoever started it.

A shell waits for the process that it started, and a process with threads cannot fork. So a command that may detach
forks first. The child drives the run, and the parent only stands in for it, until the child lets it go.
"""

import os
import signal
import sys
import threading
from pathlib import Path
from typing import NoReturn

_LET_GO = signal.SIGUSR1
_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP}
_PASSED_ON = {*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGCONT, signal.SIGWINCH}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD, _LET_GO}


class Starter:
    """The process that the user started, as the driver sees it."""

    def __init__(self, pid: int, pipe: int) -> None:
        self._pid, self._is_let_go = pid, False
        threading.Thread(target=self._share_its_fate, args=(pipe,), daemon=True).start()

    def let_go(self) -> None:
        """It exits with 0, and this process goes on with no terminal."""
        self._is_let_go = True
        hang_up()
        os.setsid()
        os.kill(self._pid, _LET_GO)

    def _share_its_fate(self, pipe: int) -> None:
        os.read(pipe, 1)  # Nothing is written, so this returns when it has gone.
        if not self._is_let_go:
            os.kill(os.getpid(), signal.SIGKILL)


def fork_driver() -> Starter:
    """Returns only in the child. Call it before any thread is started."""
    pid, (reading, writing) = os.getpid(), os.pipe()
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    if driver := os.fork():
        _stand_in_for(driver)
    os.close(writing)
    starter = Starter(pid, reading)  # Its thread keeps the signals blocked.
    signal.pthread_sigmask(signal.SIG_SETMASK, usual)
    return starter


def hang_up() -> None:
    """Whoever reads this process's output finds its end."""
    with Path(os.devnull).open("r+b") as nowhere:
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            os.dup2(nowhere.fileno(), stream.fileno())


def _stand_in_for(driver: int) -> NoReturn:
    for each in (signal.SIGCHLD, signal.SIGCONT, signal.SIGWINCH):  # macOS would discard them.
        signal.signal(each, lambda *_: None)
    while (number := _next_signal()) != _LET_GO:
        if number in _PASSED_ON:
            os.kill(driver, number)
        changed, status = os.waitpid(driver, os.WNOHANG | os.WUNTRACED)
        if changed and os.WIFSTOPPED(status):  # Only now has it given the terminal back.
            signal.raise_signal(signal.SIGSTOP)
        elif changed:
            code = 0 if _LET_GO in signal.sigpending() else os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)
    os._exit(0)


def _next_signal() -> int:
    """Not those from the keyboard, which the driver gets as well. macOS does not say where a signal is from."""
    if sys.platform == "darwin":
        return signal.sigwait(_AWAITED)
    while (sent := signal.sigwaitinfo(_AWAITED)).si_signo in _FROM_KEYBOARD and not sent.si_pid:
        pass
    return sent.si_signo
