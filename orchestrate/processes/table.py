"""The system's table of processes: from /proc on Linux, and from `ps` elsewhere."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: float
    """By `watchdog.now`, rounded down. Pids are used again; a pid and a start time are one process."""


def running() -> list[Process]:
    """Zombies are left out: they can do nothing more, and their parent may never collect them."""
    if sys.platform != "linux":
        return list(_from_ps("-A"))
    return [process for name in os.listdir("/proc") if name.isdigit() and (process := find(int(name)))]  # noqa: PTH208


def find(pid: int) -> Process | None:
    if sys.platform != "linux":
        return next(_from_ps("-p", str(pid)), None)
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()  # The name before it can hold anything.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):  # Other threads can outlive the first.
        return None
    return Process(pid, int(fields[1]), int(fields[3]), int(fields[19]) / os.sysconf("SC_CLK_TCK"))


def environment_of(pid: int) -> bytes:
    """As the process was given it, in no fixed format. Empty if it is gone or another user's."""
    return _read(f"/proc/{pid}/environ") if sys.platform == "linux" else _ps("-Eww", "-o", "command=", "-p", str(pid))


def identity() -> str:
    """Pids and start times mean nothing where this differs: after a reboot, or in another container."""
    with suppress(OSError):
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text()} {Path('/proc/self/ns/pid').readlink()}"
    return ""


def _read(path: str) -> bytes:
    try:
        with FileIO(path) as file:  # Once for every process of the machine, so without a `Path` or a buffer.
            return file.read()
    except OSError:
        return b""


def _from_ps(*selection: str) -> Iterator[Process]:
    for line in _ps(*selection, "-o", "pid=,ppid=,stat=,lstart=").decode().splitlines():
        pid, parent, state, date = line.strip().split(maxsplit=3)
        with suppress(OSError):
            if not state.startswith("Z"):
                yield Process(int(pid), int(parent), os.getsid(int(pid)), time.mktime(time.strptime(date)))


def _ps(*arguments: str) -> bytes:
    import subprocess  # Late, since a watchdog on Linux has no use for it.

    return subprocess.run(["/bin/ps", *arguments], env={"LC_ALL": "C"}, capture_output=True, check=False).stdout
