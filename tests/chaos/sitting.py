"""One sitting of a run, as a process that can be killed at any moment or at a chosen write. Linux only."""

import itertools
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from orchestrate.__main__ import main
from tests.support.scripts import PATIENCE

# Forked from a server that has imported everything, so that a sitting starts in milliseconds and not in seconds.
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["orchestrate.cli.app", "orchestrate.models.anthropic_api", "git", __name__])


def start(arguments, directory, environment, output, die_at_write=None):
    ready, tell_ready = _forks.Pipe(duplex=False)
    process = _forks.Process(target=_sit, args=(arguments, directory, environment, output, die_at_write, tell_ready))
    with ready, tell_ready:
        process.start()
        ready.poll(PATIENCE)
    return process


def _sit(arguments, directory, environment, output, die_at_write, tell_ready):
    os.setsid()
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(output.with_suffix(suffix), os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    if die_at_write:
        _die_at(die_at_write)
    sys.argv = ["orchestrate", *map(str, arguments)]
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


def family(pid):
    """A process and all its descendants."""
    parents = {each: int(fields[1]) for each, fields in _processes()}
    found = [pid]
    for member in found:
        found += [each for each, parent in parents.items() if parent == member]
    return found


def working_in(folder):
    """Every live process that names the folder in its arguments or environment, or runs in it."""
    found = {}
    for pid, _ in _processes():
        with suppress(OSError):
            proc = Path(f"/proc/{pid}")
            command = (proc / "cmdline").read_bytes()
            if os.fsencode(folder) in command + (proc / "environ").read_bytes() + bytes((proc / "cwd").readlink()):
                found[pid] = command.replace(b"\0", b" ").decode(errors="replace")
    return found


def kill(pids):
    for number in (signal.SIGSTOP, signal.SIGKILL):  # As in a power cut, none sees another go.
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)


def _processes():
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            if fields[0] != "Z":
                yield int(stat.parent.name), fields
