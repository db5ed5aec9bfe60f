"""`diff`, `apply` and `clean`."""

import os
import shutil

import pytest

from orchestrate.testing import Failure
from tests.support.repos import commit, files_on, fingerprint, git, make_repo, write_files
from tests.support.scripts import bash, read, steps, team, write
from tests.support.user import eventually, finish

GIT_SCRATCH = (".git/ORIG_HEAD", ".git/index")
EDIT_README = steps(read("README.md"), [write("README.md", "theirs\n"), write("a.txt")])
STOP_HALFWAY = steps(write("half.txt"), Failure(429, "Limit reached.", code="enforced_spend_limit_reached"))


def refused_apply(user):
    def state():
        # git notes where HEAD was, and refreshes the index's time stamps, before it refuses.
        files = {name: each for name, each in fingerprint(user.repo).items() if name not in GIT_SCRATCH}
        return files, git(user.repo, "ls-files", "--stage")

    before = state()
    ran = user("apply", code=1)
    assert state() == before
    assert "Nothing was changed" in ran.err
    return " ".join(ran.err.split())


def kept(user, *arguments):
    return [each["path"] for run in user("clean", "--json", *arguments, code=0).json["runs"] for each in run["kept"]]


def test_diff_is_a_patch_that_git_applies_before_and_after_clean(user, tmp_path):
    commit(user.repo, {"old": "one\ntwo\n"})
    script = steps(bash(r"mv old new; printf '\0\377' > picture; printf 'caf\351\r\n' > latin; chmod +x README.md"))
    ran = user.run(["a"], "--allow", "Bash", script=script)
    assert {"path": "picture", "added": None, "removed": None} in user("diff", "--json").json["files"]
    stat = user("diff", "--stat").out
    assert "old => new" in stat

    assert kept(user) == []

    assert user("diff", "--stat").out == stat
    with (tmp_path / "patch").open("wb") as patch:
        assert finish(user.spawn("diff", stdout=patch.fileno())).code == 0
    git(user.repo, "apply", "--index", "--whitespace=nowarn", tmp_path / "patch")
    assert git(user.repo, "write-tree") == git(user.repo, "rev-parse", f"{ran.json['branch']}^{{tree}}")


def test_apply_fast_forwards_once_and_leaves_other_edits_alone(user):
    ran = user.run(["a"])
    write_files(user.repo, {"README.md": "mine", "staged": "x"})
    git(user.repo, "add", "staged")

    first, second = (user("apply", "--json", code=0).json for _ in range(2))

    assert (first["applied"], second["applied"]) == (True, False)
    assert first["commit"] == second["commit"] == git(user.repo, "rev-parse", "main") == ran.tasks["a"]["commit"]
    assert git(user.repo, "status", "--short") == "M README.md\nA  staged"


def test_apply_merges_into_a_branch_that_has_moved_even_after_clean(user):
    ran = user.run(["a"])
    mine = commit(user.repo, {"mine.txt": "x"})
    assert kept(user) == []
    assert not (user.folder(ran) / "repo.git").exists()

    user("apply", code=0)

    assert git(user.repo, "log", "-1", "--format=%P") == f"{mine} {ran.tasks['a']['commit']}"
    assert files_on(user.repo, "HEAD") == {"README.md", "a.txt", "mine.txt"}
    assert git(user.repo, "status", "--short") == ""


def test_apply_changes_nothing_when_files_are_in_the_way_or_conflict(user):
    ran = user.run(["a"], script=EDIT_README)

    write_files(user.repo, {"a.txt": "untracked"})
    assert "a.txt" in refused_apply(user)
    write_files(user.repo, {".git/info/exclude": "a.txt"})
    assert "a.txt" in refused_apply(user)
    (user.repo / "a.txt").unlink()

    write_files(user.repo, {"README.md": "mine\n"})
    git(user.repo, "config", "merge.autoStash", "true")
    assert "README.md" in refused_apply(user)
    commit(user.repo, {})
    message = refused_apply(user)
    assert "conflicts with your branch in README.md" in message
    assert message.endswith(f"git merge {ran.json['branch']}")


def test_apply_after_include_dirty_leaves_the_users_changes_uncommitted(user):
    write_files(user.repo, {"README.md": "mine\n", "draft": "x"})
    user.run(["a"], "--include-dirty")

    user("apply", code=0)

    assert files_on(user.repo, "HEAD") == {"README.md", "a.txt"}
    assert git(user.repo, "status", "--short") == "M README.md\n?? draft"
    assert not user("apply", "--json").json["applied"]


def test_work_on_top_of_dirty_files_applies_once_they_are_committed(user):
    write_files(user.repo, {"README.md": "mine\n"})
    user.run(["a"], "--include-dirty", script=EDIT_README)

    assert "Commit the changes that the run started from" in refused_apply(user)
    commit(user.repo, {})
    user("apply", code=0)

    assert (user.repo / "README.md").read_text() == "theirs\n"


def test_a_run_with_a_snapshot_can_be_applied_in_parts(user):
    write_files(user.repo, {"draft": "x"})
    early = []

    def apply_now(_):
        early.append(finish(user.spawn("apply")))
        return read("a.txt")

    script = team(b=[apply_now, write("a.txt", "second\n")])
    user.run(["a", {"id": "b", "blockedBy": ["a"]}], "--include-dirty", script=script)

    assert "only the part that has landed" in early[0].err
    assert (user.repo / "a.txt").read_text() == "x\n"
    user("apply", code=0)

    assert (user.repo / "a.txt").read_text() == "second\n"
    assert git(user.repo, "status", "--short") == "?? draft"


def test_a_snapshot_applied_on_another_branch_hides_no_commit(user):
    git(user.repo, "branch", "older")
    commit(user.repo, {"feature.txt": "x"})
    write_files(user.repo, {"draft": "x"})
    user.run(["a"], "--include-dirty")
    (user.repo / "draft").unlink()
    git(user.repo, "switch", "-q", "older")

    user("apply", code=0)

    assert {"feature.txt", "a.txt"} <= files_on(user.repo, "HEAD")


def test_a_result_that_is_out_of_reach_is_explained(user, tmp_path):
    assert "no run with a branch" in user("diff", code=2).err
    ran = user.run(["a"])
    user.cwd = make_repo(tmp_path / "other")
    assert "another repository" in user("apply", ran.json["run_id"], code=2).err
    user.cwd = user.repo

    git(user.repo, "branch", "-D", ran.json["branch"])
    assert kept(user) == [str(user.folder(ran) / "repo.git")]
    assert kept(user, "--force") == []
    git(user.repo, "gc", "-q", "--prune=now")
    assert "are gone" in user("apply", code=1).err

    user.repo.rename(tmp_path / "moved")
    user.cwd = tmp_path / "other"
    assert "moved or deleted" in " ".join(user("diff", ran.json["run_id"], code=1).err.split())


def test_clean_keeps_unlanded_work_until_forced_and_never_branches_or_transcripts(user):
    stopped, done = user.run(["a"], script=STOP_HALFWAY, code=3), user.run(["b"], script=team())
    before, worktree = fingerprint(user.repo), user.folder(stopped) / "worktrees/worker-1"

    assert kept(user, "--all") == [str(worktree)]
    assert git(worktree, "status", "--short") == "?? half.txt"
    assert not (user.folder(done) / "repo.git").exists()

    assert kept(user, "--all", "--force") == []
    assert not worktree.exists()
    assert fingerprint(user.repo) == before
    assert user.show(stopped.tasks["a"]["branch"], "half.txt") == "x"
    assert "half.txt" in user("logs", stopped.json["run_id"], "--agent", "worker-1", code=0).out


def test_clean_keeps_what_an_agent_stashed(user):
    script = steps(bash("touch idea; git -c user.name=A -c user.email=a@example.invalid stash -u; touch a.txt"))
    ran = user.run(["a"], "--allow", "Bash", script=script)

    assert kept(user) == [str(user.folder(ran) / "repo.git")]


def test_clean_keeps_a_worktree_that_git_cannot_read(user):
    folder = user.folder(user.run(["a"], script=STOP_HALFWAY, code=3))
    git_dir = folder / "repo.git/worktrees/worker-1"

    for name in ("orchestrate.index", "HEAD", "orchestrate.json", None):
        write_files(git_dir, {name: "damaged"}) if name else shutil.rmtree(git_dir)

        assert kept(user) == [str(folder / "worktrees/worker-1")]
        assert (folder / "worktrees/worker-1/half.txt").exists()


@pytest.mark.parametrize("replaced", ["worktrees/worker-1", "worktrees", "repo.git"])
def test_clean_never_follows_a_link_to_the_checkout(user, replaced):
    link = user.folder(user.run(["a"], script=STOP_HALFWAY, code=3)) / replaced
    write_files(user.repo, {"untracked": "mine", "lead/notes": "mine", ".git/worktrees/merge-queue/x": "mine"})
    shutil.rmtree(link)
    link.symlink_to(user.repo / ".git" if replaced == "repo.git" else user.repo)
    before = fingerprint(user.repo)

    user("clean")
    user("clean", "--force", code=0)

    assert fingerprint(user.repo) == before
    assert not link.is_symlink()


@pytest.fixture
def held_in_queue(user, tmp_path):
    """A run whose submission is being checked, and a function that lets the check end."""
    gate, reached = tmp_path / "gate", tmp_path / "reached"
    os.mkfifo(gate)
    with gate.open("r+b", buffering=0) as writer:
        verify = f"test ! -e a.txt || {{ exec < {gate}; touch {reached}; read; }}"
        process = user.spawn("run", "--plan", user.plan(["a"]), "--json", "--verify", verify)
        eventually(reached.exists)
        yield process, lambda: writer.write(b"\n")


def test_clean_while_a_submission_waits_removes_nothing_and_it_lands(user, held_in_queue):
    process, release = held_in_queue

    assert "still running" in user("clean", "--force", code=2).err
    assert user("clean", "--all", "--force", "--json").json == {"runs": []}
    release()

    assert "a.txt" in user.landed(finish(process))


def test_a_killed_run_is_whole_after_another_run_and_a_clean(user, held_in_queue):
    process, _ = held_in_queue
    process.kill()
    process.wait()
    (folder,) = user.home.glob("runs/*/")
    eventually(lambda: not any((folder / ".sync/processes").iterdir()))  # Its watchdogs clear up.
    before = fingerprint(folder)

    user.run(["b"])

    assert fingerprint(folder) == before
    assert kept(user, folder.name) == [str(folder / "worktrees/worker-1")]
    assert git(folder / "worktrees/worker-1", "status", "--short") == "?? a.txt"
    assert user("status", folder.name, "--json").tasks["a"]["status"] == "landing"
