"""Files that vanish from a worktree are restored. Those that the agent deletes stay deleted."""

import json
import shutil
from pathlib import Path

import pytest

from orchestrate.testing import Reply
from tests.support.repos import commit, files_on, git, write_files
from tests.support.scripts import Signal, bash, call, read, spawn, team, write
from tests.support.user import eventually, finish

NEVER = Reply("…", interruption="stall")
FILES = {"one.txt": "1\n", "two.txt": "2\n", "src/three.txt": "3\n", "old.txt": "old\n"}
KEPT = {"README.md", *FILES} - {"old.txt"}
BYPASS = ("--permission-mode", "bypassPermissions")
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def project(user):
    commit(user.repo, FILES)


def worktree(user, name="worker-1"):
    (found,) = user.home.glob(f"runs/*/worktrees/{name}")
    return found


def remove_three(folder):
    for name in ("one.txt", "src/three.txt", "new.txt"):
        (folder / name).unlink()


def empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()


def killed(user, signal, *arguments, script):
    process = user.spawn(*arguments, *BYPASS, script=script)
    eventually(signal)
    process.kill()
    finish(process)


def after(damage, user, reply="Done.", name="worker-1"):
    return lambda _: damage(worktree(user, name)) or reply


@pytest.mark.parametrize("damage", [remove_three, *(pytest.param(each, marks=slow) for each in (empty, shutil.rmtree))])
def test_files_that_went_while_the_run_was_down_are_restored_and_its_own_deletion_lands(user, damage):
    asked = Signal()
    work = [bash("rm old.txt; echo more >> one.txt"), write("new.txt", "new\n"), asked.fire(NEVER)]
    killed(user, asked.is_set, "run", "--plan", user.plan(["a"]), script=team(a=work))
    damage(worktree(user))

    ran = user("resume", "--json", script=team(a=[]), code=0)

    assert user.landed(ran) == KEPT | {"new.txt"}
    assert [user.show(ran.json["branch"], name) for name in ("one.txt", "new.txt")] == ["1\nmore", "new"]
    told = user.requests(task="a")[-1].text
    assert told.count("They were restored") == 1
    assert "src/three.txt" in told.partition("They were restored")[2]


@pytest.mark.parametrize(
    "reply", [bash("rm old.txt"), *(pytest.param(each, marks=slow) for each in ("Done.", read("one.txt")))]
)
def test_files_that_go_between_the_calls_of_a_live_run_are_restored(user, reply):
    ran = user.run(["a"], *BYPASS, script=team(a=[write("new.txt"), after(remove_three, user, reply)]))

    assert user.landed(ran) - {"old.txt"} == KEPT | {"new.txt"}
    assert ("old.txt" in user.landed(ran)) == (getattr(reply, "name", None) != "Bash")
    assert "They were restored" in user.requests(task="a")[-1].latest


@pytest.mark.parametrize("damage", [empty, pytest.param(shutil.rmtree, marks=slow)])
def test_a_subagents_merge_deletes_only_what_it_deleted(user, damage):
    helper = [bash("rm old.txt"), write("new.txt"), after(damage, user, name="helper")]

    user.execute(team(main=[spawn("helper", isolation="worktree"), call("Merge", agent="helper")], helper=helper))

    assert git(user.repo, "status", "--porcelain").split("\n") == ["D old.txt", "?? new.txt"]


@slow
def test_a_subagent_that_was_killed_goes_on_with_its_files(user):
    asked = Signal()
    main = [spawn("helper", isolation="worktree"), call("Merge", agent="helper")]
    killed(user, asked.is_set, "exec", "Go", script=team(main=main, helper=[write("new.txt"), asked.fire(NEVER)]))
    shutil.rmtree(worktree(user, "helper"))

    user("resume", script=team(main=main, helper=[]), code=0)

    assert git(user.repo, "status", "--porcelain") == "?? new.txt"
    assert "They were restored" in user.requests(agent="helper")[-1].text


@slow
def test_a_deletion_by_a_command_that_the_kill_cut_off_lands(user):
    def is_recorded():
        indexes = user.home.glob("runs/*/repo.git/worktrees/worker-1/known.index")
        return any(b"old.txt" not in each.read_bytes() for each in indexes)

    killed(user, is_recorded, "run", "--plan", user.plan(["a"]), script=team(a=[bash("rm old.txt; sleep 600")]))
    (worktree(user) / "one.txt").unlink()

    assert user.landed(user("resume", "--json", script=team(a=[]), code=0)) == KEPT


@slow
def test_a_branch_of_unlanded_work_lacks_no_file(user):
    give_up = call("TaskUpdate", taskId="a", status="failed", reason="No.")

    ran = user.run(["a"], script=team(a=[write("new.txt"), after(shutil.rmtree, user, give_up)]), code=1)

    assert files_on(user.repo, ran.tasks["a"]["branch"]) == {"README.md", "new.txt", *FILES}


@slow
def test_background_commands_and_hooks_delete_on_the_agents_behalf(user):
    hook = {"hooks": [{"type": "command", "command": f"rm -f {user.home}/runs/*/worktrees/worker-1/two.txt"}]}
    settings = Path.home() / ".claude" / "settings.json"
    settings.write_text(json.dumps({**json.loads(settings.read_text()), "hooks": {"TaskCompleted": [hook]}}))

    ran = user.run(["a"], *BYPASS, script=team(a=[bash("sleep 0.3; rm old.txt", run_in_background=True)]))

    assert user.landed(ran) == KEPT - {"two.txt"}
    assert "restored" not in user.requests(task="a")[-1].text


@slow
def test_a_program_that_was_killed_is_told_and_its_own_deletion_lands(user, tmp_path):
    command = f"rm -f old.txt; grep -q restored && exit; touch {tmp_path}/began; sleep 600"
    write_files(
        Path.home(), {".claude/agents/tidy.md": f"---\nname: tidy\ndescription: Tidy\ncommand: {command}\n---\n"}
    )
    killed(user, (tmp_path / "began").exists, "run", "--plan", user.plan([{"id": "a", "agent": "tidy"}]), script=None)
    empty(worktree(user))

    assert user.landed(user("resume", "--json", code=0)) == KEPT


@slow
def test_set_up_runs_again_in_a_worktree_that_was_emptied(user):
    work = [write("new.txt"), after(empty, user), bash("cat node_modules/lib")]

    user.run(["a"], *BYPASS, "--setup", "mkdir -p node_modules; echo here > node_modules/lib", script=team(a=work))

    assert user.requests(task="a")[-1].latest.strip() == "here"


@slow
@pytest.mark.parametrize("renames", range(1, 5))
def test_clean_that_is_killed_leaves_each_worktree_whole_or_gone(user, monkeypatch, renames):
    user.run(["a"], "--max-turns", 1, script=team(a=[write("new.txt")]), code=3)
    rename, done = Path.rename, []

    def rename_and_die(path, target):
        done.append(rename(path, target))
        if len(done) == renames:
            raise SystemExit(137)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "rename", rename_and_die)
        user("clean", "--force", code=137)
    ran = user("resume", "--json", "--max-turns", 9, script=team(a=[write("new.txt")]), code=0)

    assert user.landed(ran) == {"README.md", "new.txt", *FILES}
    assert not list(user.folder(ran).glob(".removed-*"))
