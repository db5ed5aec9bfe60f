"""For tests that kill processes, or look for ones that were left behind."""

import os
import subprocess
import tempfile

import pytest

HOST_PID = "$(ps -o ppid= -p $PPID)"
"""In an agent's command: the process that runs the agent. `$PPID` is the command's watchdog."""


@pytest.fixture
def private_tmux_server(monkeypatch, user):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        monkeypatch.setenv("TMUX_TMPDIR", folder)
        yield
        if os.listdir(folder):  # noqa: PTH208
            tmux("kill-server")


def tmux(*arguments):
    return subprocess.run(["tmux", *arguments], capture_output=True, text=True).stdout


def parent_of(pid):
    return int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(pid)]))
