from pathlib import Path

import pytest

from tests.support.repos import git
from tests.support.sandbox import needs_sandbox
from tests.support.scripts import Signal, bash, call, steps, team, write

GIVE_UP = call("TaskUpdate", taskId="a", status="failed", reason="No such API.")


@pytest.mark.parametrize("deletes_branch", [False, True])
def test_a_retried_task_starts_from_its_earlier_work_on_top_of_what_has_landed(user, deletes_branch):
    failed = user.run(["a", "b"], "-j", 1, script=team(a=[[write("half.txt"), GIVE_UP]]), code=1)
    if deletes_branch:
        git(user.repo, "branch", "-D", failed.tasks["a"]["branch"])
    user("task", "retry", "a", code=0)

    ran = user("resume", "--json", script=steps(write("rest.txt")), code=0)

    assert user.landed(ran) == {"README.md", "b.txt", "rest.txt", *([] if deletes_branch else ["half.txt"])}
    assert "No such API." in user.server.requests[-1].prompt
    assert ("holds its changes" in user.server.requests[-1].prompt) != deletes_branch


@needs_sandbox()
@pytest.mark.slow
def test_earlier_work_that_conflicts_is_marked_and_the_advice_for_it_works_in_the_sandbox(user):
    (Path.home() / ".claude/settings.json").unlink()
    started = Signal()
    script = team(a=[started.fire([write("b.txt", "mine\n"), GIVE_UP])], b=[started.then(write("b.txt", "theirs\n"))])
    user.run(["a", "b"], script=script, code=1)
    user("task", "retry", "a", code=0)

    ran = user("resume", "--json", script=steps(bash("git cat-file --filters ORIG_HEAD:b.txt > b.txt")), code=0)

    assert "These files conflict: b.txt" in user.server.requests[-1].prompt
    assert user.show(ran.json["branch"], "b.txt") == "mine"
