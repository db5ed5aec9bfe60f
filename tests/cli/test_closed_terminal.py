"""Closing the terminal while a question is open stops the run, and answers nothing."""

import os
import select
import signal
import subprocess
import sys

import pytest

from tests.support.repos import write_files
from tests.support.scripts import PATIENCE, bash, create, steps, team
from tests.support.sizes import only_in_full

TOUCH = steps(bash("touch made"))
QUESTIONS = {
    "plan": (["run", "The goal"], team(lead=[create("a"), "Planned."]), "Start?"),
    "permission": (["exec", "Go"], TOUCH, "Allow?"),
    "in the view": (["run", "The goal", "-y"], team(lead=[create("a"), "Planned."], a=TOUCH), "Allow?"),
    "in a chat": (["chat", "Go"], TOUCH, "Allow this?"),
}


def close_at(question, user, *arguments, script=None, under_nohup=False):
    """Returns the exit code."""
    ours, theirs = os.openpty()
    environment, user.server.script = {**os.environ, "TERM": "xterm"}, script or user.server.script
    if under_nohup:
        command = ["sh", "-c", 'trap "" HUP; exec "$@"', "sh", sys.executable, "-m", "orchestrate", *arguments]
        process = subprocess.Popen(command, cwd=user.cwd, env=environment, preexec_fn=lambda: os.login_tty(theirs))
    else:
        process = user.spawn(*arguments, env=environment, **dict.fromkeys(("stdin", "stdout", "stderr"), theirs))
    os.close(theirs)
    shown = b""
    while question.encode() not in shown:
        assert select.select([ours], [], [], PATIENCE)[0], shown
        shown += os.read(ours, 65536)
    os.close(ours)
    return process.wait(PATIENCE)


@pytest.mark.parametrize(
    "kind", ["plan", "permission", *(pytest.param(each, marks=only_in_full) for each in ("in the view", "in a chat"))]
)
def test_the_run_is_stopped_and_the_question_is_still_open(user, kind):
    arguments, script, question = QUESTIONS[kind]

    code = close_at(question, user, *arguments, script=script)

    status = user("status", "--json").json
    assert (status["state"], "Errno" in status["reason"]) == ("stopped", False), status["reason"]
    assert code in (3, 128 + signal.SIGHUP)
    assert not any("said no" in request.text for request in user.server.requests)
    if kind == "plan":
        assert user.landed(user("resume", "--yes", "--json", code=0)) == {"README.md", "a.txt"}


@only_in_full
@pytest.mark.parametrize("kind", ["plan", "permission", "in the view"])
def test_so_it_is_when_no_signal_says_so(user, kind):
    arguments, script, question = QUESTIONS[kind]

    assert close_at(question, user, *arguments, script=script, under_nohup=True) == 3

    assert "terminal was closed" in user("status", "--json").json["reason"]
    assert not any("said no" in request.text for request in user.server.requests)


def test_before_there_is_a_run_none_starts(user):
    write_files(user.repo, {".orchestrate/settings.json": '{"verify": "true"}'})

    assert close_at("Trust them?", user, "exec", "Go") in (3, -signal.SIGHUP)

    assert not user.server.requests
