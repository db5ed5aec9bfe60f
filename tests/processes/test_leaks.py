"""Nothing that a run started outlives it, and nothing else is touched."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import trio

from orchestrate.concurrency import in_background
from orchestrate.processes import reaping, watchdog
from orchestrate.processes.guard import guarding
from orchestrate.processes.shell import run_shell
from orchestrate.runs.store import RunStore
from orchestrate.runtime.supervision.hosts import lifeline
from tests.support.processes import HOST_PID, parent_of, private_tmux_server, tmux
from tests.support.programs import needs
from tests.support.scripts import PATIENCE, bash, steps, team, write
from tests.support.sizes import only_in_full
from tests.support.user import eventually, finish, is_running

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux can follow a process that detaches"),
    pytest.mark.usefixtures(private_tmux_server.__name__),
]

TMUX = pytest.param("tmux", marks=[needs("tmux"), only_in_full])
BYPASS = ("--permission-mode", "bypassPermissions")
WAYS = {
    "background": "{} &",
    "nohup": "nohup {} >/dev/null 2>&1 &",
    "setsid": "setsid {} &",
    "double-fork": "(setsid {} &);",
    "no-environment": "(env -i {} &);",
    "no-trace": "(env -i setsid {} &);",
}
TRACEABLE = [way for way in WAYS if way != "no-trace"]


class Litter:
    """Processes that a command leaves behind. Each writes its pid to a file."""

    def __init__(self, folder):
        self._folder = folder

    def command(self, ways=WAYS):
        sleepers = {way: f"sh -c 'echo $$ > {self._folder / way}; exec sleep 600'" for way in ways}
        started = " ".join(WAYS[way].format(sleeper) for way, sleeper in sleepers.items())
        are_up = " && ".join(f"test -s {self._folder / way}" for way in ways)
        return f"{started} until {are_up}; do sleep 0.01; done; echo $$ > {self._folder}/shell"

    def shell(self):
        """Its pid, once it has started the others."""
        return eventually(lambda: self._pids().get("shell"))

    def running(self):
        assert len(self._pids()) > 1, "the command never ran"
        return [way for way, pid in self._pids().items() if is_running(pid)]

    def clear_up(self):
        for pid in filter(is_running, self._pids().values()):
            os.kill(pid, signal.SIGKILL)

    def _pids(self):
        return {path.name: int(text) for path in self._folder.iterdir() if (text := path.read_text())}


@pytest.fixture
def litter(tmp_path_factory):
    litter = Litter(tmp_path_factory.mktemp("pids"))
    yield litter
    litter.clear_up()


def children_of(pid):
    listed = subprocess.run(["ps", "-o", "pid=", "--ppid", str(pid)], capture_output=True, text=True)
    return [int(each) for each in listed.stdout.split()]


def kill_together(*pids):
    """None of them gets to see another die."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, number)


def driver_command(folder, *calls):
    """A program that does what a run's driver does, without the seconds that it takes to import the SDK."""
    program = f"""
import os, pathlib, sys, trio
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from orchestrate.processes.guard import guarding
from orchestrate.processes.shell import run_shell
from orchestrate.worktrees.git import Git
here = pathlib.Path({str(folder)!r})
async def main():
    async with guarding(here / "records"), trio.open_nursery() as nursery:
        for call in [{", ".join(f"lambda: {call}" for call in calls)}, trio.sleep_forever]:
            nursery.start_soon(call)
trio.run(main)
"""
    return [sys.executable, "-c", program]


@contextmanager
def owner(folder, *calls):
    """It is killed when the block ends."""
    with subprocess.Popen(driver_command(folder, *calls)) as process:
        try:
            yield process
        finally:
            process.kill()


def shell_call(command):
    return f"run_shell({command!r}, cwd=here, environment=os.environ, output=here / 'output', seconds=600)"


def git_call(script):
    return f"Git(here).run('-c', {'alias.slow=!' + script!r}, 'slow')"


def begin_again(folder):
    async def main():
        async with guarding(folder):
            pass

    trio.run(main)


def test_what_a_command_leaves_is_gone_before_the_model_hears_of_it(user, litter):
    user.execute(steps(bash(litter.command() + "; echo started"), lambda request: f"Left: {litter.running()}"))

    assert user.requests()[1].latest == "started"
    assert "Left: []" in user("logs").out


def test_a_background_command_ends_with_a_run_that_stops(user, litter):
    def next_step(request):
        litter.shell()
        return bash("true")

    start = bash(litter.command() + "; sleep 600", run_in_background=True)
    user.execute(steps(start, next_step, next_step), "--max-turns", 2, code=3)

    assert litter.running() == []


def test_a_command_that_kills_its_watchdog_is_ended_all_the_same(user, litter):
    command = litter.command(TRACEABLE) + "; kill -9 $PPID; sleep 600"

    user.execute(steps(bash(command), lambda request: f"Left: {litter.running()}"))

    assert "Left: []" in user("logs").out


@only_in_full
def test_a_hung_check_times_out_although_its_processes_ignore_sigterm_and_detach(user, litter):
    verify = f"trap '' TERM; {litter.command()}; echo waiting; sleep 600"

    ran = user("run", "--plan", user.plan(["a"]), "--verify", verify, "--verify-timeout", 2, code=2)

    assert "was killed after 2 s (--verify-timeout)" in " ".join(ran.err.split())
    assert litter.running() == []


async def test_a_command_that_is_stopped_gets_to_clear_up(tmp_path, litter):
    command = f"trap 'sleep 0.1 && echo cleared; exit' TERM; {litter.command(['background'])}; wait"
    run = partial(run_shell, command, cwd=tmp_path, environment=os.environ, output=tmp_path / "output", seconds=600)

    async with in_background(run):
        await trio.to_thread.run_sync(litter.shell)

    assert (tmp_path / "output").read_text().endswith("cleared\n")


def test_sighup_leaves_nothing(user, litter):
    process = user.spawn("exec", "Go", *BYPASS, script=steps(bash(litter.command() + "; sleep 600")))
    litter.shell()
    helpers = children_of(process.pid)

    process.send_signal(signal.SIGHUP)

    assert finish(process).code == 129
    assert litter.running() == []
    assert not any(map(is_running, helpers))


@pytest.mark.parametrize("backend", ["task", pytest.param("process", marks=only_in_full), TMUX])
def test_sigkill_to_the_runs_whole_group_leaves_nothing(user, litter, backend):
    flags = ("--plan", user.plan(["a"]), "--backend", backend, "--allow", "Bash")
    process = user.spawn("run", *flags, script=team(a=[bash(litter.command() + "; sleep 600")]))
    commands_watchdog = parent_of(litter.shell())
    host = parent_of(commands_watchdog)
    watchdogs = {commands_watchdog, *children_of(process.pid)} | ({parent_of(host)} if backend != "task" else set())
    for pid in watchdogs:
        assert user.server.api_key.encode() not in Path(f"/proc/{pid}/environ").read_bytes()
    if backend == "tmux":  # The run started this server.
        tmux("new-session", "-d", "-s", "mine", "sleep 600")

    os.killpg(process.pid, signal.SIGKILL)

    finish(process)
    eventually(lambda: not litter.running() and not any(map(is_running, {host, *watchdogs})))
    if backend == "tmux":
        eventually(lambda: tmux("list-sessions", "-F", "#{session_name}") == "mine\n")


def test_resuming_first_ends_what_survived_the_run_and_all_its_watchdogs(user, litter):
    script = steps(bash(litter.command(TRACEABLE) + "; exec env -i sleep 600"), lambda _: f"Left: {litter.running()}")
    process = user.spawn("exec", "Go", *BYPASS, script=script)
    litter.shell()
    kill_together(process.pid, *children_of(process.pid))
    process.wait()
    assert set(litter.running()) == {"shell", *TRACEABLE}

    assert user("exec", "--resume", "--json", code=0).json["result"] == "Left: []"


@only_in_full
def test_resuming_finds_a_forked_host_that_survived_the_run_the_warm_process_and_its_watchdog(user, litter):
    script = team(a=[bash(litter.command(TRACEABLE) + "; sleep 600"), write("a.txt")])
    process = user.spawn("run", "--plan", user.plan(["a"]), "--backend", "process", "--allow", "Bash", script=script)
    host = parent_of(parent_of(litter.shell()))
    os.kill(host, signal.SIGSTOP)  # Or it would notice that its lifeline has closed.
    kill_together(process.pid, *children_of(process.pid), parent_of(host))
    process.wait()
    assert is_running(host)

    user("resume", "--backend", "task", code=0)

    assert not is_running(host)
    assert litter.running() == []


@pytest.mark.parametrize(("backend", "fault"), [("process", "STOP"), pytest.param("tmux", "KILL", marks=needs("tmux"))])
@only_in_full
def test_a_host_that_dies_or_hangs_is_gone_with_its_commands_before_its_task_goes_on(
    user, litter, monkeypatch, tmp_path, backend, fault
):
    began, left, warnings = tmp_path / "began", [], []

    async def warn(_store, text):
        warnings.append(text)
        monkeypatch.setattr(lifeline, "MISSED_LOOKS", 600)

    def script(request):
        if not began.exists():
            if fault == "STOP":  # Only now, and only until it is replaced, since a host can be slow to start.
                monkeypatch.setattr(lifeline, "MISSED_LOOKS", 20)
            return bash(f"{litter.command()}; echo {HOST_PID} > {began}; kill -{fault} {HOST_PID}; sleep 600")
        left.append([*litter.running(), *filter(is_running, [int(began.read_text())])])
        return write("a.txt") if len(left) == 1 else "Done."

    monkeypatch.setattr(lifeline, "LOOK_SECONDS", 0.1)
    monkeypatch.setattr(lifeline, "MISSED_LOOKS", 600)
    monkeypatch.setattr(RunStore, "warn", warn)
    user.run(["a"], "--backend", backend, "--allow", "Bash", "-j", 1, script=script)

    assert left[0] == []
    assert any("has not responded" in each for each in warnings) == (fault == "STOP")


async def test_a_host_is_given_up_on_only_after_enough_looks_in_a_row(tmp_path, autojump_clock):
    (tmp_path / ".sync").mkdir()
    allowed = lifeline.LOOK_SECONDS * lifeline.MISSED_LOOKS
    async with lifeline.open_lifeline(tmp_path) as line, lifeline.open_fifo(line.path, os.O_RDONLY) as host:

        async def act():
            for _ in range(3):
                await host.receive_some()
                await trio.sleep(allowed * 0.9)  # A loaded machine.
            autojump_clock.jump(8 * 3600)  # A laptop's night.
            await trio.sleep(1)
            await host.receive_some()
            last_read.append(trio.current_time())

        last_read = []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(act)
            await line.wait_for_silence({})
            silence = trio.current_time() - last_read[0]

    assert allowed <= silence <= allowed + 2 * lifeline.LOOK_SECONDS


async def test_the_end_of_one_run_spares_another_in_the_same_process(tmp_path, litter):
    async def long_run():
        async with guarding(tmp_path / "long"):
            command = litter.command() + "; sleep 600"
            await run_shell(command, cwd=tmp_path, environment=os.environ, output=tmp_path / "output", seconds=600)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(long_run)
        await trio.to_thread.run_sync(litter.shell)
        shutil.copytree(tmp_path / "long", tmp_path / "copy")
        async with guarding(tmp_path / "copy"):
            pass
        assert set(litter.running()) == {"shell", *WAYS}
        nursery.cancel_scope.cancel()

    assert litter.running() == []


def test_a_run_inside_a_command_ends_with_the_outer_run(tmp_path, litter):
    inner = shell_call(litter.command() + "; sleep 600")
    (tmp_path / "inner").mkdir()
    start_inner = shlex.join(["setsid", *driver_command(tmp_path / "inner", inner)])
    with owner(tmp_path, shell_call(f"{start_inner} & sleep 600")):
        inner_driver = parent_of(parent_of(litter.shell()))

    eventually(lambda: not litter.running() and not is_running(inner_driver))


def test_a_process_that_has_taken_over_a_recorded_pid_is_left_alone(tmp_path, litter):
    with owner(tmp_path, shell_call(litter.command(["background"]) + "; sleep 600")) as driver:
        shell = litter.shell()
        kill_together(driver.pid, *children_of(driver.pid))
    (record,) = (path for path in (tmp_path / "records").iterdir() if f"\n{shell} " in path.read_text())
    alive_at = float(record.read_text().split()[-1])
    eventually(lambda: watchdog.now() > alive_at + 0.02)  # Start times are kept in hundredths.
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as stranger:
        try:
            record.write_text(record.read_text().replace(f"\n{shell} ", f"\n{stranger.pid} "))
            record.with_name(record.name + "_torn").write_bytes(b"12.5\n\xff")

            begin_again(tmp_path / "records")

            assert stranger.poll() is None
            assert litter.running() == []
        finally:
            stranger.kill()


def test_a_git_call_gets_to_finish_after_a_kill_and_the_next_execution_waits_for_it(tmp_path):
    """Git is let go only once a command that outlived the run has been ended, so it has been through a reaping."""
    go_on = f"while ps -o stat= -p $(cat {tmp_path}/victim) | grep -qv Z; do sleep 0.02; done"
    script = f"until test -s victim; do sleep 0.02; done; touch began; {go_on}; sleep 0.2; touch finished"
    victim = shell_call("echo $$ > victim; exec sleep 600")
    with owner(tmp_path, victim, git_call(script)) as driver:
        eventually((tmp_path / "began").exists)
        watchdogs = [
            pid for pid in children_of(driver.pid) if b"watchdog.main" in Path(f"/proc/{pid}/cmdline").read_bytes()
        ]
        kill_together(driver.pid, *watchdogs)

    begin_again(tmp_path / "records")

    assert (tmp_path / "finished").exists()


def test_a_git_call_that_hangs_gets_sigterm_at_its_deadline(tmp_path, monkeypatch):
    script = "trap 'touch asked; exit' TERM; echo $$ > began; sleep 600 & wait"
    with owner(tmp_path, git_call(script)):
        pid = int(eventually(lambda: (tmp_path / "began").exists() and (tmp_path / "began").read_text()))
    monkeypatch.setattr(reaping, "GIT_SECONDS", 0.1)

    begin_again(tmp_path / "records")

    assert (tmp_path / "asked").exists()
    assert not is_running(pid)


def test_what_git_left_behind_ends_when_the_run_is_killed(tmp_path, litter):
    script = f"exec >/dev/null 2>&1; {litter.command(['background', 'nohup'])}"
    with owner(tmp_path, git_call(script)):
        litter.shell()

    eventually(lambda: not litter.running())


@pytest.mark.parametrize("in_background", [False, True])
def test_a_flood_of_output_is_kept_as_its_head_and_tail(user, in_background):
    flood = "echo first; head -c 80000000 /dev/zero | tr '\\0' x; echo; echo last; grep VmHWM /proc/$PPID/status"

    user.execute(steps(bash(flood, run_in_background=in_background)))

    heard = user.requests()[-1].text
    (file,) = user.home.glob("runs/*/outputs/main/*.txt")
    assert "first\nxxx" in heard
    assert "xxx\nlast\n" in heard
    assert "The output came to 80,000,0" in heard
    assert f"More of the output is in {file}" in heard
    assert file.stat().st_size < watchdog.HEAD_BYTES + watchdog.TAIL_BYTES + 200
    assert int(heard.rpartition("VmHWM:")[2].split()[0]) < 50_000


@pytest.mark.parametrize("beyond", [0, 1])
async def test_output_is_whole_up_to_the_limit(tmp_path, beyond):
    size = watchdog.HEAD_BYTES + watchdog.TAIL_BYTES + beyond
    given = os.urandom(size)
    (tmp_path / "given").write_bytes(given)

    await run_shell("cat given", cwd=tmp_path, environment=os.environ, output=tmp_path / "kept", seconds=PATIENCE)

    cut = b"".join([given[: watchdog.HEAD_BYTES], "\n[… 1 bytes left out …]\n".encode(), given[-watchdog.TAIL_BYTES :]])
    kept = (tmp_path / "kept").read_bytes()
    is_right = kept.startswith(cut) if beyond else kept == given  # Too long for pytest to compare.
    assert is_right


async def test_a_command_finds_nothing_changed_by_its_watchdog(tmp_path):
    command = "yes | head -1; echo ${LC_CTYPE-unset} $ODD; ls /proc/self/fd | xargs; cat; kill 0"
    environment = {"PATH": os.environ["PATH"], "ODD": os.fsdecode(b"\xff")}

    finished = await run_shell(
        command, cwd=tmp_path, environment=environment, output=tmp_path / "out", seconds=PATIENCE
    )

    assert finished.output.read_bytes() == b"y\nunset \xff\n0 1 2 3\n"
    assert finished.exit_code == 128 + signal.SIGTERM
