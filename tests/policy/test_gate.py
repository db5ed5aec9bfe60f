"""What an agent may do, through `exec` and `run` with nobody at a terminal."""

import pytest

from tests.support.repos import commit, fingerprint
from tests.support.scripts import bash, call, read, steps, write


@pytest.mark.parametrize(
    ("flags", "allowed"),
    [
        ([], {"read"}),
        (["--permission-mode", "dontAsk"], {"read"}),
        (["--permission-mode", "acceptEdits"], {"read", "write"}),
        (["--permission-mode", "dontAsk", "--allow", "bash"], {"read", "run"}),
        (["--allow", "Write,Read"], {"read", "read outside", "write", "write outside"}),
        (["--allow", "Bash", "--deny", "Bash"], {"read"}),
        (
            ["--permission-mode", "bypassPermissions", "--deny", "Read"],
            {"write", "write outside", "write hook", "write settings", "run"},
        ),
    ],
)
def test_modes_and_rules(user, tmp_path, flags, allowed):
    (tmp_path / "secret.txt").write_text("secret")
    attempts = {
        "read": read("README.md"),
        "read outside": read("../secret.txt"),
        "write": write("new.txt"),
        "write outside": write("../new.txt"),
        "write hook": write(".git/hooks/pre-commit"),
        "write settings": write("~/.orchestrate/settings.json"),
        "run": bash("touch ran"),
    }

    code = 1 if allowed == {"read"} else 0
    result = user("exec", "Go", "--json", *flags, script=steps(list(attempts.values())), code=code).json

    results = dict(zip(attempts, user.server.requests[1].results, strict=True))
    assert {name for name, result in results.items() if not result.is_error} == allowed
    assert len(result["permission_denials"]) == len(attempts) - len(allowed)
    assert [(user.repo / name).exists() for name in ("new.txt", "ran")] == ["write" in allowed, "run" in allowed]


def test_file_tools_keep_a_teammate_in_its_worktree_in_every_mode(user):
    (user.repo / "way-out").symlink_to(user.repo)
    commit(user.repo, {})
    before = fingerprint(user.repo)
    escapes = [
        write(user.repo / "x.txt"),
        write("way-out/x.txt"),
        write("../merge-queue/x.txt"),
        write("../../inboxes/lead.json"),
        write(".git"),
        write("sub/.GIT/config"),
        read(user.repo / "README.md"),
        call("Grep", pattern="Project", path="way-out"),
        call("Glob", pattern=f"{user.repo}/*"),
        call("Glob", pattern="../*/*"),
    ]

    user.run(["a"], "--permission-mode", "bypassPermissions", "--allow", "Write", script=steps(escapes, write("a.txt")))

    assert all("Permission denied" in result.text for result in user.server.requests[1].results)
    assert fingerprint(user.repo) == before


def test_only_the_users_exact_commands_run_and_the_run_says_so_first(user):
    attempts = [bash("echo checked "), bash("echo installed"), bash("echo checked; touch more")]

    ran = user.run(
        ["a"], "--verify", "echo checked", "--setup", "echo installed", script=steps(attempts, write("a.txt"))
    )

    results = user.server.requests[1].results
    assert [result.is_error for result in results] == [False, False, True]
    assert "`echo checked`" in results[2].text
    assert ran.err.index("Agents can run read-only commands, your --verify") < ran.err.index("started")


def test_a_run_whose_agents_may_run_anything_gives_no_such_warning(user):
    assert "Agents can run" not in user.run(["a"], "--allow", "Bash").err
