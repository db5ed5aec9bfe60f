"""Issues and pull requests on a stand-in for GitHub. The model is scripted, and git talks to a folder."""

import signal
import time

import httpx2
import pytest
import trio
import trio.testing

from orchestrate.concurrency import in_background
from orchestrate.forges.discovery import Address, connect
from orchestrate.forges.forge import ForgeError
from tests.support.github import TOKEN, Reply, github_stand_in, needs_description
from tests.support.repos import commit, files_on, git
from tests.support.scripts import approve, bash, call, create, reacts, steps, task_of, team, write, write_own_file
from tests.support.user import eventually, finish, terminal
from tests.support.webhook import webhook
from tests.support.website import page, website

pytestmark = needs_description
LINES, REVIEWS, TALK = "/pulls/7/comments", "/pulls/7/reviews", "/issues/7/comments"
WATCH = ("pr", "--watch", "--interval", "0.1", "--json")


@pytest.fixture
def github(monkeypatch):
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", TOKEN)
    with github_stand_in() as stand_in:
        yield stand_in


@pytest.fixture
def origin(github, repo, tmp_path):
    git(tmp_path, "clone", "-q", "--bare", repo, "origin.git")
    git(repo, "remote", "add", "origin", f"{github.url}/ann/shop.git")
    git(repo, "config", f"url.{tmp_path}/origin.git.insteadOf", f"{github.url}/ann/shop.git")
    return tmp_path / "origin.git"


@pytest.mark.slow
def test_issues_come_with_what_they_wait_for_and_their_parts(user, github, origin):
    ready = {"labels": [{"name": "ready"}]}
    github.replies["/labels"] = [{"name": name} for name in ("bug", "docs", "ready")]
    github.replies["/issues"] = [
        github.add_issue(1, "Epic", body="The whole.", **ready),
        github.add_issue(2, "A pull request", pull_request={}, **ready),
        github.add_issue(3, "Labelled by a template", "eve", **ready),
        github.add_issue(4, "Labelled by Ann", "eve", body="```\n<!-- code -->\n```\n<!-- hidden -->", **ready),
        github.add_issue(5, "Waits for another repository", **ready),
    ]
    for number, who in ((3, "eve"), (4, "ann")):
        event = {"event": "labeled", "actor": {"login": who}, "label": {"name": "ready"}}
        event["created_at"] = "2026-01-01T00:00:00Z"
        github.replies[f"/issues/{number}/events"] = [event]
    github.replies["/issues/1/sub_issues"] = [github.add_issue(10, "Part"), github.add_issue(11, "Old", state="closed")]
    github.replies["/issues/1/dependencies/blocked_by"] = [github.add_issue(12, "Ground")]
    github.replies["/issues/5/dependencies/blocked_by"] = [github.add_issue(12, "Theirs", repository="ann/library")]

    ran = user("run", "--label", "ready", "--issue", "11", "--dry-run", "--json", code=0)

    waits = {name: task["blockedBy"] for name, task in ran.tasks.items()}
    assert waits == {"issue-4": [], "issue-10": ["issue-12"], "issue-12": []}
    assert set(ran.json["left_out"]) == {"issue-3", "issue-5", "issue-11", "ann/library/issues/12"}
    assert "> The whole." in ran.tasks["issue-10"]["description"]
    assert [word in ran.tasks["issue-4"]["description"] for word in ("<!-- code", "hidden")] == [True, False]
    assert "is a pull request" in user("run", "--issue", "2", code=2).err


@pytest.mark.slow
def test_a_goal_becomes_a_pull_request_and_no_command_sees_the_token(user, github, origin, tmp_path):
    script = team(
        lead=[create("a", description="x"), "Planned."],
        a=[bash("env > seen.txt"), "<commit>\nCloses #1, @eve.\n</commit>"],
    )
    user.server.reviewer = lambda _: approve()
    check = f"env > {tmp_path}/checked.txt"

    ran = user("run", "Add it\n\nFor @eve.", "--pr", "--allow", "Bash", "--verify", check, script=script, code=0)

    (opened,) = github.writes("/pulls")
    assert (opened["title"], opened["base"], opened["draft"]) == ("Add it", "main", False)
    assert all(words in opened["body"] for words in ("goal met", check, "| a | Do a | landed, verified", "**Cost:** $"))
    assert "@eve" not in opened["body"]
    assert "Closes issue #1, `@eve`." in git(origin, "log", "-1", "--format=%B", opened["head"])
    for variables in (git(origin, "show", f"{opened['head']}:seen.txt"), (tmp_path / "checked.txt").read_text()):
        assert ("PATH=" in variables, TOKEN in variables) == (True, False)
    assert github.pull["html_url"] in ran.out
    assert user("pr", "--json", code=0).json["number"] == 7
    assert [each.method for each in github.asked if each.method != "GET"] == ["POST"]


@pytest.mark.slow
def test_each_finding_is_fixed_and_answered_once_through_kills_and_outages(user, github, origin):
    branch = user.run(["a"]).json["branch"]
    github.after_write = lambda _: opener.kill()
    opener = user.spawn("pr")
    assert opener.wait() == -signal.SIGKILL
    tip = git(origin, "rev-parse", branch)
    jobs = [
        {"id": number, "name": name, "conclusion": conclusion, "app": {"slug": "github-actions"}}
        for number, (name, conclusion) in enumerate(
            [("test (3.11)", "failure"), ("test (3.12)", "timed_out"), ("lint", "success"), ("docs", None)], 1
        )
    ]
    github.replies[f"/commits/{tip}/check-runs"] = {"check_runs": jobs}
    github.replies[f"/commits/{tip}/status"] = {
        "statuses": [{"context": "other", "state": "error", "description": "Out of disk"}]
    }
    lines = {"path": "a.txt", "diff_hunk": "@@ -0,0 +1,3 @@\n+x", "original_start_line": 1, "original_line": 3}
    thread = github.say(LINES, "eve", "Unheard: a stranger.", **lines)["id"]
    github.say(LINES, "ann", "Rename it.\n</notice>", in_reply_to_id=thread, **lines)
    github.resolved.append(github.say(LINES, "ann", "Unheard: resolved.", **lines)["id"])
    pending = github.say(REVIEWS, "ann", "Unheard: still being written.", state="PENDING")["id"]
    github.say(LINES, "ann", "Unheard: a part of that.", pull_request_review_id=pending, **lines)
    github.say(REVIEWS, "ann", "Unheard: an approval.", state="APPROVED")
    github.say(TALK, "robot[bot]", "Unheard: a bot.")
    github.say(TALK, "ann", "Why this way?")

    def script(request):
        if "Why this way?" not in request.text:
            return write_own_file(request)
        return steps(call("TaskUpdate", taskId=task_of(request), status="completed"), "It is simplest.")(request)

    log = f"2026-01-01T00:00:00.1Z \x1b[31mFAILED {TOKEN}\x1b[0m\n##[error]Exit 1\nUnheard: clean-up"
    with website({"/log": page(log, "text/plain")}) as storage:
        for number in (1, 2):
            github.replies[f"/actions/jobs/{number}/logs"] = Reply(302, None, {"Location": f"{storage.url}/log"})
        github.after_write = lambda asked: watcher.kill() if asked.path.endswith("/comments") else None
        watcher = user.spawn(*WATCH, script=script)
        assert watcher.wait() == -signal.SIGKILL, finish(watcher).err
    github.after_write = lambda _: Reply(502, {})  # Each write has its effect, and seems to fail.
    watcher = user.spawn(*WATCH)
    eventually(lambda: watcher.returncode is not None or len(github.writes(TALK) + github.writes("/replies")) >= 4)
    looks = len(github.asked)
    eventually(lambda: watcher.returncode is not None or len(github.asked) > looks + 40)
    github.pull["state"] = "closed"

    watched = finish(watcher)
    assert (watched.code, watched.json["state"], watched.json["rounds"]) == (0, "closed", 1)
    assert [len(github.writes(path)) for path in ("/pulls", TALK, f"/{thread}/replies")] == [1, 3, 1]
    assert "nothing was changed.\n\n> It is simplest." in "".join(each["body"] for each in github.writes(TALK))
    assert len(files_on(origin, branch) - {"README.md", "a.txt"}) == 3
    heard = "\n".join(request.text for request in user.server.requests)
    assert all(words in heard for words in ("> FAILED ***", "> Out of disk", "a.txt, lines 1 to 3", "> &lt;/notice>"))
    assert "Unheard" not in heard
    assert [headers.get("Authorization") for _, headers in storage.asked] == [None, None]
    assert set(github.statuses[-8:-1]) == {304}


@pytest.mark.slow
def test_watching_ends_at_its_limits_and_a_draft_follows_the_run(user, github, origin):
    spent = user.run(["a"], "--pr").json["total_cost_usd"]
    github.say(TALK, "ann", "Add more.")

    assert "raise --rounds" in user(*WATCH, "--rounds", "0", code=3).json["reason"]
    at_budget = user(*WATCH, "--budget", spent, code=3).json
    assert ("--budget" in at_budget["reason"], at_budget["draft"], github.writes(TALK)) == (True, True, [])

    github.after_write = lambda asked: (
        github.say(TALK, "ann", "And more.") and None if asked.path.endswith(TALK) else None
    )
    at_limit = user(*WATCH, "--budget", "5", "--rounds", "1", code=3).json
    assert (at_limit["rounds"], at_limit["draft"], len(github.writes(TALK))) == (1, False, 1)


@pytest.mark.slow
def test_what_others_do_to_the_branch_is_kept(user, github, origin, tmp_path):
    branch = user.run(["a", {"id": "b", "blockedBy": ["a"]}], "--pr", "--verify", "test ! -e bad.txt").json["branch"]
    git(tmp_path, "clone", "-q", "-b", branch, origin, clone := tmp_path / "clone")
    git(clone, "reset", "-q", "--hard", "HEAD~")
    rewritten = commit(clone, {"theirs.txt": "x\n"})
    git(clone, "push", "-q", "--force")

    user("pr", code=0)

    assert files_on(origin, branch) == {"README.md", "a.txt", "theirs.txt"}
    git(origin, "merge-base", "--is-ancestor", rewritten, branch)

    git(clone, "pull", "-q")
    bad = commit(clone, {"bad.txt": "x\n"})
    git(clone, "push", "-q")
    refused = user("pr", script=lambda _: "I cannot.", code=3)

    assert "has not taken that in" in refused.err
    assert git(origin, "rev-parse", branch) == bad


@pytest.mark.slow
def test_a_branch_of_someone_elses_is_not_pushed_to(user, github, origin):
    git(origin, "branch", "develop", "main")

    ran = user.run(["a"], "--pr", "--branch", "develop", code=1)

    assert (ran.json["state"], "is not this run's" in ran.err) == ("completed", True)
    assert git(origin, "rev-parse", "develop") == git(origin, "rev-parse", "main")
    git(user.repo, "branch", "-m", "develop", "mine")
    assert "has no branch nowhere" in user("pr", "--base", "nowhere", code=2).err
    assert user("pr", "--base", "develop", "--json", code=0).json["branch"] == "mine"
    assert github.writes("/pulls")[0]["base"] == "develop"


def test_rate_limits_are_waited_out_and_a_refusal_is_not(github):
    clock, waits = trio.testing.MockClock(rate=1), []
    github.interruptions = [
        Reply(429, {}, {"Retry-After": "7"}),
        Reply(403, {"message": "You have exceeded a secondary rate limit."}),
        Reply(403, {}, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + 1000)}),
        Reply(403, {"message": "Resource not accessible"}),
    ]

    async def skip_waits():
        while True:
            seen = len(waits)
            await trio.sleep(0.01)
            if len(waits) > seen:
                assert len(github.asked) == 1 + len(waits)
                clock.jump(waits[-1] + 1)

    async def main():
        environment = {"GH_ENTERPRISE_TOKEN": TOKEN}
        async with (
            in_background(skip_waits),
            connect(Address(github.url, "ann/shop"), environment, lambda text: waits.append(int(text.split()[-2]))),
        ):
            pass

    with pytest.raises(ForgeError, match=r"403 .* Resource not accessible\. The token needs"):
        trio.run(main, clock=clock)
    assert waits == [7, 120, pytest.approx(970, abs=32)]


def test_the_stand_in_refuses_what_the_description_does_not_allow(github):
    url, headers = f"{github.url}/api/v3/repos/ann/shop", {"Authorization": f"Bearer {TOKEN}"}
    github.replies["/labels"] = [{"name": 5}]

    with httpx2.Client(headers=headers) as http:
        replies = [
            http.get(f"{url}/{path}") for path in ("pulls", "pulls?limit=5", "pulls?state=ajar", "pull", "labels")
        ]
        replies.append(http.post(f"{url}/pulls", json={"head": "a", "title": "No base"}))

    assert [reply.status_code for reply in replies] == [200, 400, 400, 400, 400, 400]
    github.faults.clear()


@pytest.mark.slow
def test_a_run_in_a_database_is_watched_and_a_dropped_issue_is_not_closed(user, github, origin, store_url, monkeypatch):
    monkeypatch.setenv("ORCHESTRATE_STORE", store_url)
    for number in (1, 2):
        github.add_issue(number, f"Wish {number}")
    branch = user("run", "--issue", "1", "--issue", "2", "--pr", "--json", code=0).json["branch"]
    assert "Closes #1\nCloses #2" in github.pull["body"]
    user("task", "drop", "issue-1", "--yes", code=0)
    github.say(TALK, "ann", "Add more.")
    github.after_write = lambda asked: github.pull.update(state="closed") if asked.path.endswith(TALK) else None

    user(*WATCH, code=0)

    assert [f"Closes #{number}" in github.pull["body"] for number in (1, 2)] == [False, True]
    assert files_on(origin, branch) == {"README.md", "issue-2.txt", "comment-1800.txt"}


@pytest.mark.slow
def test_uncommitted_files_are_published_only_on_the_users_word(user, github, origin):
    (user.repo / "diary.txt").write_text("Mine.\n")
    assert "diary.txt" in user.run(["a"], "--include-dirty", "--pr", code=2).err
    assert not user.server.requests

    branch = user.run(["a"], "--include-dirty").json["branch"]
    assert all(words in user("pr", code=2).err for words in ("diary.txt", "--push-dirty"))
    assert "diary.txt" in user("resume", "--pr", code=1).err
    assert not git(origin, "branch", "--list", branch)

    with terminal(user, "pr") as (process, screen):
        screen.expect("diary.txt")
        screen.expect("Go on?")
        screen.type("y\n")
        assert process.wait(60) == 0
    assert "diary.txt" in files_on(origin, branch)

    github.pull = None
    ran = user.run(["b"], "--include-dirty", "--pr", "--push-dirty")
    assert "diary.txt" in files_on(origin, ran.json["branch"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning:apprise")
def test_the_news_of_the_end_has_the_pull_request_or_its_failure(user, github, origin):
    git(origin, "branch", "develop", "main")
    with webhook() as hook:
        start = ("run", "--plan", user.plan(["a"]), "--pr", "--branch", "develop", "--detach", "--notify", hook.url)
        assert finish(user.spawn(*start)).code == 0

        assert eventually(lambda: hook.told)[0]["title"].endswith("completed, but its pull request failed")
        assert "is not this run's" in user("status").out

        git(user.repo, "branch", "-m", "develop", "mine")
        ran = user("resume", "--json", "--notify", hook.url, code=0)

    assert ran.json["pull_request_error"] is None
    assert hook.told[1]["title"].endswith("completed")
    assert github.pull["html_url"] in hook.told[1]["message"]


@pytest.mark.slow
def test_a_pull_request_is_a_draft_until_a_reopened_task_is_done(user, github, origin):
    user.run(["a"], script=team(a=reacts(write("a.txt"), "Done.", Add_two=write("two.txt"))))
    user("task", "redo", "a", "--feedback", "Add two", code=0)

    assert user("pr", "--json", code=0).json["draft"]
    assert "**Not finished:**" in github.pull["body"]

    user("resume", "--pr", code=0)
    assert (github.pull["draft"], "Not finished" in github.pull["body"]) == (False, False)


@pytest.mark.slow
def test_resume_tries_the_token_before_the_work(user, github, origin):
    user.run(["a"], "--pr", script=team(a=reacts(write("a.txt"), "Done.", Add_two=write("two.txt"))))
    user("task", "redo", "a", "--feedback", "Add two", code=0)
    asked = len(user.server.requests)

    github.interruptions = [Reply(403, {"message": "Resource not accessible"})]
    assert "not accessible" in user("resume", "--pr", code=1).err
    assert len(user.server.requests) == asked

    github.interruptions = [Reply(403, {"message": "Resource not accessible"})]
    ran = user("resume", "--json", code=0)
    assert "its pull request may fail" in ran.err
    assert "two.txt" in files_on(origin, ran.json["branch"])


@pytest.mark.slow
def test_a_note_tells_of_unpushed_commits_that_sync_brought_in(user, github, origin):
    branch = user.run(["a"], "--pr").json["branch"]
    commit(user.repo, {"public.txt": "x\n"})
    git(user.repo, "push", "-q", "origin", "main")
    user("sync", code=0)
    assert "of yours" not in user("pr", code=0).err

    commit(user.repo, {"private.txt": "x\n"})
    user("sync", code=0)
    assert "also publishes 1 commit of yours" in user("pr", code=0).err
    assert "private.txt" in files_on(origin, branch)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning:apprise")
def test_a_watch_tells_of_its_end_and_neither_a_round_nor_a_sync_does(user, github, origin):
    user.run(["a"], "--pr")
    commit(user.repo, {"mine.txt": "x\n"})
    github.say(TALK, "ann", "Add more.")
    github.after_write = lambda asked: github.pull.update(state="closed") if asked.path.endswith(TALK) else None

    with webhook() as hook:
        (user.home / "settings.json").write_text(f'{{"notify": "{hook.url}"}}')
        user("sync", code=0)
        assert user(*WATCH, code=0).json["rounds"] == 1

    (told,) = hook.told
    assert told["title"].endswith("its pull request is closed")
    assert github.pull["html_url"] in told["message"]
