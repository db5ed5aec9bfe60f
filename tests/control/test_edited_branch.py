"""`diff`, `apply` and `resume` go by the run's branch, whatever the user has done to it."""

from contextlib import contextmanager

import pytest

from tests.support.repos import commit, files_on, git
from tests.support.scripts import read, team, write

BRANCH = "result"
A_THEN_B = ["a", {"id": "b", "blockedBy": ["a"]}]
slow = pytest.mark.slow


@contextmanager
def on_branch(user):
    git(user.repo, "switch", "-q", BRANCH)
    yield
    git(user.repo, "switch", "-q", "main")


def shown(user):
    return {file["path"] for file in user("diff", "--json", code=0).json["files"]}


def added(user, revision="HEAD"):
    return files_on(user.repo, revision) - {"README.md"}


def revert(user):
    git(user.repo, "revert", "--no-edit", "HEAD")


def add(user):
    commit(user.repo, {"mine.txt": "x"})


def reset(user):
    git(user.repo, "reset", "-q", "--hard", "HEAD^")


def reset_without_a_trace(user):
    reset(user)
    git(user.repo, "reflog", "expire", "--expire=now", "--all")


def amend(user):
    git(user.repo, "mv", "b.txt", "mine.txt")
    git(user.repo, "commit", "-q", "--amend", "--no-edit")


def amend_and_prune(user):
    amend(user)
    user("clean", "--force", code=0)
    git(user.repo, "reflog", "expire", "--expire=now", "--all")
    git(user.repo, "gc", "-q", "--prune=now")


def revert_and_rename(user):
    revert(user)
    git(user.repo, "branch", "-m", "first-name")
    git(user.repo, "branch", "-m", "second-name")


EDITS = [
    pytest.param(revert, {"a.txt"}),
    pytest.param(add, {"a.txt", "b.txt", "mine.txt"}, marks=slow),
    pytest.param(reset, {"a.txt"}, marks=slow),
    pytest.param(reset_without_a_trace, {"a.txt"}, marks=slow),
    pytest.param(amend, {"a.txt", "mine.txt"}, marks=slow),
    pytest.param(revert_and_rename, {"a.txt"}, marks=slow),
]


@pytest.mark.parametrize(("edit", "files"), [*EDITS, pytest.param(amend_and_prune, {"a.txt", "mine.txt"}, marks=slow)])
def test_diff_and_apply_follow_the_branch(user, edit, files):
    user.run(A_THEN_B, "--branch", BRANCH)
    with on_branch(user):
        edit(user)

    assert shown(user) == files
    assert user("apply", "--json", code=0).json["files_changed"] == len(files)

    assert added(user) == files
    assert not user("apply", "--json", code=0).json["applied"]


@slow
@pytest.mark.parametrize(("edit", "files"), EDITS)
def test_resume_goes_on_from_the_branch(user, edit, files):
    user.run(A_THEN_B, "--branch", BRANCH)
    with on_branch(user):
        edit(user)
        mine = git(user.repo, "rev-parse", "HEAD")
    user("task", "add", "Do c", "--id", "c", code=0)

    branch = user("resume", "--json", code=0).json["branch"]

    assert branch == ("second-name" if edit is revert_and_rename else BRANCH)
    assert added(user, branch) == shown(user) == {*files, "c.txt"}
    git(user.repo, "merge-base", "--is-ancestor", mine, branch)


@slow
def test_work_that_was_under_way_does_not_bring_back_what_was_dropped(user):
    script = team(b=[write("b.txt"), read("b.txt"), read("b.txt")])
    user.run(A_THEN_B, "--branch", BRANCH, "--max-turns", 2, script=script, code=3)
    git(user.repo, "branch", "-f", BRANCH, "main")

    user("resume", "--max-turns", 20, code=0)

    assert added(user, BRANCH) == {"b.txt"}


@slow
@pytest.mark.parametrize("how", ["rebase", "merge", "squash"])
def test_diff_leaves_out_the_newer_main_that_the_branch_has_taken_in(user, how):
    user.run(A_THEN_B, "--branch", BRANCH)
    main = commit(user.repo, {"main.txt": "x"})
    with on_branch(user):
        git(user.repo, "merge" if how == "merge" else "rebase", "main")
        if how == "squash":
            git(user.repo, "reset", "--soft", "main")
        add(user)
        assert user("diff", "--json").json["base"] == main

    assert shown(user) == {"a.txt", "b.txt", "mine.txt"}
    user("apply", code=0)
    assert git(user.repo, "rev-parse", "main") == git(user.repo, "rev-parse", BRANCH)
    assert how == "squash" or shown(user) == {"a.txt", "b.txt", "mine.txt"}


@slow
@pytest.mark.parametrize(
    ("edit", "files"),
    [
        (lambda _: None, {"a.txt", "b.txt"}),
        (add, {"a.txt", "b.txt", "mine.txt"}),
        (revert, {"b.txt"}),
        (reset, {"b.txt"}),
    ],
)
@pytest.mark.parametrize("stays_checked_out", [True, False])
def test_what_lands_after_an_edit_joins_it(user, edit, files, stays_checked_out):
    def meddle(_):
        git(user.repo, "switch", "-q", BRANCH)
        edit(user)
        if not stays_checked_out:
            git(user.repo, "switch", "-q", "main")
        return write("b.txt")

    user.run(A_THEN_B, "--branch", BRANCH, script=team(b=[meddle]))

    assert shown(user) == files
    user("apply", code=0)
    assert added(user) == files
    assert not user("apply", "--json").json["applied"]


@slow
def test_an_edit_that_conflicts_with_later_work_is_resolved_as_the_message_says(user):
    def meddle(_):
        with on_branch(user):
            commit(user.repo, {"b.txt": "mine"})
        return write("b.txt")

    user.run(A_THEN_B, "--branch", BRANCH, script=team(b=[meddle]))
    mine = git(user.repo, "rev-parse", BRANCH)

    assert "conflict with work that landed later" in user("resume", code=2).err
    tip = user("apply", code=1).err.partition("git merge")[2].split()[0]
    assert git(user.repo, "rev-parse", BRANCH) == mine
    with on_branch(user):
        git(user.repo, "merge", "-X", "ours", "--no-edit", tip)
    user("apply", code=0)
    assert (user.repo / "b.txt").read_text() == "mine"


@slow
def test_without_its_branch_a_run_gives_what_it_landed(user):
    user.run(["a"], "--branch", BRANCH)
    git(user.repo, "branch", "-D", BRANCH)

    assert "There is no branch result" in user("apply", code=0).err
    assert added(user) == {"a.txt"}
