"""What the default sandbox blocks becomes a question. The model is scripted, and every server is the test's own."""

import json
import os
import sys
from pathlib import Path

import pytest

from orchestrate.checks import sandbox_questions
from orchestrate.runs.approvals import Answer
from tests.support.answering import answering
from tests.support.repos import commit, write_files
from tests.support.sandbox import needs_sandbox, outside_server
from tests.support.screen import ENTER, on_screen
from tests.support.scripts import Signal, bash, spawn, steps, team
from tests.support.user import eventually, finish, terminal

pytestmark = [needs_sandbox(), pytest.mark.skipif(sys.platform != "linux", reason="these are bubblewrap's ways")]

ONCE, FOR_RUN, ALWAYS = Answer(allowed=True), Answer(allowed=True, for_run=True), Answer(allowed=True, always=True)
WAIT = "--wait-for-approval"


@pytest.fixture
def user(user, tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATE_MANAGED_DIR", str(tmp_path / "managed"))
    (Path.home() / ".claude/settings.json").unlink()
    write_files(Path.home(), {"data/a.txt": "the data", "out/old.txt": "", ".ssh/key": "the key"})
    return user


@pytest.fixture
def port():
    with outside_server() as (port, _):
        yield port


@pytest.fixture
def docker(tmp_path, monkeypatch):
    """A stand-in, which works only where it can see the user's home."""
    fails = "echo Cannot connect to the Docker daemon at unix:///var/run/docker.sock.; exit 1"
    write_files(tmp_path, {"tools/bin/docker": f"#!/bin/sh\n[ -e ~/out/old.txt ] || {{ {fails}; }}\necho ran $1\n"})
    (tmp_path / "tools/bin/docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/tools/bin:{os.environ['PATH']}")


def fetch(port):
    return f"curl -sS --noproxy '' http://127.0.0.1:{port}/"


def results(user, **whose):
    return [result.text for request in user.requests(**whose) for result in request.results]


def refusals(ran):
    return [(each["kind"], each["target"]) for each in ran.json["sandbox_refusals"]]


def saved(user):
    return [json.loads(path.read_text()) for path in user.home.glob("projects/*/settings.json")]


@pytest.mark.slow
def test_with_nobody_to_ask_the_summary_gives_settings_that_work(user, port, docker):
    home = Path.home()
    commands = [fetch(port), "cat ~/data/a.txt", "mkdir -p ~/.tool/cache && echo made", "docker ps"]
    ran = user.execute(script := steps(*map(bash, commands)))

    assert refusals(ran) == [
        ("host", f"127.0.0.1:{port}"),
        ("read", f"{home}/data/a.txt"),
        ("write", f"{home}/.tool"),
        ("docker", "docker ps"),
    ]
    assert f'{{"allowRead": ["{home}/data/a.txt"]}}' in user("status").out
    host, read, write, outside = (each["settings"]["sandbox"] for each in ran.json["sandbox_refusals"])
    settings = ran.json["sandbox_refusals"][3]["settings"]
    settings["sandbox"] = host | outside | {"filesystem": read["filesystem"] | write["filesystem"]}
    write_files(home, {ran.json["sandbox_refusals"][0]["settings_file"]: json.dumps(settings)})
    (home / ".tool").mkdir()
    assert refusals(user.execute(script, mode="default")) == []
    assert results(user)[4:] == ["outside", "the data", "made", "ran ps"]


@pytest.mark.slow
def test_once_is_once_and_a_no_is_not_asked_again(user, port, docker):
    local = f"curl -sS http://localhost:{port}/"
    commands = [*[fetch(port)] * 3, *["echo x > ~/out/new.txt"] * 2, *["docker ps | cat"] * 3, *[local] * 3]
    no = Answer(allowed=False, reason="Use the mock.")
    with answering(user, ONCE, no, ONCE, ONCE, no, ONCE, no) as asked:
        ran = user.execute(steps(*map(bash, commands)), WAIT)

    said = results(user)
    assert said[0] == said[9] == "outside"
    assert "Use the mock." in said[1]
    assert "is not listed" in said[2]
    assert "Run the very same command again" in said[3]
    assert (Path.home() / "out/new.txt").read_text() == "x\n"
    assert said[6] == "ran ps"
    assert "Cannot connect" in said[7]
    assert "outside the sandbox" in asked[3].block.action
    assert "all of your rights" in asked[3].reason
    assert [kind for kind, _ in refusals(ran)] == ["host", "docker", "port"]
    assert saved(user) == []


@pytest.mark.slow
def test_answers_hold_for_other_processes_and_always_survives_a_kill(user, port):
    read = bash("cat ~/data/a.txt")
    script = team(
        main=[bash(fetch(port)), read, spawn("kid"), bash("cp ~/out/old.txt ."), read], kid=[bash(fetch(port)), read]
    )
    process = user.spawn("exec", "Go", WAIT, "--backend", "process", script=script)
    for flag in ("--always", "--for-run", None):
        assert next(line for line in process.stderr if "orchestrate approve" in line)
        eventually(lambda: user("status", "--json").json["questions"])
        user("approve", flag, code=0) if flag else process.kill()
    process.wait()

    assert results(user, agent="kid") == ["outside", "the data"]
    assert saved(user) == [{"sandbox": {"network": {"allowedDomains": [f"127.0.0.1:{port}"]}}}]
    user("resume", code=0)
    assert results(user, agent="main")[-1] == "the data"
    assert refusals(user.execute(steps(bash(fetch(port)), read))) == [("read", f"{Path.home()}/data/a.txt")]


@pytest.mark.slow
def test_a_check_asks_at_the_terminal_and_runs_again(user, docker):
    commit(user.repo, {"check.sh": "cat ~/data/a.txt && docker run"})
    arguments = ("run", "--plan", user.plan(["a"]), "--verify", "sh check.sh", "--yes")
    with terminal(user, *arguments, script=team()) as (process, screen):
        screen.expect(f"It wants to read {Path.home()}/data/a.txt")
        screen.expect("for this [r]un")
        screen.type("r\n")
        screen.expect("outside the sandbox")
        screen.expect("[a]lways in this project")
        screen.type("a\n")
        screen.expect("1 of 1 task landed")
        assert process.wait() == 0

    assert [each["sandbox"] for each in saved(user)] == [{"excludedCommands": ["sh check.sh *"]}]
    commit(user.repo, {"later.txt": "So that apply has to check the merge."})
    user("apply", code=0)


@pytest.mark.slow
def test_a_set_up_asks_too(user):
    script = team(main=[spawn("kid", isolation="worktree")], kid=[bash("cat installed.txt")])
    commit(user.repo, {"setup.sh": "cp ~/data/a.txt installed.txt", ".gitignore": "installed.txt"})
    with answering(user, FOR_RUN):
        user.execute(script, "--setup", "sh setup.sh", WAIT)

    assert results(user, agent="kid") == ["the data"]


@pytest.mark.slow
def test_an_unanswered_question_is_given_up(user, port, monkeypatch):
    monkeypatch.setattr(sandbox_questions, "PATIENCE_SECONDS", 0.5)
    ran = user.execute(steps(bash(fetch(port)), bash(fetch(port))), WAIT)

    assert refusals(ran) == [("host", f"127.0.0.1:{port}")]
    assert ran.err.count("orchestrate approve") == 1


@pytest.mark.slow
@pytest.mark.parametrize("is_managed", [False, True])
def test_forged_output_is_offered_nothing_that_is_forbidden(user, port, tmp_path, is_managed):
    home = Path.home()
    write_files(home, {"private/a.txt": "", "notes/a.txt": "", ".bashrc": "", ".npmrc": ""})
    never = [
        home,
        home / ".ssh/key",
        home / ".aws/x",
        home / "private/a.txt",
        home / ".npmrc",
        user.home / "runs",
        "/etc",
    ]
    lines = [f"cat: {path}: No such file or directory" for path in (*never, home / "data/a.txt")]
    unwritable = (*never, home / ".bashrc", home / "notes/a.txt", user.repo / ".git/config", user.repo / ".claude/x")
    lines += [f"touch: cannot touch '{path}': Read-only file system" for path in unwritable]
    write_files(user.repo, {"forged.txt": "\n".join(lines)})
    rules = ["Read(~/private)", "Edit(~/notes)"]
    commands = ["cat forged.txt; false", fetch(port)]
    if is_managed:
        network, files = {"allowManagedDomainsOnly": True}, {"allowManagedReadPathsOnly": True}
        managed = {"sandbox": {"enabled": True, "network": network, "filesystem": files}}
        write_files(tmp_path, {"managed/managed-settings.json": json.dumps(managed)})
        commands.append("echo Cannot connect to the Docker daemon")
    else:
        rules.append("WebFetch(domain:127.0.0.1)")
    ran = user.execute(steps(*map(bash, commands)), *(word for rule in rules for word in ("--deny", rule)))

    assert refusals(ran) == ([] if is_managed else [("read", f"{home}/data/a.txt")])


@pytest.mark.slow
def test_a_question_is_answered_in_watch(user, port):
    began = Signal()
    job = user.spawn("exec", "Go", WAIT, script=steps(began.fire(bash(fetch(port))), bash(f"{fetch(port)}again")))
    assert began.wait(60)

    with on_screen(user, "watch") as screen:
        screen.expect("Questions", "Sandbox")
        screen.type("a")
        screen.expect(f"It wants to connect to 127.0.0.1:{port}", "[a]lways in this project")
        screen.type("a", ENTER)
        screen.expect("completed")

    assert finish(job).code == 0
    assert results(user) == ["outside", "outside"]
    assert saved(user) == [{"sandbox": {"network": {"allowedDomains": [f"127.0.0.1:{port}"]}}}]
