"""A run goes on when the user rewrites the history of their repository, or moves it."""

import errno
import json
import os
import shutil

import pytest
import trio

from orchestrate.control import rewind
from orchestrate.runs.home import Home
from orchestrate.testing import Reply
from orchestrate.worktrees import borrowing
from tests.support.repos import commit, files_on, git, make_repo
from tests.support.scripts import Signal, bash, call, spawn, steps, team, write
from tests.support.user import eventually, finish

slow = pytest.mark.slow


def stop_half_way(user, *flags):
    """One task has landed, and the other has an edit."""
    script = team(a=[write("a.txt"), write("more.txt"), write("most.txt")])
    return user.run(["first", "a"], "--max-turns", 2, "-j", 1, *flags, script=script, code=3)


def check_goes_on(user, *run_id):
    ran = user("resume", *run_id, "--json", "--max-turns", 9, code=0)
    assert user.landed(ran) >= {"README.md", "first.txt", "a.txt", "more.txt", "most.txt"}
    git(user.repo, "fsck", "--connectivity-only")
    return ran


def rewrite_history(repo):
    (repo / "base.txt").write_text("amended\n")
    git(repo, "commit", "-qam", "Amended", "--amend")
    for branch in git(repo, "branch", "--list", "orchestrate/*").split():
        git(repo, "branch", "-D", branch)
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "-q", "--prune=now")


def rename(user, name="renamed"):
    user.repo = user.cwd = user.repo.rename(user.repo.with_name(name))


def no_links(*_):
    raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))


@pytest.mark.parametrize("disk", ["same", pytest.param("other", marks=slow), pytest.param("large", marks=slow)])
@pytest.mark.slow
def test_a_run_goes_on_after_its_base_is_amended_and_pruned(user, monkeypatch, disk):
    git(user.repo, "update-ref", "refs/remotes/origin/main", "HEAD")
    base = commit(user.repo, {"base.txt": "base\n"})
    git(user.repo, "gc", "-q")
    if disk != "same":
        monkeypatch.setattr(os, "link", no_links)
        monkeypatch.setattr(borrowing, "_LARGEST_HISTORY", 0 if disk == "large" else 10**9)
    stop_half_way(user)
    rewrite_history(user.repo)
    assert base not in git(user.repo, "cat-file", "--batch-all-objects", "--batch-check")

    ran = check_goes_on(user)

    assert user.show(ran.json["branch"], "base.txt") == "base"
    refs = git(user.repo, "for-each-ref", "--format=%(refname:short)").split()
    assert refs == ["main", ran.json["branch"], "origin/main"]


@slow
def test_a_shallow_clone_goes_on_after_its_only_commit_is_pruned(user):
    commit(user.repo, {"base.txt": "base\n"})
    git(user.repo, "clone", "-q", "--depth=1", f"file://{user.repo}", clone := user.repo.with_name("shallow"))
    user.repo = user.cwd = clone
    git(clone, "remote", "set-head", "origin", "--delete")
    git(clone, "remote", "remove", "origin")
    stop_half_way(user)
    rewrite_history(clone)

    check_goes_on(user)


@pytest.mark.slow
def test_every_command_finds_the_run_after_the_folder_is_renamed(user):
    run_id = stop_half_way(user).json["run_id"]
    rename(user)

    assert user("status", "--json").json["run_id"] == run_id
    rename(user, "again")
    assert "first.txt" in user("diff", run_id, code=0).out
    rename(user, "once more")
    ran = check_goes_on(user)
    rename(user, "at last")
    user("apply", code=0)
    assert (user.repo / "most.txt").exists()
    rename(user, "for good")
    user("clean", run_id, code=0)
    assert not (user.folder(ran) / "repo.git").exists()


@slow
def test_no_clone_and_no_copy_beside_the_original_is_taken_for_the_project(user):
    run_id = stop_half_way(user).json["run_id"]
    user.cwd = shutil.copytree(user.repo, user.repo.with_name("copy"))
    assert "There is no run" in user("status", code=2).err

    git(user.repo, "clone", "-q", user.repo, clone := user.repo.with_name("clone"))
    rename(user)
    user.cwd = clone
    assert "There is no run" in user("status", code=2).err
    assert "from its new place" in user("resume", run_id, code=2).err


@slow
def test_a_run_that_was_stored_with_no_location_is_known_by_its_branch(user):
    file = user.folder(stop_half_way(user)) / "run.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "location": None}))
    rename(user)

    check_goes_on(user)


@slow
def test_a_run_follows_a_linked_worktree_that_was_moved(user):
    git(user.repo, "worktree", "add", "-q", linked := user.repo.with_name("linked"))
    user.cwd = linked
    stop_half_way(user)
    git(user.repo, "worktree", "move", linked, moved := linked.with_name("moved"))
    user.cwd = moved

    check_goes_on(user)


@slow
def test_submodules_are_still_filled_after_a_move(user):
    library = make_repo(user.repo.with_name("library"), {"lib.txt": "lib\n"})
    git(user.repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "library")
    commit(user.repo, {})
    stop_half_way(user, "--verify", "test -f library/lib.txt")
    rename(user)

    check_goes_on(user)


@slow
def test_a_run_whose_folder_is_renamed_under_it_can_be_resumed(user):
    user.run(["a"], script=team(a=[write("a.txt"), lambda _: rename(user) or "Done."]), code=None)

    assert user.landed(user("resume", "--json", script=team(), code=0)) == {"README.md", "a.txt"}


@pytest.mark.parametrize("is_repository", [pytest.param(True, marks=slow), False])
def test_a_job_goes_on_in_the_renamed_folder(user, is_repository):
    if not is_repository:
        shutil.rmtree(user.repo / ".git")
    user.execute(steps(bash("mkdir sub; cd sub; echo edited > ../README.md")))
    old = user.repo
    rename(user)

    user("exec", "--resume", "Say more.", script=steps(None, None, bash("touch here")), code=0)

    assert (user.repo / "sub" / "here").exists()
    assert not old.exists()
    assert f"has moved from {old}" in user.server.requests[-1].text


@slow
def test_a_rewind_after_a_move_is_about_the_new_place(user):
    run_id = user.execute(steps(write("new.txt"))).json["run_id"]
    rename(user)

    async def preview():
        return await rewind.preview(await Home(user.home).find(run_id, user.cwd), 1)

    assert [(step.path, step.action) for step in trio.run(preview)] == [(user.repo / "new.txt", "remove")]


@slow
def test_a_subagent_goes_on_and_merges_into_the_renamed_folder(user):
    asked = Signal()
    main = [spawn("helper", isolation="worktree"), call("Merge", agent="helper")]
    with user.stopping(asked):
        user.execute(team(main=main, helper=[write("a.txt"), asked.fire(Reply("…", interruption="stall"))]), code=3)
    rename(user)

    user("resume", script=team(main=main, helper=[]), code=0)

    assert (user.repo / "a.txt").exists()


@slow
@pytest.mark.parametrize("base", ["root", "later", "detached", "dirty"])
def test_apply_does_not_bring_back_what_was_amended_out_of_the_base(user, base):
    old = commit(user.repo, {"base.txt": "base\n", "secret.txt": "oops\n"})
    if base == "root":
        git(user.repo, "reset", "--hard", old := git(user.repo, "commit-tree", "-m", "Root", "HEAD^{tree}"))
    if base == "detached":
        git(user.repo, "switch", "-q", "--detach")
    if base == "dirty":
        (user.repo / "notes.txt").write_text("mine\n")
    stop_half_way(user, "--verify", "test -f base.txt", *(["--include-dirty"] if base == "dirty" else []))
    git(user.repo, "rm", "-q", "secret.txt")
    rewrite_history(user.repo)

    assert user("apply", "--json", code=0).json["verification"] == "passed"
    assert files_on(user.repo, "HEAD") == {"README.md", "base.txt", "first.txt"}
    commit(user.repo, {"first.txt": "edited\n"})
    check_goes_on(user)
    user("apply", code=0)

    assert files_on(user.repo, "HEAD") >= {"first.txt", "most.txt"}
    assert [user.show("HEAD", name) for name in ("base.txt", "first.txt")] == ["amended", "edited"]
    assert old not in git(user.repo, "rev-list", "HEAD")
    assert not user("apply", "--json", code=0).json["applied"]


@slow
def test_a_conflict_after_an_amend_names_a_command_that_takes_only_the_runs_changes(user):
    commit(user.repo, {"secret.txt": "oops\n"})
    user.run(["a", "b"])
    git(user.repo, "reset", "-q", "--hard", "HEAD^")
    commit(user.repo, {"a.txt": "mine\n"})

    typed = user("apply", code=1).err.partition("type: git ")[2].split()
    git(user.repo, *typed, "-Xours")

    assert git(user.repo, "status", "--porcelain") == "A  b.txt"


@slow
def test_applying_on_another_branch_merges_the_one_that_the_run_started_on(user):
    git(user.repo, "switch", "-qc", "feature")
    commit(user.repo, {"feature.txt": "new\n"})
    user.run(["a"])
    git(user.repo, "switch", "-q", "main")

    user("apply", code=0)

    assert files_on(user.repo, "HEAD") == {"README.md", "feature.txt", "a.txt"}


@slow
def test_a_run_with_no_location_and_no_branch_yet_is_known_by_its_base(user):
    ran = user.run(["a"], "--max-turns", 1, script=team(a=[write("a.txt")]), code=3)
    git(user.repo, "update-ref", "-d", f"refs/heads/{ran.json['branch']}")
    file = user.folder(ran) / "run.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "location": None}))
    rename(user)

    assert "a.txt" in user.landed(user("resume", "--json", "--max-turns", 9, code=0))


@slow
def test_what_a_killed_command_deleted_is_undone_after_a_move_and_clean_leaves_no_copy(user):
    (notes := user.repo / "notes.txt").write_text("mine")
    script = steps(bash("rm notes.txt; sleep 600"))
    process = user.spawn("exec", "Go", "--permission-mode", "bypassPermissions", script=script)
    eventually(lambda: not notes.exists())
    process.kill()
    finish(process)
    rename(user)

    assert [file["path"] for file in user("undo", "--json", code=0).json["files"]] == ["notes.txt"]
    assert (user.repo / "notes.txt").read_text() == "mine"
    user("clean", code=0)
    assert not list(user.home.glob("mirrors/*/*"))
