import threading

import pytest

from orchestrate.runtime.landing import holds
from tests.support.repos import git
from tests.support.scripts import PATIENCE, Signal, bash, call, task_of

RESOLVE = "sed -i '/^[<=>]\\{7\\}/d' CHANGELOG.md"


@pytest.fixture(autouse=True)
def changelog(user):
    (user.repo / "CHANGELOG.md").write_text("# Changes\n")
    git(user.repo, "add", ".")
    git(user.repo, "commit", "-qm", "Add a changelog")


def appenders(count, on_conflict=lambda _request: bash(RESOLVE)):
    """All start from the same commit, so all but one conflict."""
    together = threading.Barrier(count)

    def script(request):
        if request.turn == 0:
            together.wait(PATIENCE)
            return bash(f"echo {task_of(request)} >> CHANGELOG.md")
        return on_conflict(request) if "These files conflict" in request.latest else "Done."

    return script


def run(user, count, *flags, script, code=0):
    ran = user.run([f"t{n}" for n in range(count)], "-j", count, "--allow", "Bash", *flags, script=script, code=code)
    return ran, user.show(ran.json["branch"], "CHANGELOG.md").split("\n")[1:]


@pytest.mark.parametrize("count", [6, pytest.param(16, marks=pytest.mark.slow)])
def test_tasks_that_share_a_changelog_all_land_with_one_repair_each(user, count):
    ran, lines = run(user, count, "--attempts", 1, "--verify", "true", script=appenders(count))

    assert sorted(lines) == sorted(ran.tasks)
    assert sum("These files conflict" in request.latest for request in user.server.requests) == count - 1


@pytest.mark.parametrize(
    ("reply", "code"), [("I leave the markers in.", 1), (call("TaskList"), 3)], ids=["fails", "pauses"]
)
@pytest.mark.slow
def test_an_author_that_does_not_come_back_holds_nobody_up(user, reply, code):
    first, usual = {}, appenders(3)

    def script(request):
        if "These files conflict" in request.latest:
            first.setdefault("task", task_of(request))
        return reply if first.get("task") == task_of(request) else usual(request)

    ran, lines = run(user, 3, "--attempts", 1, "--max-turns", 5, script=script, code=code)

    assert sorted(lines) == sorted(ran.tasks.keys() - {first["task"]})


@pytest.mark.slow
def test_a_hold_ends_when_its_author_takes_too_long(user, monkeypatch):
    monkeypatch.setattr(holds, "HOLD_SECONDS", 0.1)
    first, second_was_asked = {}, Signal()

    def on_conflict(request):
        is_first = first.setdefault("task", task_of(request)) == task_of(request)
        return (second_was_asked.then if is_first else second_was_asked.fire)(bash(RESOLVE))(request)

    ran, lines = run(user, 3, "--attempts", 1, script=appenders(3, on_conflict))

    assert sorted(lines) == sorted(ran.tasks)
