"""`apply` checks a result that the run never saw, before it changes anything."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.repos import commit, files_on, fingerprint, git, write_files
from tests.support.sandbox import needs_sandbox
from tests.support.scripts import read, steps, team, write
from tests.support.user import finish

CHECK = "for caller in callers/*; do sh -ec '. ./lib.sh; . $0' $caller || exit 1; done"
RENAME = steps(
    [read("lib.sh"), read("callers/first")], [write("lib.sh", "greet() { :; }\n"), write("callers/first", "greet\n")]
)
slow = pytest.mark.slow


@pytest.fixture
def user(user):
    commit(user.repo, {"lib.sh": "old_name() { :; }\n", "callers/first": "old_name\n"})
    return user


@pytest.fixture
def sandboxed(user):
    (Path.home() / ".claude/settings.json").unlink()


def refused(user):
    before = fingerprint(user.repo)
    message = " ".join(user("apply", code=1).err.split())
    assert fingerprint(user.repo) == before
    assert "Nothing was changed" in message
    return message


def applied(user, *flags):
    result = user("apply", "--json", *flags, code=0).json
    assert result["commit"] == git(user.repo, "rev-parse", "HEAD")
    return result["verification"], result["checked"]


@pytest.mark.slow
def test_a_new_caller_of_a_renamed_function_stops_it_until_it_is_fixed(user):
    ran = user.run(["a"], "--setup", "touch installed", "--verify", f"test -e installed && {CHECK}", script=RENAME)
    commit(user.repo, {"callers/second": "old_name\n"})

    message = refused(user)
    assert "old_name: not found" in message
    assert "It passes on your branch alone" in message

    commit(user.repo, {"callers/second": "greet\n"})
    assert applied(user) == ("passed", ["touch installed", f"test -e installed && {CHECK}"])
    assert git(user.repo, "status", "--short") == ""
    assert not (user.folder(ran) / "tmp/+apply").exists()


def test_no_verify_skips_the_check(user):
    user.run(["a"], "--verify", CHECK, script=RENAME)
    commit(user.repo, {"callers/second": "old_name\n"})

    assert applied(user, "--no-verify") == ("skipped", [])


@slow
@pytest.mark.parametrize("flags", [(), ("--include-dirty",)])
def test_what_the_run_checked_is_not_checked_again(user, flags):
    write_files(user.repo, {"draft": "x"})
    user.run(["a"], "--verify", CHECK, *flags)
    git(user.repo, "commit", "--allow-empty", "-m", "Another commit of the same files")

    assert applied(user) == ("passed_in_run", [])


@slow
def test_a_run_with_no_check_says_so(user):
    user.run(["a"])
    commit(user.repo, {"mine": "x"})

    assert applied(user) == ("no_check", [])


@slow
def test_an_edited_branch_is_checked_even_after_clean(user):
    ran = user.run(["a"], "--verify", CHECK, script=RENAME)
    git(user.repo, "switch", "-q", ran.json["branch"])
    commit(user.repo, {"callers/second": "old_name\n"})
    git(user.repo, "switch", "-q", "main")
    user("clean", code=0)
    stored = (user.folder(ran) / "run.json").read_bytes()

    assert "old_name: not found" in refused(user)
    assert (user.folder(ran) / "run.json").read_bytes() == stored
    assert not (user.folder(ran) / "repo.git").exists()


@slow
@pytest.mark.parametrize("flags", [("--verify", CHECK), ("--setup", CHECK)])
def test_a_failure_that_is_not_the_runs_is_called_so(user, flags):
    user.run(["a"], *flags)
    commit(user.repo, {"callers/second": "unknown\n"})

    assert "It fails on your branch alone too" in refused(user)


@slow
def test_a_check_that_never_passed_counts_only_once_it_passes_on_the_users_branch(user):
    user.run(["a"], "--verify", "test -e fixed -a ! -e a.txt", "--allow-failing-base", code=1)
    commit(user.repo, {"fixed": ""})
    assert "It passes on your branch alone" in refused(user)

    git(user.repo, "mv", "fixed", "other")
    commit(user.repo, {})
    assert applied(user) == ("failed_before_too", [])


@slow
def test_a_tasks_own_check_counts(user):
    user.run([{"id": "a", "verify": CHECK}], script=RENAME)
    commit(user.repo, {"callers/second": "old_name\n"})

    assert "It passed in the run" in refused(user)


@slow
def test_the_check_of_an_outdated_or_reverted_task_does_not(user):
    tasks = [
        {"id": "a", "verify": "test ! -e b.txt"},
        {"id": "b", "verify": "test -e b.txt", "blockedBy": ["a"]},
        {"id": "c", "verify": "test -e c.txt", "blockedBy": ["b"]},
    ]
    git(user.repo, "switch", "-q", user.run(tasks).json["branch"])
    git(user.repo, "revert", "--no-edit", "HEAD")
    git(user.repo, "switch", "-q", "main")

    assert applied(user) == ("passed", ["test -e b.txt"])


@slow
def test_uncommitted_files_that_the_run_started_from_take_part(user):
    write_files(user.repo, {"draft": "x"})
    user.run(["a"], "--include-dirty", "--verify", "test -e draft -o ! -e a.txt")
    (user.repo / "draft").unlink()
    assert "It passes on your branch alone" in refused(user)

    write_files(user.repo, {"draft": "newer"})
    assert applied(user)[0] == "passed"
    assert git(user.repo, "status", "--short") == "?? draft"


@slow
def test_a_commit_made_during_the_check_is_not_overwritten(user):
    meddle = f"git -C {user.repo} -c user.name=A -c user.email=a@example.invalid commit --allow-empty -m Late"
    user.run(["a"], "--verify", f"test ! -e mine || {meddle}")
    commit(user.repo, {"mine": "x"})

    assert "HEAD has moved" in user("apply", code=1).err
    assert git(user.repo, "log", "-1", "--format=%s") == "Late"
    assert git(user.repo, "status", "--short") == ""


@slow
def test_it_checks_beside_a_run_that_goes_on(user):
    early = []

    def apply_now(_):
        commit(user.repo, {"mine": "x"})
        early.append(finish(user.spawn("apply", "--json")))
        return write("b.txt")

    ran = user.run(["a", {"id": "b", "blockedBy": ["a"]}], "--verify", CHECK, script=team(b=[apply_now]))

    assert early[0].json["checked"] == [CHECK]
    assert "mine" not in user.landed(ran)
    assert applied(user)[0] == "passed"
    assert {"a.txt", "b.txt", "mine"} <= files_on(user.repo, "HEAD")


@needs_sandbox()
@pytest.mark.parametrize("place", ["checkout", pytest.param("linked worktree", marks=slow)])
@pytest.mark.slow
def test_the_check_runs_in_the_sandbox(user, sandboxed, tmp_path, place):
    escapes = [tmp_path / "escaped", user.repo / "escaped"]
    user.run(["a"], "--verify", f"touch {escapes[0]} {escapes[1]}; git log -1 && touch built && {CHECK}")
    if place == "linked worktree":
        git(user.repo, "worktree", "add", "-q", tmp_path / "linked")
        user.cwd = tmp_path / "linked"
    commit(user.cwd, {"mine": "x"})

    assert user("apply", "--json", code=0).json["verification"] == "passed"
    assert not any(path.exists() for path in (*escapes, user.cwd / "built"))


@slow
@needs_sandbox()
@pytest.mark.skipif(sys.platform != "linux", reason="only bubblewrap can be missing")
def test_it_does_not_run_without_the_sandbox_that_the_run_had(user, sandboxed, monkeypatch):
    user.run(["a"], "--verify", CHECK)
    commit(user.repo, {"mine": "x"})
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **how: None if name == "bwrap" else which(name, **how))

    message = refused(user)
    assert "there is no sandbox" in message
    assert "--no-verify" in message
