"""The limits that a run has when nobody gave it any."""

import json

import pytest
import trio

import orchestrate
from orchestrate.config.options import Options
from orchestrate.errors import UsageError
from orchestrate.mcp_server.client_limits import ClientLimits
from orchestrate.runs import limits
from orchestrate.testing import Reply
from tests.mcp_server.test_mcp_serve import serving
from tests.support.repos import write_files
from tests.support.screen import ENTER, ESCAPE, on_screen
from tests.support.scripts import call, create, steps, task_of, team
from tests.support.sizes import only_in_full

BACKENDS = ["task", pytest.param("process", marks=only_in_full)]
LOOK = call("Glob", pattern="*.md")


def set_price(user, output, **settings):
    write_files(
        user.home,
        {"settings.json": json.dumps({"models": {"claude-sonnet-5-6": {"input": 0, "output": output}}} | settings)},
    )


def spends(dollars, replies=99):
    """At a dollar per 100 tokens."""
    return steps(*[Reply("word" * 100 * dollars, LOOK)] * replies)


@pytest.fixture
def dear(user):
    set_price(user, 10_000)


def breeds(request):
    task = task_of(request)
    done = call("TaskUpdate", taskId=task, status="completed")
    return steps([create(f"{task}l"), create(f"{task}r"), done])(request)


def test_a_job_stops_at_fifty_dollars_and_each_resume_allows_fifty_more(user, dear):
    ran = user("exec", "Go", script=spends(20, replies=7), code=3)

    assert "limits about $50 (--budget); 100 new tasks (--max-new-tasks)" in ran.err
    assert "the default limit is $50" in ran.err
    assert len(user.server.requests) == 3
    _, *typed = ran.err.partition("To go on: ")[2].splitlines()[0].split()
    again = user(*typed, "--json", code=3)
    assert (again.json["subtype"], again.json["budget_usd"]) == ("error_max_budget_usd", None)
    assert (len(user.server.requests), "limits about $110" in again.err) == (6, True)
    assert user(*typed, "--json", code=0).json["result"] == "Done."


@only_in_full
def test_a_stop_for_another_reason_does_not_raise_the_limit(user, dear):
    user.execute(spends(20), "--max-turns", 2, code=3)

    user("resume", "--max-turns", 99, code=3)

    assert len(user.server.requests) == 3


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_swarm_stops_with_no_call_cancelled_and_no_task_blamed(user, dear, backend):
    ran = user.run("ab", "--backend", backend, script=spends(10), code=3)

    assert ran.json["cause"] == "budget"
    assert 50 <= ran.json["total_cost_usd"] < 75
    assert {(task["status"], task["attempts"]) for task in ran.json["tasks"]} == {("in_progress", 0)}
    assert not any(ran.json["unconfirmed"].values())


@pytest.mark.parametrize("how", ["flag", *(pytest.param(how, marks=only_in_full) for how in ("variable", "setting"))])
def test_none_lifts_the_limit(user, how, monkeypatch):
    set_price(user, 10_000, **({"budget": "none"} if how == "setting" else {}))
    if how == "variable":
        monkeypatch.setenv("ORCHESTRATE_BUDGET", "none")

    ran = user.execute(spends(60, replies=1), *(["--budget", "None"] if how == "flag" else []))

    assert (ran.json["total_cost_usd"] > 60, ran.json["budget_usd"]) == (True, None)
    assert "no limit on spending" in ran.err


def test_a_budget_that_is_no_amount_is_explained(user):
    assert "or none for no limit" in user("exec", "Go", "--budget", "lots", code=2).err


@pytest.mark.parametrize("budget", ["none", pytest.param(5_000, marks=only_in_full)])
def test_an_untrusted_repository_raises_neither_limit(user, budget):
    write_files(user.repo, {".orchestrate/settings.json": json.dumps({"budget": budget, "maxNewTasks": 101})})

    assert "about $50 (--budget); 100 new tasks" in user.execute(steps()).err
    assert "101 new tasks" in user.execute(steps(), "--trust").err


async def test_an_mcp_client_can_lower_the_limit_but_not_raise_it():
    limits = ClientLimits(Options(), None, {}, {})

    await limits.check_options({"budget": 50})
    with pytest.raises(UsageError, match="budget can be 50 at most"):
        await limits.check_options({"budget": 51})


@only_in_full
def test_an_mcp_client_gets_round_neither_limit(user, dear):
    user.server.script = spends(60)

    async def be_client():
        async with serving(user, "--max-new-tasks", "1") as tools:
            await tools("start_run", tasks=[{"subject": "Spend"}])
            await tools.hear(lambda news: news["state"] == "stopped")
            await tools("add_task", subject="One more")
            assert "--max-new-tasks" in await tools.refused("add_task", subject="And another")
            assert "has spent $60" in await tools.refused("start_run", tasks=[{"subject": "Again"}])

    trio.run(be_client)


def test_a_model_that_costs_nothing_is_limited_by_its_calls(user, monkeypatch):
    set_price(user, 0)
    monkeypatch.setattr(limits, "MAX_COSTLESS_CALLS", 3)

    ran = user.execute(spends(1, replies=4), code=3)

    assert (len(user.server.requests), "limits 3 model calls with no known cost" in ran.err) == (3, True)
    user("resume", code=0)


@only_in_full
async def test_a_callback_that_allows_everything_does_not_lift_the_limit(user, dear):
    async def allow(_question):
        return True

    user.server.script = spends(60, replies=2)
    async with orchestrate.open_agent("Go", cwd=user.repo, ask=allow) as agent:
        assert (await agent.result()).terminal_reason == "budget"
    async with orchestrate.open_agent("Go", cwd=user.repo, budget="none", max_new_tasks=5) as agent:
        assert (await agent.result()).result == "Done."


def jobs_file(user):
    write_files(user.home, {"jobs.jsonl": "".join(f'{{"id": "{name}", "prompt": "Go"}}\n' for name in "abc")})
    return user.home / "jobs.jsonl"


@only_in_full
def test_a_batch_has_one_limit_for_all_its_jobs(user, dear):
    command = ("batch", jobs_file(user), "-j", 1)

    ran = user(*command, script=steps("word" * 3_000), code=3)

    assert (len(user.server.requests), ran.err.count("limits about $50")) == (2, 1)
    assert "Run the same command again" in ran.err
    user(*command, code=0)
    assert len(user.server.requests) == 3


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.slow
def test_tasks_that_breed_stop_the_run_and_a_resume_allows_as_many_again(user, backend):
    ran = user.run("t", "--max-new-tasks", 3, "--backend", backend, script=breeds, code=3)

    assert (ran.json["cause"], len(ran.tasks)) == ("max_new_tasks", 1 + 3)
    user("task", "add", "The user's own", code=0)
    again = user("resume", "--json", code=3)
    assert len(again.tasks) == 1 + 3 + 1 + 3
    assert [task["error"] for task in again.json["tasks"] if task["status"] in ("failed", "cancelled")] == []


@only_in_full
def test_by_default_a_hundred_tasks_may_be_added(user):
    ran = user.run("t", script=breeds, code=3)

    assert (ran.json["cause"], len(ran.tasks)) == ("max_new_tasks", 101)


@only_in_full
def test_the_leads_first_plan_is_not_limited_but_its_later_tasks_are(user):
    script = team(lead=[[create("a"), create("b")], "Planned.", create("c")])

    ran = user("run", "The goal", "--max-new-tasks", 0, "--json", script=script, code=3)

    assert [(task["id"], task["status"]) for task in ran.json["tasks"]] == [("a", "completed"), ("b", "completed")]
    assert user("resume", "--json", code=0).tasks["c"]["status"] == "completed"


@only_in_full
def test_on_a_terminal_the_user_is_asked(user, dear):
    with on_screen(user, "exec", "Go", script=spends(60)) as screen:
        screen.expect("The run has spent $60", "1. Go on")
        screen.type("y", ENTER)
        screen.expect("The run has spent $120")
        screen.until(lambda: screen.text.count("Type a number") == 2)
        screen.type("2", ENTER)
        assert screen.wait() == 3

    assert len(user.server.requests) == 2


@only_in_full
def test_a_batch_asks_once_for_all_its_jobs(user, dear):
    with on_screen(user, "batch", jobs_file(user), script=spends(20, replies=1), rows=200) as screen:
        screen.expect("Go on? [y]es")
        screen.type("y", ENTER)
        assert screen.wait() == 0

    assert (screen.everything.count("Go on?"), screen.everything.count('{"id":')) == (1, 3)


@only_in_full
def test_a_chat_asks(user, dear):
    with on_screen(user, "chat", "Go", script=spends(60)) as screen:
        screen.expect("The run has spent $60", "Allow as much again")
        screen.until(lambda: screen.type(ESCAPE) or screen.process.wait(1) is not None)
        assert screen.wait() == 3
