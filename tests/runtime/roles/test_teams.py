"""Teams of named teammates, and coordinators."""

import pytest
import trio

from orchestrate.runtime.actor.own_worktree import Isolation
from orchestrate.testing import Reply
from tests.support.repos import fingerprint, git, write_files
from tests.support.scripts import Signal, bash, call, create, reacts, read, send, spawn, team, write
from tests.support.user import eventually

TEAM = call("TeamCreate", team_name="crew")
NEVER = Reply("…", interruption="stall")


def test_a_headless_team_lands_work_on_a_branch_that_starts_from_the_present_files(user):
    setup = [
        write("notes.txt"),
        TEAM,
        create("a"),
        create("b", blockedBy=["a"]),
        spawn("ann", "Be tidy.", model="haiku"),
    ]
    main = reacts(setup, "Waiting.", drained=[call("Merge", agent="crew"), call("TeamDelete")])

    ran = user.execute(team(main=main), "--verify", "test -e notes.txt")

    first, *_, last = user.requests(agent="ann")
    assert (first.prompt.endswith("Be tidy."), first.model) == (True, "claude-haiku-5-5")
    assert all(words in last.text for words in ("Be tidy.", "Your task (id a)", "Your task (id b)"))
    assert user.landed(ran) == {"README.md", "notes.txt", "a.txt", "b.txt"}
    assert git(user.repo, "status", "--short") == "?? a.txt\n?? b.txt\n?? notes.txt"
    assert "Stopped: ann" in user.requests(agent="main")[-1].latest
    assert len(user.requests(agent="main")) == 4


def test_a_reviewer_claims_only_what_it_can_do_and_its_idle_words_wake_nobody_until_all_rests(user):
    tasks = [create("edit"), create("look", agent="Explore")]
    main = [[TEAM, *tasks, spawn("eye", subagent_type="Explore")], "Waiting."]
    look = reacts(Your_task=call("TaskUpdate", taskId="look", status="completed"))
    eye = [call("TaskUpdate", taskId="edit", status="in_progress"), "Ready to review."]

    ran = user.execute(team(main=main, eye=eye, look=look), code=1)

    assert "Task edit has no teammate" in ran.json["errors"][0]
    tasks = user("status", "--json").tasks
    assert [(task["status"], task["owner"]) for task in tasks.values()] == [("pending", None), ("completed", "eye")]
    assert "Write" not in user.requests(agent="eye")[0].tool_names
    assert "not for an agent with your role" in user.requests(agent="eye")[1].latest
    assert "Ready to review." in user.requests(agent="main")[-1].text
    assert "edit [pending]" in user.requests(agent="main")[-1].latest


def test_an_assigned_task_goes_to_its_owner_as_soon_as_its_blocker_lands(user):
    assign = [call("TaskUpdate", taskId=task, owner=owner) for task, owner in (("a", "bob"), ("b", "ann"))]

    user.execute(team(main=[[TEAM, spawn("ann"), spawn("bob"), create("a"), create("b", blockedBy=["a"]), *assign]]))

    assert [(task["status"], task["owner"]) for task in user("status", "--json").json["tasks"]] == [
        ("completed", "bob"),
        ("completed", "ann"),
    ]


def test_a_teammate_can_claim_by_hand_or_just_do_what_its_prompt_says(user):
    published = Signal()
    main = [[TEAM, create("a"), spawn("ann"), spawn("bob")], "Waiting."]
    claim = call("TaskUpdate", taskId="a", owner="ann", status="in_progress")

    def once_published(_request):
        eventually(lambda: '"drafted_by": null' in next(user.home.glob("runs/*/tasks/a.json")).read_text())
        return claim

    ann = [once_published, published.fire(write("a.txt"))]

    ran = user.execute(team(main=main, ann=ann, bob=[published.then(write("bob.txt"))]))

    tasks = user("status", "--json").tasks
    assert {(task["subject"], task["owner"]) for task in tasks.values()} == {("Do a", "ann"), ("Part of bob", "bob")}
    assert user.landed(ran) == {"README.md", "a.txt", "bob.txt"}


def test_three_teammates_cannot_share_a_name_and_teammates_spawn_no_teammates(user):
    user.execute(team(main=[[TEAM, *[spawn("writer")] * 3]], writer=[[spawn("helper"), TEAM]]))

    assert sorted(result.is_error for result in user.requests(agent="main")[1].results[1:]) == [False, True, True]
    assert {name: agent["kind"] for name, agent in user.agents().items()} == {
        "main": "main",
        "writer": "teammate",
        "helper": "subagent",
    }
    assert "no tool 'TeamCreate'" in user.requests(agent="writer")[1].results[1].text


def test_a_broadcast_reaches_every_teammate_and_the_job_waits_for_them(user):
    answer = reacts("Ready.", Roll_call=send("main", "Present."))
    ready = {name: Signal() for name in ("ann", "bob")}
    scripts = {name: (lambda r, s=signal: s.fire(answer)(r)) for name, signal in ready.items()}
    roll_call = ready["ann"].then(ready["bob"].then(send("*", "Roll call!")))

    user.execute(team(main=[[TEAM, spawn("ann"), spawn("bob")], roll_call], **scripts))

    assert user.requests(agent="main")[-1].text.count("\nPresent.\n") == 2


def test_a_team_whose_work_fails_is_no_success_whatever_the_model_says(user):
    ran = user.execute(
        team(main=[[TEAM, create("a"), spawn("ann")]]), "--verify", "test ! -e a.txt", "--attempts", 1, code=1
    )

    assert ran.json["errors"] == ["1 task did not land: a."]


def test_a_team_needs_a_base_that_passes(user):
    user.execute(team(main=[[TEAM, TEAM, spawn("ann")]]), "--verify", "false")

    assert [result.is_error for result in user.requests(agent="main")[1].results] == [True, True, False]
    assert user.agents()["ann"]["kind"] == "subagent"


def test_a_lead_can_spawn_a_named_teammate_beside_the_pool(user):
    plan = [spawn("expert", subagent_type="Explore"), create("a"), create("b")]
    a = [send("expert", "What is it?", wait=True), write("a.txt")]
    expert = lambda r: send("*", "A project.") if "What is it?" in r.latest else "Ready."  # noqa: E731

    ran = user("run", "Goal", "--json", script=team(lead=[plan, "Planned."], a=a, expert=expert), code=0)

    assert {task["owner"] for task in ran.tasks.values()} <= {"worker-1", "worker-2"}
    assert "A project." in user.requests(task="a")[1].latest


def test_a_pool_teammate_takes_the_role_that_its_task_names(user):
    write_files(
        user.repo,
        {".orchestrate/agents/poet.md": "---\nname: poet\ndescription: R.\ntools: Write\nmodel: haiku\n---\nRhyme."},
    )

    user.run([{"id": "a", "agent": "poet"}, {"id": "b", "blockedBy": ["a"]}])

    a, b = user.requests(task="a")[0], user.requests(task="b")[0]
    assert (a.system[:6], a.model, "Bash" in a.tool_names) == ("Rhyme.", "claude-haiku-5-5", False)
    assert (b.model, "Bash" in b.tool_names) == ("claude-sonnet-5-6", True)


@pytest.mark.slow
def test_a_coordinator_only_delegates_and_its_workers_land_through_the_queue(user):
    before = fingerprint(user.repo)
    one_wrote = Signal()

    def coordinator(request):
        if request.turn == 0:
            return [spawn("one"), spawn("two")]
        merges = [call("Merge", agent=name) for name in ("one", "two") if f"Agent {name} completed" in request.latest]
        repairs = [send("two", "It did not land.")] if "did not land" in request.latest else []
        return [*merges, *repairs] or "Waiting."

    def once_one_has_landed(_request):
        eventually(lambda: any("Landed on" in request.latest for request in user.requests(agent="main")))
        return "Two is done."

    one = [one_wrote.then(write("same.txt", "one\n"))]
    two = [
        write("same.txt", "two\n"),
        one_wrote.fire(once_one_has_landed),
        [read("same.txt"), write("same.txt", "both\n")],
    ]

    ran = user.execute(team(main=coordinator, one=one, two=two), "--coordinator", "--verify", "true")

    assert user.server.requests[0].tool_names == ["Agent", "Diff", "Merge", "SendMessage", "TaskStop"]
    assert "Agent" not in user.requests(agent="one")[0].tool_names
    assert "hold markers: same.txt" in user.requests(agent="two")[2].latest
    assert user.show(ran.json["branch"], "same.txt") == "both"
    assert [(task["verified"], task["attempts"]) for task in user("status", "--json").json["tasks"]] == [
        (True, 1),
        (True, 1),
    ]
    assert ran.json["unmerged"] == {}
    assert fingerprint(user.repo) == before
    user("apply", code=0)
    assert (user.repo / "same.txt").read_text() == "both\n"


def test_a_coordinators_unmerged_or_unfit_work_is_kept_and_named(user):
    main = reacts(spawn("one"), completed=call("Merge", agent="one"))

    ran = user(
        "exec", "Go", "--coordinator", "--allow", "Bash", script=team(main=main, one=[bash("echo x > .env")]), code=1
    )

    assert "cannot land" in user.requests(agent="main")[-1].latest
    assert "Nothing landed: the work of one was not merged" in ran.err
    assert "Unmerged work of one is on orchestrate/" in ran.err


def coordinator(*first, **on):
    """Merges each worker when it reports."""

    def script(request):
        merges = [call("Merge", agent=name) for name in "vw" if f"Agent {name} completed" in request.latest]
        return merges or reacts(*first, **on)(request)

    return script


@pytest.mark.slow
def test_a_merge_has_its_attempts_and_a_retried_one_is_owed_until_the_coordinator_gives_it_up(user):
    workers = {"w": [write("bad.txt")], "v": [write("good.txt")]}
    main = coordinator(spawn("w"), Send_it_this=call("Merge", agent="w"))
    flags = "--coordinator", "--verify", "test ! -e bad.txt", "--attempts", 2
    user.execute(team(main=main, **workers), *flags, code=1)
    assert "attempt 2 of 2" in user.requests(agent="main")[-1].latest
    assert "call TaskStop on w" in user.requests(agent="main")[-1].latest

    user("task", "retry", "w", code=0)
    assert "not merged again" in user("resume", code=1).err
    assert "I have reopened task w" in user.requests(agent="main")[-1].latest

    redo = coordinator(Start_over=[call("TaskStop", task_id="w"), spawn("v")])
    ran = user("exec", "--resume", "Start over", "--json", script=team(main=redo, **workers), code=0)
    assert user.landed(ran) == {"README.md", "good.txt"}
    assert list(ran.json["unmerged"]) == ["w"]


@pytest.mark.slow
def test_a_merge_that_is_cut_off_after_landing_is_not_doubled(user, monkeypatch):
    forget = Isolation.forget_merged_work

    async def stop_instead(isolation, *_):
        monkeypatch.setattr(Isolation, "forget_merged_work", forget)
        await isolation.me.store.request_stop("user", "Enough.")
        await trio.sleep_forever()

    monkeypatch.setattr(Isolation, "forget_merged_work", stop_instead)
    user.execute(team(main=coordinator(spawn("w")), w=[write("w.txt")]), "--coordinator", code=3)

    assert user("resume", "--json", code=0).json["unmerged"] == {}
    assert list(user("status", "--json").tasks) == ["w"]


@pytest.mark.slow
def test_a_teammate_that_uses_up_its_turns_between_tasks_pauses_with_its_edits(user):
    ann = [write("ann.txt"), call("TaskList"), call("Glob", pattern="*")]
    script = team(main=[[TEAM, create("a"), spawn("ann")]], ann=ann, a=reacts(Your_task=write("a.txt")))

    stopped = user.execute(script, "--max-turns", 3, code=3)
    assert stopped.json["subtype"] == "error_max_turns"
    assert user.show(stopped.json["unmerged"]["ann"], "ann.txt") == "x"

    ran = user("resume", "--json", code=0)
    assert user.landed(ran) == {"README.md", "ann.txt", "a.txt"}
    assert (ran.json["unmerged"], git(user.repo, "branch", "--list", "*-agents/*")) == ({}, "")


def test_deleting_a_team_ends_paused_teammates_and_keeps_loose_edits_and_the_next_team_says_where_it_starts(user):
    wrote = Signal()
    ending = [call("TeamDelete"), write("new.txt"), call("TeamCreate", team_name="two")]
    main = reacts([TEAM, create("a"), spawn("ann"), spawn("bob")], is_paused=ending)
    a = [wrote.then(call("Glob", pattern=f"*{number}")) for number in range(4)]
    script = team(main=main, a=a, bob=[write("bob.txt"), wrote.fire(NEVER)])

    ran = user.execute(script, "--max-turns", 4)

    deleted, _, created = user.requests(agent="main")[-1].results
    assert all(words in deleted.text for words in ("Stopped: ", "ann", ran.json["unmerged"]["bob"]))
    assert user.show(ran.json["unmerged"]["bob"], "bob.txt") == "x"
    assert "will not see your version of: new.txt" in created.text
    assert user("status", "--json").tasks["a"]["status"] == "pending"


@pytest.mark.slow
def test_talking_with_a_teammate_is_not_adding_work(user):
    def main(request):
        if request.turn == 0:
            return [TEAM, spawn("ann")]
        return "Waiting." if request.results or request.turn > 26 else send("ann", f"Next: {request.turn}")

    user.execute(team(main=main, ann=lambda _: "Yes."))

    assert len(user.requests(agent="main")) > 26


def test_a_job_with_no_team_hears_of_added_tasks_and_says_that_its_check_never_ran(user):
    ran = user.execute(team(main=[[TEAM, call("EnterWorktree")]]), "--verify", "false", mode="plan")
    assert all("Permission denied" in result.text for result in user.server.requests[1].results)
    assert "--verify never ran" in ran.err

    user("task", "add", "Feed the cat", code=0)
    user("resume", code=0)
    assert "Feed the cat" in user.server.requests[-1].latest
