"""One suite of scenarios, run on every backend."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from orchestrate.processes import warm
from orchestrate.runtime.roles import restarts
from orchestrate.runtime.supervision import supervisor
from orchestrate.runtime.supervision.hosts import adopted
from orchestrate.testing import Failure, Reply
from tests.support.processes import HOST_PID, parent_of, private_tmux_server, tmux
from tests.support.programs import needs
from tests.support.scripts import Signal, background, bash, call, create, reacts, send, spawn, team, write
from tests.support.sizes import only_in_full
from tests.support.user import eventually, finish, is_running, terminal

# A run on these backends spends seconds on imports.
OWN_PROCESS = [pytest.param("process", marks=only_in_full), pytest.param("tmux", marks=[needs("tmux"), only_in_full])]
everywhere = pytest.mark.parametrize("backend", ["task", *OWN_PROCESS])
# A pane runs the same host as the process backend, which `in_own_process` always starts.
_UNLESS_A_PANE_DOES = OWN_PROCESS[0] if shutil.which("tmux") else "process"
in_task_and_host = pytest.mark.parametrize(
    "backend", ["task", _UNLESS_A_PANE_DOES, pytest.param("tmux", marks=needs("tmux"))]
)
in_own_process = pytest.mark.parametrize("backend", ["process", OWN_PROCESS[1]])
NEVER = Reply("…", interruption="stall")


pytestmark = pytest.mark.usefixtures(private_tmux_server.__name__)


@in_task_and_host
def test_a_swarm_with_mail_and_a_repair_lands(user, backend):
    b_began = Signal()
    lead = reacts([create("a"), create("b")], "Planned.", Which_name=send("*", "Use b."))
    a = [
        b_began.then(write("bad.txt")),
        *[lambda r: bash("mv bad.txt a.txt") if "not landed" in r.latest else "Done."] * 5,
    ]
    b = [b_began.fire(send("lead", "Which name?", wait=True)), write("b.txt")]
    flags = ("--backend", backend, "-j", 2, "--verify", "test ! -e bad.txt", "--allow", "Bash", "--json")

    ran = user("run", "Goal", *flags, script=team(lead=lead, a=a, b=b), code=0)

    assert user.landed(ran) == {"README.md", "a.txt", "b.txt"}
    assert '<message from="lead">' in user.requests(task="b")[1].latest
    assert ran.json["total_cost_usd"] == pytest.approx(user.server.bill)
    pids = {agent["pid"] for agent in ran.json["agents"]}
    assert len(pids) == (1 if backend == "task" else sum(agent["kind"] != "reviewer" for agent in ran.json["agents"]))
    assert not any(map(is_running, pids - {os.getpid()}))


@everywhere
def test_a_job_waits_for_its_background_children_and_one_that_hangs_freezes_nothing(user, backend):
    parent_is_done, hung = Signal(), Signal()
    launches = [background("slow"), background("stuck")]
    main = reacts(
        launches,
        parent_is_done.fire("Bye."),
        Slow_result=[call("TaskStop", task_id="stuck"), call("Merge", agent="slow")],
    )
    slow = [parent_is_done.then(write("slow.txt")), hung.then("Slow result.")]

    ran = user.execute(team(main=main, slow=slow, stuck=[write("half.txt"), hung.fire(NEVER)]), "--backend", backend)

    stopped, _ = user.requests(agent="main")[-1].results
    assert "Agent stuck was killed" in stopped.text
    assert (user.repo / "slow.txt").exists()
    assert user.show(ran.json["unmerged"]["stuck"], "half.txt") == "x"
    assert len(user.requests(agent="main")) == 4


@everywhere
def test_a_teammate_whose_requests_all_fail_stops_when_told_and_its_task_is_released(user, backend):
    failing = Signal()
    setup = [call("TeamCreate", team_name="crew"), create("a", agent="worker"), spawn("ann", subagent_type="worker")]
    main = [setup, send("*", "Hello", wait=True), failing.then(call("TaskStop", task_id="ann"))]

    def ann(request):
        if "Your task" not in request.text:
            return "Ready."
        return failing.fire(Failure(500))(request) if request.results else write("half.txt")

    user.execute(team(main=main, ann=ann, a=ann), "--backend", backend)

    (task,) = user("status", "--json").json["tasks"]
    assert (task["status"], task["owner"], task["attempts"]) == ("pending", None, 0)
    assert user.show(task["branch"], "half.txt") == "x"


@everywhere
@pytest.mark.slow
def test_a_grandchilds_question_reaches_the_terminal(user, backend):
    script = team(main=[background("kid")], kid=[spawn("grandkid")], grandkid=[bash("echo asked")])

    with terminal(user, "exec", "Go", "--ask", "Bash", "--backend", backend, script=script) as (process, screen):
        screen.expect("echo asked")
        screen.expect("Allow?")
        screen.type("y\n")
        screen.expect("Done.")
        assert process.wait() == 0

    assert user.requests(agent="grandkid")[1].latest == "asked"


@in_own_process
@pytest.mark.slow
def test_a_killed_teammate_shows_as_dead_and_the_other_as_idle(user, backend):
    checked = Signal()
    main = [[call("TeamCreate", team_name="crew"), spawn("ann"), spawn("bob")], checked.then("Fine.")]
    process = user.spawn("exec", "Go", "--backend", backend, script=team(main=main))

    def states():
        status = user("status", "--json")
        return {agent["name"]: agent["state"] for agent in status.json["agents"][1:]} if status.code == 0 else {}

    eventually(lambda: states() == {"ann": "idle", "bob": "idle"})
    if backend == "tmux":
        assert sorted(tmux("list-panes", "-a", "-F", "#{pane_title}").split()) == ["ann", "bob"]
        eventually(lambda: "says Done." in tmux("capture-pane", "-p", "-J"))
        assert user.server.api_key not in tmux("show-environment", "-g") + tmux(
            "list-panes", "-a", "-F", "#{pane_start_command}"
        )
    os.kill(user.agents()["ann"]["pid"], signal.SIGKILL)
    eventually(lambda: states() == {"ann": "dead", "bob": "idle"})
    eventually(lambda: "ann has died" in next(user.home.glob("runs/*/events.jsonl")).read_text())
    checked.set()

    assert finish(process).code == 0


@pytest.mark.skipif(not warm.CAN_FORK, reason="hosts are forked only on Linux")
@only_in_full
def test_forked_hosts_share_nothing_and_outlive_the_warm_process_and_later_ones_start_afresh(user):
    def started_as(pid):
        return Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[5:6]

    def held_by(pid):
        with suppress(FileNotFoundError):  # One was closed just now.
            return [str(each.readlink()) for each in Path(f"/proc/{pid}/fd").iterdir()]

    def pids(*names):
        status = user("status", "--json")
        agents = status.json["agents"] if status.code == 0 else []
        idle = {agent["name"]: agent["pid"] for agent in agents if agent["state"] == "idle"}
        return set(names) <= set(idle) and [idle[name] for name in names]

    killed, checked = Signal(), Signal()
    crew = [call("TeamCreate", team_name="crew"), spawn("ann"), spawn("bob")]
    main = [crew, killed.then(spawn("cat")), checked.then("Fine.")]
    process = user.spawn("exec", "Go", "--backend", "process", script=team(main=main))
    forked = eventually(lambda: pids("ann", "bob"))
    source = parent_of(parent_of(forked[0]))

    assert [started_as(pid) for pid in (source, *forked)] == [[b"warm"]] * 3
    assert [each for each in held_by(source) if each != os.devnull and not each.startswith("pipe:")] == []
    for pid in forked:
        held = eventually(partial(held_by, pid))
        assert sum("/host-" in each for each in held) == 1  # Its own lifeline.
        assert set(held) & set(held_by(source)) == {os.devnull}
        assert user.server.api_key.encode() not in Path(f"/proc/{pid}/environ").read_bytes()
    os.kill(source, signal.SIGKILL)
    killed.set()
    *survivors, cat = eventually(lambda: pids("ann", "bob", "cat"))
    assert (survivors, started_as(cat)) == (forked, [b"host"])
    checked.set()

    assert finish(process).code == 0
    assert not any(map(is_running, (*forked, cat)))


@only_in_full
@pytest.mark.skipif(not warm.CAN_FORK, reason="hosts are forked only on Linux")
def test_a_warm_process_that_hangs_is_killed_and_the_host_is_started_afresh(user, monkeypatch):
    monkeypatch.setattr(adopted, "_START_SECONDS", 0.2)
    stopped = []

    def stop_it_and_spawn(_request):
        stopped.append(int(subprocess.check_output(["pgrep", "-P", str(os.getpid()), "-f", " warm anthropic$"])))
        os.kill(stopped[0], signal.SIGSTOP)
        return background("kid")

    script = team(main=[stop_it_and_spawn], kid=[lambda _: f"It runs: {is_running(stopped[0])}"])
    user.execute(script, "--backend", "process")

    assert "It runs: False" in user.requests(agent="main")[-1].text


@only_in_full
def test_a_task_that_keeps_killing_its_teammate_fails_and_the_rest_goes_on(user, monkeypatch):
    monkeypatch.setattr(restarts, "MAX_RESTARTS", 1)
    script = team(a=[write("half.txt"), *[bash(f"kill -9 {HOST_PID}")] * 2])

    ran = user.run(
        ["a", "b"], "--backend", "process", "--allow", "Bash", "--attempts", 1, "-j", 1, script=script, code=1
    )

    assert [task["status"] for task in ran.tasks.values()] == ["failed", "completed"]
    assert "Its process died" in ran.tasks["a"]["error"]
    assert user.show(ran.tasks["a"]["branch"], "half.txt") == "x"


@only_in_full
def test_an_agent_that_does_not_answer_a_shutdown_request_is_killed_at_the_deadline(user, monkeypatch):
    monkeypatch.setattr(supervisor, "SHUTDOWN_SECONDS", 0.1)
    frozen = Signal()

    def freeze(request):
        os.kill(int(request.latest), signal.SIGSTOP)
        frozen.set()
        return NEVER

    stop = frozen.then(call("TaskStop", task_id="kid"))
    user.execute(team(main=[background("kid"), stop], kid=[bash(f"echo {HOST_PID}"), freeze]), "--backend", "process")

    assert "was killed" in user.requests(agent="main")[-1].latest
    assert not is_running(user.agents()["kid"]["pid"])


def test_a_missing_tmux_is_named_before_anything_starts(user, monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    assert "needs tmux" in user("run", "Goal", "--backend", "tmux", code=2).err
