"""What an agent takes along from machine to machine, what it cannot, and who waits for whom meanwhile."""

import re
import time

import pytest

from tests.support.repos import files_on, write_files
from tests.support.scripts import Signal, background, bash, call, read, send, spawn, steps, team, write
from tests.support.sizes import only_in_full
from tests.support.user import eventually, finish

BASH = ("--allow", "Bash")


@only_in_full
def test_a_newcomer_that_waits_for_the_runs_place_does_not_sit_on_the_workers(user, cluster):
    """Ann is first in line for the run's only place, and Bob has come with the worker's."""
    ann_rests, zed_works, bob_waits = Signal(), Signal(), Signal()
    worker = cluster.worker("w", "-j", 1, *BASH)

    def once_ann_is_in_line(_request):
        assert zed_works.wait(60)
        time.sleep(3)
        return spawn("bob", isolation="remote")

    def once_bob_is_in_line(_request):
        worker.expect("Took bob")
        time.sleep(0.5)
        bob_waits.set()
        return "Done."

    script = team(
        lead=[spawn("ann", isolation="remote"), ann_rests.then(spawn("zed")), once_ann_is_in_line, once_bob_is_in_line],
        ann=[bash("sleep 2", run_in_background=True), ann_rests.fire("Waiting."), write("ann.txt")],
        zed=[zed_works.fire(bob_waits.then("Done."))],
        bob=[write("bob.txt")],
    )
    flags = ("-j", 1, *BASH, *cluster.store, "--remote", cluster.remote_url)
    ran = finish(user.spawn("run", "Go", "--json", *flags, script=script))

    assert {"ann.txt", "bob.txt"} <= set(user.landed(ran))


@only_in_full
def test_a_repair_goes_on_elsewhere_with_the_agents_side_of_a_binary_conflict(user, cluster):
    has_begun, is_repairing, has_moved = Signal(), Signal(), Signal()

    def once_landed(_request):
        has_begun.set()
        eventually(lambda: user.requests(task="after"))
        return "Done."

    def repair(_request):
        is_repairing.set()
        assert has_moved.wait(60)
        return bash("git checkout ORIG_HEAD -- logo")

    script = team(
        {
            "quick": [has_begun.then(bash(r"printf 'quick\0' > logo"))],
            "slow": [bash(r"printf 'slow\0' > logo"), once_landed, repair],
        }
    )
    first = cluster.worker("first", "--drain", 0, *BASH)
    plan = user.plan(["quick", "slow", {"id": "after", "blockedBy": ["quick"]}])
    run = user.spawn("run", "--plan", plan, "--json", *cluster.flags, *BASH, script=script)
    assert is_repairing.wait(60)
    first.drain()
    has_moved.set()
    cluster.worker("second", *BASH)
    ran = finish(run)

    assert (ran.code, user.show(ran.json["branch"], "logo")) == (0, "slow\0"), ran.err


@pytest.mark.slow
def test_files_that_cannot_leave_a_worker_are_named_and_kept_and_a_long_report_can_be_read(user, cluster):
    write_files(user.repo, {".gitignore": "out/\n"})
    parent = [
        background("child"),
        call("TaskOutput", task_id="child"),
        lambda request: read(re.search(r"The whole report is in (\S+)\]", request.latest)[1]),
        write(".env", "THE_PARENTS=1"),
        call("TaskUpdate", taskId="a", status="failed", reason="Too hard."),
    ]
    child = [[write("out/page.html"), write(".env", "THE_CHILDS=1")], "Long.\n" * 6000]
    worker = cluster.worker("w")

    ran = user.run(["a"], *cluster.flags, "--include-dirty", script=team({"a": parent}, child=child), code=1)

    report, whole = user.requests(task="a")[2:4]
    assert re.search(r"\.env, out/page\.html.* on the worker w", report.latest)
    assert "Agent child completed" in whole.latest
    assert re.search(r"Not all of the work on task a is on a branch.* on the worker w", ran.err)
    worker.drain()
    kept = cluster.machine("w").home.glob(".orchestrate/workers/1/runs/*/worktrees/*/.env")
    assert sorted(path.read_text() for path in kept) == ["THE_CHILDS=1", "THE_PARENTS=1"]


@only_in_full
def test_a_task_that_is_cancelled_after_the_last_worker_left_ends_the_run_with_its_work_on_a_branch(user, cluster):
    is_working, is_over = Signal(), Signal()
    script = steps(write("a.txt"), is_working.fire(is_over.then("Nobody hears this.")))
    worker = cluster.worker("w", "--drain", 0)
    run = user.spawn("run", "--plan", user.plan(["a"]), "--json", *cluster.flags, "--worker-wait", 20, script=script)
    assert is_working.wait(60)
    worker.drain()
    is_over.set()

    user("task", "cancel", "a", *cluster.store, code=0)
    ran = finish(run)

    assert "No worker came" not in ran.out
    assert "a.txt" in files_on(user.repo, ran.tasks["a"]["branch"])


@only_in_full
def test_a_child_that_stays_on_this_machine_keeps_its_files_and_hears_of_no_move(user, cluster):
    is_working, has_stopped = Signal(), Signal()
    main = [spawn("apart", isolation="worktree"), send("apart", "More."), call("TaskOutput", task_id="apart")]
    apart = [[write("a.txt"), write(".env", "KEY=1")], "Done.", read(".env")]
    close = [write("b.txt"), is_working.fire(has_stopped.then("Done."))]
    script = team(main=[*main, spawn("close")], apart=apart, close=close)
    flags = ("--permission-mode", "acceptEdits", *cluster.store, "--remote", cluster.remote_url)
    run = user.spawn("exec", "Go", *flags, script=script)
    assert is_working.wait(60)
    user("stop", *cluster.store, code=0)
    finish(run)
    has_stopped.set()

    user("resume", *cluster.store, code=0)

    assert "KEY=1" in user.requests(agent="apart")[3].latest
    assert "machine" not in user.requests(agent="close")[-1].text


@only_in_full
def test_what_a_background_command_wrote_is_saved_before_the_model_hears_of_its_end(user, cluster):
    has_heard, has_moved = Signal(), Signal()
    command = bash("sleep 1; touch late.txt", run_in_background=True)
    script = steps(command, "Waiting.", has_heard.fire(has_moved.then("Done.")))
    first = cluster.worker("first", "--lease", 2, *BASH)
    run = user.spawn("run", "--plan", user.plan(["a"]), "--json", *cluster.flags, *BASH, script=script)
    assert has_heard.wait(60)
    first.kill()
    has_moved.set()
    cluster.worker("second", *BASH)

    assert "late.txt" in user.landed(finish(run))


@only_in_full
def test_a_worker_dies_while_a_task_lands_and_between_a_childs_report_and_its_merge(user, cluster):
    is_working, has_moved = Signal(), Signal()
    checking, gate = cluster.folder / "checking", cluster.folder / "gate"
    check = f"test -e fix.txt || (touch {checking}; until test -e {gate}; do sleep 0.1; done; false)"
    parent = [background("done"), call("TaskOutput", task_id="done"), spawn("busy"), call("Merge", agent="done")]
    script = team(
        {"lands": [write("first.txt"), "Done.", write("fix.txt")], "parent": parent},
        done=[write("done.txt")],
        busy=[is_working.fire(has_moved.then(write("busy.txt")))],
    )
    first = cluster.worker("first", "--lease", 2)
    plan = user.plan([{"id": "lands", "verify": check}, "parent"])
    run = user.spawn("run", "--plan", plan, "--json", *cluster.flags, script=script)
    assert is_working.wait(60)
    eventually(checking.exists)
    first.kill()
    gate.touch()
    has_moved.set()
    cluster.worker("second")

    assert {"first.txt", "fix.txt", "done.txt", "busy.txt"} <= set(user.landed(finish(run)))


@only_in_full
@pytest.mark.parametrize("ending", ["lands", "is stopped"])
def test_what_a_child_made_for_a_teammate_with_no_task_is_the_teammates_work(user, cluster, ending):
    has_merged, has_stopped = Signal(), Signal()
    last = "Done." if ending == "lands" else has_merged.fire(has_stopped.then("Done."))
    script = team(lead=[spawn("ann")], ann=[spawn("kid"), last], kid=[write("kid.txt")])
    cluster.worker("w")
    run = user.spawn("run", "Go", "--json", *cluster.flags, script=script)
    if ending == "is stopped":
        assert has_merged.wait(60)
        user("stop", *cluster.store, code=0)
    ran = finish(run)
    has_stopped.set()

    assert "kid.txt" in files_on(user.repo, ran.json["branch"] + ("" if ending == "lands" else "-agents/ann"))


@pytest.mark.slow
def test_an_ignored_file_that_a_childs_command_made_on_a_worker_is_named_and_kept(user, cluster):
    write_files(user.repo, {".gitignore": "out/\n"})
    parent = [background("child"), call("TaskOutput", task_id="child"), write("a.txt")]
    script = team({"a": parent}, child=[bash("mkdir out; echo 1 > out/report.csv")])
    worker = cluster.worker("w", "--allow", "Bash")

    user.run(["a"], *cluster.flags, "--include-dirty", "--allow", "Bash", script=script)

    assert re.search(r"out/report\.csv.* on the worker w", user.requests(task="a")[2].latest)
    worker.drain()
    kept = cluster.machine("w").home.glob(".orchestrate/workers/1/runs/*/worktrees/*/out/report.csv")
    assert [path.read_text() for path in kept] == ["1\n"]
