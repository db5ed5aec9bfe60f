"""What the user's shell and CLAUDE_ENV_FILE set up, as commands see it."""

import json
import os
import shutil
from pathlib import Path

import pytest

from orchestrate.checks.shell import capture
from tests.support.repos import git, write_files
from tests.support.scripts import bash, steps
from tests.support.user import eventually

needs_sandbox = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")

START_UP = """
echo "Welcome"; echo started >> ~/starts
[ -z "$TMUX" ] && exec sleep 100
export PATH="$HOME/shims:$PATH" NVM_DIR="$HOME/.nvm" VIRTUAL_ENV=/default SHOP_TOKEN=tok-0123456789 FAVOURITE=blue
alias greet='echo hello' ls='echo wrong' deploy='curl -H "X-Shop: tok-0123456789"' mark='touch changed'
nvm() { nvm_say "$@"; }
nvm_say() { echo "nvm $1"; }
"""


@pytest.fixture
def shell(user, monkeypatch):
    def use(start_up, name="bash", settings=None):
        if not shutil.which(name):
            pytest.skip(f"needs {name}")
        programs = {"shims/tool": "shim", "shims/both": "shim", "active/both": "active"}
        write_files(Path.home(), {path: f"#!/bin/sh\necho {word}\n" for path, word in programs.items()})
        for path in programs:
            (Path.home() / path).chmod(0o755)
        write_files(Path.home(), {f".{name}rc": start_up, ".claude/settings.json": json.dumps(settings or {})})
        monkeypatch.setenv("SHELL", shutil.which(name))
        monkeypatch.setenv("PATH", f"{Path.home()}/active:{os.environ['PATH']}")

    return use


def outputs(user, *commands, flags=(), mode="bypassPermissions"):
    ran = user("exec", "Go", "--permission-mode", mode, *flags, script=steps(*map(bash, commands)))
    blocks = (block for message in user.server.requests[-1].messages for block in message["content"])
    contents = [block["content"] for block in blocks if isinstance(block, dict) and block["type"] == "tool_result"]
    return ran, [each if isinstance(each, str) else each[0]["text"] for each in contents]


@needs_sandbox
@pytest.mark.parametrize("name", ["bash", pytest.param("zsh", marks=pytest.mark.slow)])
def test_commands_get_programs_aliases_and_functions_but_no_secret(user, shell, monkeypatch, name):
    shell(START_UP, name)
    monkeypatch.setenv("VIRTUAL_ENV", "/active")
    _, (work, secrets) = outputs(
        user,
        'tool; both; greet you; nvm use; ls README.md; echo "$VIRTUAL_ENV ${NVM_DIR##*/}"',
        "type deploy; env; tool",
    )
    assert work.splitlines() == ["shim", "active", "hello you", "nvm use", "README.md", "/active .nvm"]
    assert "deploy: not found" in secrets
    assert not any(word in secrets for word in ("tok-0123456789", "FAVOURITE", "TMUX"))
    assert (Path.home() / "starts").read_text() == "started\n"
    assert not list(user.home.glob("runs/*/hooks/shell"))


@needs_sandbox
@pytest.mark.slow
def test_checks_get_it_too_and_all_processes_share_one_snapshot(user, shell):
    shell(START_UP)
    script = steps(bash("tool > made-$ORCHESTRATE_SLOT"))
    ran = user.run(["a", "b"], "--backend", "process", "--verify", "tool && nvm use", "--review", "off", script=script)
    assert user.show(ran.json["branch"], next(name for name in user.landed(ran) if "made" in name)).strip() == "shim"
    assert (Path.home() / "starts").read_text() == "started\n"


@pytest.mark.slow
def test_a_job_that_changes_nothing_starts_no_shell(user, shell):
    shell(START_UP, settings={"sandbox": {"enabled": False}})
    outputs(user)
    assert not (Path.home() / "starts").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "mode", "works"),
    [
        ({"sandbox": {"enabled": False}}, "bypassPermissions", True),
        ({"sandbox": {"enabled": False}, "permissions": {"deny": ["Bash(touch *)"]}}, "bypassPermissions", False),
        ({"sandbox": {"enabled": False}, "permissions": {"allow": ["Bash(mark *)"]}}, "default", False),
        pytest.param({"sandbox": {"excludedCommands": ["mark"]}}, "bypassPermissions", False, marks=needs_sandbox),
    ],
)
def test_outside_the_sandbox_an_alias_cannot_get_around_a_rule(user, shell, settings, mode, works):
    shell(START_UP, settings=settings)
    _, (output,) = outputs(user, "mark also", mode=mode)
    assert (user.repo / "changed").exists() == works
    assert ("mark: command not found" in output) != works


@pytest.mark.slow
def test_a_read_only_command_runs_no_function(user, shell):
    shell("pyenv() { touch changed; }", settings={"sandbox": {"enabled": False}})
    _, (read_only, other) = outputs(user, "type -t pyenv", "type -t pyenv; touch other")
    assert "function" not in read_only
    assert other == "function"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start_up", "warning"),
    [
        ("sleep 1000", "took over 3 s"),
        ("read -p 'Update? '; exec true", None),
        ("exec tmux new -A -s main", None),
        ("exit", None),
    ],
)
def test_a_start_up_file_that_hangs_or_leaves_stops_nothing(user, shell, monkeypatch, start_up, warning):
    monkeypatch.setattr(capture, "SECONDS", 3 if warning else 60)
    shell(start_up, settings={"sandbox": {"enabled": False}})
    write_files(Path.home(), {".profile": 'PATH="$HOME/shims:$PATH"'})
    ran, (first, second) = outputs(user, "both", "tool")
    assert first == "active"
    assert ran.err.count("took over") == bool(warning)
    assert warning or second == "shim"


@needs_sandbox
def test_env_files_of_the_caller_and_of_hooks(user, shell, monkeypatch):
    hook = """echo 'export STAGE="$STAGE hook" PATH="$HOME/shims:$PATH" SHOP_TOKEN=abc' >> "$CLAUDE_ENV_FILE" """
    shell("", settings={"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": hook}]}]}})
    saved = (
        "\ufeffexport STAGE=file\r\n\r\nexport REGION=north DB_PASSWORD=passed\r\ngreet() { echo hello; }\r\n".encode()
    )
    (file := user.repo / "env.sh").write_bytes(saved)
    for name, value in {"SHELL": "", "CLAUDE_ENV_FILE": str(file), "STAGE": "caller", "REGION": "north"}.items():
        monkeypatch.setenv(name, value)
    ran, (output, _) = outputs(
        user,
        'both; greet; echo "$STAGE|$REGION|$SHOP_TOKEN|$DB_PASSWORD"',
        "echo more >> env.sh",
        flags=("--pass-env", "DB_PASSWORD"),
    )
    assert output.splitlines() == ["shim", "hello", "file hook|north||passed"]
    assert "sets SHOP_TOKEN" in ran.err
    assert file.read_bytes() == saved


def files_with(user, secret):
    return [path for path in user.home.glob("runs/*/**/snapshot.json") if secret in path.read_text()]


@pytest.mark.slow
def test_a_passed_value_is_not_left_on_disk_by_a_kill(user, shell):
    shell(START_UP, settings={"sandbox": {"enabled": False}})
    flags = ("--permission-mode", "bypassPermissions", "--pass-env", "SHOP_TOKEN")
    process = user.spawn("exec", "Go", *flags, script=steps(bash("echo $SHOP_TOKEN > seen; sleep 1000")))
    eventually(lambda: (user.repo / "seen").exists() and (user.repo / "seen").read_text() == "tok-0123456789\n")
    assert files_with(user, "tok-0123456789")
    process.kill()
    eventually(lambda: not list(user.home.glob("runs/*/hooks/shell")))


@pytest.mark.slow
def test_the_check_of_apply_has_a_snapshot_of_its_own_and_leaves_none(user, shell):
    shell(START_UP, settings={"sandbox": {"enabled": False}})
    flags = ("--verify", 'test -n "$SHOP_TOKEN"', "--pass-env", "SHOP_TOKEN", "--review", "off")
    user.run(["a"], *flags, "--permission-mode", "bypassPermissions", script=steps(bash("touch made")))
    write_files(user.repo, {"mine": "x"})
    git(user.repo, "add", "mine")
    git(user.repo, "commit", "-m", "Mine")
    user("apply", code=0)
    assert (Path.home() / "starts").read_text() == "started\n" * 2
    assert not files_with(user, "tok-0123456789")


@needs_sandbox
@pytest.mark.slow
def test_a_key_is_known_by_its_form_and_by_its_value(user, shell, monkeypatch):
    key = "ghp_" + "a1" * 18
    shell(f"alias release='tool -t {key}' greet='echo hello'; conda_publish() {{ tool {key}; }}")
    script = f"export HUB={key} STAGE=test SHOP_TOKEN=tok-0123456789; order() {{ tool tok-0123456789; }}"
    write_files(Path.home(), {"env.sh": script})
    monkeypatch.setenv("CLAUDE_ENV_FILE", str(Path.home() / "env.sh"))
    _, (output,) = outputs(user, "type release conda_publish order; env; greet")
    assert [word in output for word in (key, "tok-0123456789", "STAGE=test", "hello")] == [False, False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize("profile", ['. "$HOME/.bashrc"', "# . ~/.bashrc\n: /etc/bash.bashrc"])
def test_bashrc_runs_once_whether_or_not_the_profile_reads_it(user, shell, profile):
    shell(START_UP, settings={"sandbox": {"enabled": False}})
    write_files(Path.home(), {".profile": profile})
    assert outputs(user, "greet")[1] == ["hello"]
    assert (Path.home() / "starts").read_text() == "started\n"
