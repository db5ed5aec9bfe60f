"""Finding the processes that belong to a run, a host or a command, and ending them. Watchdogs import this too."""

import math
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, Self

from orchestrate.processes import table
from orchestrate.processes.table import Process
from orchestrate.processes.watchdog import now

GIT_SECONDS = 30.0
"""For one of our own git calls to finish by itself."""
GRACE_SECONDS = 2.0
"""Between SIGTERM and SIGKILL."""
_MOST_KILLS = 100  # Rounds of them, which take ten seconds or more.
_PAUSE_SECONDS = 0.01
_START_TIME_STEP = 0.02 if sys.platform == "linux" else 1.0

Role = Literal["command", "git", "watchdog"]
_VARIABLE = "ORCHESTRATE_MARK_"
_SPECIAL_ROLE = re.compile(rf"{_VARIABLE}\w+=(git|watchdog)\b".encode())


class Mark(NamedTuple):
    """What a family of processes is known by: a variable in their environment, and a record in a folder.

    Marks nest by name: `a_b` is inside `a`. A record holds when it was made and then, if a command was started, that
    command's pid and a time at which it was alive. It needs no fsync, since what loses it ends the processes too.
    """

    folder: Path
    name: str

    @classmethod
    def recorded_at(cls, record: str) -> Self:
        return cls(Path(record).parent, Path(record).name)

    @property
    def record(self) -> Path:
        return self.folder / self.name

    def new_inner(self) -> "Mark":
        inner = Mark(self.folder, f"{self.name}_{os.urandom(4).hex()}")
        self.folder.mkdir(parents=True, exist_ok=True)
        inner.record.write_text(f"{now()}\n")
        return inner

    def variable(self, role: Role) -> dict[str, str]:
        """The name is in the variable's name, so that a run inside another's command carries both marks."""
        return {_VARIABLE + self.name: role}

    def records(self) -> list[Path]:
        """Its own and those inside it."""
        return list(self.folder.glob(f"{self.name}*"))


def reap(
    mark: Mark, *, session: int | None = None, ancestor: int | None = None, pause: Callable[[float], None] = time.sleep
) -> list[int]:
    """End every process of `mark`, in `session` or beneath `ancestor`, and wait until they are gone.

    Returns the pids of any that could not be ended. Unless there are some, the records are removed.
    """
    family = _Family(mark, session, ancestor)
    began, commands, gits = time.monotonic(), _Ending(), _Ending()
    was_empty = False
    # One look can miss a process that is in the middle of a fork or an exec, so it takes two that find nothing.
    while (members := family.look()) or not was_empty:
        was_empty, waited = not members, time.monotonic() - began
        of_git = [each for each in members if family.role(each) == "git"]
        # A watchdog holds its command's processes together, so it is the last of them to be killed.
        parents = {each.parent for each in members}
        watchdogs = [each for each in members if family.role(each) == "watchdog" and each.pid in parents]
        commands.press([each for each in members if family.role(each) != "git"], spared=watchdogs)
        # Without a call that leads its session, these are only daemons that git left behind.
        if waited > GIT_SECONDS or not any(each.pid == each.session for each in of_git):
            gits.press(of_git)
        if members and (gits if of_git else commands).is_hopeless:
            return [each.pid for each in members]
        pause(min(_PAUSE_SECONDS + waited / 10, 0.1))
    for record in mark.records():
        with suppress(OSError):
            record.unlink()
    return []


class _Ending:
    """SIGTERM, and SIGKILL after a grace. What is started in between may be the clearing up, so it is let run."""

    def __init__(self) -> None:
        self._asked_at = math.inf
        self._kills = 0

    @property
    def is_hopeless(self) -> bool:
        """As with a process that `sudo` started, or one that waits on a dead disk."""
        return self._kills > _MOST_KILLS

    def press(self, processes: Sequence[Process], spared: Sequence[Process] = ()) -> None:
        if processes and self._asked_at == math.inf:
            self._asked_at = time.monotonic()
            for process in processes:
                _send(process, signal.SIGTERM, signal.SIGCONT)
        elif processes and time.monotonic() > self._asked_at + GRACE_SECONDS:
            self._kills += 1
            for process in processes:
                if process not in spared:
                    _send(process, signal.SIGKILL)


class _Family:
    """Takes in only what is certainly ours, and remembers it: the evidence may die before the process does."""

    def __init__(self, mark: Mark, session: int | None, ancestor: int | None) -> None:
        self._variable = (_VARIABLE + mark.name).encode()
        self._ancestor = ancestor
        self._sessions = {session} if session else set()
        self._roles: dict[tuple[int, float], str] = {}
        self._since = now()
        self._commands: dict[int, tuple[float, float]] = {}
        for record in mark.records():
            with suppress(OSError, ValueError):
                made, *command = record.read_text().split()
                self._since = min(self._since, float(made))
                pid, alive = command
                self._commands[int(pid)] = (float(made) - _START_TIME_STEP, float(alive))

    def role(self, process: Process) -> str:
        return self._roles[_key(process)]

    def look(self) -> list[Process]:
        others = [each for each in table.running() if each.pid != os.getpid()]
        self._sessions &= {each.session for each in others}  # An empty session's id is free to be used again.
        members = [each for each in others if _key(each) in self._roles or self._is_recorded_or_marked(each)]
        # A session cannot be joined from outside, so one that holds a process of ours is still our command's.
        self._sessions |= {each.session for each in members if each.session in self._commands}
        found = {each.pid: each for each in (*members, *(each for each in others if each.session in self._sessions))}
        while children := [
            each for each in others if each.pid not in found and (each.parent in found or each.parent == self._ancestor)
        ]:
            found |= {each.pid: each for each in children}
        self._remember(found.values())
        return list(found.values())

    def _is_recorded_or_marked(self, process: Process) -> bool:
        if (times := self._commands.get(process.pid)) and times[0] <= process.started <= times[1]:
            return True
        return process.started >= self._since - _START_TIME_STEP and self._variable in table.environment_of(process.pid)

    def _remember(self, members: Iterable[Process]) -> None:
        for process in members:
            if _key(process) not in self._roles:
                special = _SPECIAL_ROLE.search(table.environment_of(process.pid))
                self._roles[_key(process)] = special[1].decode() if special else "command"


def _key(process: Process) -> tuple[int, float]:
    return process.pid, process.started


def _send(process: Process, *numbers: signal.Signals) -> None:
    if (present := table.find(process.pid)) and present.started == process.started:
        with suppress(ProcessLookupError, PermissionError):
            for number in numbers:
                os.kill(process.pid, number)
