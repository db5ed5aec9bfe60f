"""Actors that crash, and runs in which nothing can move. test_hosts.py kills real processes."""

import pytest

from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.roles import restarts
from orchestrate.runtime.tools import board
from orchestrate.worktrees import git
from tests.support import repos
from tests.support.repos import commit
from tests.support.scripts import bash, call, create, spawn, team, write


@pytest.fixture
def crash(monkeypatch):
    """Plants a bug that fires before an agent's model call, when its last call was a `Bash` of `crash`."""
    monkeypatch.setattr(restarts, "FIRST_PAUSE_SECONDS", 0.01)
    build = Actor.__init__

    def plant(times):
        left = iter(range(times))

        def with_bug(actor, *arguments):
            build(actor, *arguments)
            emit = actor.agent.emit

            async def faulty(event):
                calls = actor.agent.conversation.last_calls
                if calls and calls[-1].input.get("command") == ": crash" and next(left, None) is not None:
                    raise ZeroDivisionError
                await emit(event)

            actor.agent.emit = faulty

        monkeypatch.setattr(Actor, "__init__", with_bug)

    return plant


CRASH = bash(": crash")


def test_a_teammate_that_crashes_goes_on_where_it_was(user, crash):
    crash(times=3)

    ran = user.run(["a", "b"], "--allow", "Bash", script=team(a=[write("a.txt"), CRASH]))

    assert user.landed(ran) == {"README.md", "a.txt", "b.txt"}
    assert (ran.tasks["a"]["attempts"], len(user.requests(task="a"))) == (1, 3)
    assert ran.err.count("will be restarted") == 3


def test_a_task_that_keeps_crashing_its_teammate_fails_alone(user, crash):
    crash(times=99)

    ran = user.run(["a", "b"], "--allow", "Bash", "-j", 1, script=team(a=[write("a.txt"), CRASH]), code=1)

    assert [task["status"] for task in ran.tasks.values()] == ["failed", "completed"]
    assert "It died 4 times" in ran.tasks["a"]["error"]
    assert "ZeroDivisionError" in (user.folder(ran) / "outputs/worker-1/host.log").read_text()
    assert user.show(ran.tasks["a"]["branch"], "a.txt") == "x"


def test_a_main_agent_that_crashes_is_restarted_and_not_told_its_prompt_again(user, crash):
    user.execute(team(main=["Hello."]))
    crash(times=1)

    ran = user("exec", "--resume", "latest", "Carry on", "--json", script=team(main=[None, CRASH]), code=0)

    assert ran.json["result"] == "Done."
    assert user.server.requests[-1].text.count("Carry on") == 1


def test_the_parent_of_a_child_that_keeps_crashing_is_told_so(user, crash):
    crash(times=99)

    user.execute(team(main=[spawn("kid")], kid=[CRASH]))

    (result,) = user.requests(agent="main")[-1].results
    assert result.is_error
    assert "It died 4 times" in result.text


def test_a_team_with_nobody_for_a_task_ends_and_says_so(user):
    setup = [call("TeamCreate", team_name="crew"), spawn("ann", subagent_type="Explore"), create("a")]

    ran = user.execute(team(main=[setup], ann=["Ready."]), code=1)

    assert "Task a has no teammate that can do it." in ran.json["errors"][0]


def test_a_bug_in_a_tool_is_a_result_and_a_warning(user, monkeypatch):
    monkeypatch.setattr(board, "describe_board", lambda _: 1 / 0)

    ran = user.execute(team(main=[call("TaskList")]))

    assert user.server.requests[1].results[0].is_error
    assert "TaskList met a bug in orchestrate: ZeroDivisionError" in ran.err


@pytest.mark.parametrize(("trouble", "message"), [("sleep 600", "hung for"), ("kill -9 $PPID", "killed by signal 9")])
@pytest.mark.slow
def test_a_git_that_hangs_or_is_killed_stops_the_run_and_blames_no_task(user, monkeypatch, tmp_path, trouble, message):
    commit(user.repo, {".gitattributes": "a.txt filter=odd\n"})
    repos.git(user.repo, "config", "filter.odd.clean", f"test -e {tmp_path}/well || {trouble}; cat")

    def shorten_deadline(_request):
        monkeypatch.setattr(git, "DEADLINE_SECONDS", 2 if "sleep" in trouble else 600)
        return "Done."

    stopped = user("run", "--plan", user.plan(["a"]), script=team(a=[write("a.txt"), shorten_deadline]), code=3)
    monkeypatch.setattr(git, "DEADLINE_SECONDS", 600)
    (tmp_path / "well").touch()

    assert message in stopped.out + stopped.err
    assert user("resume", "--json", code=0).tasks["a"]["attempts"] == 1
