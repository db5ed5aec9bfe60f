"""`resume` and `--fork`. tests/chaos kills runs at every other moment."""

import signal

import pytest

from orchestrate.runtime.supervision import supervisor
from orchestrate.testing import Reply
from tests.support.repos import commit, git
from tests.support.scripts import Signal, background, bash, call, create, reacts, read, send, steps, team, write
from tests.support.sizes import only_in_full
from tests.support.user import eventually, finish

NEVER = Reply("…", interruption="stall")
EDIT = call("Edit", file_path="a.txt", old_string="half", new_string="whole")


def stop_when(user, signal_, *arguments, script):
    """Run in this process, and stop as `orchestrate stop` would once the script says so."""
    with user.stopping(signal_):
        return user(*arguments, "--json", "--permission-mode", "bypassPermissions", script=script, code=3)


@pytest.mark.parametrize(
    ("number", "code"), [pytest.param(signal.SIGINT, 130, marks=only_in_full), (signal.SIGKILL, -9)]
)
@pytest.mark.slow
def test_a_teammate_goes_on_with_its_conversation_its_edits_and_its_unread_mail(user, number, code):
    asked = Signal()
    first = team(a=[write("a.txt", "half\n"), asked.fire(NEVER)])
    process = user.spawn("run", "--plan", user.plan(["a", {"id": "b", "blockedBy": ["a"]}]), script=first)
    eventually(asked.is_set)
    user("send", "worker-1", "Mind the gap", code=0)
    assert "still running" in user("resume", code=2).err
    process.send_signal(number)
    assert finish(process).code == code
    run_id = user("status", "--json").json["run_id"]
    user.run(["other"])

    ran = user("resume", run_id, "--json", script=team(a=[None, EDIT]), code=0)

    assert user.show(ran.json["branch"], "a.txt") == "whole"
    assert user.landed(ran) == {"README.md", "a.txt", "b.txt"}
    assert [request.turn for request in user.requests(task="a")] == [0, 1, 1, 2]
    assert user.requests(task="a")[-1].text.count("Mind the gap") == 1
    assert "unlanded" not in git(user.repo, "branch")


@pytest.mark.slow
def test_a_finished_run_is_resumed_for_what_was_added_or_retried_and_otherwise_calls_no_model(user):
    gives_up = team(a=[call("TaskUpdate", taskId="a", status="failed", reason="No.")])
    user.run(["a"], script=gives_up, code=1)
    user("resume", code=1)
    assert len(user.server.requests) == 1

    user("task", "retry", "a", code=0)
    user("task", "add", "More", "--id", "b", code=0)
    user("clean", code=0)
    ran = user("resume", "--json", "--model", "haiku", script=team(), code=0)

    assert user.landed(ran) == {"README.md", "a.txt", "b.txt"}
    assert "haiku" in user.server.requests[-1].model


@pytest.mark.slow
def test_a_task_that_uses_up_its_turns_pauses_while_the_rest_goes_on(user):
    script = team(a=[write("a.txt", "half\n"), call("TaskList"), EDIT])

    stopped = user.run(["a", "b"], "--max-turns", 2, "-j", 1, script=script, code=3)

    assert [task["status"] for task in stopped.tasks.values()] == ["in_progress", "completed"]
    assert "--max-turns" in stopped.json["reason"]
    assert user.show(stopped.tasks["a"]["branch"], "a.txt") == "half"
    assert user.show(user("resume", "--json", code=0).json["branch"], "a.txt") == "whole"


def test_a_lead_that_uses_up_its_turns_keeps_its_half_made_plan(user):
    script = team(lead=[create("a"), create("b"), "Planned."])

    stopped = user("run", "Goal", "--max-turns", 1, "--json", script=script, code=3)

    assert stopped.tasks["a"]["status"] == "pending"
    assert user.landed(user("resume", "--max-turns", 9, "--json", code=0)) == {"README.md", "a.txt", "b.txt"}


def test_the_time_limit_stops_a_run_and_counts_afresh_on_resuming(user):
    stopped = user.run(["a"], "--timeout", 0.5, script=steps(NEVER), code=3)

    assert "--timeout" in stopped.json["reason"]
    assert user.landed(user("resume", "--timeout", 600, "--json", script=team(), code=0)) == {"README.md", "a.txt"}


def test_work_on_a_task_that_was_cancelled_meanwhile_is_kept(user):
    asked = Signal()
    stop_when(
        user, asked, "run", "--plan", user.plan(["a", "b"]), "-j", 1, script=team(a=[write("a.txt"), asked.fire(NEVER)])
    )
    next(user.home.glob("runs/*/worktrees/worker-1")).joinpath("late.txt").write_text("x")
    user("task", "cancel", "a", code=0)

    ran = user("resume", "--json", code=0)

    assert user.landed(ran) == {"README.md", "b.txt"}
    assert user.show(ran.tasks["a"]["branch"], "late.txt") == "x"


def test_stale_git_locks_of_the_run_are_cleared_and_the_users_own_are_not(user):
    asked = Signal()
    ran = stop_when(user, asked, "run", "--plan", user.plan(["a"]), script=team(a=[write("a.txt"), asked.fire(NEVER)]))
    private, theirs = user.folder(ran) / "repo.git", user.repo / ".git"
    for lock in ("refs/orchestrate/tip.lock", "config.lock", "worktrees/worker-1/orchestrate.index.lock"):
        (private / lock).touch()
    for lock in (f"refs/heads/{ran.json['branch']}.lock", "index.lock"):
        (theirs / lock).touch()

    assert "a.txt" in user.landed(user("resume", "--json", script=team(), code=0))
    assert [lock.name for lock in theirs.rglob("*.lock")] == ["index.lock"]


def test_a_question_that_was_read_before_the_interruption_still_gets_its_answer(user):
    read_it = Signal()
    script = team(
        lead=[create("a"), "Planned.", read_it.fire(NEVER)], a=[send("lead", "Which?", wait=True), write("a.txt")]
    )
    stop_when(user, read_it, "run", "Goal", script=script)

    user("resume", script=team(lead=[None, None, "Either."], a=[None, write("a.txt")]), code=0)

    assert "Either." in user.requests(task="a")[1].latest
    assert user.requests(agent="lead")[-1].text.count("Which?") == 1


def test_a_job_keeps_its_directory_and_hears_of_the_command_that_was_killed(user):
    (user.repo / "sub").mkdir()
    asked = Signal()
    stop_when(
        user,
        asked,
        "exec",
        "Go",
        script=steps([bash("cd sub"), bash("sleep 600", run_in_background=True)], asked.fire(NEVER)),
    )

    ran = user("resume", script=steps(None, bash("pwd")), code=0)

    assert "(`sleep 600`) was killed" in user.server.requests[2].latest
    assert user.server.requests[3].latest == str(user.repo / "sub")
    assert ran.out == "Done.\n"


def test_options_that_cannot_apply_are_refused_and_a_new_check_is_tried_first(user):
    user.run(["a"])

    assert "no lead" in user("resume", "--lead-model", "opus", code=2).err
    assert "--verify fails" in user("resume", "--verify", "false", code=2).err
    assert "orchestrate resume" in user("exec", "--resume", user("status", "--json").json["run_id"], code=2).err
    assert user("status", "--json").json["state"] == "completed"


def test_a_fork_is_a_new_run_that_begins_with_the_old_conversation(user):
    old = user.execute(team(main=reacts([read("README.md"), background("kid")]), kid=["First."]))
    before = user.requests(agent="main")[-1]
    transcript = (user.folder(old) / "transcripts/main.jsonl").read_bytes()

    again = team(main=reacts(Another_way=background("kid"), Second="Heard."), kid=["Second."])
    new = user("exec", "--resume", old.json["run_id"], "--fork", "Another way", "--json", script=again, code=0)

    first = next(request for request in user.server.requests if "Another way" in request.latest)
    assert first.messages[: len(before.messages)] == before.messages
    assert first.usage["cache_read_input_tokens"] > 0
    assert new.json["result"] == "Heard."
    assert new.json["run_id"] != old.json["run_id"]
    assert old.json["total_cost_usd"] + new.json["total_cost_usd"] == pytest.approx(user.server.bill)
    assert (user.folder(old) / "transcripts/main.jsonl").read_bytes() == transcript
    assert "needs a prompt" in user("exec", "--fork", code=2).err


def test_a_fork_of_an_isolated_job_has_a_worktree_of_its_own(user):
    jobs = user.home.parent / "jobs.jsonl"
    jobs.write_text('{"id": "a", "prompt": "Go", "isolation": "worktree"}')
    user("batch", jobs, "--permission-mode", "acceptEdits", script=reacts(Another=write("two.txt")), code=0)

    ran = user("exec", "--fork", "Another way", "--json", code=0)

    assert git(user.repo, "status", "--short") == ""
    assert user.show(ran.json["unmerged"]["main"], "two.txt") == "x"
    assert f"You now work in {user.folder(ran)}/worktrees/main" in user.server.requests[1].latest


def test_a_prompt_outlasts_a_execution_that_stops_before_the_model_sees_it(user):
    user.execute(steps("One."), "--coordinator")
    user("exec", "--resume", "The second request", "--verify", "sleep 60", "--timeout", 0.1, code=3)

    for _ in range(2):
        user("resume", "--verify", "true", "--timeout", 600, code=0)

    assert [request.text.count("The second request") for request in user.server.requests] == [0, 1]


def test_a_teammate_that_is_stopped_while_its_work_lands_is_there_when_that_comes_back(user, monkeypatch):
    wait = supervisor._Supervisor._wait_for_verdict

    async def stop_the_run_too(self, name):
        await self._store.request_stop("user", "Enough.")
        await wait(self, name)

    async def stop_the_author(run, _repository, **_):
        await run.store.board.until(lambda state: state.counts["landing"])
        await run.store.request_stop("user", "Enough.", agent="worker-1")

    with monkeypatch.context() as patch:
        patch.setattr(supervisor._Supervisor, "_wait_for_verdict", stop_the_run_too)
        patch.setattr("orchestrate.runtime.lifecycle.reviews.land_submissions", stop_the_author)
        user.run(["a"], "--verify", "test ! -e a.txt", "--attempts", 1, code=3)

    assert user("resume", "--json", code=1).tasks["a"]["status"] == "failed"


def test_a_childs_ignored_files_outlast_a_stop_and_its_end_and_it_leaves_one_branch(user):
    commit(user.repo, {".gitignore": "out/\n"})
    asked = Signal()
    kid = [[write("out/x.md"), write("a.txt")], asked.fire(NEVER)]
    stop_when(user, asked, "exec", "Go", script=team(main=[background("kid")], kid=kid))

    ran = user("resume", "--json", script=team(main=steps(), kid=[None, bash("cp out/x.md b.txt")]), code=0)

    kept = user.folder(ran) / "outputs/kid/ignored"
    assert all(words in user.requests(agent="main")[-1].latest for words in ("git ignores out/x.md", str(kept)))
    assert (kept / "out/x.md").read_text() == "x\n"
    assert git(user.repo, "branch", "--list", "*-agents/*").split() == [ran.json["unmerged"]["kid"]]
    assert user.show(ran.json["unmerged"]["kid"], "b.txt") == "x"


def test_a_second_worktree_leaves_the_branch_of_the_first_and_says_so(user):
    enter, leave = call("EnterWorktree"), call("ExitWorktree")

    ran = user.execute(steps([enter, write("a.txt"), leave, enter, write("b.txt"), leave]))

    first = f"orchestrate/{ran.json['run_id']}-agents/main"
    assert f"stays unmerged, on {first}" in ran.err
    assert (user.show(first, "a.txt"), user.show(ran.json["unmerged"]["main"], "b.txt")) == ("x", "x")
