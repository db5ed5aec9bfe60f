"""A run from goal or plan to branch."""

import json
import random
import re

import pytest

from orchestrate.testing import Failure, Reply
from tests.support.repos import commit, fingerprint, git, write_files
from tests.support.scripts import PATIENCE, Signal, bash, call, create, read, steps, task_of, team, write
from tests.support.sizes import only_in_full, size


def test_a_goal_becomes_one_verified_branch_and_the_checkout_is_untouched(user):
    write_files(user.repo, {"staged.txt": "mine", "README.md": "edited"})
    git(user.repo, "stash", "-q")
    git(user.repo, "add", "staged.txt")
    before = fingerprint(user.repo)
    lead = [read("README.md"), [create("a"), create("b", blockedBy=["a"], description="Use a.")], "Planned.", "Built."]
    script = team(lead=lead, a=[write("a.txt"), "Call it alpha()."])

    ran = user("run", "Build it", "--verify", "test -f README.md", "--json", script=script, code=0)

    assert fingerprint(user.repo) == before
    assert (ran.json["state"], ran.json["result"]) == ("completed", "Built.")
    assert user.landed(ran) == {"README.md", "a.txt", "b.txt"}
    assert all(task["verified"] and task["attempts"] == 1 for task in ran.tasks.values())
    assert (ran.tasks["a"]["blocks"], ran.tasks["b"]["blockedBy"]) == (["b"], ["a"])
    message = git(user.repo, "log", "-1", "--format=%B", ran.tasks["b"]["commit"])
    assert message.endswith(f"Orchestrate-Run: {ran.json['run_id']}\nOrchestrate-Task: b")
    for expected in ("Build it", "Use a.", "Call it alpha()."):
        assert expected in user.requests(task="b")[0].prompt
    assert "without your uncommitted changes" in ran.err
    assert not list((user.folder(ran) / "worktrees").iterdir())


def test_cost_is_the_servers_bill_by_run_agent_and_task(user):
    ran = user.run(["a", {"id": "b", "model": "opus"}])

    assert ran.json["total_cost_usd"] == pytest.approx(user.server.bill)
    assert sum(agent["cost_usd"] for agent in ran.json["agents"]) == pytest.approx(user.server.bill)
    assert sum(task["cost_usd"] for task in ran.json["tasks"]) == pytest.approx(user.server.bill)
    requests = user.server.requests + user.server.reviews
    assert ran.json["usage"] == {key: sum(r.usage[key] for r in requests) for key in ran.json["usage"]}
    assert {request.model for request in user.requests(task="b")} == {"claude-opus-5-6"}


@pytest.mark.slow
def test_many_tasks_land_once_each_on_top_of_their_blockers(user):
    chance, count = random.Random(7), size(quick=10, full=200)
    blockers = {f"t{n}": [f"t{m}" for m in chance.sample(range(n), min(n, chance.randint(0, 3)))] for n in range(count)}

    def script(request):
        task = task_of(request)
        assert not any(result.is_error for result in request.results), request.latest
        return steps([*(read(f"{each}.txt") for each in blockers[task]), write(f"{task}.txt")])(request)

    plan = [{"id": task, "blockedBy": waits} for task, waits in blockers.items()]
    ran = user.run(plan, "-j", 16, "--verify", "test -f README.md", script=script)

    trailers = git(user.repo, "log", "--format=%(trailers:key=Orchestrate-Task,valueonly)", ran.json["branch"])
    assert sorted(trailers.split()) == sorted(blockers)
    assert len(user.server.requests) == 2 * count
    assert size(quick=4, full=16) <= sum(agent["kind"] == "teammate" for agent in ran.json["agents"]) <= 32
    assert all(task["verified"] and task["attempts"] == 1 for task in ran.tasks.values())


def test_teammates_share_a_cached_prefix_and_start_each_task_afresh(user):
    user.run(["a", {"id": "b", "blockedBy": ["a"]}], script=team(a=[write("a.txt", "only-in-a")]))

    first, second = user.requests(task="a")[0], user.requests(task="b")[0]
    assert (first.body["system"], first.body["tools"]) == (second.body["system"], second.body["tools"])
    assert second.usage["cache_read_input_tokens"] > 1000
    assert second.turn == 0
    assert "only-in-a" not in second.raw.decode()


def test_a_named_owner_keeps_its_context_and_starts_as_soon_as_its_blocker_lands(user):
    plan = [
        {"id": "a", "owner": "ann"},
        {"id": "b", "blockedBy": ["a"]},
        {"id": "c", "owner": "Ann", "blockedBy": ["b"]},
    ]

    ran = user.run(plan, script=team(c=["", "", write("c.txt")]))

    assert [task["owner"] for task in ran.tasks.values()] == ["ann", "worker-1", "ann"]
    assert "Your task (id a)" in user.requests(task="c")[0].prompt


@only_in_full
def test_an_author_that_waits_for_the_queue_gives_up_its_place_and_the_pool_stops_at_twice_j(user, tmp_path):
    # The check on `a` passes only after `b` has begun, which needs a's place.
    gate = tmp_path / "b-began"
    verify = f"test ! -e a.txt || until test -e {gate}; do sleep 0.02; done"
    script = team(b=[lambda _: (gate.touch(), write("b.txt"))[1]])

    ran = user.run(list("abcde"), "-j", 1, "--verify", verify, "--verify-timeout", 30, script=script)

    assert sum(agent["kind"] == "teammate" for agent in ran.json["agents"]) == 2
    assert ran.tasks["a"]["attempts"] == 1


@only_in_full
def test_no_more_than_j_agents_work_at_once(user, tmp_path):
    alone = f"mkdir {tmp_path}/busy && sleep 0.05 && rmdir {tmp_path}/busy && touch $RANDOM$$"

    user.run(list("abcd"), "-j", 1, "--allow", "Bash", script=steps(bash(alone)))

    assert not any(result.is_error for request in user.server.requests for result in request.results)


def test_commands_get_their_own_slot_and_scratch_folder_and_no_key(user):
    both = Signal()
    report = bash('echo "$ORCHESTRATE_SLOT $TMPDIR ${ANTHROPIC_API_KEY:-nokey}" > "$(basename $PWD).env"')

    ran = user.run(["a", "b"], "--allow", "Bash", script=team(a=[both.then(report)], b=[both.fire(report)]))

    one, two = (user.show(ran.json["branch"], f"worker-{n}.env").split() for n in (1, 2))
    assert (one[0], two[0], one[2]) == ("1", "2", "nokey")
    assert one[1] != two[1]


def test_a_failed_task_keeps_its_branch_and_blocks_only_its_dependents(user):
    plan = ["bad", {"id": "after", "blockedBy": ["bad"]}, "other"]

    ran = user.run(plan, "--verify", "echo looked; test ! -e bad.txt", "--attempts", 2, code=1)

    assert [task["status"] for task in ran.tasks.values()] == ["failed", "pending", "completed"]
    bad = ran.tasks["bad"]
    assert bad["attempts"] == 2
    assert "looked" in bad["error"]
    assert user.show(bad["branch"], "bad.txt") == "x"
    assert user.landed(ran) == {"README.md", "other.txt"}
    assert (
        ran.json["reason"]
        == "1 task failed: bad. 1 task could not start: after. Task after waits for bad, which has failed."
    )


def test_two_tasks_that_change_one_line_conflict_and_the_second_is_repaired(user):
    started = Signal()

    def author(name):
        resolve = [read("README.md"), write("README.md", "both\n")]
        return [read("README.md"), write("README.md", f"{name}\n"), started.then("Done."), *resolve]

    b = author("b")
    b[0] = started.fire(b[0])

    ran = user.run(["a", "b"], script=team(a=author("a"), b=b))

    assert user.show(ran.json["branch"], "README.md") == "both"
    assert sorted(task["attempts"] for task in ran.tasks.values()) == [1, 1]
    assert any("These files conflict: README.md" in request.latest for request in user.server.requests)
    assert any("<<<<<<<" in request.latest for request in user.server.requests)


@pytest.mark.slow
def test_conflict_markers_never_land(user):
    started = Signal()
    script = team(a=[started.then(write("new.txt", "a\n"))], b=[started.fire(write("new.txt", "b\n"))])

    ran = user.run(["a", "b"], script=script, code=1)

    (failed,) = (task for task in ran.tasks.values() if task["status"] == "failed")
    assert "conflict markers" in failed["error"]
    assert user.show(ran.json["branch"], "new.txt") in ("a", "b")
    assert "<<<<<<<" in user.show(failed["branch"], "new.txt")


def test_tasks_that_pass_alone_and_fail_together_never_share_the_branch(user):
    ran = user.run(["a", "b"], "--verify", "! (test -e a.txt && test -e b.txt)", "--attempts", 1, code=1)

    assert sorted(task["status"] for task in ran.tasks.values()) == ["completed", "failed"]
    assert len(user.landed(ran) & {"a.txt", "b.txt"}) == 1


def test_a_tasks_own_check_gates_it_and_its_author_may_run_it(user):
    check = "grep -q good a.txt"
    script = steps(write("a.txt", "bad"), "Done.", write("a.txt", "good"), bash(check))

    ran = user.run([{"id": "a", "verify": check}], script=script)

    assert (ran.tasks["a"]["attempts"], ran.tasks["a"]["verified"]) == (2, True)
    assert not user.server.requests[-1].results[0].is_error


def test_a_key_goes_back_to_its_author(user):
    secret = "sk-ant-" + "a1" * 20
    script = steps(write("config.py", f'KEY = "{secret}"\n'), "Done.", write("config.py", "KEY = None\n"))

    ran = user.run(["a"], script=script)

    assert ran.tasks["a"]["attempts"] == 2
    assert secret not in git(user.repo, "log", "-p", "--all")


def test_a_task_with_no_changes_is_reminded_once_and_then_fails_with_its_words_and_denials(user):
    ran = user.run(["a"], script=steps(bash("make"), "I could not run make.", "Still not."), code=1)

    assert "no file has changed" in user.server.requests[2].latest
    assert len(user.server.requests) == 3
    assert "Still not." in ran.tasks["a"]["error"]
    assert "denied permission for: Bash" in ran.tasks["a"]["error"]


def test_a_task_with_no_changes_completes_by_task_update(user):
    ran = user.run(
        ["a"], "--verify", "true", script=steps(call("TaskUpdate", taskId="a", status="completed"), "Was so.")
    )

    assert (ran.tasks["a"]["status"], ran.tasks["a"]["commit"], ran.tasks["a"]["result"]) == (
        "completed",
        None,
        "Was so.",
    )
    assert git(user.repo, "rev-parse", ran.json["branch"]) == ran.json["base"]


def test_declaring_a_task_completed_does_not_get_it_past_its_check(user):
    done = call("TaskUpdate", taskId="a", status="completed")

    ran = user.run([{"id": "a", "verify": "false"}], "--attempts", 1, script=steps(done), code=1)

    assert ran.tasks["a"]["status"] == "failed"


def test_task_update_submits_even_if_the_model_would_go_on_for_ever(user):
    def script(request):
        return (
            [write("a.txt"), call("TaskUpdate", taskId="a", status="completed")]
            if request.turn == 0
            else call("TaskList")
        )

    assert "a.txt" in user.landed(user.run(["a"], script=script))
    assert len(user.server.requests) == 2


def test_a_teammate_can_give_up_and_its_work_is_kept(user):
    script = steps([write("half.txt"), call("TaskUpdate", taskId="a", status="failed", reason="No such API.")])

    ran = user.run(["a"], script=script, code=1)

    assert (ran.tasks["a"]["error"], ran.tasks["a"]["attempts"]) == ("No such API.", 0)
    assert user.show(ran.tasks["a"]["branch"], "half.txt") == "x"


@pytest.mark.parametrize(
    ("reply", "flags", "explanation"),
    [
        (read("missing.txt"), [], "stuck"),
        (Reply("No.", stop_reason="refusal"), [], "refused"),
        (Failure(400, "prompt is too long: 2 tokens > 1 maximum"), [], "context window"),
        (Failure(400, "something odd"), [], "something odd"),
    ],
)
def test_a_turn_that_does_not_complete_fails_its_task_and_no_other(user, reply, flags, explanation):
    script = team(a=lambda request: write("half.txt") if request.turn == 0 else reply)

    ran = user.run(["a", "b"], *flags, script=script, code=1)

    assert explanation in ran.tasks["a"]["error"]
    assert user.landed(ran) == {"README.md", "b.txt"}


def test_a_spend_limit_stops_the_run_at_once_and_costs_no_attempt(user):
    limit = Failure(429, "Limit reached.", code="enforced_spend_limit_reached")

    ran = user.run(["a"], script=steps(write("half.txt"), limit), code=3)

    assert len(user.server.requests) == 2
    assert (ran.json["state"], ran.tasks["a"]["status"], ran.tasks["a"]["attempts"]) == ("stopped", "in_progress", 0)
    assert "spend limit" in ran.json["reason"]
    assert user.show(ran.tasks["a"]["branch"], "half.txt") == "x"
    assert (user.folder(ran) / "worktrees/worker-1/half.txt").exists()


def test_a_failing_base_stops_the_run_before_it_spends_and_suggests_a_setup(user):
    commit(user.repo, {"package.json": "{}", "package-lock.json": "{}"})

    ran = user.run(["a"], "--verify", "echo no modules; exit 4", code=2)

    for expected in ("no modules", "exited with 4", "--setup 'npm ci'", "--allow-failing-base"):
        assert expected in ran.err
    assert user.server.requests == []
    assert user("runs", "--json").json == []
    assert git(user.repo, "branch", "--format=%(refname:short)") == "main"


@pytest.mark.slow
def test_an_allowed_failing_base_gates_from_its_first_pass(user):
    plan = ["early", {"id": "fix", "blockedBy": ["early"]}, {"id": "break", "blockedBy": ["fix"]}]
    verify = "test -e fix.txt && test ! -e break.txt"

    ran = user.run(plan, "--verify", verify, "--allow-failing-base", "--attempts", 1, code=1)

    outcomes = [(task["status"], task["verified"]) for task in ran.tasks.values()]
    assert outcomes == [("completed", False), ("completed", True), ("failed", False)]


def test_a_run_whose_check_never_passes_fails(user):
    ran = user.run(["a"], "--verify", "false", "--allow-failing-base", code=1)

    assert ran.tasks["a"]["status"] == "completed"
    assert "--verify still fails" in ran.json["reason"]


@pytest.mark.slow
def test_a_hung_check_times_out(user):
    flags = ("--verify", "test ! -e a.txt || sleep 600", "--verify-timeout", 1, "--attempts", 1)

    assert "was killed after 1 s" in user.run(["a"], *flags, code=1).tasks["a"]["error"]


def test_deleted_tests_are_reported(user):
    commit(user.repo, {"tests/test_a.py": "def test_one(): ...\ndef test_two(): ...\n", "b.test.js": "test('b', f)\n"})
    script = steps(bash("rm b.test.js; echo 'def test_one(): pass' > tests/test_a.py"))

    ran = user.run(["a"], "--allow", "Bash", script=script)

    assert ran.json["deleted_tests"] == ["b.test.js", "tests/test_a.py::test_two"]
    assert "tests/test_a.py::test_two" in user("status").out


@pytest.mark.slow
def test_any_id_stays_text(user):
    ids = ["../../escape", "a b/c:d", "--force", "ünï", "x.lock"]
    failing = [f"{each}2" for each in ids]
    plan = [*ids, *({"id": each, "verify": "false"} for each in failing)]

    def script(request):
        return steps(write(f"{task_of(request).encode().hex()}.txt"))(request)

    ran = user.run(plan, "--attempts", 1, "-j", 1, script=script, code=1)

    stored = [json.loads(path.read_text())["id"] for path in (user.folder(ran) / "tasks").iterdir()]
    assert sorted(stored) == sorted(ids + failing)
    trailers = git(user.repo, "log", "--format=%(trailers:key=Orchestrate-Task,valueonly)", ran.json["branch"])
    assert sorted(filter(None, trailers.splitlines())) == sorted(ids)
    assert len(set(git(user.repo, "rev-parse", *(ran.tasks[each]["branch"] for each in failing)).split())) == len(ids)


def test_instruction_files_reach_the_first_message(user):
    commit(user.repo, {"CLAUDE.md": "Use tabs."})
    write_files(user.repo, {"CLAUDE.local.md": "My own rule."})

    user.run(["a"])

    assert "Use tabs." in user.server.requests[0].prompt
    assert "My own rule." in user.server.requests[0].prompt
    assert str(user.repo) not in user.server.requests[0].prompt


def test_an_author_is_told_of_files_that_git_ignores_before_it_submits(user):
    commit(user.repo, {".gitignore": "lib/\n*.log\n"})
    script = steps(
        [write("lib/x.py"), write("debug.log")], "Done.", [read(".gitignore"), write(".gitignore", "*.log\n")]
    )

    ran = user.run(["a"], script=script)

    assert "will not land and will be deleted: lib/x.py, debug.log" in user.server.requests[2].latest
    assert ("lib/x.py" in user.landed(ran), ran.tasks["a"]["attempts"]) == (True, 1)
    assert "will not land: debug.log" in ran.err


@pytest.mark.parametrize("fault", [Failure(429, retry_after=90_000), Failure(400, "Your credit balance is too low.")])
def test_a_fault_of_the_whole_service_stops_the_run_and_fails_no_task(user, fault):
    ran = user.run(list("abc"), "-j", 1, script=lambda _: fault, code=3)

    assert [task["status"] for task in ran.tasks.values()] == ["in_progress", "pending", "pending"]


def test_a_lesser_task_does_not_take_the_place_of_one_that_a_quick_landing_unblocks(user, monkeypatch):
    monkeypatch.setattr("orchestrate.runtime.roles.teammate._QUICK_LANDING_SECONDS", PATIENCE)
    tasks = ["first", {"id": "urgent", "blockedBy": ["first"], "priority": 1}, "lesser"]

    user.run(tasks, "-j", 1, script=steps(lambda request: write(task_of(request))))

    assert [task_of(request) for request in user.requests() if not request.turn] == ["first", "urgent", "lesser"]
    assert user.agents().keys() == {"worker-1", "review-1"}


def test_the_colours_of_a_check_reach_neither_the_model_nor_the_user(user):
    (user.repo / "check").write_text(r"test ! -e a.txt || { printf '\033[1;31mred\033(B\033[m text'; exit 1; }")
    git(user.repo, "add", ".")
    git(user.repo, "commit", "-qm", "Add a check")

    ran = user.run(["a"], "--verify", "sh check", "--attempts", 2, code=1)

    assert ran.tasks["a"]["error"].endswith("\nred text")
    assert "\nred text\n" in user.server.requests[-1].latest


def test_a_long_set_up_and_check_of_the_base_show_their_last_line(user, monkeypatch):
    monkeypatch.setattr("orchestrate.checks.commands.FIRST_PROGRESS_SECONDS", 0.05)
    events = user.home / "runs/*/events.jsonl"

    def until_shown(word):
        wait = f"until grep -q '{word}-9[9]' {events}; do sleep 0.05; done"  # The events hold this command too.
        return rf"printf 'first\n\033[1m%s-50\r%s-99\n' {word} {word}; {wait}"

    ran = user.run(["a"], "--setup", until_shown("fetch"), "--verify", until_shown("tests"), "--verify-timeout", 60)

    assert re.search(r"set-up on the base, for \d+ s: fetch-99\n", ran.err)
    assert re.search(r"check on the base, for \d+ s: tests-99\n", ran.err)
