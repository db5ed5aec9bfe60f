"""`send`, `stop`, `task` and `agents`, from beside a run."""

import io
import json
import sys

import pytest

from orchestrate.testing import Reply
from tests.support.repos import write_files
from tests.support.scripts import Signal, bash, call, read, spawn, steps, team, write, write_own_file
from tests.support.user import eventually, finish

NEVER = Reply("…", interruption="stall")
GIVE_UP = call("TaskUpdate", taskId="flaky", status="failed", reason="No luck.")


def task(user, task_id):
    return user("task", "show", task_id, "--json", code=0).json


def wait_for_status(user, task_id, status):
    eventually(lambda: task(user, task_id)["status"] == status)


def test_mail_to_a_finished_job_queues_up_and_resuming_drains_it(user, monkeypatch):
    run_id = user.execute(steps("First.", "Read both.")).json["run_id"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Second letter.")))

    assert f"orchestrate resume {run_id}" in user("send", "main", "First letter.", code=0).out
    assert user("send", "*", "-", "--json", code=0).json == {"run_id": run_id, "to": ["main"], "queued": True}
    assert len(user.server.requests) == 1

    assert user("exec", "--resume", code=0).out == "Read both.\n"
    heard = user.server.requests[1].latest
    assert heard.index("First letter.") < heard.index("Second letter.")
    user("exec", "--resume", code=0)
    assert len(user.server.requests) == 2


def test_mail_for_the_subagent_of_a_finished_job_revives_it_on_resuming(user):
    user.execute(team(main=[spawn("kid")], kid=["One.", "Two."]))

    user("send", "KID", "Once more.", code=0)
    assert user.agents()["kid"]["state"] == "stopped"
    user("exec", "--resume", code=0)

    assert "Once more." in user.requests(agent="kid")[1].latest
    assert "Two." in user.requests(agent="main")[-1].latest


def test_mistakes_in_send_and_stop_are_explained(user):
    assert "There is no run" in user("stop", code=2).err
    user.execute(steps("Done."))

    assert "Its agents are: main." in user("send", "mian", "Hello", code=2).err
    assert "Its agents are: main." in user("stop", "--agent", "nobody", code=2).err
    assert "empty" in user("send", "main", " ", code=2).err
    assert "64 KB" in user("send", "main", "x" * 70_000, code=2).err
    assert "is not running (it has completed)" in user("stop", code=0).out
    assert user("stop", "--json", code=0).json["stopped"] is False


def test_mail_revives_a_finished_subagent_and_stopping_main_stops_the_job(user):
    busy = Signal()
    script = team(main=[spawn("kid"), busy.fire(NEVER)], kid=["One.", "Two."])
    process = user.spawn("exec", "Go", "--json", script=script)
    eventually(busy.is_set)

    assert user("send", "kid", "Once more.", "--json", code=0).json["queued"] is False
    eventually(lambda: len(user.requests(agent="kid")) == 2)
    assert "Once more." in user.requests(agent="kid")[1].latest

    assert "has stopped" in user("stop", "--agent", "main", code=0).out
    assert user("status", "--json").json["state"] == "stopped"
    ran = finish(process)
    assert (ran.code, ran.json["errors"]) == (3, ["The user stopped it."])


def test_user_mail_comes_before_notices_and_a_silent_teammate_can_be_stopped(user, tmp_path):
    thinking, mailed, stalled, gate = Signal(), Signal(), Signal(), tmp_path / "go"
    ann = [
        bash(f"until test -e {gate}; do sleep 0.02; done; echo built", run_in_background=True),
        thinking.fire(mailed.then(read("README.md"))),
        stalled.fire(NEVER),
    ]
    plan = user.plan([{"id": "a", "owner": "ann"}])
    script = team(ann=ann, **{"worker-1": lambda _: NEVER})
    process = user.spawn("run", "--plan", plan, "--allow", "Bash", "--json", script=script)
    eventually(thinking.is_set)
    gate.touch()
    eventually(lambda: any("built" in inbox.read_text() for inbox in user.home.glob("runs/*/inboxes/ann.json")))

    assert user("send", "*", "Use tabs.", "--json", code=0).json["to"] == ["ann"]
    mailed.set()
    eventually(stalled.is_set)
    heard = user.requests(agent="ann")[2].latest
    assert heard.index("Use tabs.") < heard.index("built")

    assert user("stop", "--agent", "ann", code=0).out == "ann has stopped.\n"
    assert user.agents()["ann"]["state"] == "stopped"
    eventually(lambda: task(user, "a")["owner"] == "worker-1")
    assert "ann has stopped" in user("send", "ann", "Hello?", code=2).err
    assert "has left the run" in user("task", "add", "More", "--owner", "Ann", code=2).err
    assert "already" in user("stop", "--agent", "ann", code=0).out

    assert user("stop", "--json", code=0).json["state"] == "stopped"
    assert finish(process).code == 3
    assert "orchestrate resume" in user("send", "worker-1", "Later.", code=0).out


@pytest.mark.slow
def test_a_live_swarm_takes_up_added_retried_and_cancelled_tasks(user):
    def flaky(request):
        return write_own_file(request) if "No luck." in request.prompt else GIVE_UP

    stalled = Signal()
    script = team({"stuck": [write("half.txt"), stalled.fire(NEVER)], "flaky": flaky})
    plan = user.plan(["stuck", "flaky", {"id": "last", "blockedBy": ["stuck"]}])
    process = user.spawn("run", "--plan", plan, "--json", script=script)
    eventually(stalled.is_set)
    wait_for_status(user, "flaky", "failed")

    added = user("task", "add", "Do more", "--id", "more", "--blocked-by", "flaky", "--blocks", "last", "--json")
    assert (added.json["blockedBy"], added.json["blocks"], added.err) == (["flaky"], ["last"], "")
    assert "can no longer be changed" in user("task", "update", "stuck", "--subject", "Other", code=2).err
    user("task", "update", "more", "--description", "With care.", "--model", "haiku", "--owner", "bob", code=0)
    user("task", "retry", "flaky", code=0)
    user("task", "update", "stuck", "--remove-blocks", "last", code=0)
    wait_for_status(user, "last", "completed")
    user("task", "cancel", "stuck", "--reason", "Not needed.", code=0)

    ran = finish(process)
    assert (ran.code, user.landed(ran)) == (0, {"README.md", "flaky.txt", "more.txt", "last.txt"})
    assert (ran.tasks["stuck"]["status"], ran.tasks["stuck"]["error"]) == ("cancelled", "Not needed.")
    assert user.show(ran.tasks["stuck"]["branch"], "half.txt") == "x"
    request = user.requests(agent="bob")[0]
    assert "With care." in request.prompt
    assert "haiku" in request.model
    assert "planned more: Do more (after flaky)" in ran.err
    assert user("task", "list", "--json").json == ran.json["tasks"]


def test_the_board_of_an_ended_run_can_be_edited(user):
    user.run(["a", "b"], "--dry-run")

    added = user("task", "add", "[red]Odd\x1b[2J", "--blocked-by", "a,b", "--files", "x.py,y.py", "--verify", "true")
    assert added.out == "Added task 1.\n"
    assert "is not running" in added.err
    assert "[red]Odd\\x1b[2J" in user("task", "list").out
    assert "x.py, y.py" in user("task", "show", "1").out

    changed = user("task", "update", "1", "--verify", "", "--files", "", "--remove-blocked-by", "a", "--json").json
    assert (changed["verify"], changed["files"], changed["blockedBy"]) == (None, [], ["b"])
    assert "cannot start: 1." in user("task", "cancel", "b", code=0).err
    assert user("task", "retry", "b", "--json").json["status"] == "pending"


BAD_EDITS = [
    (("add", " "), "blank"),
    (("add", "X", "--id", "a"), "is taken"),
    (("add", "X", "--blocked-by", "nope"), "'nope' was not found"),
    (("add", "X", "--blocked-by", "b", "--blocks", "a"), "cycle"),
    (("add", "X", "--agent", "Explor"), "Did you mean 'Explore'?"),
    (("add", "X", "--owner", "lead"), "reserved"),
    (("add", "X", "--owner", "../x"), "cannot name an agent"),
    (("add", "X", "--priority", "soon"), "high, medium or low"),
    (("update", "a"), "Say what to change"),
    (("update", "a", "--subject", ""), "cannot be blank"),
    (("update", "a", "--subject", "X", "--remove-blocked-by", "b"), "does not wait for"),
    (("retry", "a"), "is pending"),
    (("show", "nope"), "was not found"),
]


def test_a_bad_edit_changes_nothing(user):
    before = user.run(["a", {"id": "b", "blockedBy": ["a"]}], "--dry-run").json["tasks"]

    for arguments, message in BAD_EDITS:
        assert message in user("task", *arguments, code=2).err
    assert user("task", "list", "--json").json == before


def test_agents_lists_definitions_and_warns_on_stderr(user):
    files = {
        "reviewer.md": "---\nname: reviewer\ndescription: Finds [bold]bugs\ntools: Read, Grep\nmodel: haiku\n"
        "disallowedTools: Bash\n---\nGo.",
        "free.md": "---\nname: free\ndescription: Anything\n---\nGo.",
        "broken.md": "---\nname: ../broken\ndescription: No\n---\nGo.",
    }
    write_files(user.repo / ".claude/agents", files)

    ran = user("agents", "--json", code=0)

    found = {each["name"]: each for each in json.loads(ran.out)}
    assert found["reviewer"] == {
        "name": "reviewer",
        "description": "Finds [bold]bugs",
        "tools": ["Read", "Grep"],
        "disallowed_tools": ["Bash"],
        "model": "haiku",
        "source": str(user.repo / ".claude/agents/reviewer.md"),
    }
    assert (found["free"]["tools"], found["Explore"]["source"]) == (None, "built-in")
    assert "broken.md" in ran.err
    assert "Finds [bold]bugs" in user("agents", code=0).out
