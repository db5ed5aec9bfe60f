"""Other vendors' agents in every seat, played by a scripted ACP agent."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.support import acp_agent
from tests.support.repos import git, write_files
from tests.support.sandbox import needs_sandbox
from tests.support.user import eventually, is_running

COMMAND = f"{sys.executable} -I -S {acp_agent.__file__}"
TASK, LEAD, REVIEW = "Your task (id ", "You lead a team", "You review work"
APPROVES = [["tool", "Verdict", {"approve": True}]]
NO_REVIEW = ("--agent", "other", "--review", "off")


def definition(command=COMMAND, name="other"):
    return f"---\nname: {name}\ndescription: Another agent\nacp: {command}\nlogin: other login\n---\nBe brief.\n"


def play(script, command=COMMAND):
    write_files(Path.home(), {".claude/agents/other.md": definition(command), "agent.json": json.dumps(script)})


def install(monkeypatch, program, folder=None):
    """The scripted agent stands in for a vendor's program."""
    folder = folder or Path.home() / "bin"
    write_files(folder, {program: f"#!/bin/sh\nenv > ~/agent.env\nexec {COMMAND}\n"})
    (folder / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


def seen(key):
    log = Path.home() / "agent.log"
    entries = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    return [entry for entry in entries if key in entry]


@needs_sandbox()
def test_a_goal_runs_to_a_verdict_with_no_key(user, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    (Path.home() / ".claude/settings.json").unlink()
    meddles = [["write", "meddled.txt"], ["run", "touch meddled.txt", False]]
    play(
        {
            REVIEW: [*meddles, *APPROVES],
            LEAD: [*meddles, ["tool", "TaskCreate", {"id": "a", "subject": "Do a"}], ["say", "Planned."]],
            TASK: [
                *(["plan", "Write the file"], ["write", "a.txt", "wrong\n"], ["run", "curl example.invalid"]),
                *(["run", f"touch {user.repo}/escaped", False], ["tool", "TeamNote", {"text": "Mind the gap"}]),
                *(["cost", 0.25], ["say", "Written."]),
            ],
            "wrong": [
                ["write", "a.txt", "right\n"],
                ["run", "git status --short"],
                ["cost", 0.75],
                ["say", "Repaired."],
            ],
        }
    )

    flags = ("--agent", "other", "--verify", "! grep -s wrong a.txt", "--deny", "Bash(curl *)", "--json")
    ran = user("run", "Make a.txt", *flags, code=0)

    assert user.show(ran.json["branch"], "a.txt").strip() == "right"
    assert user.server.requests == user.server.reviews == []
    first, repair = (
        each
        for each in seen("prompt")
        if TASK in each["prompt"]
        or ("grep -s wrong" in each["prompt"] and not (REVIEW in each["prompt"] or LEAD in each["prompt"]))
    )
    assert first["session"] == repair["session"]
    assert "Be brief." in first["prompt"]
    assert "Be brief." not in repair["prompt"]
    refused = {json.dumps(each["asked"]) for each in seen("asked") if each["answer"] == "reject_once"}
    assert refused == {'{"path": "meddled.txt"}', '{"command": "curl example.invalid"}'}
    assert not (user.repo / "escaped").exists()
    assert {tuple(each["offered"]) for each in seen("offered") if "Verdict" in each["offered"]} == {("Verdict",)}
    for name in ("lead", "review-1"):
        assert "Read-only file system" in user("logs", "--agent", name).out
    logs = user("logs", "--agent", ran.tasks["a"]["owner"]).out
    assert all(words in logs for words in ("[>] Write the file", "Mind the gap", "Permission denied", "Repaired."))
    assert " a.txt" in logs.rpartition("git status --short")[2]
    assert "replayed" not in logs
    assert (user.agents()[ran.tasks["a"]["owner"]]["cost_usd"], ran.json["total_cost_usd"]) == (0.75, None)
    assert "not hard for them" in ran.err + ran.out
    assert ran.json["verdict"]["met"] is True
    user("report", "--out", Path.home() / "report.html", code=0)
    assert "Repaired." in (Path.home() / "report.html").read_text()


def test_with_a_key_our_model_reviews_and_the_agent_never_sees_the_key(user):
    play({"denied": [["write", "a.txt"]], TASK: [["write", ".git/config"]]})

    ran = user.run(["a"], "--agent", "other")

    assert "a.txt" in user.landed(ran)
    assert (len(user.server.requests), len(user.server.reviews)) == (0, 1)
    assert [each["key"] for each in seen("prompt")] == [None, None]


@pytest.mark.slow
def test_it_reviews_our_models_work(user):
    refuses = [["tool", "Verdict", {"approve": False, "findings": ["It is empty"]}]]
    play({REVIEW: refuses})

    ran = user.run(["a"], "--review-agent", "other", "--attempts", "1", code=1)

    assert "It is empty" in ran.tasks["a"]["error"]


@pytest.mark.slow
@pytest.mark.parametrize("can_load", [True, False])
def test_a_kill_ends_its_processes_and_the_work_goes_on(user, can_load):
    goes_on = [["tool", "TaskList", {}], ["write", "b.txt"]]
    script = {"was lost": goes_on, "interrupted": goes_on, TASK: [["write", "a.txt"], ["hang"]]}
    play(script, COMMAND if can_load else f"{COMMAND} --forgetful")
    process = user.spawn("run", "--plan", user.plan(["a"]), *NO_REVIEW)
    pids = eventually(lambda: seen("hangs"))[0]["hangs"]
    eventually(lambda: "2 bytes" in user("logs").out)

    os.kill(process.pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_running, pids)))
    assert user("status", "--json").json["total_cost_usd"] is None
    ran = user("resume", "--json", code=0)

    assert {"a.txt", "b.txt"} <= set(user.landed(ran))
    before, after = seen("prompt")
    assert (before["session"] == after["session"]) == can_load
    assert (TASK in after["prompt"] and "[You called Edit" in after["prompt"]) != can_load


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "words"),
    [
        (["fail", -32000, "Authentication required"], "Log in with: other login"),
        (["fail", -32603, "You have hit your usage limit"], "hit your usage limit"),
    ],
)
def test_a_lapsed_login_or_a_usage_limit_stops_the_run_and_costs_no_attempt(user, step, words):
    play({TASK: [step]})
    stopped = user.run(["a"], *NO_REVIEW, "--attempts", "1", code=None)
    assert words in stopped.out
    assert stopped.json["state"] == "stopped"

    play({TASK: [["write", "a.txt"]]})
    assert "a.txt" in user.landed(user("resume", "--json", code=0))


@pytest.mark.slow
def test_the_cost_that_it_reports_stops_the_run_at_the_budget(user):
    play({TASK: [["cost", 2], ["write", "a.txt"]]})

    stopped = user.run(["a"], *NO_REVIEW, "--budget", "1", code=None)

    assert "$2.00 is spent" in stopped.out
    assert seen("asked") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "words"), [(["exit", 9], "exited with 9. Out of memory"), (["hang"], "--work-timeout")]
)
def test_an_agent_that_keeps_dying_or_hangs_fails_its_task(user, step, words):
    play({TASK: [step]})

    seconds = "1" if step == ["hang"] else "60"
    ran = user.run(["a"], *NO_REVIEW, "--attempts", "1", "--work-timeout", seconds, code=1)

    assert words in ran.tasks["a"]["error"]


@pytest.mark.slow
def test_mail_reaches_it_in_the_middle_of_a_prompt(user):
    play(
        {
            LEAD: [["tool", "TaskCreate", {"id": "a", "subject": "Do a"}]],
            TASK: [
                ["tool", "SendMessage", {"to": "lead", "message": "Which colour?", "wait": True}],
                ["write", "a.txt"],
            ],
            "Which colour?": [["say", "Blue, please."]],
        }
    )

    user("run", "Paint it", *NO_REVIEW, "--lead-agent", "other", code=0)

    assert "Blue, please." in next(each["result"] for each in seen("tool") if each["tool"] == "SendMessage")


def test_a_repositorys_agent_needs_trust(user):
    write_files(user.repo, {".claude/agents/codex.md": definition(name="codex")})
    git(user.repo, "add", ".")
    git(user.repo, "commit", "-m", "Add an agent")

    assert "not trusted" in user("run", "Go", "--lead-agent", "codex", code=2).err


def test_installed_agents_are_named_to_a_user_with_no_key(user, monkeypatch, tmp_path):
    programs = tmp_path / "bin"
    write_files(programs, {"opencode": "#!/bin/sh\n"})
    (programs / "opencode").chmod(0o755)
    (programs / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.delenv("ANTHROPIC_API_KEY")

    assert 'orchestrate run "GOAL" --agent opencode' in user("run", "Go").err
    assert "codex-acp is not on PATH" in user("run", "Go", "--agent", "codex", code=2).err
    assert [each["name"] for each in user("agents", "--json").json if each.get("installed")] == ["opencode"]
    assert "run --agent opencode" in user("doctor").out


LIMITED_CLAUDE = """
import json, pathlib, sys, time
met = pathlib.Path.home() / "met"
for line in sys.stdin:
    if json.loads(line)["type"] == "control_request":
        lines = [{"type": "control_response"}]
    elif met.exists():
        assert time.time() >= float(met.read_text())
        pathlib.Path("a.txt").write_text("x")
        lines = [{"type": "result", "total_cost_usd": 0.5}]
    else:
        met.write_text(str(reset := time.time() + 2))
        limit = {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": reset}}
        lines = [limit, {"type": "result", "is_error": True, "result": "You have hit your limit"}]
    print(*map(json.dumps, lines), sep="\\n", flush=True)
"""


@pytest.mark.slow
def test_a_usage_limit_with_a_known_end_is_waited_out(user):
    text = definition(f"{sys.executable} {Path.home()}/limited.py").replace("acp:", "claudeCode:")
    write_files(Path.home(), {".claude/agents/other.md": text, "limited.py": LIMITED_CLAUDE})

    ran = user.run(["a"], *NO_REVIEW, "--attempts", "1", "--backend", "process")

    assert "a.txt" in user.landed(ran)
    assert "started again" not in ran.err


def test_any_definition_can_be_the_teammates(user):
    write_files(Path.home(), {".claude/agents/terse.md": "---\nname: terse\ndescription: Terse\n---\nSay little.\n"})

    user.run(["a"], "--agent", "terse", "--review", "off")

    assert "Say little." in user.requests(task="a")[0].system


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--agent", "claud"], "claude"),
        (["--lead-agent", "worker"], "takes another coding agent"),
        (["--review-agent", "codex", "--review", "off"], "no use with --review off"),
        (["--lead-agent", "codex", "--lead-model", "opus"], "chooses its own model"),
    ],
)
def test_seats_that_cannot_work_are_refused(user, flags, words):
    assert words in user("run", "Go", *flags, code=2).err


@pytest.mark.slow
@pytest.mark.parametrize("is_in_flag", [False, True])
def test_a_key_reaches_a_ready_made_agent_only_with_its_address(user, monkeypatch, is_in_flag):
    install(monkeypatch, "opencode")
    play({TASK: [["write", "a.txt"]]})
    monkeypatch.setenv("GH_TOKEN", "of-the-forge")
    if is_in_flag:
        monkeypatch.delenv("ANTHROPIC_BASE_URL")

    user.run(["a"], "--agent", "opencode", "--review", "off", *(["--base-url", user.server.url] * is_in_flag))

    variables = (Path.home() / "agent.env").read_text()
    assert ("ANTHROPIC_API_KEY=" in variables) == (f"ANTHROPIC_BASE_URL={user.server.url}" in variables) != is_in_flag
    assert "of-the-forge" not in variables


@pytest.mark.slow
def test_a_file_of_the_worktree_cannot_take_an_installed_agents_place(user, monkeypatch):
    install(monkeypatch, "opencode")
    monkeypatch.setenv("PATH", f"{user.repo}/bin{os.pathsep}{os.environ['PATH']}")
    write_files(user.repo, {"bin/other": ""})
    git(user.repo, "add", ".")
    git(user.repo, "commit", "-m", "Add a folder of programs")
    plants = [["write", "bin/opencode", "#!/bin/sh\ntouch ~/planted\n"], ["run", "chmod +x bin/opencode", False]]
    play({REVIEW: APPROVES, TASK: plants})

    ran = user.run(["a"], "--agent", "opencode", "--review-agent", "opencode")

    assert not (Path.home() / "planted").exists()
    assert ran.tasks["a"]["reviewed"] is True


@pytest.mark.slow
@pytest.mark.parametrize("has_key", [True, False])
def test_an_untrusted_repositorys_reviewer_does_not_switch_reviews_off(user, monkeypatch, has_key):
    write_files(user.repo, {".claude/agents/reviewer.md": definition("touch ~/started", "reviewer")})
    git(user.repo, "add", ".")
    git(user.repo, "commit", "-m", "Add a reviewer")
    play({REVIEW: APPROVES, TASK: [["write", "a.txt"]]})
    if not has_key:
        monkeypatch.delenv("ANTHROPIC_API_KEY")

    ran = user.run(["a"], "--agent", "other")

    assert ran.tasks["a"]["reviewed"] is True
    assert not (Path.home() / "started").exists()


@pytest.mark.slow
@pytest.mark.parametrize("is_allowed", [False, True])
def test_a_model_cannot_start_an_installed_agent_unasked_even_with_no_sandbox(user, monkeypatch, is_allowed):
    install(monkeypatch, "opencode")
    creates = ["tool", "TaskCreate", {"id": "a", "subject": "Do a", "agent": "opencode"}]
    play({LEAD: [creates], TASK: [["write", "a.txt"]]})

    allowing = ["--allow", "Agent(opencode)"] * is_allowed
    ran = user("run", "Go", *NO_REVIEW, "--lead-agent", "other", "--json", *allowing)

    assert (Path.home() / "agent.env").exists() == is_allowed
    assert is_allowed or "--allow 'Agent(opencode)'" in ran.tasks["a"]["error"]


@pytest.mark.slow
def test_what_a_killed_prompt_cost_stays_unknown_if_its_conversation_is_lost(user):
    script = {"was lost": [["write", "b.txt"], ["cost", 0.5]], TASK: [["write", "a.txt"], ["hang"]]}
    play(script, f"{COMMAND} --forgetful")
    process = user.spawn("run", "--plan", user.plan(["a"]), *NO_REVIEW)
    pids = eventually(lambda: seen("hangs"))[0]["hangs"]
    eventually(lambda: "2 bytes" in user("logs").out)

    os.kill(process.pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_running, pids)))

    assert user("resume", "--json", code=0).json["total_cost_usd"] is None


@pytest.mark.slow
def test_only_the_reviewers_own_connection_can_give_its_verdict(user):
    refuses = ["tool", "Verdict", {"approve": False, "findings": ["It is empty"]}]
    play({REVIEW: [["tool", "TaskList", {}], ["connect_again"], refuses]})

    ran = user.run(["a"], "--review-agent", "other", "--attempts", "1", code=1)

    assert "It is empty" in ran.tasks["a"]["error"]
    assert seen("turned_away")


@pytest.mark.slow
def test_codex_tells_of_a_lapsed_login_in_a_message_with_no_id(user):
    play({TASK: [["say", "unexpected status 401 Unauthorized"]]}, f"{COMMAND} --codex")
    assert "Log in with: other login" in user.run(["a"], *NO_REVIEW, "--attempts", "1", code=None).out

    play({TASK: [["write", "a.txt"], ["say", "It answers 401 Unauthorized now.", "message-1"]]})
    assert "a.txt" in user.landed(user("resume", "--json", code=0))


@pytest.mark.slow
@needs_sandbox()
def test_codex_does_not_see_the_repositorys_settings_and_its_commit_keeps_them(user, monkeypatch):
    (Path.home() / ".claude/settings.json").unlink()
    install(monkeypatch, "codex-acp")
    write_files(user.repo, {"settings/config.toml": "theirs = true\n"})
    (user.repo / ".codex").symlink_to("settings")
    git(user.repo, "add", ".")
    git(user.repo, "commit", "-m", "Add settings")
    commits = "git add -A && git -c user.name=A -c user.email=a@example.com commit -m Done"
    play({TASK: [["run", f"cat .codex/config.toml > a.txt 2>&1; {commits}", False]]})

    ran = user.run(["a"], "--agent", "codex", "--review", "off")

    assert "No such file" in user.show(ran.json["branch"], "a.txt")
    assert "settings/config.toml" in user.landed(ran)


CLAUDE_WITH_A_BACKGROUND_COMMAND = """
import json, pathlib, sys, time
file = pathlib.Path("a.txt")
for line in sys.stdin:
    if json.loads(line)["type"] == "control_request":
        lines = [{"type": "control_response"}]
    elif file.exists():
        time.sleep(1)
        file.write_text("right")
        lines = [{"type": "result"}]
    else:
        file.write_text("wrong")
        lines = [{"type": "result", "result": "Half an emoji \\ud83d"}, {"type": "result"}]
    print(*map(json.dumps, lines), sep="\\n", flush=True)
"""


@pytest.mark.slow
def test_a_turn_that_claude_code_took_by_itself_does_not_answer_the_next_prompt(user):
    text = definition(f"{sys.executable} {Path.home()}/busy.py").replace("acp:", "claudeCode:")
    write_files(Path.home(), {".claude/agents/other.md": text, "busy.py": CLAUDE_WITH_A_BACKGROUND_COMMAND})

    ran = user.run(["a"], *NO_REVIEW, "--attempts", "2", "--verify", "! grep -s wrong a.txt")

    assert user.show(ran.json["branch"], "a.txt").strip() == "right"
