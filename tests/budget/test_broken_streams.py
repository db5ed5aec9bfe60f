"""What replies that break off take from `--budget`, judged by the scripted server's own bill."""

from collections import Counter

import pytest

from orchestrate.models import retry
from orchestrate.testing import Reply, in_order
from orchestrate.testing.script import expand
from tests.support.scripts import read, steps, task_of, write


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "_FIRST_PAUSE", 0.001)


def most_spent(ran):
    return ran.json["total_cost_usd"] + ran.json["unconfirmed"]["interrupted_usd"]


def rooms(user):
    return [request.body["max_tokens"] for request in user.server.requests]


@pytest.mark.slow
def test_four_tasks_whose_every_stream_is_cut_three_times_land_within_five_dollars(user):
    asked = Counter()

    def script(request):
        task = task_of(request)
        reply = expand(steps(read("README.md"), write(f"{task}.txt"))(request))
        asked[task, request.turn] += 1
        return Reply(reply.text, *reply.calls, interruption="cut" if asked[task, request.turn] <= 3 else None)

    ran = user.run("abcd", "--budget", 5, script=script)

    print(f"billed {user.server.bill:.2f}, counted {most_spent(ran):.2f}")
    assert [task["attempts"] for task in ran.json["tasks"]] == [1] * 4
    assert user.server.bill <= most_spent(ran) < 2


def test_a_reply_that_needs_more_room_than_a_cut_left_it_gets_it_and_arrives_whole(user):
    long = "word" * 9_000

    ran = user.execute(in_order(Reply("So", interruption="cut"), long, long, long), "--budget", 5)

    assert (rooms(user), ran.json["result"]) == ([16_000, 2_000, 8_000, 16_000], long)
    assert user.server.bill <= most_spent(ran)


def test_the_room_comes_back_once_streams_hold(user):
    user.execute(in_order(Reply("So", interruption="cut"), *[read("README.md")] * 3, "Done."), "--budget", 5)

    assert rooms(user) == [16_000, 2_000, 2_000, 2_000, 16_000]


def test_without_a_budget_a_cut_takes_no_room_away(user):
    user.execute(in_order(Reply("So", interruption="cut"), "Done."))

    assert rooms(user) == [16_000, 16_000]


@pytest.mark.parametrize("tokens", [1, 1_000])
def test_a_reply_that_the_service_itself_ended_counts_by_what_it_sent(user, tokens):
    ran = user.execute(in_order(Reply("word" * tokens, interruption="error"), "Done."), "--budget", 5)

    assert user.server.bill <= most_spent(ran)
    assert ran.json["unconfirmed"]["interrupted_usd"] < 0.15
