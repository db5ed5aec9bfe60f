"""The watchdog: a program that runs one command, and ends all that is left of it when it exits or stdin closes.

Stdin is a pipe from the owner, so it closes however the owner dies. On Linux the watchdog is a subreaper: whatever
detaches beneath it becomes its child, and cannot get away.

One is started for every command, so it is loaded on its own, with no `site`, and imports as little as it can.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` adds enums, and a third to our start-up.
import marshal
import os
import select
import sys
import time

HEAD_BYTES = 16_000_000
TAIL_BYTES = 1_000_000
CUT_NOTE = f"Only its first {HEAD_BYTES // 10**6} MB and its last {TAIL_BYTES // 10**6} MB were kept.]\n".encode()

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_PR_SET_CHILD_SUBREAPER = 36
_REWRITE_SECONDS = 0.5
_CANNOT_EXECUTE = 126
_CLOCK_BOOTTIME = 7
"""Linux's number for it. Pythons that are built for old systems, as conda's are, lack the name."""


def now() -> float:
    """On the clock by which the system gives processes' start times."""
    return time.clock_gettime(_CLOCK_BOOTTIME) if sys.platform == "linux" else time.time()


class BoundedOutput:
    """Fills the file on stdout. Once the head is full, the rest of the file is rewritten to hold the latest output."""

    def __init__(self) -> None:
        self._size = 0
        self._tail = bytearray()
        self._written_at = 0.0
        self.is_behind = False

    def add(self, data: bytes) -> None:
        room = max(0, HEAD_BYTES + TAIL_BYTES - self._size)
        if room:
            self._write(data[:room], self._size)
        self._tail += data[max(0, HEAD_BYTES - self._size) :]
        del self._tail[:-TAIL_BYTES]
        self._size += len(data)
        self.is_behind = len(data) > room

    def catch_up(self, *, at_once: bool = False) -> None:
        if self.is_behind and (at_once or time.monotonic() > self._written_at + _REWRITE_SECONDS):
            gap = f"\n[… {self._size - HEAD_BYTES - TAIL_BYTES:,} bytes left out …]\n".encode()
            total = f"\n[The output came to {self._size:,} bytes. ".encode()
            self._write(gap + self._tail + total + CUT_NOTE, HEAD_BYTES)  # It is never shorter than the last time.
            self._written_at, self.is_behind = time.monotonic(), False

    def _write(self, data: bytes, offset: int) -> None:
        try:
            os.pwrite(_STDOUT, data, offset)
        except OSError:  # A full disk loses output. It must not lose the command its watchdog.
            return


class Watchdog:
    def __init__(self, record: str) -> None:
        self._record = record
        self._command: int | None = None
        self._exit_code: int | None = None
        self._is_dismissed = False
        self._output = BoundedOutput()
        self._output_pipe: int | None = None
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        self._adopts_orphans = False

    def start(self, command: list[bytes], environment: dict[bytes, bytes], *, bounds_output: bool) -> None:
        self._adopts_orphans = become_subreaper()
        self._output_pipe, output = os.pipe() if bounds_output else (None, None)
        self._command = os.fork()
        if self._command == 0:
            try:
                self._become(command, environment, output)
            except (OSError, ValueError) as error:
                os.write(_STDERR, b"Could not start %s: %s\n" % (command[0], os.fsencode(str(error))))
            finally:
                os._exit(_CANNOT_EXECUTE)
        if output is not None:
            os.close(output)

    def adopt(self, child: int) -> None:
        """For a child that this process forked before it became a watchdog. It may have ended by now."""
        self._adopts_orphans, self._command = become_subreaper(), child
        self._collect_children()

    def see_out(self) -> int:
        """Returns the command's exit code, as a shell would give it."""
        while self._exit_code is None and not self._is_dismissed:
            self._attend(_REWRITE_SECONDS if self._output.is_behind else None)
        if not self._adopts_orphans or self._collect_children():
            self._end_the_rest()
        else:
            self._discard_record()
        deadline = time.monotonic() + 1  # The pipe may have been handed to a process that is not ours.
        while self._output_pipe is not None and time.monotonic() < deadline:
            self._attend(0.1)
        self._output.catch_up(at_once=True)
        code: int = -signal.SIGKILL if self._exit_code is None else self._exit_code
        return code if code >= 0 else 128 - code

    def _become(self, command: list[bytes], environment: dict[bytes, bytes], output: int | None) -> None:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
        if output is not None:
            os.dup2(output, _STDOUT)
            os.dup2(output, _STDERR)
        enter_record(self._record)
        os.closerange(3, 10)  # What a shell opened for us. Our own descriptors close by themselves.
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execve(command[0], command, environment)

    def _attend(self, seconds: float | None) -> None:
        watched = (self._signals, self._output_pipe, None if self._is_dismissed else _STDIN)
        ready, _, _ = select.select([each for each in watched if each is not None], [], [], seconds)
        if _STDIN in ready:
            self._is_dismissed = True
        if self._signals in ready:
            self._is_dismissed |= set(os.read(self._signals, 4096)) != {signal.SIGCHLD}
            self._collect_children()
        if self._output_pipe is not None and self._output_pipe in ready:
            if data := os.read(self._output_pipe, 1 << 16):
                self._output.add(data)
            else:
                self._output_pipe = None
        self._output.catch_up()

    def _collect_children(self) -> bool:
        """Returns whether any still run."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._command:
                    self._exit_code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _discard_record(self) -> None:
        try:
            os.unlink(self._record)  # noqa: PTH108
        except OSError:  # The run's folder was deleted. The exit code is still the command's.
            return

    def _end_the_rest(self) -> None:
        sys.path.append(__file__.rsplit(os.sep, 3)[0])
        from orchestrate.processes.reaping import Mark, reap

        def pause(seconds: float) -> None:
            deadline = time.monotonic() + seconds
            while (left := deadline - time.monotonic()) > 0:
                self._attend(left)

        reap(Mark.recorded_at(self._record), session=self._command, ancestor=os.getpid(), pause=pause)


def enter_record(record: str) -> None:
    """A process records itself, so that there is no moment at which it runs unrecorded."""
    file = os.open(record, os.O_WRONLY | os.O_APPEND)
    os.write(file, f"{os.getpid()} {now()}\n".encode())
    os.close(file)


def become_subreaper() -> bool:
    if sys.platform != "linux":
        return False
    try:
        import ctypes
    except ImportError:  # Python can be built without it.
        return False
    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0)


def main(record: str, child: str | None = None) -> None:
    """The order comes on stdin, where `ps` does not show it and Python's start-up cannot alter its environment."""
    watchdog = Watchdog(record)
    if child:
        watchdog.adopt(int(child))
        os._exit(watchdog.see_out())
    try:
        command, environment, bounds_output = marshal.load(sys.stdin.buffer)
    except EOFError:  # With no order, it has only waited for its owner to go.
        pass
    else:
        watchdog.start(command, environment, bounds_output=bounds_output)
    os._exit(watchdog.see_out())
