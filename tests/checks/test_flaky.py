import json
from pathlib import Path

import pytest

from tests.support.repos import write_files
from tests.support.sandbox import needs_sandbox
from tests.support.scripts import steps, write


@needs_sandbox()
@pytest.mark.parametrize("failing_run", [1, 2], ids=["on the base", "in the queue"])
def test_a_check_that_fails_once_is_reported_and_blames_no_task(user, tmp_path, failing_run):
    (counter := tmp_path / "counter").mkdir()
    write_files(
        Path.home(), {".claude/settings.json": json.dumps({"sandbox": {"filesystem": {"allowWrite": [str(counter)]}}})}
    )
    check = f"echo >> {counter}/runs; test $(wc -l < {counter}/runs) != {failing_run} || {{ echo Bad lu''ck; exit 1; }}"

    ran = user.run(["a"], "--verify", check, "--attempts", 1)

    assert ran.tasks["a"]["verified"]
    assert list(ran.json["flaky_checks"]) == [check]
    summary = user("status", code=0).out
    assert "A check is flaky" in summary
    assert "Bad luck" in summary


def test_a_check_that_needs_what_its_last_run_left_behind_still_fails_on_the_base(user):
    ran = user.run(["a"], "--verify", "test -e left || { touch left; exit 1; }", code=2)

    assert "fails in a fresh worktree" in ran.err


def test_a_check_that_passes_after_a_repair_is_not_flaky(user):
    script = steps(write("a.txt", "bad"), "Done.", write("a.txt", "good"))

    ran = user.run(["a"], "--verify", "! grep -qs bad a.txt", script=script)

    assert (ran.tasks["a"]["attempts"], ran.json["flaky_checks"]) == (2, {})
