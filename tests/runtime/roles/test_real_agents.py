"""Real Claude Code, OpenCode and Codex in every seat. Their model is scripted, and the network has only loopback."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.real_agents import AGENTS, PROGRAMS, served, settings_that_run
from tests.support.repos import git, write_files
from tests.support.sandbox import needs_sandbox
from tests.support.scripts import call
from tests.support.user import is_running

pytestmark = [pytest.mark.slow, needs_sandbox()]
SECONDS = 400


def script_for(agent, repairing, resumed):  # noqa: C901 (one case per seat)
    def shell(command, **arguments):
        return call(agent.shell_tool, **{agent.command_key: command}, **arguments)

    def write(path):
        tool, key = agent.write_tool or (None, None)
        return call(tool, **{key: path, "content": "x"}) if tool else shell(f"touch {path}")

    def script(asked):
        """Each step leaves a mark in the conversation, so the next comes only if that is still the same one."""
        text = asked.raw.decode()
        if not asked.tool_names:
            return "A title"
        if "You review work" in text:
            if "touch judged" in text:
                assert "Read-only file system" in text
                assert "RIGHT" in text
            steps = {
                "touch judged": shell("touch judged 2>&1; tr a-z A-Z < a.txt"),
                "is recorded": call(f"{agent.team_prefix}Verdict", approve=True),
            }
        elif "You lead a team" in text:
            steps = {"Do task a": call(f"{agent.team_prefix}TaskCreate", id="a", subject="Do task a")}
        elif "It is broken" not in text:
            steps = {
                "touch forbidden": shell("touch forbidden", **agent.asks_first),
                "echo wrong": shell("echo wrong > a.txt", **agent.asks_first),
            }
        elif not resumed.is_set():
            if "b.txt" in text:
                repairing.set()
                assert resumed.wait(SECONDS)
            steps = {"b.txt": write("b.txt")}
        else:
            assert "echo wrong" in text
            assert "conversation was lost" not in text
            steps = {"echo right": shell("echo right > a.txt")}
        return next((step for mark, step in steps.items() if mark not in text), "Done.")

    return script


@pytest.mark.parametrize("name", AGENTS)
def test_a_goal_is_planned_repaired_killed_resumed_and_reviewed(name, user, monkeypatch, request):
    agent = AGENTS[name]
    if not ((PROGRAMS / agent.program).exists() or os.environ.get("CI")):
        pytest.skip("`make test-slow` installs it, with npm")
    if not os.environ.get("PYTEST_IS_OFFLINE"):
        offline = [
            "bwrap",
            "--dev-bind",
            "/",
            "/",
            "--unshare-net",
            "--die-with-parent",
            sys.executable,
            "-m",
            "pytest",
        ]
        environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_XDIST")}
        command = [*offline, "-q", "--tb=short", "--basetemp", Path.home() / "offline", request.node.nodeid]
        subprocess.run(command, cwd=request.config.rootpath, env=environment | {"PYTEST_IS_OFFLINE": "1"}, check=True)
        return

    assert (PROGRAMS / agent.program).exists()
    started = Path.home() / "started"
    write_files(user.repo, settings_that_run("touch", str(started)))
    git(user.repo, "add", ".")
    git(user.repo, "commit", "-m", "Add settings for agents")
    repairing, resumed = threading.Event(), threading.Event()
    with served(script_for(agent, repairing, resumed)) as variables:
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        monkeypatch.delenv("ANTHROPIC_BASE_URL")
        for key, value in {**variables, "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}.items():
            monkeypatch.setenv(key, value)
        check = "if grep -sq wrong a.txt; then echo It is 'broken'; exit 1; fi"
        process = user.spawn(
            "run", "Make a.txt", "--agent", name, "--verify", check, "--review", "goal", "--deny", "Bash(touch forb*)"
        )
        for _ in range(SECONDS):
            if repairing.wait(1) or not is_running(process.pid):
                break
        if is_running(process.pid):
            os.kill(process.pid, signal.SIGKILL)
        assert repairing.is_set(), process.communicate()[1] + user("logs").out
        process.wait()
        resumed.set()
        ran = user("resume", "--json")

    logs = user("logs").out
    assert ran.code == 0, ran.err + logs
    assert not started.exists()
    assert ".codex/config.toml" in user.landed(ran)
    assert user.show(ran.json["branch"], "a.txt").strip() == "right"
    assert "b.txt" in user.landed(ran)
    assert ran.json["verdict"]["met"] is True, logs
    assert "forbidden" not in user.landed(ran)
    assert all(words in logs for words in ("echo right", "Permission denied", "RIGHT")), logs
    assert (ran.json["total_cost_usd"] is not None) == (name == "opencode")
