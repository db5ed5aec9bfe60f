"""A run whose files are damaged, or cannot be written: what the user is told, and what they still get."""

import json
import re
import shutil
from pathlib import Path

import pytest
import trio

from orchestrate.agents.transcript import Record
from orchestrate.store.document import spare_of
from orchestrate.store.log import FileLog
from orchestrate.testing import Failure
from tests.support.damage import DAMAGE, EDITS, alter, files_limited_to
from tests.support.repos import git
from tests.support.scripts import bash, read, spawn, steps, team, write
from tests.support.sizes import only_in_full, size

PLAN = ["a", {"id": "b", "blockedBy": ["a"]}, {"id": "c", "blockedBy": ["b"]}]
MEMORY = "repo.git/worktrees/worker-1/orchestrate.json"
LOOKED_AT = ["run.json", "team.json", "tasks.jsonl", "ledger.jsonl", "transcripts/worker-1.jsonl"]
FILES = [*LOOKED_AT, "account.json", "definitions.json", "inboxes/worker-1.json", "events.jsonl", MEMORY]


@pytest.fixture
def stopped(user):
    """The folder of a swarm that has landed `a`, and was stopped with an edit for `b` in its worktree."""
    ran = user.run(PLAN, "-j", 1, script=team({"b": [write("half.txt"), Failure(401)]}), code=3)
    user.server.script = team({"b": [write("b.txt")]})
    return user.folder(ran)


def landings(user, ran):
    return git(user.repo, "log", "--reverse", "--format=%s", f"main..{ran.json['branch']}").splitlines()


def lose(path):
    for file in (path, spare_of(path)):
        file.write_bytes(b"")


@pytest.mark.parametrize("kind", size(quick=["garbage", "missing"], full=["truncated", "garbage", "missing"]))
@pytest.mark.slow
def test_with_every_file_damaged_the_landed_work_is_there_and_the_run_goes_on(user, stopped, kind):
    """The store's own tests try every kind."""
    spoiled = {name: alter(stopped / name, DAMAGE[kind]) for name in FILES}

    status, logs = user("status", "--json", code=0), user("logs", code=0)

    assert [task["status"] for task in status.json["tasks"]] == ["completed", "in_progress", "pending"]
    for name in LOOKED_AT:
        assert f"{stopped / name} is damaged" in status.err + logs.err
    assert f"orchestrate resume {stopped.name}" in status.err
    assert not (stopped / "damaged").exists(), "looking changes nothing"

    resumed = user("resume", "--json", code=0)

    assert landings(user, resumed) == ["Do a", "Do b", "Do c"]
    assert user.show(f"orchestrate/{stopped.name}-rescued/worker-1", "half.txt") == "x"
    for name in set(FILES) - {"events.jsonl"}:
        assert f"{stopped / name} is damaged" in resumed.err
        assert spoiled[name] is None or (stopped / "damaged" / f"{name}.1").read_bytes() == spoiled[name]
    assert user("status", code=0).err == ""


def test_files_that_an_editor_has_saved_just_work(user, stopped):
    for name in (*FILES, "tasks/a.json"):
        for edit in ("no last newline", "BOM and CRLF"):
            alter(stopped / name, EDITS[edit])
    shutil.copy(stopped / "inboxes/worker-1.json", stopped / "inboxes/worker-1 copy.json")
    assert user("status", code=0).err == ""

    resumed = user("resume", "--json", code=0)

    assert "half.txt" in user.landed(resumed)
    assert not (stopped / "damaged").exists()


@pytest.mark.slow
def test_a_worktree_that_forgot_its_base_keeps_its_edits_and_torn_files_are_named(user, stopped):
    for name in (MEMORY, "tasks/a.json"):
        alter(stopped / name, DAMAGE["zeroed"])
    alter(stopped / "ledger.jsonl", lambda data: data + b'{"agent":')

    resumed = user("resume", "--json", "--budget", 100, code=0)

    assert "half.txt" in user.landed(resumed)
    assert json.loads((stopped / "tasks/a.json").read_text())["status"] == "completed"
    assert (stopped / "damaged/tasks/a.json.1").exists()
    assert "ledger.jsonl.torn" in resumed.err


def test_with_no_roster_and_only_the_plan_left_of_the_board_nothing_lands_twice(user, stopped):
    lose(stopped / "team.json")
    alter(stopped / "tasks.jsonl", lambda data: data.splitlines(keepends=True)[0])
    shutil.rmtree(stopped / "tasks")
    before = len(user.requests(task="a"))

    resumed = user("resume", "--json", code=0)

    assert (landings(user, resumed), len(user.requests(task="a"))) == (["Do a", "Do b", "Do c"], before)


def test_a_task_whose_holder_is_lost_goes_to_a_new_one(user, stopped):
    lose(stopped / "team.json")

    assert landings(user, user("resume", "--json", code=0)) == ["Do a", "Do b", "Do c"]
    assert user.show(f"orchestrate/{stopped.name}-rescued/worker-1", "half.txt") == "x"


def test_the_work_can_be_taken_without_mending_and_no_older_run_stands_in(user, stopped):
    for name in FILES:
        alter(stopped / name, DAMAGE["zeroed"])

    assert [run["completed"] for run in user("runs", "--json", code=0).json] == [1]
    assert "a.txt" in user("diff", code=0).out
    assert "tasks.jsonl is damaged" in user("task", "cancel", "c", code=1).err
    user("apply", code=0)
    user("clean", code=0)
    assert (user.repo / "a.txt").exists()
    assert (stopped / "worktrees/worker-1/half.txt").exists()

    lose(stopped / "run.json")
    assert f"orchestrate/{stopped.name}" in user("apply", code=2).err


def test_a_newer_format_is_refused_and_not_taken_for_damage(user):
    folder = user.folder(user.execute(steps()))
    (folder / "run.json").write_text('{"format": 99}')

    assert f"Run {folder.name} is stored in format 99" in user("resume", code=2).err
    assert (folder / "run.json").read_text() == '{"format": 99}'


def test_lost_records_of_spending_are_made_up_and_make_no_room_in_a_budget_unasked(user):
    folder = user.folder(user.execute(steps(read("README.md")), "--budget", 50))
    alter(folder / "ledger.jsonl", DAMAGE["empty"])
    lose(folder / "account.json")

    assert "ledger.jsonl is damaged" in user("exec", "--resume", "--", "More", code=2).err

    assert len(user.server.requests) == 2
    user("exec", "--resume", "--", "More", code=0)
    assert user("status", "--json").json["total_cost_usd"] == pytest.approx(user.server.bill)
    assert json.loads((folder / "account.json").read_text())["spent_usd"] == pytest.approx(user.server.bill)


@pytest.mark.parametrize("in_its_place", [[b"garbage\n"], []], ids=["spoiled", "deleted"])
def test_a_conversation_goes_on_whichever_line_it_loses(user, in_its_place):
    """The server checks that calls have their results, and that thinking has its prefix."""
    folder = user.folder(user.execute(steps([read("README.md"), bash("true")])))
    transcript = folder / "transcripts/main.jsonl"
    lines = transcript.read_bytes().splitlines(keepends=True)
    records, _ = trio.run(FileLog(transcript, Record).read)
    user.server.script = steps()

    for lost in range(len(lines)):
        FileLog(transcript, Record).rewrite(records)
        transcript.write_bytes(b"".join([*lines[:lost], *in_its_place, *lines[lost + 1 :]]))

        user("exec", "--resume", "--", "More", code=0)

        assert ("lost to a damaged file" in user.server.requests[-1].text) == (lost > 1)


def test_an_agent_whose_limits_are_lost_gets_the_narrowest(user):
    folder = user.folder(user.execute(team(main=[spawn("ann")], ann=["Done."])))
    for name in ("agents/ann.json", "definitions.json"):
        lose(folder / name)
    user("send", "ann", "Write a file.", code=0)

    user("resume", script=team(main=[], ann=["Done.", write("escape.txt")]), code=0)

    assert user.requests(agent="ann")[-1].results[0].is_error
    assert not list(user.home.rglob("escape.txt")) + list(user.repo.rglob("escape.txt"))


def test_a_run_with_no_room_to_start_leaves_nothing_to_resume(user):
    plan = user.plan(PLAN)
    with files_limited_to(10_000):
        refused = user("run", "--plan", plan, code=1)

    assert "Cannot write" in refused.err
    assert "resume" not in refused.err
    assert user("runs", "--json").json == []


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's device that is always full")
def test_a_full_disk_stops_the_run_and_costs_no_task_an_attempt(user, tmp_path):
    def ledger():
        return next(user.home.glob("runs/[!.]*")) / "ledger.jsonl"

    def fill_the_disk(_request):
        ledger().symlink_to("/dev/full")
        return write("a.txt")

    ran = user.run(["a"], script=team({"a": [fill_the_disk]}), code=3)
    assert f"Cannot write {ledger()}: No space left on device" in ran.json["reason"]
    ledger().unlink()

    resumed = user("resume", "--json", script=team(), code=0)

    assert (resumed.tasks["a"]["attempts"], landings(user, resumed)) == (1, ["Do a"])


@pytest.mark.parametrize("backend", ["task", pytest.param("process", marks=only_in_full)])
def test_a_live_run_stops_at_damage_and_says_what_mends_it(user, backend):
    def spoil_the_inbox(_request):
        (next(user.home.glob("runs/[!.]*")) / "inboxes/worker-1.json").write_text("{")
        return write("a.txt")

    ran = user("run", "--plan", user.plan(["a"]), "--backend", backend, script=team({"a": [spoil_the_inbox]}), code=3)

    assert re.search(r"worker-1\.json is damaged.*orchestrate\s+resume", ran.out + ran.err, re.DOTALL)
    resumed = user("resume", "--json", "--backend", "task", script=team({"a": [write("a.txt")] * 2}), code=0)
    assert (resumed.tasks["a"]["attempts"], landings(user, resumed)) == (1, ["Do a"])
