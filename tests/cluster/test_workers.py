"""Agents on workers: joining, leaving, moving from machine to machine, and what they spawn."""

import pytest

from tests.support.repos import files_on, git, write_files
from tests.support.scripts import Signal, bash, call, create, read, send, spawn, steps, team, write
from tests.support.sizes import only_in_full
from tests.support.user import eventually, finish


def machines_of(user, **which):
    return list(dict.fromkeys(request.headers.get("machine") for request in user.requests(**which)))


def shared(cluster):
    return {name.partition("-shared/")[2]: commit for name, commit in cluster.refs().items() if "-shared/" in name}


def has_pushed(cluster, path):
    snapshots = (commit for name, commit in shared(cluster).items() if name.startswith("snapshots/"))
    return any(path in git(cluster.remote, "ls-tree", "--name-only", commit).split() for commit in snapshots)


@pytest.mark.slow
def test_a_worker_with_one_place_serves_a_whole_team_and_leaves_nothing_behind(user, cluster):
    repair = [read("same.txt"), write("same.txt", "both\n")]
    script = team(
        {
            "left": [write("same.txt", "left\n"), "Done.", *repair],
            "right": [write("same.txt", "right\n"), "Done.", *repair],
            "bad": [write("half.txt"), call("TaskUpdate", taskId="bad", status="failed", reason="Too hard.")],
            "parent": [write("mine.txt"), spawn(None), read("childs.txt")],
            "after": [read("childs.txt"), write("after.txt")],
        },
        **{"agent-1": [read("mine.txt"), write("childs.txt", "from the child\n")]},
    )
    worker = cluster.worker("w", "-j", 1)

    tasks = ["left", "right", "bad", "parent", {"id": "after", "blockedBy": ["parent"]}]
    ran = user.run(tasks, *cluster.flags, "--verify", "true", script=script, code=1)

    assert [name for name, task in ran.tasks.items() if task["status"] != "completed"] == ["bad"]
    assert {"same.txt", "mine.txt", "childs.txt", "after.txt"} <= set(user.landed(ran))
    assert "from the child" in user.requests(task="after")[1].latest
    assert "half.txt" in files_on(user.repo, ran.tasks["bad"]["branch"])
    assert machines_of(user) == ["w"]
    assert {name.partition("/")[0] for name in shared(cluster)} == {"start", "tip", "kept"}
    worker.drain()
    assert not cluster.left_running()


@pytest.mark.slow
def test_an_agent_whose_worker_dies_goes_on_elsewhere_and_is_told_what_was_lost(user, cluster):
    is_stuck, has_moved = Signal(), Signal()

    def once_pushed(_request):
        eventually(lambda: has_pushed(cluster, "saved.txt"))
        cluster.remote.rename(cluster.remote.with_name("away"))  # So the next edit cannot be pushed.
        return write("lost.txt")

    def script(request):
        if "Your last machine was lost" in request.latest:
            has_moved.set()
            return bash(f"cat saved.txt installed; ls; echo moved > {old_directory()}/new.txt")
        edits = [write(".env", "KEY=1"), write("saved.txt", "kept\n")]
        return steps(edits, once_pushed, is_stuck.fire(has_moved.then("Nobody hears this.")))(request)

    def old_directory():
        return next(cluster.machine("first").home.glob(".orchestrate/workers/*/runs/*/worktrees/worker-1"))

    flags = ("--lease", 2, "--allow", "Bash")
    first = cluster.worker("first", *flags)
    setup = ("--setup", "echo set up > installed")
    run = user.spawn("run", "--plan", user.plan(["a"]), "--json", *cluster.flags, *flags[2:], *setup, script=script)
    assert is_stuck.wait(60)
    first.kill()
    cluster.remote.with_name("away").rename(cluster.remote)
    cluster.worker("second", *flags)
    ran = finish(run)

    assert ran.code == 0, ran.err
    told, after = user.requests(task="a")[3:]
    assert "- Write lost.txt" in told.latest
    assert "so they were not copied: .env" in told.latest
    assert "machines/second" in told.latest
    assert "kept\nset up" in after.latest
    assert {"saved.txt", "new.txt", "lost.txt", ".env", "installed"} & set(user.landed(ran)) == {"saved.txt", "new.txt"}
    assert "The worker first has stopped answering" in ran.err
    assert not (old_directory() / "new.txt").exists()


@pytest.mark.parametrize("patience", ["finishes", "hands over"])
@only_in_full
def test_a_worker_that_drains_takes_no_more_and_loses_nothing(user, cluster, patience):
    is_working, may_finish = Signal(), Signal()
    script = team({"a": [write("a.txt"), is_working.fire(may_finish.then("Done."))]})
    leaving = cluster.worker("leaving", "--drain", 60 if patience == "finishes" else 0)
    run = user.spawn("run", "--plan", user.plan(["a", "b"]), "--json", "-j", 1, *cluster.flags, script=script)
    assert is_working.wait(60)

    leaving.send_signal(15)
    leaving.expect("Draining" if patience == "finishes" else "has left")
    may_finish.set()
    leaving.finish(0)
    cluster.worker("joining")
    ran = finish(run)

    assert ran.code == 0, ran.err
    assert {"a.txt", "b.txt"} <= set(user.landed(ran))
    assert machines_of(user, task="a") == (["leaving"] if patience == "finishes" else ["leaving", "joining"])
    assert machines_of(user, task="b") == ["joining"]
    assert not any("was lost" in request.text for request in user.requests())
    assert "has died" not in ran.err


@pytest.mark.slow
def test_a_remote_subagent_starts_from_its_parents_uncommitted_files_and_mail_revives_it(user, cluster):
    write_files(user.repo, {"draft.txt": "not committed\n"})
    merge = call("Merge", agent="far")
    main = [spawn("far", isolation="remote"), merge, send("far", "One more."), call("TaskOutput", task_id="far"), merge]
    far = [read("draft.txt"), write("one.txt"), "Done.", read("one.txt"), write("two.txt")]
    worker = cluster.worker("w")

    user.execute(team(main=main, far=far), *cluster.store, "--remote", cluster.remote_url)

    assert "not committed" in user.requests(agent="far")[1].latest
    assert {"one.txt", "two.txt"} <= {path.name for path in user.repo.iterdir()}
    assert "does not exist" not in user.requests(agent="far")[4].latest
    assert (machines_of(user, agent="main"), machines_of(user, agent="far")) == ([None], ["w"])
    worker.expect("Left run")
    eventually(lambda: not list(cluster.machine("w").home.glob(".orchestrate/workers/1/runs/*")))


def test_what_is_to_be_remote_never_runs_here_instead(user):
    definition = "---\nname: far\ndescription: Works elsewhere\nisolation: Remote\n---\nWork."
    write_files(user.home, {"agents/far.md": definition})

    user.execute(team(main=[[spawn("one", isolation="remote"), spawn("two", subagent_type="far")]]))
    assert user.requests()[-1].latest.count("This run has no other machines") == 2
    assert "cannot work on this machine" in user.run([{"id": "a", "agent": "far"}], code=2).err
    assert "cannot work on this machine" in user.execute(team(), "--agent", "far", code=2).err
    planned = user("run", "Go", "--json", script=team(lead=[create("a", agent="far")]), code=1)
    assert "cannot work on this machine" in planned.tasks["a"]["error"]


@only_in_full
def test_a_run_that_no_worker_serves_says_why_stops_and_can_go_on_at_home(user, cluster):
    cluster.worker("choosy", "--remote", cluster.folder / "other.git")
    run = user.spawn("run", "--plan", user.plan(["a"]), "--json", *cluster.flags, "--worker-wait", 3)

    ran = finish(run)

    assert (ran.code, user.requests()) == (3, [])
    assert "No worker took an agent in 3 s (--worker-wait)" in ran.json["reason"]
    assert "Worker choosy takes no agents" in ran.err
    assert "a.txt" in user.landed(user("resume", *cluster.store, "--backend", "task", "--json", code=0))


@only_in_full
def test_a_worker_that_cannot_set_up_leaves_the_tasks_to_others(user, cluster):
    broken = cluster.machine("broken")
    broken.environment["LACKS_A_TOOL"] = "yes"
    worker = cluster.worker("broken", "--allow", "Bash")
    flags = ("--setup", 'test -z "$LACKS_A_TOOL"', "--allow", "Bash")
    run = user.spawn("run", "--plan", user.plan(["a", "b"]), "--json", *cluster.flags, *flags)
    worker.expect("takes no agents")
    cluster.worker("sound", "--allow", "Bash")

    ran = finish(run)

    assert (ran.code, machines_of(user)) == (0, ["sound"])
    assert "Worker broken takes no agents" in ran.err


def test_a_worker_that_cannot_push_spends_nothing(user, cluster, tmp_path):
    git(tmp_path, "clone", "-q", "--bare", "--template=", cluster.remote, mirror := tmp_path / "mirror.git")
    write_files(mirror, {"hooks/pre-receive": "#!/bin/sh\necho This key is read-only.; exit 1\n"})
    (mirror / "hooks/pre-receive").chmod(0o755)
    cluster.machine("reader").environment |= {"GIT_CONFIG_GLOBAL": str(config := tmp_path / "config")}
    git(tmp_path, "config", "--file", config, f"url.{mirror}.pushInsteadOf", cluster.remote_url)
    reader = cluster.worker("reader")

    user.spawn("run", "--plan", user.plan(["a"]), *cluster.flags, script=team())

    reader.expect("This key is read-only.")
    assert "Took" not in reader.err
    assert not user.requests()


@pytest.mark.slow
def test_a_stopped_run_goes_on_from_another_clone_with_every_edit(user, cluster):
    is_working, has_stopped = Signal(), Signal()

    def script(request):
        if has_stopped.is_set():
            return "Done."
        return steps(write("a.txt"), is_working.fire(has_stopped.then("Nobody hears this.")))(request)

    worker = cluster.worker("w")
    run = user.spawn("run", "--plan", user.plan(["a"]), "--json", *cluster.flags, script=script)
    assert is_working.wait(60)
    elsewhere = cluster.machine("elsewhere")
    elsewhere("stop", code=0)
    stopped = finish(run)
    has_stopped.set()
    worker.drain()

    assert "a.txt" in files_on(user.repo, stopped.tasks["a"]["branch"])
    resumed = elsewhere("resume", "--backend", "task", "--json", code=0)
    assert "a.txt" in files_on(elsewhere.repo, resumed.json["branch"])
    assert "You have moved to another machine" in user.requests()[-1].latest
    assert "was lost" not in user.requests()[-1].text
    assert sorted(name.partition("/")[0] for name in shared(cluster)) == ["start", "tip"]


@pytest.mark.slow
def test_a_retried_task_starts_from_its_work_on_another_worker(user, cluster):
    first = cluster.worker("first")
    give_up = call("TaskUpdate", taskId="a", status="failed", reason="Too hard.")
    user.run(["a"], *cluster.flags, script=steps([write("half.txt"), give_up]), code=1)
    first.drain()
    cluster.worker("second")
    user("task", "retry", "a", *cluster.store, code=0)

    ran = user("resume", "--json", *cluster.store, script=steps(write("rest.txt")), code=0)

    assert {"half.txt", "rest.txt"} <= user.landed(ran)
