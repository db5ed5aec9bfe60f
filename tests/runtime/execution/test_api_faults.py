"""Whole runs against a service that fails."""

import threading
import time
from collections import Counter
from itertools import cycle

import pytest

from orchestrate.testing import Failure, Reply
from orchestrate.testing.script import expand
from tests.support.scripts import Signal, background, bash, reacts, read, steps, task_of, team
from tests.support.sizes import only_in_full
from tests.support.user import eventually

FAULTS = ("429", "529", "cut", "stall", "error")


def failing(script, seen):
    """Every third request fails, in each way in turn."""
    faults, lock = cycle(each for fault in FAULTS for each in (fault, None, None)), threading.Lock()

    def faulty(request):
        with lock:
            seen[fault := next(faults)] += 1
        if fault in ("429", "529"):
            return Failure(int(fault), retry_after=0)
        reply = expand(script(request))
        return Reply(reply.text, *reply.calls, interruption=fault)

    return faulty


@pytest.mark.slow
def test_a_swarm_comes_to_the_same_result_when_a_third_of_its_requests_fail(user):
    tasks, seen = [*"abcd", {"id": "last", "blockedBy": ["a", "b"]}], Counter()

    def work(request):
        task = task_of(request)
        return steps(read("README.md"), bash(f"echo once >> {task}.txt"), f"Did {task}.")(request)

    ran = user.run(tasks, "--idle-timeout", 1, "--permission-mode", "bypassPermissions", script=failing(work, seen))

    assert user.landed(ran) == {"README.md", *(f"{name}.txt" for name in ran.tasks)}
    for name, task in ran.tasks.items():
        assert (task["result"], task["attempts"]) == (f"Did {name}.", 1)
        assert user.show(ran.json["branch"], f"{name}.txt") == "once"
    assert set(seen) == {None, *FAULTS}


@only_in_full
def test_a_rate_limit_and_an_overload_in_one_process_are_heeded_in_another(user):
    """The main agent meets both. The helper, in a process of its own, waits and moves to the fallback unasked."""
    helper_is_up, times = Signal(), {}
    trouble = [*[Failure(529, retry_after=0)] * 3, Failure(429, retry_after=1)]

    def main(request):
        if request.turn != 1 or not trouble:
            return reacts(background("helper"))(request)
        times["limited"] = time.monotonic()
        return helper_is_up.then(trouble.pop(0))(request)

    def once_the_hold_is_stored(_request):
        helper_is_up.set()
        eventually(lambda: any("HTTP 429" in log.read_text() for log in user.home.glob("runs/*/events.jsonl")))
        return read("README.md")

    def finish(_request):
        times["helper"] = time.monotonic()
        return "Done."

    script = team(main=main, helper=[once_the_hold_is_stored, finish])
    user.execute(script, "--backend", "process", "--model", "opus", "--fallback-model", "haiku")

    assert [request.model for request in user.requests(agent="helper")] == ["claude-opus-5-6", "claude-haiku-5-5"]
    assert times["helper"] - times["limited"] >= 1


def test_the_fallback_model_is_reserved_for_at_its_own_price(user):
    def script(request):
        return Failure(529, retry_after=0) if "haiku" in request.model else "word" * 15_000

    user.execute(script, "--model", "haiku", "--fallback-model", "opus", "--budget", 0.1, code=3)

    assert (len(user.server.requests), user.server.bill) == (3, 0)
