"""`task drop`, `task redo` and `resume --feedback`."""

import pytest

from tests.support.killing_git import kill_at_each_step
from tests.support.repos import commit, files_on, git
from tests.support.scripts import approve, bash, call, create, reacts, refuse, team, write
from tests.support.user import finish, terminal

slow = pytest.mark.slow
ANY = ("--allow", "Bash")
THREE = [{"id": "a", "priority": 2}, {"id": "b", "blockedBy": ["a"]}, "c"]


def tasks(user):
    return user("status", "--json").tasks


@slow
def test_drop_rewrites_the_branch_without_a_task_and_its_dependents(user):
    ran = user.run(THREE, "-j", "1", "--verify", "true", script=team())
    branch, old_tip = ran.json["branch"], git(user.repo, "rev-parse", ran.json["branch"])
    unconfirmed = user("task", "drop", "a", code=2).err
    assert "b: Do b" in unconfirmed
    assert "--yes" in unconfirmed

    dropped = user("task", "drop", "a", "--yes", "--json", code=0).json

    assert git(user.repo, "log", "--format=%s", branch).splitlines() == ["Do c", "Start"]
    now = tasks(user)
    assert [now[each]["status"] for each in "abc"] == ["cancelled", "cancelled", "completed"]
    assert now["c"]["commits"] == [dropped["tip"]] == [git(user.repo, "rev-parse", branch)]
    assert {"a.txt", "b.txt"} <= files_on(user.repo, now["b"]["branch"])
    assert git(user.repo, "rev-parse", f"{branch}-before-drop") == old_tip
    user("resume", code=0)
    user("apply", code=0)
    assert files_on(user.repo, "HEAD") == {"README.md", "c.txt"}


@slow
def test_drop_changes_nothing_if_the_check_fails_or_later_work_is_in_the_way(user):
    script = team(d=[bash("echo more >> b.txt")])
    user.run(["a", "b"], "--verify", "test -f a.txt || ! test -f c.txt", *ANY, script=script)
    for name in "cd":
        user("task", "add", f"Do {name}", "--id", name, code=0)
    user("resume", code=0)
    before = git(user.repo, "for-each-ref"), tasks(user)

    assert "exited with 1" in user("task", "drop", "a", "--yes", code=1).err
    assert "orchestrate task drop d" in user("task", "drop", "b", "--yes", code=1).err
    assert "not found" in user("task", "drop", "e", "--yes", code=2).err
    git(user.repo, "switch", "-q", user("status", "--json").json["branch"])
    assert "checked out" in user("task", "drop", "d", "--yes", code=2).err

    assert (git(user.repo, "for-each-ref"), tasks(user)) == before


@slow
@pytest.mark.parametrize("how", ["pushed", "applied", "edited"])
def test_drop_reverts_what_others_may_have(user, how):
    branch = user.run(THREE, script=team()).json["branch"]
    if how == "pushed":
        git(user.repo, "update-ref", f"refs/remotes/origin/{branch}", branch)
    elif how == "applied":
        user("apply", code=0)
    else:
        git(user.repo, "switch", "-q", branch)
        git(user.repo, "commit", "-q", "--amend", "-m", "Mine")
        git(user.repo, "switch", "-q", "main")
        user("resume", code=0)
    before = git(user.repo, "rev-parse", branch)

    assert how in user("task", "drop", "a", "--yes", code=0).err

    assert git(user.repo, "rev-parse", f"{branch}^") == before
    assert files_on(user.repo, branch) == {"README.md", "c.txt"}
    user("task", "retry", "a", code=0)
    user("resume", script=team(a=["It is sound."]), code=0)
    user("apply", code=0)
    assert files_on(user.repo, "HEAD") == {"README.md", "a.txt", "c.txt"}


@slow
def test_drop_keeps_a_sync_that_resolved_a_conflict_with_the_task(user):
    branch = user.run(["a", "c"], *ANY, script=team(a=[bash("echo ours > README.md")])).json["branch"]
    upstream = commit(user.repo, {"README.md": "theirs\n"})
    user("sync", script=team({"sync-1": [bash("echo both > README.md")]}), code=0)
    user("clean", code=0)

    with terminal(user, "task", "drop", "a") as (process, screen):
        screen.expect("Go on?")
        screen.type("y\n")
        assert process.wait(60) == 0

    assert (user.show(branch, "README.md"), git(user.repo, "rev-parse", f"{branch}^2")) == ("theirs", upstream)
    assert [each["path"] for each in user("diff", "--json").json["files"]] == ["c.txt"]
    assert "your own commits" in user("task", "drop", "sync-1", "--yes", code=2).err


@slow
def test_the_kept_work_of_a_failed_task_does_not_bring_dropped_work_back(user):
    give_up = call("TaskUpdate", taskId="b", status="failed", reason="Unsure.")
    user.run(["a"], script=team(b=[write("b.txt"), give_up]))
    user("task", "add", "Do b", "--id", "b", code=0)
    user("resume", code=1)
    user("task", "drop", "a", "--yes", code=0)

    user("task", "retry", "b", code=0)
    ran = user("resume", "--json", script=team(b=["It is sound."]), code=0)

    assert user.landed(ran) == {"README.md", "b.txt"}


@slow
def test_a_killed_drop_is_finished_by_resume_or_by_dropping_again(user, tmp_path):
    def arguments():
        user.run(["a", "c"], "--review", "off", "-j", "1", script=team())
        return ["task", "drop", "a", "--yes"]

    for number, _ in enumerate(kill_at_each_step(user, tmp_path, arguments)):
        if number % 2:
            user("resume", code=0)
        if tasks(user)["a"]["status"] == "completed":
            user("task", "drop", "a", "--yes", code=0)
        ran = user("status", "--json", code=0)
        assert user.landed(ran) == {"README.md", "c.txt"}
        assert ran.tasks["c"]["commit"] == git(user.repo, "rev-parse", ran.json["branch"])
        assert "a.txt" in files_on(user.repo, ran.tasks["a"]["branch"])


@pytest.mark.slow
def test_redo_goes_on_in_the_conversation_that_did_the_task(user):
    script = team(a=reacts(write("a.txt", "first\n"), "I chose first.", Say_second=bash("cat b.txt > a.txt")))
    first = user.run(["a", {"id": "b", "blockedBy": ["a"]}], "-j", "1", "--review", "off", *ANY, script=script)
    assert "empty" in user("task", "redo", "a", "--feedback", " ", code=2).err

    assert "orchestrate resume" in user("task", "redo", "a", "--feedback", "Say second", code=0).err
    ran = user("resume", "--json", "--review", "tasks", code=0)

    request = user.requests(task="a")[-1]
    assert "I chose first." in request.text
    assert "Your task (id b)" not in request.text
    assert "Say second" in user.server.reviews[-1].text
    assert user.show(ran.json["branch"], "a.txt") == "x"
    assert ran.tasks["a"]["commits"] == [first.tasks["a"]["commit"], git(user.repo, "rev-parse", ran.json["branch"])]
    assert ran.tasks["a"]["owner"] == first.tasks["a"]["owner"]


@slow
@pytest.mark.parametrize("owner", [None, "ann"])
def test_a_redo_that_is_killed_in_the_queue_still_lands_and_drop_takes_all_its_commits(user, tmp_path, owner):
    script = team(a=reacts(write("a.txt"), "Done.", Add_three=write("three.txt"), Add_two=write("two.txt")))
    check = f"test ! -f two.txt || ! mkdir {tmp_path}/once || kill -9 $(cat {tmp_path}/pid)"
    user.run([{"id": "a", **({"owner": owner} if owner else {})}], "--verify", check, script=script)
    user("task", "redo", "a", "--feedback", "Add two", code=0)
    process = user.spawn("resume")
    (tmp_path / "pid").write_text(str(process.pid))
    assert finish(process).code == -9

    assert "two.txt" in user.landed(user("resume", "--json", code=0))
    user("task", "redo", "a", "--feedback", "Add three", code=0)
    ran = user("resume", "--json", code=0)

    assert len(ran.tasks["a"]["commits"]) == 3
    assert "called off" not in user.requests(task="a")[-1].text
    user("task", "drop", "a", "--yes", code=0)
    assert user.landed(ran) == {"README.md"}


@slow
def test_feedback_reaches_the_lead_and_is_judged_with_fresh_rounds(user):
    def judge(request):
        is_missing = "a footer" in request.text and "footer.txt" not in request.text
        return refuse("There is none.") if is_missing else approve()

    user.server.reviewer = judge
    script = team(lead=reacts(create("a"), There_is_none=create("footer")))
    user("run", "Goal", "--review", "goal", "--review-rounds", "1", script=script, code=0)
    assert "empty" in user("resume", "--feedback", "", code=2).err

    ran = user("resume", "--feedback", "Add a footer", "--json", code=0)

    assert any("Add a footer" in each.latest for each in user.requests(agent="lead"))
    assert "Add a footer" in user.requests(task="footer")[0].text
    assert (user.landed(ran), ran.json["verdict"]["met"]) == ({"README.md", "a.txt", "footer.txt"}, True)


@slow
def test_feedback_gives_a_plan_a_lead_and_the_reviewer_knows_what_was_dropped(user):
    user.run(["a", "c"], script=team(lead=[create("footer")]))
    user("task", "drop", "a", "--yes", code=0)

    ran = user("resume", "--feedback", "Add a footer", "--json", code=0)

    assert (user.landed(ran), ran.json["verdict"]["met"]) == ({"README.md", "c.txt", "footer.txt"}, True)
    assert "no longer wanted:\n> - Do a" in user.server.reviews[-1].text


@slow
def test_a_redo_that_changes_nothing_keeps_the_tasks_commit(user):
    as_it_is = call("TaskUpdate", taskId="a", status="completed")
    landed = user.run(["a"], script=team(a=reacts(write("a.txt"), "Done.", Is_it_right=as_it_is))).tasks["a"]["commit"]
    user("task", "redo", "a", "--feedback", "Is it right", code=0)

    assert "orchestrate apply" in user("resume", code=0).out
    assert (tasks(user)["a"]["commit"], tasks(user)["a"]["commits"]) == (landed, [landed])


@slow
def test_a_redo_does_not_hide_that_the_task_changed_the_check(user):
    commit(user.repo, {"check.sh": "test ! -e a.txt\n"})
    script = team(a=reacts(bash("echo true > check.sh; touch a.txt"), "Done.", Add_two=write("two.txt")))
    changed = user.run(["a"], "--verify", "sh check.sh", "--review", "off", *ANY, script=script).json["changed_checks"]
    assert [(each["files"], each["verified"]) for each in changed] == [(["check.sh"], False)]

    user("task", "redo", "a", "--feedback", "Add two", code=0)
    assert user("status", "--json").json["changed_checks"] == changed
    ran = user("resume", "--json", code=0)

    assert "two.txt" in user.landed(ran)
    assert (ran.json["changed_checks"], ran.tasks["a"]["verified"]) == (changed, False)
