"""Runs `orchestrate` as a user would, in a real repository and against the scripted server."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
import trio

from orchestrate.cli.app import main
from orchestrate.runs.home import Home
from tests.support.forked import Forked
from tests.support.repos import files_on, git
from tests.support.scripts import PATIENCE, agent_of, task_of


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def tasks(self):
        return {task["id"]: task for task in self.json["tasks"]}


class User:
    def __init__(self, repo, server, monkeypatch, capfd):
        self.repo = self.cwd = repo
        self.server = server
        self.home = Path.home() / ".orchestrate"
        self._monkeypatch, self._capfd = monkeypatch, capfd
        self._processes = []

    def __call__(self, *arguments, script=None, code=None):
        """Run a command in this process, which has already paid for importing the SDK."""
        if script:
            self.server.script = script
        self._monkeypatch.chdir(self.cwd)
        self._monkeypatch.setattr(sys, "argv", ["orchestrate", *map(str, arguments)])
        self._capfd.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        ran = Ran(exit_.value.code or 0, *self._capfd.readouterr())
        assert code is None or ran.code == code, f"exit {ran.code}\n{ran.err}\n{ran.out}"
        return ran

    def plan(self, tasks):
        """Write a plan file outside the repository. A task may be given as just its id."""
        path = Path.home() / "plan.json"
        given = [{"id": task} if isinstance(task, str) else task for task in tasks]
        path.write_text(json.dumps([{"subject": f"Do {task.get('id')}", **task} for task in given]))
        return path

    def run(self, tasks, *flags, script=None, code=0):
        return self("run", "--plan", self.plan(tasks), "--json", *flags, script=script, code=code)

    def execute(self, script, *flags, code=0, mode="bypassPermissions"):
        return self("exec", "Go", "--json", "--permission-mode", mode, *flags, script=script, code=code)

    def agents(self):
        return {agent["name"]: agent for agent in self("status", "--json").json["agents"]}

    def landed(self, ran):
        return files_on(self.repo, ran.json["branch"])

    def show(self, revision, path):
        return git(self.repo, "show", f"{revision}:{path}")

    def folder(self, ran):
        return self.home / "runs" / ran.json["run_id"]

    def requests(self, *, task=None, agent=None):
        return [r for r in self.server.requests if task in (None, task_of(r)) and agent in (None, agent_of(r))]

    def spawn(self, *arguments, script=None, **popen):
        """Start a command as a process of its own, to signal it or to act beside it."""
        if script:
            self.server.script = script
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._processes.append(Forked(arguments, cwd=self.cwd, **{"env": os.environ, **streams, **popen}))
        return self._processes[-1]

    @contextmanager
    def stopping(self, signal):
        """Ask the latest run to stop, from another thread, as soon as `signal` is set."""

        async def request_stop():
            await (await Home(self.home).find(None, self.cwd)).request_stop("user", "Enough.")

        thread = threading.Thread(target=lambda: signal.wait(PATIENCE) and trio.run(request_stop))
        thread.start()
        yield
        thread.join()

    def end_processes(self):
        for process in self._processes:
            process.close()


def finish(process, stdin=None):
    out, err = process.communicate(stdin, timeout=PATIENCE)
    assert "Traceback" not in err, err
    return Ran(process.returncode, out, err)


def eventually(look):
    deadline, pause = time.monotonic() + PATIENCE, 0.02
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause := min(pause * 1.5, 0.3))  # Looking can cost as much as what is waited for.
    return found


def is_running(pid):
    if sys.platform == "linux":  # There `ps` reads every process's files.
        with suppress(FileNotFoundError, ProcessLookupError):
            return Path(f"/proc/{int(pid)}/stat").read_bytes().rpartition(b")")[2].split()[0] not in (b"Z", b"X")
        return False
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


@contextmanager
def terminal(user, *arguments, script=None):
    """Run a command on a real pseudo-terminal. Yields the process and its screen."""
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    process = user.spawn(*arguments, script=script, env=environment, **streams)
    os.close(theirs)
    os.set_blocking(ours, False)
    try:
        yield process, Screen(ours)
    finally:
        os.close(ours)


class Screen:
    def __init__(self, descriptor):
        self._descriptor = descriptor
        self.raw = b""
        self._matched = 0

    def expect(self, text):
        def look():
            with suppress(OSError):  # Nothing yet, or nothing more.
                self.raw += os.read(self._descriptor, 65536)
            return self.raw.find(text.encode(), self._matched) + 1

        self._matched = eventually(look)

    def type(self, text):
        os.write(self._descriptor, text.encode())
