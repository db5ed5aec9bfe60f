"""The question that a terminal gets on a machine with no sandbox."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen

import pytest

from tests.support.scripts import PATIENCE
from tests.support.user import Screen

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="macOS always has a sandbox")]

WITHOUT_BUBBLEWRAP = """
import runpy, shutil
which = shutil.which
shutil.which = lambda name, *rest, **how: None if name == "bwrap" else which(name, *rest, **how)
runpy.run_module("orchestrate", run_name="__main__")
"""


@contextmanager
def asked(user, *arguments):
    (Path.home() / ".claude/settings.json").unlink()
    ours, theirs = os.openpty()
    command = [sys.executable, "-c", WITHOUT_BUBBLEWRAP, *arguments, "--verify", f"touch {Path.home()}/ran"]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    with Popen(command, cwd=user.cwd, env=environment, preexec_fn=lambda: os.login_tty(theirs)) as process:
        os.close(theirs)
        os.set_blocking(ours, False)
        try:
            (screen := Screen(ours)).expect("install")
            screen.expect("Go on without one?")
            assert not (Path.home() / "ran").exists()
            yield process, screen
        finally:
            process.kill()
            os.close(ours)


def test_a_yes_starts_the_run_and_the_flag_yes_is_not_one(user):
    with asked(user, "run", "--plan", user.plan(["a"]), "--yes", "--allow", "Edit") as (process, screen):
        screen.type("y\n")
        screen.expect("orchestrate apply")
        assert process.wait(PATIENCE) == 0

    assert user("status", "--json").tasks["a"]["verified"]


def test_a_no_starts_nothing_and_names_the_flag(user):
    with asked(user, "run", "--plan", user.plan(["a"])) as (process, screen):
        screen.type("n\n")
        screen.expect("--sandbox off")
        assert process.wait(PATIENCE) == 2

    assert not (Path.home() / "ran").exists()
    assert user.server.requests == []


def test_in_the_chat_enter_alone_is_a_no(user):
    with asked(user, "chat", "Go") as (_, screen):
        screen.expect("▸")  # Until then it takes no key.
        screen.type("\r")
        screen.expect("--sandbox off")

    assert not (Path.home() / "ran").exists()
    assert user.server.requests == []
