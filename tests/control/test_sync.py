"""`sync` and `run --follow`."""

import pytest

from tests.support.killing_git import kill_at_each_step
from tests.support.repos import commit, files_on, git, write_files
from tests.support.scripts import Signal, approve, bash, call, create, refuse, steps, team, write
from tests.support.user import eventually, finish

slow = pytest.mark.slow
ANY = ("--allow", "Bash")


def changed(user):
    return {each["path"] for each in user("diff", "--json", code=0).json["files"]}


def parents(user, revision):
    return git(user.repo, "rev-parse", f"{revision}^@").split()


def conflicting_run(user, *flags):
    ran = user.run(["a"], *ANY, *flags, script=team(a=[bash("echo ours > README.md; echo a > a.txt")]))
    return ran.json["branch"], commit(user.repo, {"README.md": "theirs\n", "up.txt": "up\n"})


def test_a_clean_sync_needs_no_model_and_upstream_is_not_the_runs_work(user, monkeypatch):
    commit(user.repo, {"check.sh": "test -f tests/test_old.py\n", "tests/test_old.py": "def test_old(): pass\n"})
    ran = user.run(["a"], "--verify", "sh check.sh", script=team())
    branch, reviews, calls = ran.json["branch"], len(user.server.reviews), len(user.server.requests)
    git(user.repo, "rm", "-q", "tests/test_old.py")
    upstream = commit(user.repo, {"check.sh": "test -f .env\n", ".env": "A=1\n"})
    monkeypatch.delenv("ANTHROPIC_API_KEY")

    synced = user("sync", "--json", code=0).json

    assert (synced["synced"], synced["task"]["verified"]) == (True, True)
    assert parents(user, branch) == [ran.tasks["a"]["commit"], upstream]
    assert (len(user.server.reviews), len(user.server.requests)) == (reviews, calls)
    status = user("status", "--json").json
    assert (status["state"], status["deleted_tests"], status["changed_checks"]) == ("completed", [], [])
    assert changed(user) == {"a.txt"}
    assert "Nothing to merge" in user("sync", code=0).out
    assert user("apply", "--json", code=0).json["verification"] == "passed_in_run"
    assert git(user.repo, "rev-parse", "HEAD") == synced["tip"]


@slow
def test_an_agent_resolves_a_conflict_and_only_that_is_screened_and_reviewed(user):
    branch, upstream = conflicting_run(user)
    script = team({"sync-1": ["I left the markers.", bash("echo both > README.md")]})

    assert user("sync", "--json", script=script, code=0).json["task"]["reviewed"]

    assert "README.md still holds conflict markers" in user.requests(task="sync-1")[1].latest
    assert parents(user, branch)[1] == upstream
    assert user.show(branch, "README.md") == "both"
    review = user.server.reviews[-1].text
    assert "+both" in review
    assert "-ours" in review
    assert "up.txt" not in review
    assert changed(user) == {"README.md", "a.txt"}
    assert user("status", "--json").json["state"] == "completed"
    user("report", "--out", user.home / "report.html", code=0)


@slow
def test_a_failed_check_goes_to_an_agent_who_may_not_weaken_upstreams_check(user):
    commit(user.repo, {"check.sh": "true\n"})
    branch = user.run(["a"], "--verify", "sh check.sh", *ANY, script=team()).json["branch"]
    commit(user.repo, {"check.sh": "! test -f a.txt\n"})
    mend = bash("git checkout HEAD check.sh; mv a.txt b.txt")

    user("sync", script=team({"sync-1": [bash("echo true > check.sh"), "Done.", mend]}), code=0)

    requests = user.requests(task="sync-1")
    assert "`sh check.sh` exited with 1" in requests[0].latest
    assert "the check as it stood before fails" in requests[2].latest
    assert user.show(branch, "check.sh") == "! test -f a.txt"
    assert changed(user) == {"b.txt"}


@slow
def test_a_sync_that_fails_leaves_the_tip_and_a_later_one_replaces_it(user):
    branch, _ = conflicting_run(user, "--attempts", "1")
    tip = git(user.repo, "rev-parse", branch)
    user.server.reviewer = lambda _: refuse("It loses their line.")

    assert "not merged" in user("sync", script=team({"sync-1": [bash("echo mine > README.md")]}), code=1).out
    assert git(user.repo, "rev-parse", branch) == tip

    commit(user.repo, {"README.md": "ours\n"})
    user("sync", code=0)
    status = user("status", "--json")
    assert (status.json["state"], status.tasks["sync-1"]["status"]) == ("completed", "cancelled")


@slow
def test_a_conflict_waits_for_a_key_and_a_retry_starts_from_the_earlier_work(user, monkeypatch):
    branch, upstream = conflicting_run(user)
    with monkeypatch.context() as patch:
        patch.delenv("ANTHROPIC_API_KEY")
        assert "ANTHROPIC_API_KEY" in user("sync", code=2).err
    give_up = call("TaskUpdate", taskId="sync-1", status="failed", reason="Unsure.")
    user("resume", script=team({"sync-1": [bash("echo both > README.md"), give_up]}), code=1)

    user("task", "retry", "sync-1", code=0)
    user("resume", script=team({"sync-1": ["It is sound."]}), code=0)

    assert (user.show(branch, "README.md"), user.show(branch, "up.txt")) == ("both", "up")
    assert parents(user, branch)[1] == upstream


@slow
def test_a_resolution_that_loses_a_race_is_merged_again(user):
    resolving, resolved = Signal(), Signal()

    def when_b_has_landed(_):
        resolving.set()
        eventually(lambda: "b.txt" in files_on(user.repo, "result"))
        return bash("echo both > README.md")

    script = team(
        {"sync-1": [when_b_has_landed, "Done.", resolved.fire(bash("echo all > README.md"))]},
        a=[bash("echo ours > README.md")],
        b=[resolving.then(bash("echo ours again > README.md; echo b > b.txt"))],
    )
    plan = user.plan(["a", {"id": "b", "blockedBy": ["a"]}])
    running = user.spawn("run", "--plan", plan, "--branch", "result", *ANY, script=script)
    eventually(lambda: user.requests(task="b"))
    upstream = commit(user.repo, {"README.md": "theirs\n", "up.txt": "up\n"})

    assert finish(user.spawn("sync")).code == 0

    assert finish(running).code == 0
    assert resolved.is_set()
    assert (user.show("result", "README.md"), parents(user, "result")[1]) == ("all", upstream)
    assert changed(user) == {"README.md", "b.txt"}


@slow
def test_follow_merges_during_the_run_and_the_lead_and_the_reviewer_see_only_the_runs_work(user):
    def move_main(_):
        commit(user.repo, {"up.txt": "from upstream\n"})
        eventually(lambda: git(user.repo, "branch", "--list", "result", "--contains", "main"))
        return write("a.txt")

    script = team(lead=[create("a"), "Planned.", call("Diff")], a=[move_main])
    ran = user("run", "Goal", "--follow", "--branch", "result", "--json", script=script, code=0)

    assert user.landed(ran) == {"README.md", "a.txt", "up.txt"}
    for seen in (user.requests(agent="lead")[-1].latest, user.server.reviews[-1].text):
        assert "a.txt" in seen
        assert "up.txt" not in seen
    commit(user.repo, {"later.txt": "x\n"})
    user("sync", code=0)
    assert user("status", "--json").json["verdict"]["met"] is True


@slow
def test_a_sync_that_comes_during_the_goals_review_is_seen_through(user):
    syncing = []

    def review(request):
        if "The team has finished" in request.text and not syncing:
            commit(user.repo, {"a.txt": "theirs\n"})
            syncing.append(user.spawn("sync"))
            eventually(lambda: user.requests(task="sync-1"))
        return approve()

    user.server.reviewer = review
    script = team({"sync-1": [bash("echo both > a.txt")]}, lead=steps(create("a")))
    ran = user("run", "Goal", "--json", *ANY, script=script, code=0)

    assert finish(syncing[0]).code == 0
    assert (ran.tasks["sync-1"]["status"], ran.json["verdict"]["met"]) == ("completed", True)


@slow
def test_diff_leaves_out_a_branch_that_is_gone_and_what_followed_an_apply(user):
    user.run(["a"], script=team())
    user("apply", code=0)
    commit(user.repo, {"up.txt": "x\n"})
    user("task", "add", "More", "--id", "b", code=0)
    user("resume", code=0)
    git(user.repo, "switch", "-qc", "side")
    commit(user.repo, {"side.txt": "x\n"})
    git(user.repo, "switch", "-q", "main")
    user("clean", code=0)

    user("sync", "--with", "side", code=0)
    git(user.repo, "branch", "-D", "side")

    assert changed(user) == {"b.txt"}


@slow
def test_a_run_from_uncommitted_changes_applies_after_a_resolved_sync(user):
    write_files(user.repo, {"draft.txt": "draft\n"})
    user.run(["a"], "--include-dirty", *ANY, script=team(a=[bash("echo ours > README.md")]))
    commit(user.repo, {"README.md": "theirs\n"})
    user("sync", script=team({"sync-1": [bash("echo both > README.md")]}), code=0)

    assert changed(user) == {"README.md"}
    user("apply", code=0)
    assert (user.repo / "README.md").read_text() == "both\n"


@slow
def test_what_cannot_be_merged_is_refused(user):
    git(user.repo, "switch", "-q", "--detach")
    assert "needs a branch" in user.run(["a"], "--follow", script=team(), code=2).err
    user.run(["a"])
    unrelated = git(user.repo, "commit-tree", "HEAD^{tree}", "-m", "Another root")

    assert "--with REF" in user("sync", code=2).err
    for ref in ("nowhere", "--all", "", "HEAD:README.md"):
        assert "no branch or commit" in user("sync", f"--with={ref}", code=2).err
    assert "shares no history" in user("sync", "--with", unrelated, code=2).err
    assert list(user("status", "--json").tasks) == ["a"]


@slow
def test_a_killed_sync_merges_once(user, tmp_path):
    branch = user.run(["a"], "--verify", "true", script=team()).json["branch"]

    def arguments():
        commit(user.repo, {"up.txt": git(user.repo, "rev-parse", "HEAD")})
        return ["sync"]

    for number, _ in enumerate(kill_at_each_step(user, tmp_path, arguments), 1):
        user("sync", code=0)
        assert parents(user, branch)[1] == git(user.repo, "rev-parse", "main")
        assert git(user.repo, "rev-list", "--count", "--merges", branch) == str(number)
        assert {task["status"] for task in user("status", "--json").tasks.values()} == {"completed"}


@slow
def test_a_sync_lands_on_the_branch_under_the_name_that_the_user_gave_it(user):
    branch = user.run(["a"]).json["branch"]
    git(user.repo, "branch", "-m", branch, "mine")
    commit(user.repo, {"up.txt": "up\n"})

    assert user("sync", "--json", code=0).json["branch"] == "mine"

    assert files_on(user.repo, "mine") == {"README.md", "a.txt", "up.txt"}
    assert not git(user.repo, "branch", "--list", branch)
