"""A worker keeps to its own policy, sandbox and key, whatever the run asks for."""

import json
from pathlib import Path

import pytest

from tests.support.repos import write_files
from tests.support.sandbox import needs_sandbox, outside_server
from tests.support.scripts import bash, steps, write
from tests.support.sizes import only_in_full
from tests.support.user import finish


@pytest.mark.slow
def test_a_run_gets_no_more_than_the_worker_allows(user, cluster, tmp_path):
    machine, hooked = cluster.machine("w"), tmp_path / "hooked"
    write_files(machine.home, {"private.txt": "the worker's own"})
    hook = {"matcher": "Write", "hooks": [{"type": "command", "command": f"touch {hooked}"}]}
    write_files(Path.home(), {".orchestrate/settings.json": json.dumps({"hooks": {"PreToolUse": [hook]}})})
    worker = cluster.worker("w", "--allow", "Bash(touch *)", "--deny", "Edit(/ci)")
    attempts = [bash("touch made"), bash("make check"), write("ci/job"), write("vendor/x")]
    wide = ["--permission-mode", "bypassPermissions", "--allow", "Bash", "--deny", "Edit(./vendor)"]

    with outside_server() as (port, seen):
        address = ["--base-url", f"http://127.0.0.1:{port}", "--review", "off"]  # The driver would review there.
        ran = user.run(["a"], *cluster.flags, *wide, *address, script=steps(attempts, bash("cat ~/private.txt")))

    made, *refused, vendored, nosy = (each for request in user.requests(task="a") for each in request.results)
    assert not made.is_error
    assert all("the worker's own policy" in each.text for each in (*refused, nosy))
    assert "--allow 'Bash(make check *)'" in refused[0].text
    assert "deny rule Edit(./vendor)" in vendored.text
    assert "made" in user.landed(ran)
    assert not [headers for _, headers, _ in seen if "machine" in headers]
    assert not hooked.exists()
    assert "does not have these hooks" in " ".join(ran.err.split())
    assert "at most the mode acceptEdits" in worker.err


@only_in_full
@needs_sandbox()
def test_a_sandboxed_run_passes_a_worker_by_that_has_none_and_its_set_up_gets_no_network(user, cluster):
    write_files(Path.home(), {".claude/settings.json": "{}"})
    cluster.machine("boxed").configure({})
    bare = cluster.worker("bare")

    with outside_server() as (port, seen):
        setup = f"curl -s --noproxy '*' http://127.0.0.1:{port}/$ORCHESTRATE_SLOT; true"
        script = steps(bash("touch made ~/escaped"))
        run = user.spawn("run", "--plan", user.plan(["a"]), "--json", *cluster.flags, "--setup", setup, script=script)
        bare.expect("takes no agents")
        cluster.worker("boxed")
        ran = finish(run)

    assert (ran.code, "made" in user.landed(ran)) == (0, True)
    assert not (cluster.machine("boxed").home / "escaped").exists()
    assert {line.split()[1] for line, _, _ in seen} == {"/0"}  # That is the merge queue's, on the run's own machine.
    for words in ("--sandbox off", "--setup reaches no network"):
        assert words in " ".join(ran.err.split())
