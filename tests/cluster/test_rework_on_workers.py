"""`sync`, `task redo` and `task drop` for a run whose teammates are on workers, from another clone than its own."""

import pytest

from tests.support.repos import commit, files_on, git
from tests.support.scripts import Signal, bash, reacts, team, write
from tests.support.user import eventually, finish


@pytest.mark.slow
def test_a_morning_on_another_machine(user, cluster):
    cluster.worker("one", "--allow", "Bash")
    script = team(
        {"sync-1": [bash("echo both > a.txt")]},
        a=reacts(write("a.txt"), "I chose x.", Add_more=write("more.txt")),
    )
    run_id = user.run(["a", "b", "c"], *cluster.flags, "--allow", "Bash", script=script).json["run_id"]
    user("task", "drop", "b", "--yes", *cluster.store, code=0)
    laptop = cluster.machine("laptop")
    commit(laptop.repo, {"a.txt": "theirs\n", "up.txt": "x\n"})

    laptop("task", "drop", "c", "--yes", "--run", run_id, code=0)
    laptop("sync", run_id, code=0)
    laptop("task", "redo", "a", "--feedback", "Add more", "--run", run_id, code=0)
    user("resume", run_id, *cluster.store, code=0)
    laptop("apply", run_id, code=0)

    assert "I chose x." in user.requests(task="a")[-1].text
    assert files_on(laptop.repo, "HEAD") == {"README.md", "a.txt", "more.txt", "up.txt"}
    assert git(laptop.repo, "show", "HEAD:a.txt") == "both"


@pytest.mark.slow
def test_a_sync_from_another_clone_lands_during_the_run(user, cluster):
    cluster.worker("one", "--allow", "Bash")
    synced = Signal()
    script = team({"sync-1": [bash("echo both > a.txt")]}, b=[synced.then(write("b.txt"))])
    plan = user.plan(["a", {"id": "b", "blockedBy": ["a"]}])
    running = user.spawn("run", "--plan", plan, "--json", *cluster.flags, "--allow", "Bash", script=script)
    laptop = cluster.machine("laptop")
    upstream = commit(laptop.repo, {"a.txt": "theirs\n"})
    eventually(lambda: user.requests(task="b"))

    laptop("sync", code=0)
    synced.set()

    branch = finish(running).json["branch"]
    assert (user.show(branch, "a.txt"), git(user.repo, "rev-parse", f"{branch}^^2")) == ("both", upstream)
    assert [each["path"] for each in user("diff", "--json", *cluster.store).json["files"]] == ["a.txt", "b.txt"]
