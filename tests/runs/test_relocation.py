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
from orchestrate.worktrees import objects
from tests.support.repos import commit, git, make_repo
from tests.support.scripts import Signal, bash, call, spawn, steps, team, write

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
def test_a_run_goes_on_after_its_base_is_amended_and_pruned(user, monkeypatch, disk):
    git(user.repo, "update-ref", "refs/remotes/origin/main", "HEAD")
    base = commit(user.repo, {"base.txt": "base\n"})
    git(user.repo, "gc", "-q")
    if disk != "same":
        monkeypatch.setattr(os, "link", no_links)
        monkeypatch.setattr(objects, "_LARGEST_HISTORY", 0 if disk == "large" else 10**9)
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
