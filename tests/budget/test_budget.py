"""`--budget`, judged by the scripted server's own bill."""

import json
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrate.testing import Failure, Reply
from tests.support.scripts import PATIENCE, agent_of, background, call, reacts, read, spawn, steps, team, write
from tests.support.sizes import only_in_full, size
from tests.support.user import eventually

TOKEN = 10 / 1e6  # What a token of output costs on the default model.
RESERVATION = 0.22  # 16,000 of them, and a first prompt.


def spend(tokens, **options):
    """A reply of about this size, after which the agent asks again."""
    return Reply("word" * tokens, call("Glob", pattern="*.md"), **options)


def stopped_by_budget(user, ran, budget):
    assert (ran.code, ran.json["budget_usd"]) == (3, budget), ran.err
    assert user.server.bill <= budget
    return ran.json


@pytest.mark.parametrize(
    ("backend", "agents", "room"),
    [
        ("task", *size(quick=(8, 10), full=(16, 20))),
        pytest.param("process", 2, 10, marks=only_in_full),
        pytest.param("process", 16, 20, marks=only_in_full),
    ],
)
@pytest.mark.slow
def test_agents_use_most_of_the_budget_and_never_more(user, backend, agents, room):
    together, budget = threading.Barrier(agents, timeout=3 * PATIENCE), room * RESERVATION

    def script(request):
        if not request.turn:
            together.wait()
        return spend(min(request.body["max_tokens"] - 50, 6_000))

    ran = user.run(
        map(str, range(agents)), "-j", agents, "--backend", backend, "--budget", budget, script=script, code=3
    )

    result = stopped_by_budget(user, ran, budget)
    print(f"{user.server.bill:.4f} of {budget:.2f} in {len(user.server.requests)} calls")
    assert user.server.bill >= 0.8 * budget
    assert result["total_cost_usd"] == pytest.approx(user.server.bill)
    assert not any(result["unconfirmed"].values()), "the stop cancelled a call"
    assert (result["state"], result["cause"]) == ("stopped", "budget")
    assert {task["status"] for task in result["tasks"]} == {"in_progress"}


@pytest.mark.slow
def test_output_that_was_billed_and_never_reported_stays_within_the_budget(user):
    dice = random.Random(1)

    def script(request):
        return spend(request.body["max_tokens"] - 50, interruption=dice.choice(["cut", "error", None]))

    result = stopped_by_budget(user, user.run("abcd", "--budget", 1.5, script=script, code=3), 1.5)

    known, doubtful = result["total_cost_usd"], result["unconfirmed"]["interrupted_usd"]
    assert known + 0.1 < user.server.bill <= known + doubtful <= 1.5
    report = user("status").out
    assert "Replies that broke off may have cost up to $" in report
    assert f"orchestrate resume {result['run_id']} --budget 3 " in report.splitlines()[-1]


@pytest.mark.slow
def test_a_swarm_goes_on_with_a_higher_budget_and_no_task_is_blamed(user):
    script = team({task: [spend(9_000), spend(9_000), write(f"{task}.txt")] for task in "ab"})
    user.run("ab", "--budget", 0.3, script=script, code=3)

    ran = user("resume", "--budget", 1, "--json", code=0)

    assert [task["attempts"] for task in ran.json["tasks"]] == [1, 1]
    assert (ran.json["cause"], ran.json["total_cost_usd"]) == (None, pytest.approx(user.server.bill))


def test_requests_that_are_turned_away_use_none_of_it(user):
    failures = iter([Failure(status, retry_after=0) for status in (429, 500, 529)])

    ran = user.execute(lambda _: next(failures, "Done."), "--budget", RESERVATION)

    assert not any(ran.json["unconfirmed"].values())
    assert {request.body["max_tokens"] for request in user.server.requests} == {16_000}


def test_near_the_limit_replies_get_less_room_and_a_higher_budget_goes_on(user):
    script = steps(*[spend(3_000)] * 6)

    result = stopped_by_budget(user, user.execute(script, "--budget", 0.2, code=3), 0.2)

    assert (result["subtype"], result["terminal_reason"]) == ("error_max_budget_usd", "budget")
    assert "budget of $0.2" in result["errors"][0]
    rooms = [request.body["max_tokens"] for request in user.server.requests]
    assert 4_000 <= min(rooms) < 8_000

    user("exec", "--resume", code=3)
    assert len(user.server.requests) == len(rooms), "the budget is a total over all executions"
    assert user("exec", "--resume", "--budget", 1, "--json", code=0).json["result"] == "Done."
    assert len(user.server.requests) == 7


@pytest.mark.parametrize("account", ["kept", "lost"])
def test_what_was_spent_before_there_was_a_budget_counts(user, account):
    ran = user.execute(steps("word" * 15_000))
    if account == "lost":
        for copy in ("account.json", ".sync/account.json.spare"):
            (user.folder(ran) / copy).write_text("")

    assert "budget of $0.25" in user("exec", "--resume", ran.json["run_id"], "More", "--budget", 0.25, code=3).err

    assert len(user.server.requests) == 1


def test_a_budget_too_small_for_one_model_has_room_for_a_cheaper_one(user):
    user.execute(steps(), "--budget", 0.02, code=3)
    assert not user.server.requests

    user("exec", "--resume", "--model", "haiku", code=0)


@pytest.mark.parametrize(("budget", "attempts"), [(0.15, 1), (0.37, 1), (0.6, 2)])
def test_a_cut_reply_is_asked_for_again_only_with_more_room(user, budget, attempts):
    stopped_by_budget(user, user.execute(lambda _: spend(70_000), "--budget", budget, code=3), budget)

    rooms = [request.body["max_tokens"] for request in user.server.requests]
    assert rooms == sorted(set(rooms))
    assert len(rooms) == attempts


def test_summaries_are_paid_from_the_budget(user):
    def script(request):
        return "So far, words." if "summar" in request.latest.lower()[-3_000:] and request.turn else spend(3_000)

    ran = user.execute(script, "--context-window", 16_000, "--budget", 0.5, code=3)

    assert stopped_by_budget(user, ran, 0.5)["total_cost_usd"] == pytest.approx(user.server.bill)
    assert ran.json["subtype"] == "error_max_budget_usd"
    assert any("So far, words." in request.text for request in user.server.requests)


def test_a_long_prompt_is_reserved_at_its_higher_price(user):
    prompt, budget = "word" * 110_000, 0.07  # Enough at the ordinary price, even at a token to the byte.

    user("exec", prompt, "--model", "haiku", "--budget", budget, script=steps("word" * 15_000), code=3)

    assert not user.server.requests


@only_in_full
def test_a_call_lost_with_its_process_keeps_its_reservation_and_nobody_waits_for_it(user):
    """The budget has room for one call at a time, so the run can go on only once the lost one is written off."""
    replies = iter([spend(15_000, interruption="stall")])

    def kill_once_billed():
        eventually(lambda: user.server.bill > 15_000 * TOKEN)
        (roster,) = user.home.glob("runs/*/team.json")
        os.kill(json.loads(roster.read_text())["members"]["doomed"]["pid"], signal.SIGKILL)

    script = team(main=reacts(background("doomed")), doomed=lambda _: next(replies, "Done."))
    with ThreadPoolExecutor() as pool:
        killed = pool.submit(kill_once_billed)
        result = user.execute(script, "--backend", "process", "--budget", 0.35).json
        killed.result()

    assert result["unconfirmed"]["lost_calls"] == 1
    assert user.server.bill <= result["total_cost_usd"] + result["unconfirmed"]["lost_usd"] <= 0.35
    assert user.server.requests[-1].body["max_tokens"] < 16_000
    assert "A crash lost 1 model call, which may have cost up to $" in user("status").out


def test_a_call_lost_with_the_whole_run_counts_after_resuming(user):
    process = user.spawn("exec", "Go", "--budget", 0.23, script=steps(spend(15_000, interruption="stall")))
    eventually(lambda: user.server.bill)
    assert user("status", "--json").json["unconfirmed"]["lost_calls"] == 0
    process.kill()
    process.wait()
    assert user("status", "--json").json["unconfirmed"]["lost_calls"] == 1

    result = stopped_by_budget(user, user("exec", "--resume", "--json", script=steps(spend(15_000))), 0.23)

    assert (result["total_cost_usd"], result["unconfirmed"]["lost_calls"]) == (0, 1)


def test_a_model_without_a_price_is_never_called(user):
    for flag in ("--model", "--fallback-model"):
        assert "price of mystery is not known" in user.execute(steps(), flag, "mystery", "--budget", 5, code=2).err
    assert "price of mystery" in user.run([{"id": "a", "model": "mystery"}], "--budget", 5, code=2).err
    assert not user.server.requests

    user.execute(team(main=[spawn("helper", model="mystery")]), "--budget", 5)

    assert set(map(agent_of, user.server.requests)) == {"main"}
    assert "price of mystery" in user.server.requests[-1].latest


def test_a_price_from_the_settings_holds(user):
    user.home.mkdir()
    (user.home / "settings.json").write_text(json.dumps({"models": {"claude-sonnet-5-6": {"input": 0, "output": 0}}}))

    assert user.execute(steps(read("README.md")), "--budget", 0.001).json["total_cost_usd"] == 0


@pytest.mark.parametrize("amount", ["nan", "inf", "0", "-1"])
def test_a_budget_is_a_positive_amount(user, amount):
    assert "--budget must be" in user("exec", "Go", f"--budget={amount}", code=2).err
