"""What the commands print, and how a run behaves as a process."""

import json
import re
import signal
import stat
import subprocess
import sys

import pytest

from orchestrate.testing import Reply
from tests.support.scripts import Signal, bash, call, read, steps, team, write
from tests.support.user import eventually, finish, is_running, terminal


@pytest.mark.slow
def test_status_gives_the_same_object_as_the_run_by_default_or_by_prefix(user):
    first, second = user.run(["a"]), user.run(["b"])

    assert user("status", "--json").json == second.json
    assert user("status", first.json["run_id"][:7], "--json").json == first.json
    assert [run["run_id"] for run in user("runs", "--json").json] == [second.json["run_id"], first.json["run_id"]]
    assert first.json["run_id"] in user("runs").out


def test_runs_belong_to_their_project(user, tmp_path):
    user.run(["a"])
    user.cwd = tmp_path

    assert user("runs", "--json").json == []
    assert len(user("runs", "--all", "--json").json) == 1


def test_the_summary_says_what_landed_what_failed_and_what_to_type(user):
    plan = user.plan(["good", {"id": "bad", "verify": "echo it broke; false"}])

    ran = user("run", "--plan", plan, "--attempts", 1, code=1)

    for expected in (
        "1 of 2 tasks landed",
        "Task bad failed",
        "it broke",
        "kept on the branch",
        "tokens in",
        "orchestrate apply",
    ):
        assert expected in ran.out
    assert "\x1b" not in ran.out + ran.err


def test_the_home_is_private_and_holds_no_key(user):
    user.run(["a"], "--allow", "Bash", script=steps(bash("env > a.txt")))

    assert stat.S_IMODE(user.home.stat().st_mode) == 0o700
    stored = b"".join(path.read_bytes() for path in user.home.rglob("*") if path.is_file())
    assert user.server.api_key.encode() not in stored


def test_options_can_come_from_the_environment_and_flags_win(user, monkeypatch):
    monkeypatch.setenv("ORCHESTRATE_MODEL", "haiku")

    user("exec", "Go", script=steps())
    user("exec", "Go", "--model", "Opus")

    assert [request.model for request in user.server.requests] == ["claude-haiku-5-5", "claude-opus-5-6"]


def test_a_dry_run_of_a_plan_needs_no_key_and_runs_nothing(user, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")

    ran = user.run(["a", {"id": "b", "blockedBy": ["a"]}], "--dry-run", "--verify", "false")

    assert [(task["status"], task["blocks"]) for task in ran.tasks.values()] == [("pending", ["b"]), ("pending", [])]
    assert ran.json["branch"] is None


def test_stream_json_is_an_event_per_line_and_then_the_result(user):
    ran = user("run", "--plan", user.plan(["a"]), "--output-format", "stream-json", code=0)

    *events, result = map(json.loads, ran.out.splitlines())
    assert [event["type"] for event in events if "task" in event] == [
        *("task_started", "task_submitted", "review_started", "reviewed", "task_landed")
    ]
    assert result == user("status", "--json").json


def test_exec_streams_messages_and_works_outside_a_repository(user, tmp_path):
    user.cwd = tmp_path

    ran = user("exec", "Go", "--output-format", "stream-json", script=steps(read("project/README.md")), code=0)

    lines = [json.loads(line) for line in ran.out.splitlines()]
    assert [line["type"] for line in lines] == ["system", "assistant", "user", "assistant", "result"]
    assert {line["session_id"] for line in lines} == {lines[-1]["run_id"]}


def test_exec_reads_stdin_and_prints_only_the_answer_on_stdout(user):
    ran = finish(user.spawn("exec", "-", script=steps("The answer."), stdin=subprocess.PIPE), "From a pipe")

    assert (ran.code, ran.out) == (0, "The answer.\n")
    assert user.server.requests[0].prompt.endswith("From a pipe")


def test_logs_show_each_agents_conversation(user):
    user.run([{"id": "a", "owner": "ann"}, "b"], script=team(a=[write("a.txt"), "Ann is done."]))

    assert "ann says Ann is done." in user("logs").out
    assert {record["agent"] for record in user("logs", "--agent", "worker-1", "--json").json} == {"worker-1"}
    assert "ann, worker-1" in user("logs", "--agent", "bob", code=2).err
    short, full = user("logs").out, user("logs", "--full").out
    assert ("Your task (id " in short, "<reminder>" in short, "<reminder>" in full) == (True, False, True)


def test_agents_names_the_tools_that_a_definition_disallows(user):
    assert "  all tools except Agent, Merge\n" in user("agents", code=0).out


def test_text_from_a_model_or_a_plan_cannot_drive_the_terminal(user):
    hostile = "[bold red]x[/nope] \x1b]0;title\x07\x1b[2J"
    script = steps([bash(hostile), call("TaskUpdate", taskId="a", status="failed", reason=hostile)])

    outputs = [
        user("run", "--plan", user.plan([{"id": "a", "subject": hostile}]), script=script),
        user("status"),
        user("logs"),
    ]

    for ran in outputs:
        assert "[bold red]x[/nope]" in ran.out
        assert "\x1b" not in ran.out + ran.err


def test_doctor_says_what_is_wrong_and_spends_nothing(user, monkeypatch):
    assert user("doctor", "--json", code=0).json["ok"]
    monkeypatch.setenv("ANTHROPIC_API_KEY", "wrong")

    assert "key was rejected" in user("doctor", code=1).out
    assert user.server.requests == []


def test_commands_that_call_no_model_do_not_import_the_sdk(user):
    user.run(["a"])

    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "orchestrate", "status"], capture_output=True, text=True
    )

    assert done.returncode == 0
    assert " anthropic" not in done.stderr


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129)])
def test_a_signal_stops_the_run_keeps_its_work_and_leaves_no_process(user, tmp_path, number, code):
    pid_file, silent = tmp_path / "pid", Signal()
    a = [[write("half.txt"), bash(f"sh -c 'sleep 600 & echo $! > {pid_file}; wait'")]]
    script = team(a=a, b=[silent.fire(Reply("Never ends.", interruption="stall"))])
    process = user.spawn("run", "--plan", user.plan(["a", "b"]), "--allow", "Bash", "--json", script=script)
    grandchild = eventually(lambda: silent.is_set() and pid_file.exists() and pid_file.read_text().strip())

    process.send_signal(number)
    ran = finish(process)

    assert (ran.code, ran.json["state"]) == (code, "stopped")
    assert user.show(ran.tasks["a"]["branch"], "half.txt") == "x"
    assert {agent["state"] for agent in ran.json["agents"]} == {"stopped"}
    assert not is_running(grandchild)


def test_status_and_logs_follow_a_live_run_and_know_a_killed_one(user):
    asked = Signal()
    process = user.spawn("run", "--plan", user.plan(["a"]), script=steps(asked.fire(Reply("…", interruption="stall"))))
    eventually(asked.is_set)
    live = user("status", "--json").json
    follower = user.spawn("logs", "--follow")
    assert "begins task a" in follower.stdout.readline()

    process.kill()
    process.wait()
    killed = user("status", "--json").json

    assert (live["state"], live["agents"][0]["state"], live["agents"][0]["pid"]) == ("running", "working", process.pid)
    assert (killed["state"], killed["agents"][0]["state"]) == ("stopped", "dead")
    assert finish(follower).code == 0


@pytest.mark.slow
def test_a_terminal_shows_live_progress_and_asks_for_permission(user):
    script = steps(*(bash(f"touch {name}") for name in ("once", "refused", "always", "always")))

    with terminal(user, "run", "--plan", user.plan(["a"]), script=script) as (process, screen):
        for command, answer in [("once", "y"), ("refused", "Not that one."), ("always", "a")]:
            screen.expect(f"touch {command}")
            screen.expect("Allow?")
            screen.type(answer + "\n")
        screen.expect("orchestrate apply")
        assert process.wait() == 0

    assert user.landed(user("status", "--json")) == {"README.md", "once", "always"}
    assert "Not that one." in user.server.requests[2].latest
    assert b"0/1 landed" in screen.raw
    assert screen.raw.rfind(b"\x1b[?25h") > screen.raw.rfind(b"\x1b[?25l")  # The cursor is back.


def test_a_task_has_landed_in_every_view_and_is_completed_in_json(user):
    assert user.run(["a"]).tasks["a"]["status"] == "completed"

    for command in (["status"], ["task", "list"], ["task", "show", "a"]):
        assert re.search(r"\ba +landed\b", user(*command, code=0).out)
