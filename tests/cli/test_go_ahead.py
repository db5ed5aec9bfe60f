"""What is asked on a terminal before a swarm's work starts."""

import pytest

from tests.support.repos import git
from tests.support.screen import ENTER, on_screen
from tests.support.scripts import agent_of, bash, call, create, spawn, team

QUESTION = "Start? [y]es"


def add_makefile(user):
    (user.repo / "Makefile").write_text("test:\n\t@true\n")
    git(user.repo, "add", "Makefile")
    git(user.repo, "commit", "-m", "Add a check")


@pytest.mark.slow
def test_no_work_starts_before_the_yes_even_across_a_kill(user):
    too_early = [
        spawn("ann"),
        call("Agent", prompt="Write."),
        call("Agent", prompt="Look.", subagent_type="verification"),
    ]
    change = [call("TaskUpdate", taskId="a", status="cancelled"), create("b", description="In [b]lue\x1b[2J")]
    script = team(
        lead=[too_early, create("a"), "Planned.", change, "Changed."], **{"agent-1": [bash("touch early"), "Seen."]}
    )
    add_makefile(user)

    with on_screen(user, "run", "The goal", "--allow", "Bash", script=script) as screen:
        screen.expect("--verify 'make test'", "Try it?")
        assert not user.server.requests
        screen.type("y", ENTER)
        screen.expect("Save it")
        screen.type("n", ENTER)
        screen.expect("Do a", QUESTION)
        screen.type("Use b instead", ENTER)
        screen.expect("Do b", "Changed.")
        screen.process.kill()
        screen.process.wait()
    assert "--yes" in user("resume", code=2).err
    with on_screen(user, "resume") as screen:
        screen.expect("Plan: 1 task in 1 stage", QUESTION)
        screen.type(ENTER, "d", ENTER)
        screen.expect("In [b]lue")
        screen.type("n", ENTER)
        assert screen.wait() == 3
        assert "orchestrate resume" in screen.text

    assert {agent_of(request) for request in user.server.requests} == {"lead", "agent-1"}
    assert user.requests(agent="lead")[1].latest.count("has not approved") == 2
    assert "plan" in user.requests(agent="agent-1")[1].latest
    assert "Use b instead" in user.requests(agent="lead")[3].latest

    with on_screen(user, "resume") as screen:
        screen.expect(QUESTION)
        screen.type("yes", ENTER)
        assert screen.wait() == 0
    ran = user("status", "--json")
    assert (user.landed(ran), ran.tasks["b"]["verified"]) == ({"README.md", "Makefile", "b.txt"}, True)


@pytest.mark.slow
def test_yes_skips_the_plan_and_never_takes_the_repositorys_command(user):
    add_makefile(user)
    script = team(lead=[create("a"), "Planned."])

    with on_screen(user, "run", "The goal", script=script) as screen:
        screen.expect("Try it?")
        screen.type("n", ENTER)
        screen.expect(QUESTION)
        user("stop", code=0)
        assert screen.wait() == 3
    assert user("resume", "--yes", "--json", code=0).tasks["a"]["verified"] is False

    with on_screen(user, "run", "The goal", "--yes", columns=200, script=script) as screen:
        assert screen.wait() == 0
        assert b"--verify 'make test'" in screen.raw
    assert user("status", "--json").tasks["a"]["verified"] is False
