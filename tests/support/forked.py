"""`orchestrate` as a process of its own, forked from a server that has done the imports. They take seconds."""

import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection

from orchestrate.__main__ import main
from tests.support.scripts import PATIENCE
from tests.support.sizes import SKIPS_FSYNC

forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(["tests.support.preloaded", __name__])


class Forked:
    """As much of `Popen` as the tests use. A stream is `PIPE`, `DEVNULL` or a descriptor. It leads a new session."""

    def __init__(self, arguments, *, cwd, env, stdin, stdout, stderr, die_at_write=None):
        streams = [_connect(how, is_input=number == 0) for number, how in enumerate((stdin, stdout, stderr))]
        (self.stdin, self.stdout, self.stderr), theirs = zip(*streams, strict=True)
        ready, tell_ready = forks.Pipe(duplex=False)
        work = (list(map(str, arguments)), cwd, dict(env), theirs, tell_ready, die_at_write)
        self._process = forks.Process(target=_be_the_command, args=work)
        self._process.start()
        for end in (*theirs, tell_ready):
            end.close()
        with ready:
            ready.poll(PATIENCE)
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def wait(self, timeout=PATIENCE):
        """Returns None if it is still running."""
        self._process.join(timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, text=None, timeout=PATIENCE):
        with ThreadPoolExecutor() as threads:
            outputs = [stream and threads.submit(stream.read) for stream in (self.stdout, self.stderr)]
            if self.stdin and not self.stdin.closed:
                with suppress(BrokenPipeError), self.stdin:
                    self.stdin.write(text or "")
            has_ended = self.wait(timeout) is not None
            self.kill()
        assert has_ended, "the command never ended"
        return [each and each.result() for each in outputs]

    def close(self):
        self.kill()
        self.wait()
        for stream in filter(None, (self.stdin, self.stdout, self.stderr)):
            with suppress(BrokenPipeError):
                stream.close()


def _connect(how, *, is_input):
    """Our end, if there is one, and the command's. A `Connection` is how a descriptor travels to the fork."""
    if how != subprocess.PIPE:
        return None, Connection(os.open(os.devnull, os.O_RDWR) if how == subprocess.DEVNULL else os.dup(how))
    reading, writing = os.pipe()
    ours, theirs = (writing, reading) if is_input else (reading, writing)
    return os.fdopen(ours, "w" if is_input else "r", encoding="utf-8"), Connection(theirs)


def _be_the_command(arguments, cwd, environment, streams, tell_ready, die_at_write):
    if os.isatty(streams[0].fileno()):
        os.login_tty(os.dup(streams[0].fileno()))
    else:
        os.setsid()
    for number, (name, stream) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        os.dup2(stream.fileno(), number)
        stream.close()
        setattr(sys, name, os.fdopen(number, "w" if number else "r", encoding="utf-8", closefd=False))
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    if SKIPS_FSYNC:
        os.fsync = lambda _: None
    if die_at_write:
        _die_at(die_at_write)
    sys.argv = ["orchestrate", *arguments]
    with tell_ready:
        tell_ready.send(True)
    main()


def _die_at(write):
    """Replacing a file takes two `fsync`s, so this falls both just before it and just after it."""
    numbers, fsync = itertools.count(1), os.fsync

    def counted(descriptor):
        if next(numbers) == write:
            os.kill(os.getpid(), signal.SIGKILL)
        fsync(descriptor)

    os.fsync = counted
