"""Commands that fill the disk, on a real small one: a tmpfs in a mount namespace of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.repos import files_on
from tests.support.scripts import PATIENCE, bash, team, write

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs a mount namespace")]
FILL = "cat /dev/zero > {}"
DRIVER = "$DRIVER_PID"


@pytest.fixture
def on_small_disk(user, tmp_path):
    """Runs `orchestrate` with its home on 24 MB, and with the sandbox if there is one."""
    (Path.home() / ".claude" / "settings.json").unlink()
    (disk := tmp_path / "disk").mkdir()
    script = f"mount -t tmpfs -o size=24m none {disk} && echo mounted && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-Urm", "sh", "-c", script], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("user namespaces are not allowed here")

        def run(*arguments, code):
            enter = ["nsenter", "-t", holder.pid, "-U", "-m", "--preserve-credentials", f"--wd={user.repo}"]
            with_pid = ["sh", "-c", 'DRIVER_PID=$$ exec "$@"', "sh"]  # The roster can still have the last driver's.
            command = [
                *enter,
                *with_pid,
                "env",
                f"ORCHESTRATE_HOME={disk}",
                sys.executable,
                "-m",
                "orchestrate",
                *arguments,
            ]
            done = subprocess.run([*map(str, command), "--json"], capture_output=True, text=True, timeout=PATIENCE)
            assert done.returncode == code, done.stderr
            return json.loads(done.stdout or "null")

        yield run


@pytest.mark.parametrize("target", ["big.bin", "$TMPDIR/big.bin"])
def test_a_check_that_fills_the_disk_stops_the_run_and_then_goes_back_to_its_author(user, on_small_disk, target):
    user.server.script = team(a=[write("greedy"), "Done.", bash("mv greedy modest")])
    check = f"test ! -e greedy || {FILL.format(target)}"

    stopped = on_small_disk("run", "--plan", user.plan(["a"]), "--verify", check, code=3)
    assert stopped["state"] == "stopped"
    assert "filled the disk" in stopped["reason"]

    ran = on_small_disk("resume", code=0)
    assert files_on(user.repo, ran["branch"]) == {"README.md", "modest"}
    assert "filled the disk" in user.requests(task="a")[2].latest


def test_a_task_whose_check_always_fills_the_disk_fails_and_the_rest_lands(user, on_small_disk):
    user.server.script = team()
    plan = user.plan([{"id": "a", "verify": f"test -e a.txt && {FILL.format('big.bin')}"}, "b"])

    # An agent that writes while the disk is full stops the run once more.
    on_small_disk("run", "--plan", plan, "-j", 1, "--review", "off", code=3)
    ran = on_small_disk("resume", code=1)

    assert [task["status"] for task in ran["tasks"]] == ["failed", "completed"]


def test_a_check_under_which_the_run_always_stops_is_not_run_for_ever(user, on_small_disk):
    user.server.script = team()
    plan = user.plan(
        [{"id": "a", "verify": f"test -e a.txt || exit; {FILL.format('big.bin')}; kill {DRIVER}; sleep 600"}]
    )

    on_small_disk("run", "--plan", plan, "--sandbox", "off", "--allow", "Bash", code=3)
    on_small_disk("resume", code=3)

    assert "filled the disk" in on_small_disk("resume", code=1)["tasks"][0]["error"]


def test_a_set_up_that_fills_the_disk_leaves_the_agents_work(user, on_small_disk):
    setup = f"case $PWD in */worker-1) test ! -e requirements.txt || {FILL.format('big.bin')};; esac"
    user.server.script = team(a=[write("requirements.txt"), "Done.", write("fixed")])

    on_small_disk("run", "--plan", user.plan([{"id": "a", "verify": "test -e fixed"}]), "--setup", setup, code=3)
    ran = on_small_disk("resume", code=0)

    assert files_on(user.repo, ran["branch"]) == {"README.md", "requirements.txt", "fixed"}


def test_an_agent_whose_own_command_fills_the_disk_is_told_and_goes_on(user, on_small_disk):
    user.server.script = team(a=[write("a.txt"), bash(f"touch big.bin; sleep 0.5; {FILL.format('big.bin')}; sleep 1")])

    ran = on_small_disk("run", "--plan", user.plan(["a"]), code=0)

    assert files_on(user.repo, ran["branch"]) == {"README.md", "a.txt"}
    assert "filled the disk" in user.requests(task="a")[-1].latest


def test_a_run_that_is_killed_while_a_check_has_filled_the_disk_is_resumed(user, on_small_disk, tmp_path):
    user.server.script = team()
    check = f"mkdir {tmp_path}/once || exit 0; {FILL.format('big.bin')}; kill -9 {DRIVER}; sleep 600"
    plan = user.plan([{"id": "a", "verify": check}])

    on_small_disk("run", "--plan", plan, "--sandbox", "off", "--allow", "Bash", code=-9)

    assert files_on(user.repo, on_small_disk("resume", code=0)["branch"]) == {"README.md", "a.txt"}
