"""A service that stays down stops the run, and no task pays for it. `tests/models/test_retry.py` has the real times."""

import json
from collections import Counter
from pathlib import Path

import pytest

from orchestrate.models import retry
from orchestrate.models.errors import classify
from orchestrate.testing import Failure, Reply
from tests.support.scripts import Signal, agent_of, bash, create, spawn, steps, team, write
from tests.support.sizes import only_in_full

DOWN = Failure(503, "Down.")


@pytest.fixture(autouse=True)
def short_outages(monkeypatch):
    monkeypatch.setenv("ORCHESTRATE_SERVICE_WAIT", "0.2")
    monkeypatch.setattr(retry, "_FIRST_PAUSE", 0.02)


def assert_resumes_unharmed(user, ran, script=None):
    assert (ran.json["state"], ran.json["cause"]) == ("stopped", "no_service")
    resumed = user("resume", "--json", script=script or team(), code=0)
    assert {(task["status"], task["attempts"]) for task in resumed.json["tasks"]} == {("completed", 1)}


def test_one_late_answer_in_an_outage_does_not_make_it_the_other_tasks_fault(user):
    has_failed, asked = Signal(), Counter()

    def fail(_request):
        asked["a"] += 1
        if asked["a"] == 2:
            has_failed.set()
        return DOWN

    script = team(a=fail, b=lambda request: DOWN if request.turn else has_failed.then(write("b.txt"))(request))

    assert_resumes_unharmed(user, user.run("ab", script=script, code=3))


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(Reply("So", interruption="cut"), marks=only_in_full),
        *(pytest.param(Failure(status), marks=only_in_full) for status in (429, 500, 501, 529)),
        pytest.param(Reply("So", interruption="stall"), marks=only_in_full),
    ],
)
def test_a_fault_that_only_a_teammates_subagent_meets_stops_the_run_too(user, fault):
    def script(kid):
        work = steps(spawn("kid"), write("a.txt"))
        return lambda request: kid if agent_of(request) == "kid" else work(request)

    ran = user.run("a", "--idle-timeout", 1, script=script(fault), code=3)

    assert (ran.json["state"], ran.tasks["a"]["status"]) == ("stopped", "in_progress")
    assert user.landed(user("resume", "--json", script=script("Done."), code=0)) == {"README.md", "a.txt"}


@only_in_full
def test_the_lead_is_not_failed(user):
    ran = user("run", "The goal", "--json", script=lambda _: DOWN, code=3)

    assert_resumes_unharmed(user, ran, team(lead=[create("a"), "Planned."]))


@only_in_full
def test_a_job_is_stopped_and_goes_on(user):
    assert user.execute(lambda _: DOWN, code=3).json["terminal_reason"] == "no_service"

    assert user("resume", "--json", script=steps(), code=0).json["result"] == "Done."


@only_in_full
def test_the_classifier_denies_nothing_for_want_of_an_answer(user):
    def script(verdict):
        return lambda request: verdict if "<action>" in request.text else steps(bash("touch made"))(request)

    ran = user.execute(script(DOWN), mode="auto", code=3)

    assert (ran.json["terminal_reason"], ran.json["permission_denials"]) == ("no_service", [])


@only_in_full
def test_a_hook_that_asks_a_model_outwaits_a_fault(user, monkeypatch):
    monkeypatch.setenv("ORCHESTRATE_SERVICE_WAIT", "60")
    hook = {"type": "prompt", "prompt": "Is it wise?", "timeout": 1}
    settings = Path.home() / ".claude/settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"hooks": {"PreToolUse": [{"hooks": [hook]}]}}))
    verdicts = iter([Failure(503, retry_after=1.5), '{"ok": false, "reason": "Unwise."}'])

    user.execute(
        lambda request: next(verdicts) if "Is it wise?" in request.text else steps(write("made"))(request), code=1
    )

    assert not (user.repo / "made").exists()


@only_in_full
def test_a_request_that_the_service_refuses_still_fails_only_its_own_task(user):
    ran = user.run("ab", script=team(a=lambda _: Failure(400, "Too odd.")), code=1)

    assert [task["status"] for task in ran.json["tasks"]] == ["failed", "completed"]


def test_a_server_error_is_the_services_whatever_its_headers_advise():
    assert classify(500, {}, "m", {"x-should-retry": "false"}).fault.is_retryable
