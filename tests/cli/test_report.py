import html
import re
import select
import socket
from pathlib import Path

import pytest

from tests.stored.test_stored_runs import unpack
from tests.support.browser import chromium
from tests.support.programs import needs
from tests.support.scripts import PATIENCE, Signal, call, reacts, send, steps, team, write
from tests.support.user import eventually


def page_of(user):
    return Path(user("report", code=0).out.strip()).read_text()


@pytest.mark.slow
@needs("chromium")
def test_a_browser_shows_every_text_as_text_and_fetches_nothing(user, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        markup = f"<img src=http://127.0.0.1:{listener.getsockname()[1]}><script>1</script>[red]{{{{7}}}}\x1b[31m"
        check = f"echo 'output{markup}'; test -e mended"
        first = [[write("<img>.txt", f"diff{markup}\n"), send("user", f"mail{markup}")], "Done.", write("mended")]
        tasks = [{"id": "<img>", "subject": f"name{markup}", "verify": check}]
        user.run(tasks, script=team({"<img>": first}))
        user("report", "--out", tmp_path / "page.html", code=0)

        dom = chromium(tmp_path / "page.html", "--dump-dom")

        assert not select.select([listener], [], [], 0)[0]
    assert not re.search("<img|<script|\x1b", dom)
    text = html.unescape(re.sub("<[^>]*>", "", dom))
    for place in ("name", "diff", "output", "mail"):
        assert place + markup.replace("\x1b", r"\x1b") in text
    for expected in ("<img>.txt", "Attempt 2", "came back"):
        assert expected in text
    assert "default-src 'none'" in dom


@pytest.mark.slow
def test_the_path_passes_through_the_merge_queue_and_a_cleaned_run_keeps_its_diffs(user):
    ran = user.run(["a", {"id": "b", "blockedBy": ["a"]}], script=team(b=[write("big.txt", "line\n" * 15_000)]))
    user("clean", code=0)
    before = {path: path.read_bytes() for path in user.folder(ran).rglob("*") if path.is_file()}

    report = user("report", "--json", code=0).json

    assert [(leg["agent"].partition("-")[0], *leg["tasks"]) for leg in report["critical_path"]] == [
        leg for task in "ab" for leg in [("worker", task), ("review", task), ("merge",)]
    ]
    page = Path(report["path"]).read_text()
    assert "a.txt" in page
    assert f"git show {ran.tasks['b']['commit'][:12]}" in page
    assert {path: path.read_bytes() for path in user.folder(ran).rglob("*") if path.is_file()} == before
    assert "--out" in user("report", "--out", user.folder(ran) / "run.json", code=2).err

    user.execute(steps(write("note.txt", "edited words\n")))
    assert "+edited words" in page_of(user)


def test_a_run_is_reported_while_it_runs_after_a_kill_and_when_it_has_failed(user):
    at_work, killed = Signal(), Signal()
    give_up = call("TaskUpdate", taskId="a", status="failed", reason="No way through.")
    script = team(a=[write("half.txt"), at_work.fire(killed.then(give_up))])
    process = user.spawn("run", "--plan", user.plan(["a"]), "--permission-mode", "acceptEdits", script=script)
    assert at_work.wait(PATIENCE)
    assert "was still running" in page_of(user)

    process.kill()
    process.wait()
    killed.set()
    eventually(lambda: ">killed<" in page_of(user))

    user("resume", code=1)
    page = page_of(user)
    for expected in ("No way through.", "half.txt", "2 executions"):
        assert expected in page


def test_a_stored_run_before_and_after_it_is_resumed(user, tmp_path, monkeypatch):
    folder = tmp_path.resolve() / "stored"
    unpack(1, folder)
    monkeypatch.setenv("ORCHESTRATE_HOME", str(folder / "home" / ".orchestrate"))
    user.repo = user.cwd = folder / "project"

    page = page_of(user)
    for expected in ("done.txt", "Model call", "What did not land"):
        assert expected in page

    user("resume", script=team(half=["Done."], lead=["Done."], scout=["Done."]), code=0)
    assert "2 executions" in page_of(user)


@pytest.mark.slow
def test_every_commit_of_a_redone_task_is_shown(user):
    user.run(["a"], script=team(a=reacts(write("one.txt"), "Done.", Add_two=write("two.txt"))))
    user("task", "redo", "a", "--feedback", "Add two", code=0)
    assert page_of(user).count("What landed") == 1

    user("resume", code=0)

    assert re.findall(r"(?s)What landed.*?<code>(.*?)</code>", page_of(user)) == ["one.txt", "two.txt"]
