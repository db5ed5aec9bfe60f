"""Reading a run task by task: `diff --task`, `review`, and the keys of `watch`."""

import subprocess

import pytest

from tests.support.repos import commit, files_on, git
from tests.support.screen import ENTER, LEFT, TAB, control, on_screen
from tests.support.scripts import Signal, approve, bash, reacts, team, write
from tests.support.user import eventually, finish

HOSTILE = "[red]x[/no] \x1b]0;owned\x07\x1b[2J"
SHOWN = "[red]x[/no] \\x1b]0;owned\\x07\\x1b[2J"
CHECK = ("--verify", "! test -f bad.txt", "--attempts", "1")


@pytest.mark.slow
def test_diff_shows_one_task_whether_it_landed_or_not_and_pages_it_on_a_terminal(user, tmp_path):
    script = team(a=[write("a.txt", f"{HOSTILE}\n++ b\n")])
    user.run(["a", "b", "bad", {"id": "never", "blockedBy": ["bad"]}], *CHECK, script=script, code=1)

    assert [file["path"] for file in user("diff", "--task", "b", "--json", code=0).json["files"]] == ["b.txt"]
    kept = user("diff", "--task", "bad", "--stat", code=0)
    assert ("bad.txt" in kept.out, "1 file changed" in kept.out, "has not landed" in kept.err) == (True, True, True)
    unstarted = user("diff", "--task", "never", code=0)
    assert (unstarted.out, "no change to show" in unstarted.err) == ("", True)
    assert "not found" in user("diff", "--task", "nope", code=2).err
    listed = user("review", code=0).out
    assert all(text in listed for text in ("Task a: Do a", "b.txt", "Task bad", "exited with 1"))
    subprocess.run(["git", "apply"], input=user("diff", "--task", "a").out.encode(), cwd=user.repo, check=True)
    assert (user.repo / "a.txt").read_text().startswith(HOSTILE)

    paged = tmp_path / "paged"
    git(user.repo, "config", "core.pager", f"cat > {paged}")
    git(user.repo, "config", "color.diff.new", "blue")
    with on_screen(user, "diff", "--task", "a", env={"GIT_PAGER": None, "NO_COLOR": None}) as screen:
        assert (screen.wait(), screen.text) == (0, "")
    assert f"\x1b[34m+{SHOWN}\x1b[m\n\x1b[34m+++ b\x1b[m" in paged.read_text()
    git(user.repo, "config", "color.ui", "never")
    with on_screen(user, "diff", "--task", "a", env={"GIT_PAGER": "no-such-pager"}) as screen:
        assert screen.wait() == 0
        assert (SHOWN in screen.text, b"\x1b" in screen.raw) == (True, False)


@pytest.mark.slow
def test_a_morning_of_reading_dropping_redoing_syncing_and_applying(user):
    user.server.reviewer = lambda _: approve(f"Mind {HOSTILE}")
    plan = [{"id": "a", "description": "In detail."}, "b", {"id": "c", "blockedBy": ["b"]}, "d"]
    author = reacts(write("a.txt", "first\n"), Say_second=bash("echo second > a.txt"))
    script = team({"a": author, "sync-1": [bash("echo both > d.txt")]})
    user.run(plan, "--verify", "test -f a.txt || ! test -f d.txt", "-j", "1", "--allow", "Bash", script=script)
    commit(user.repo, {"d.txt": "mine\n"})

    with on_screen(user, "review", rows=50) as screen:
        screen.expect("Task 1 of 4: a", "In detail.", f"- Mind {SHOWN}", "+first", "k keep")
        assert screen.colour_of("+first") == "green"
        screen.type("d")
        screen.expect("Drop a?")
        screen.type("y", ENTER)
        screen.expect("a was not dropped", "exited with 1")
        screen.type("q", "r", "Say second, ok?", ENTER)
        screen.expect("Task 2 of 4: b")
        screen.type("d")
        screen.expect("c: Do c", "Drop b, c?")
        screen.type("y", ENTER)
        screen.expect("Task 4 of 4: d", "Dropped b, c.")
        screen.type(LEFT)
        screen.expect("Task 3 of 4: c", "was dropped", "c.txt", "1 file changed")
        screen.type("k", "k")
        screen.expect("Kept: d", "Dropped: b, c", "Reopened: a", "[r]esume", "What next?")
        screen.type("r", ENTER)
        screen.expect("Task 1 of 1: a", "- Say second, ok?", "+first", "+second")
        screen.type("k")
        screen.expect("Kept: a", "[s]ync")
        screen.type("s", ENTER)
        screen.expect("Task 1 of 1: sync-1", "+both")
        screen.type("k")
        screen.until(lambda: "Kept: sync-1" in screen.text and screen.text.endswith("What next?"))
        screen.type("a", ENTER)
        assert screen.wait() == 0

    assert user("diff", "--task", "a", "--json").json["files"] == [{"path": "a.txt", "added": 2, "removed": 1}]
    assert files_on(user.repo, "HEAD") == {"README.md", "a.txt", "d.txt"}
    assert [(user.repo / name).read_text() for name in ("a.txt", "d.txt")] == ["second\n", "both\n"]


@pytest.mark.slow
def test_leaving_a_review_keeps_what_was_decided_and_applies_nothing(user):
    user.run(["bad", "a"], *CHECK, script=team(), code=1)
    with on_screen(user, "review") as screen:
        screen.expect("Task 1 of 2: bad", "exited with 1", "r retry")
        screen.type("r", "y", ENTER)
        screen.expect("Task 2 of 2: a")
        screen.type(control("c"))
        assert screen.wait() == 130
        assert "Reopened: bad" in screen.text
    assert user("status", "--json").tasks["bad"]["status"] == "pending"
    assert files_on(user.repo, "HEAD") == {"README.md"}


@pytest.mark.slow
def test_a_repository_with_a_remote_is_offered_a_pull_request(user, tmp_path):
    user.run(["a"], script=team())
    git(user.repo, "remote", "add", "origin", str(tmp_path))
    refusal = user("pr", code=2).err.split()[1:4]
    with on_screen(user, "review") as screen:
        screen.expect("Task 1 of 1: a")
        screen.type("k")
        screen.expect("[a]pply", "[p]r", "What next?")
        screen.type("p", ENTER)
        assert screen.wait() == 2
        assert all(word in screen.text for word in refusal)
    with on_screen(user, "review") as screen:
        screen.expect("Task 1 of 1: a")
        screen.type("k")
        screen.expect("What next?")
        screen.type(control("c"))
        assert (screen.wait(), "Traceback" in screen.text) == (130, False)


@pytest.mark.slow
def test_diff_shows_work_that_waits_to_land(user):
    run = user.spawn("run", "--plan", user.plan(["a"]), "--verify", "! test -f a.txt || sleep 60", script=team())
    eventually(lambda: "a.txt" in user("diff", "--task", "a").out)
    assert "waiting to land" in user("diff", "--task", "a", code=0).err
    user("stop", code=0)
    finish(run)


@pytest.mark.slow
def test_watch_shows_a_diff_and_cancels_and_retries_a_task(user):
    began, held = Signal(), Signal()
    script = team(b=[began.fire(write("b.txt")), held.then("Done.")], c=[held.then(write("c.txt"))])
    plan = user.plan(["a", {"id": "b", "blockedBy": ["a"]}, "c"])
    run = user.spawn("run", "--plan", plan, "--json", script=script)
    assert began.wait(60)

    with on_screen(user, "watch") as screen:
        screen.expect("1/3 landed")
        screen.type(TAB, "/", "landed", ENTER)
        screen.expect("1 with “landed”", "d diff")
        screen.type("d")
        screen.expect("Diff of a", "+++ b/a.txt")
        screen.type("c")
        screen.expect("cannot be cancelled")
        screen.type("q", "/", "Do b", ENTER)
        screen.expect("1 with “Do b”", "c cancel")
        screen.type("c", "y", ENTER)
        screen.expect("Cancelled b.", "r retry")
        screen.type("r", "y", ENTER)
        screen.expect("Reopened b.")
        held.set()
        screen.expect("3/3 landed")
    assert finish(run).code == 0
