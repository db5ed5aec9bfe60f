"""The live view, in a real pseudo-terminal."""

import io
import json
import signal

import pytest
import trio
from rich.cells import cell_len
from rich.console import Console

from orchestrate.cli.watch.layout import Frame
from orchestrate.cli.watch.scene import Viewer
from orchestrate.runs.home import Home
from orchestrate.store.damage import read_past_damage
from tests.support.screen import DOWN, ENTER, ESCAPE, TAB, control, on_screen, pasted
from tests.support.scripts import Signal, bash, call, steps, team, write
from tests.support.user import eventually, finish

HOSTILE = "[red]x[/no] <b>\x1b[2J 日本語"
SHOWN = "[red]x[/no] <b>\\x1b[2J 日本語"


@pytest.mark.slow
def test_watch_shows_and_steers_a_run_from_another_terminal(user):
    plan = user.plan([{"id": "a", "subject": HOSTILE, "description": "In detail."}, {"id": "b", "blockedBy": ["a"]}])
    began, held = Signal(), Signal()
    script = team({"a": [began.fire(bash("touch asked")), held.then("Done.")]})
    run = user.spawn("run", "--plan", plan, "--wait-for-approval", "--ask", "Bash", script=script)
    assert began.wait(60)
    follower = user.spawn("watch")

    with on_screen(user, "watch", columns=80, rows=24, env={"NO_COLOR": "1"}) as screen:
        screen.expect("0/2 landed", SHOWN, "blocks b", "after a", "waits for your answer", "%", "q leave", "\n> ")
        screen.type("m", "Mind ", pasted("the\rgap"), ENTER)
        screen.expect("Sent to", "user →", "Mind the gap")
        screen.type(TAB, ENTER)
        screen.expect("Task a", "In detail.", "b  blocked  Do b")
        screen.type("t")
        screen.expect("Transcript of", "following", "touch asked")
        screen.type("a", "y", ENTER)  # Too soon to have read it.
        screen.expect("wants to use Bash", "Allow?")
        assert len(user("status", "--json").json["questions"]) == 1
        screen.type("Not that.", ENTER)
        screen.expect("Transcript of", "the user said no. Not that.")
        eventually(lambda: any("Mind the\ngap" in request.text for request in user.server.requests))
        screen.type("q", "q")
        screen.resize(170, 30)
        screen.until(lambda: any("Agents" in line and "Tasks" in line for line in screen.lines))
        screen.type("/", "blocked", ENTER)
        screen.expect("1 with “blocked”")
        screen.type(ESCAPE)
        screen.expect("1 in progress")
        screen.type("s")
        screen.expect("? The work is kept.")
        screen.type("y", ENTER)
        screen.expect("has stopped.")
        run.send_signal(signal.SIGKILL)
        screen.expect("killed", "Its process is gone")
        screen.type("q")
        assert screen.wait() == 0
        assert b"[36m" not in screen.raw
    held.set()

    followed = finish(follower)
    assert (followed.code, "\x1b" in followed.out) == (0, False)
    assert SHOWN in followed.out
    assert "Its process was killed." in followed.out


@pytest.mark.slow
def test_inside_run_questions_open_by_themselves_and_the_lines_end_up_in_the_scrollback(user):
    held = Signal()
    script = team(
        {"a": [write("a.txt", "a new line\n" + "more\n" * 30 + "the last line\n")], "b": [held.then("Done.")]}
    )
    plan = user.plan(["a", {"id": "b", "blockedBy": ["a"]}])

    with on_screen(user, "run", "--plan", plan, "--ask", "Write", script=script) as screen:
        screen.expect("+ a new line", "There is more", "Allow?")
        screen.type(DOWN * 20)
        screen.expect("+ the last line", "It asks because")
        screen.type(ESCAPE)
        screen.expect("Questions", "^C stop run")
        screen.type("a")
        screen.expect("Allow?")
        screen.type("y", ENTER)
        screen.expect("1/2 landed")
        screen.type("q")
        screen.expect("Ctrl-C stops it")
        screen.type(control("c"))
        assert screen.wait() == 130
    held.set()

    after_the_view = screen.raw.rpartition(b"\x1b[?1049l")[2].decode()
    assert all(text in after_the_view for text in ("a as ", "1 of 2 tasks landed", "orchestrate resume"))


def test_an_agents_own_questions_are_answered_in_watch(user):
    options = [{"label": "Red"}, {"label": "Blue"}]
    asked = [{"question": f"Which {what}?", "header": what, "options": options} for what in ("door", "roof")]
    began = Signal()
    script = steps(began.fire(call("AskUserQuestion", questions=asked)))
    job = user.spawn("exec", "Go", "--wait-for-approval", script=script)
    assert began.wait(60)

    with on_screen(user, "watch") as screen:
        screen.expect("Questions", "Which door?")
        screen.type("a")
        screen.expect("2. Blue", "Type a number")
        screen.type("2", ENTER)
        screen.expect("Which roof?", "Type a number")
        screen.type("Thatch", ENTER)
        screen.expect("completed")
        screen.process.send_signal(signal.SIGTERM)
        assert screen.wait() == 143

    assert finish(job).code == 0
    assert all(answer in user.server.requests[-1].latest for answer in ("Blue", "Thatch"))


def test_a_finished_run_fits_any_window_and_looking_changes_nothing(user):
    ran = user.run([{"id": "a", "subject": HOSTILE * 5}])
    with (user.folder(ran) / "ledger.jsonl").open("a") as ledger:
        ledger.write("garbage\n")
    files = list(user.folder(ran).glob("*.json*"))
    before = [path.read_bytes() for path in files]

    async def look():
        read_past_damage(lambda _: None)
        return await Viewer(await Home(user.home).find(None, user.cwd)).look()

    scene = trio.run(look)
    for width, height in ((20, 6), (41, 12), (80, 24), (201, 50)):
        console = Console(file=io.StringIO(), width=width, height=height)
        console.print(Frame(scene))
        lines = console.file.getvalue().splitlines()
        assert (len(lines), max(map(cell_len, lines))) == (height, width)
        assert "1/1 landed" in lines[1]
    assert user("watch", "--json", code=0).json["state"] == "completed"
    assert json.loads(user("watch", "--output-format", "stream-json").out.splitlines()[0])["type"]
    with on_screen(user, "watch") as screen:
        screen.expect("1/1 landed", "damaged", "q leave")
        screen.type(control("z"))
        screen.until(lambda: b"\x1b[?1049l" in screen.raw)
        screen.process.send_signal(signal.SIGCONT)

        screen.until(lambda: screen.raw.count(b"\x1b[?1049h") == 2)
        screen.process.send_signal(signal.SIGHUP)
        assert screen.wait() == 129
    assert [path.read_bytes() for path in files] == before
