"""Leaving a run alone: detaching, notifications, a piped plan, and what it may cost."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrate.testing import Failure
from tests.support.repos import write_files
from tests.support.screen import ENTER, on_screen, shell_on_screen
from tests.support.scripts import Signal, bash, create, steps, team, write
from tests.support.user import eventually, finish
from tests.support.webhook import TOKEN, webhook

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:apprise")


@pytest.fixture
def hook():
    with webhook() as server:
        yield server


def status(user):
    return user("status", "--json").json


def ended(user):
    return eventually(lambda: (run := status(user))["state"] != "running" and run)


@pytest.mark.slow
def test_a_detached_runs_question_waits_and_the_user_is_told(user, hook, monkeypatch):
    monkeypatch.setenv("ORCHESTRATE_NOTIFY", hook.url)
    script = team(a=[bash("env > a.txt")])

    ran = finish(
        user.spawn("run", "--plan", "-", "--detach", script=script, stdin=subprocess.PIPE), "- {id: a, subject: Do a}"
    )

    assert (ran.code, ran.out) == (0, f"{status(user)['run_id']}\n")
    eventually(lambda: hook.told)
    user("approve", code=0)
    run = ended(user)
    assert "PATH=" in user.show(run["branch"], "a.txt")
    assert TOKEN not in user.show(run["branch"], "a.txt") + ran.err
    eventually(lambda: len(hook.told) == 2)
    assert [each["title"].partition(" in project ")[2] for each in hook.told] == ["has a question", "completed"]
    assert "1 of 1 task landed" in hook.told[1]["message"]
    assert subprocess.run(["grep", "-r", "-D", "skip", TOKEN, user.home]).returncode == 1


@pytest.mark.slow
def test_unanswered_questions_become_a_no_and_the_work_goes_on(user, hook):
    write_files(user.home, {"settings.json": json.dumps({"notify": hook.url, "questionWait": 1})})
    write_files(user.repo, {".orchestrate/settings.json": json.dumps({"notify": f"{hook.url}-theirs"})})
    script = team(a=[bash("touch x"), bash("touch y"), write("a.txt")])

    ran = finish(user.spawn("run", "--plan", user.plan(["a"]), "--detach", "--json", "--trust", script=script))

    assert (ran.code, ran.json["state"], ended(user)["state"]) == (0, "running", "completed")
    assert "only your own settings can set notify" in ran.err
    assert user.landed(ran) == {"README.md", "a.txt"}
    assert "did not answer" in user.requests(task="a")[2].latest
    eventually(lambda: hook.told[-1]["title"].endswith("completed"))
    assert len(hook.told) == 2


@pytest.mark.slow
def test_a_failing_start_is_reported_before_detaching_and_a_stopped_run_resumes_detached(user, hook):
    plan, go = user.plan(["a"]), Signal()
    refused = finish(user.spawn("run", "--plan", plan, "--detach", "--sandbox", "off", "--verify", "false"))
    assert (refused.code, refused.out) == (2, "")
    assert "--verify fails" in refused.err

    script = team(a=[go.then(write("a.txt"))])
    stopped = user.run(
        ["a"], "--timeout", "1", "--notify", hook.url, "--notify", f"{hook.url}-gone", script=script, code=3
    )
    assert "could not be sent" in stopped.err
    assert TOKEN not in stopped.err
    assert "--timeout" in hook.told[0]["message"]

    command = [sys.executable, "-m", "orchestrate", "resume", "--detach", "--timeout", "600", f"--notify={hook.url}"]
    assert subprocess.check_output(command, cwd=user.repo, text=True).strip() == stopped.json["run_id"]
    commands = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True)
    assert "--notify=(hidden)" in commands
    assert hook.url not in commands
    go.set()
    eventually(lambda: hook.told[-1]["title"].endswith("completed"))


@pytest.mark.slow
def test_a_key_detaches_with_no_model_call_repeated_and_the_terminal_may_close(user):
    asked, go = Signal(), Signal()
    script = team(a=[asked.fire(go.then(write("a.txt")))])

    with on_screen(user, "run", "--plan", user.plan(["a"]), script=script) as screen:
        screen.until(lambda: asked.is_set() and screen.emulator.title.startswith("0/1 landed"))
        screen.expect("D detach")
        screen.type("D")
        assert screen.wait() == 0
        assert "goes on without this terminal" in screen.text
    go.set()

    assert ended(user)["state"] == "completed"
    assert [request.turn for request in user.requests(task="a")] == [0, 1]


@pytest.mark.slow
def test_killing_the_command_kills_a_run_that_is_not_detached(user):
    asked, go = Signal(), Signal()
    with on_screen(user, "run", "--plan", user.plan(["a"]), script=team(a=[asked.fire(go.then("Done."))])) as screen:
        screen.until(asked.is_set)
        os.kill(screen.process.pid, signal.SIGKILL)
        assert ended(user)["reason"] == "Its process was killed."
    go.set()


@pytest.mark.slow
def test_after_a_piped_plan_the_question_is_asked_at_the_terminal_before_detaching(user):
    user.server.script = team(lead=[create("b"), "Planned."])
    command = f"cd {user.repo}; echo '- [ ] Do a' | {sys.executable} -m orchestrate run Goal --plan - --detach"

    with shell_on_screen(f"{command}; echo exit $?") as screen:
        screen.expect("Do a", "Do b", "no estimate", "about $50", "Start? [y]es")
        assert b"\a" in screen.raw
        screen.type("y", ENTER)
        screen.expect("goes on without this terminal", "exit 0")

    assert [task["status"] for task in ended(user)["tasks"]] == ["completed"] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        '\ufeff[{"subject": "One"}]',
        "tasks:\r\n  - One\r\n",
        '[[tasks]]\nsubject = "One"\n',
        '{"id": "bd-1", "title": "One", "issue_type": "task"}\n',
        '{"web": {"tasks": [{"id": 1, "title": "One", "status": "pending"}]}}',
    ],
)
def test_every_format_of_plan_can_be_piped(user, text):
    tag = ["--tag", "web"] if "web" in text else []
    ran = finish(user.spawn("run", "--plan", "-", "--dry-run", "--json", *tag, stdin=subprocess.PIPE), text)
    assert ran.code == 0, ran.err
    assert [task["subject"] for task in ran.json["tasks"]] == ["One"]


@pytest.mark.slow
def test_mistakes_are_refused_and_leave_no_run(user):
    assert "stdin, which is empty" in finish(user.spawn("run", "--plan", "-")).err
    assert "Leave out --detach" in user("run", "Goal", "--dry-run", "--detach", code=2).err
    bad = user.run(["a"], "--notify", f"nosuch://{TOKEN}", code=2).err
    assert "address 1" in bad
    assert TOKEN not in bad
    assert not list((user.home / "runs").glob("*/run.json"))


@pytest.mark.slow
def test_a_dry_run_says_what_it_may_cost_by_earlier_runs(user):
    dry_run = ("run", "--dry-run", "--budget", "7", "--plan")
    assert "no estimate" in (first := user(*dry_run, user.plan("cdef"), code=0).out)
    assert "The limit is $7" in first

    earlier = user.run(["a", "b"], script=team(b=[bash("ls"), bash("ls"), write("b.txt")])).json
    estimate = user(*dry_run, user.plan("cdef"), "--json").json["estimate"]

    assert earlier["review_cost_usd"]
    assert estimate["low_usd"] < estimate["high_usd"]
    assert (estimate["low_usd"] + estimate["high_usd"]) / 2 == pytest.approx(2 * earlier["total_cost_usd"], abs=1e-5)
    assert "going by 2 tasks of 1 earlier run" in user(*dry_run, user.plan("cdef")).out

    record = Path(user.home, "runs", earlier["run_id"], "run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"is_demo": True}))
    assert "no estimate" in user(*dry_run, user.plan("cdef")).out


@pytest.mark.slow
def test_a_detached_run_that_cannot_go_on_stops_and_keeps_the_reason(user):
    start = ("run", "--plan", user.plan(["a"]), "--detach", "--question-wait", "0.2", "--max-new-tasks", "0")
    assert finish(user.spawn(*start, script=team(a=[create("b")]))).code == 0
    assert ended(user)["cause"] == "max_new_tasks"

    go = Signal()
    ran = finish(user.spawn(*start, script=go.then(Failure(401))))
    go.set()
    run = ended(user)
    assert (run["run_id"], run["state"]) == (ran.out.strip(), "stopped")
    assert "key" in run["reason"]


@pytest.mark.slow
def test_a_job_resumes_detached(user, hook):
    job, go = user.execute(steps("First.")).json["run_id"], Signal()
    script = steps("First.", go.then(write("a.txt")), "Second.")

    ran = finish(user.spawn("resume", job, "--feedback", "More", "--detach", "--notify", hook.url, script=script))

    assert (ran.code, ran.out) == (0, f"{job}\n")
    go.set()
    assert eventually(lambda: hook.told)[0]["title"].endswith("completed")
    assert (user.repo / "a.txt").exists()


@pytest.mark.slow
def test_a_run_that_ends_before_it_detaches_prints_only_its_id(user):
    start = ("run", "--plan", user.plan(["a"]), "--detach", "--sandbox", "off")

    ran = finish(user.spawn(*start, "--verify", "sleep 600", "--timeout", "1"))

    assert (ran.code, ran.out) == (3, f"{status(user)['run_id']}\n")
    assert "0 of 1 task landed" in ran.err
