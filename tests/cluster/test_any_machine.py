"""Looking at a run, steering it and taking it over, from another machine."""

import signal
from functools import partial

import pytest
import trio
from rich.console import Console

from orchestrate.cli.watch.layout import Frame
from orchestrate.cli.watch.scene import Viewer
from orchestrate.runs.home import Home
from orchestrate.runs.roster import amend
from orchestrate.testing import Reply
from tests.chaos import processes
from tests.support.postgres import Postgres
from tests.support.repos import git, write_files
from tests.support.scripts import PATIENCE, Signal, bash, read, steps, team, write
from tests.support.sizes import only_in_full
from tests.support.user import eventually, finish, terminal

NEVER = Reply("…", interruption="stall")


@pytest.fixture
def at(user, cluster, monkeypatch):
    """The user goes to a machine. Its commands then run in this process, which is far cheaper."""

    def go(machine, directory=None):
        for name in ("HOME", "ORCHESTRATE_STORE"):
            monkeypatch.setenv(name, machine.environment[name])
        user.cwd = directory or machine.repo

    yield go
    monkeypatch.chdir(user.repo)  # The cluster ends whatever still works on its machines.


@pytest.mark.slow
def test_a_run_is_seen_steered_and_applied_from_another_clone(user, cluster, at, tmp_path):
    first, second = cluster.machine("first"), cluster.machine("second")
    user.server.script = team({"a": [bash("touch a.txt")]})
    plan = user.plan(["a"])
    run = first.spawn("run", "--plan", plan, "--remote", "origin", "--wait-for-approval", "--ask", "Bash", "--lease", 2)
    run.expect("orchestrate approve")

    at(second)
    run_id = user("status", "--json").json["run_id"]
    assert not (second.home / ".orchestrate").exists(), "looking leaves nothing behind"
    assert "is still running on " in user("resume", code=2).err
    user("task", "add", "Do b", "--id", "b", code=0)
    user("send", "worker-1", "Mind the gap.", code=0)
    (question,) = user("status", "--json").json["questions"]
    at(second, second.home)  # As on a worker, which has no clone.
    user("approve", question["id"], code=0)
    assert "A worker needs none" in user("doctor", code=0).out
    at(second)
    assert "2 of 2 tasks landed" in user("watch", code=0).out
    run.finish(0)

    assert "Mind the gap." in user("logs").out
    assert "b.txt" in user("diff", "--stat", code=0).out
    assert user("report", "--json", code=0).json["run_id"] == run_id
    user("apply", code=0)
    assert (second.repo / "a.txt").exists()
    user("clean", code=0)
    assert (first.home / ".orchestrate/runs" / run_id / "repo.git").exists()
    checks = {each["name"]: each for each in user("doctor", "--json", "--remote", "origin").json["checks"]}
    assert checks["store"]["detail"].endswith("holds 1 run")
    assert checks["remote"]["status"] == "ok"
    assert not [name for name in cluster.refs() if "doctor" in name]

    git(tmp_path, "init", "-q", "unrelated")
    at(second, tmp_path / "unrelated")
    assert user("runs", "--json").json == []
    assert user("status", run_id[:4], "--json").json["state"] == "completed"
    assert "only in a clone" in user("diff", run_id, code=2).err


@only_in_full
def test_a_frozen_driver_is_taken_over_once_and_stands_down_when_it_wakes(user, cluster):
    first, second, third = map(cluster.machine, ("first", "second", "third"))
    is_stuck, may_end = Signal(), Signal()

    def b(request):
        return may_end.then(write("b.txt"))(request) if is_stuck.is_set() else is_stuck.fire(NEVER)(request)

    user.server.script = team({"b": [b]})
    plan = user.plan(["a", {"id": "b", "blockedBy": ["a"]}])
    old = first.spawn("run", "--plan", plan, "--remote", "origin", "--lease", 2)
    assert is_stuck.wait(PATIENCE)
    old.freeze()

    rivals = [machine.spawn("resume", "--json") for machine in (second, third)]
    loser = eventually(lambda: next((each for each in rivals if not each.is_running), None))
    assert "is still running" in loser.finish(2).err
    old.wake()
    assert "Another process has taken over" in old.finish(3).err
    may_end.set()
    ran = next(each for each in rivals if each is not loser).finish(0)

    assert [task["status"] for task in ran.tasks.values()] == ["completed"] * 2
    assert not cluster.left_running()
    first("apply", code=0)
    assert {"a.txt", "b.txt"} <= {path.name for path in first.repo.iterdir()}


@pytest.mark.slow
def test_a_job_moves_to_another_clone_and_back_and_its_agent_is_told(user, cluster, at):
    first, second = cluster.machine("first"), cluster.machine("second")
    for machine in (first, second):
        write_files(machine.repo, {"part/whose.txt": f"of the {machine.name}"})
    user.server.script = lambda request: "Done." if request.turn % 2 else read("whose.txt")

    at(first, first.repo / "part")
    bound = user("exec", "Go", "--json", code=0).json["run_id"]
    assert "cannot be added" in user("exec", "--resume", bound, "On", "--remote", "origin", code=2).err
    free = user("exec", "Go", "--json", "--remote", "origin", code=0).json["run_id"]

    at(second, second.home)
    assert f"in {first.repo / 'part'}" in user("exec", "--resume", bound, "On", code=2).err
    assert "resume it in a clone" in user("exec", "--resume", free, "On", code=2).err
    for machine in (second, first):
        at(machine)
        user("exec", "--resume", free, "On", code=0)
        told, result = user.server.requests[-2:]
        assert f"directory is now {machine.repo / 'part'}" in told.latest
        assert f"of the {machine.name}" in result.latest


def test_status_and_the_live_view_name_an_agents_worker(user):
    run_id = user.run(["a"]).json["run_id"]

    async def look():
        store = await Home(user.home).open(run_id)
        await store.roster.update(partial(amend, name="worker-1", host="attic"))
        return await Viewer(store).look()

    console = Console(width=120, height=30, record=True)
    console.print(Frame(trio.run(look)))

    assert "attic" in console.export_text()
    assert "worker-1 on attic" in user("status").out
    assert user.agents()["worker-1"]["host"] == "attic"


@only_in_full
def test_a_killed_driver_is_replaced_at_once_on_its_own_machine(user, cluster):
    machine, is_stuck = cluster.machine("only"), Signal()
    user.server.script = steps(is_stuck.fire(NEVER))
    old = machine.spawn("exec", "Go", "--lease", 3600)
    assert is_stuck.wait(PATIENCE)
    assert "is still running" in machine("resume", code=2).err
    old.kill()

    user.server.script = steps("Back.")
    assert machine("resume", code=0).out == "Back.\n"


@only_in_full
def test_an_outage_is_announced_and_waited_out_but_a_signal_or_a_time_limit_ends_the_wait(user, monkeypatch):
    asked, is_down = [], Signal()

    def script(request):
        asked.append(request)
        return is_down.then("Done.")(request)

    with Postgres() as server:
        monkeypatch.setenv("ORCHESTRATE_STORE", server.url)
        patient, signalled = (user.spawn("exec", "Go", script=script) for _ in range(2))
        eventually(lambda: len(asked) == 2)
        timed = user.spawn("exec", "Go", "--timeout", 3)
        eventually(lambda: len(asked) == 3)
        server.stop()
        is_down.set()

        assert str(server.port) in user("status", code=2).err
        signalled.send_signal(signal.SIGTERM)
        for process, code in ((signalled, 143), (timed, 3)):
            ran = finish(process)
            assert ran.code == code, ran.err
            assert "orchestrate resume " in ran.err
        server.start()
        ran = finish(patient)

        assert (ran.code, ran.out) == (0, "Done.\n")
        assert ran.err.count("Waiting for it.") == ran.err.count("The database is back.") == 1


@only_in_full
def test_a_signal_ends_a_run_whose_database_has_gone_silent(user, monkeypatch):
    with Postgres() as server:
        monkeypatch.setenv("ORCHESTRATE_STORE", server.url)
        process = user.spawn("run", "--plan", user.plan(["a"]), script=steps(NEVER))
        eventually(lambda: user.server.requests)
        pids = processes.family(int((server.folder / "data/postmaster.pid").read_text().split()[0]))
        processes.send(signal.SIGSTOP, pids)
        try:
            process.send_signal(signal.SIGINT)
            ran = finish(process)
        finally:
            processes.send(signal.SIGCONT, pids)

    assert ran.code == 130
    assert "it does not answer. Then go on with: orchestrate resume" in ran.err, "no timeout of libpq's was sat out"


@only_in_full
@pytest.mark.parametrize("command", ["run", "chat"])
def test_an_outage_shows_on_a_terminal_and_the_user_can_leave(user, monkeypatch, command):
    has_asked = Signal()
    with Postgres() as server:
        monkeypatch.setenv("ORCHESTRATE_STORE", server.url)
        arguments = ("run", "--plan", user.plan(["a"]), "--yes") if command == "run" else ("chat", "Go")
        with terminal(user, *arguments, script=steps(has_asked.fire(NEVER))) as (process, screen):
            screen.expect("\x1b[?1049h" if command == "run" else "Go")
            assert has_asked.wait(PATIENCE)
            server.stop()
            screen.expect("Waiting")
            process.send_signal(signal.SIGTERM)
            screen.expect("resume")
            assert process.wait(PATIENCE) == 143
