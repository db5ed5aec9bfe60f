"""`orchestrate chat` on a real pseudo-terminal."""

import re
import shlex
import signal
import sys
from functools import partial
from types import SimpleNamespace

import pytest
from prompt_toolkit.buffer import Buffer

from orchestrate.cli.chat.completion import FileIndex
from orchestrate.cli.chat.frame import Chose, Menu, Option
from orchestrate.cli.chat.markdown import Markdown, finished_part
from orchestrate.cli.chat.menu import OpenMenu
from orchestrate.cli.chat.page import Page
from orchestrate.testing import Reply, in_order
from tests.support.repos import write_files
from tests.support.screen import DOWN, ENTER, ESCAPE, SHIFT_TAB, TAB, UP, control, on_screen, pasted, shell_on_screen
from tests.support.scripts import Signal, bash, call, write
from tests.support.sizes import only_in_full

READY = "default mode"
ARMED = "Enter confirms"
MARK = "❯"  # noqa: RUF001
HOSTILE = "[bold]x[/bold] <b>y</b> \x1b]0;owned\x07\x1b[2J"


def until_there(name):
    return f"echo waiting for $((6 * 7)); until [ -e {name} ]; do sleep 0.05; done"


def settle(screen, *texts):
    screen.until(lambda: all(text in screen.text for text in texts) and "Esc interrupts" not in screen.text)


def test_a_conversation_with_a_permission_a_rewind_and_a_resume(user):
    typed_ahead = Signal()
    script = in_order("Hello **there**.", typed_ahead.then(write("notes.txt", "milk\n")), "Written.", "Still here.")
    with on_screen(user, "chat", "Say hello", script=script) as screen:
        settle(screen, f"{MARK} Say hello", "● Hello there.")
        screen.type("Write a note", ENTER, "y")
        screen.expect("Thinking", f"{MARK} y")
        typed_ahead.set()
        screen.expect("Allow this?", "+ milk", ARMED)
        assert screen.colour_of("+ milk") == "green"
        screen.type(ENTER, "1")  # With a draft open, Enter alone answers nothing.
        screen.expect("▸ 1. Yes")
        assert not (user.repo / "notes.txt").exists()
        screen.type(ENTER)
        settle(screen, "● Write notes.txt", "Written.", f"{MARK} y")
        assert (user.repo / "notes.txt").read_text() == "milk\n"

        screen.type(control("u"), "/rewnd", ENTER)
        screen.expect("Did you mean '/rewind'?")
        screen.type("/rewind", ENTER)
        screen.expect("before which message?")
        screen.type(ENTER)
        screen.expect("remove notes.txt", "▸ 1. The conversation and the files")
        screen.type(ENTER)
        screen.until(lambda: "Removed 1 file" in screen.text and screen.text.split("\n")[-3] == f"{MARK} Write a note")
        assert not (user.repo / "notes.txt").exists()
        screen.type(control("u"), control("d"))
        assert screen.wait() == 0
        run = re.search(r"orchestrate chat --resume (\w+)", screen.text)[1]

    with on_screen(user, "--resume") as screen:
        screen.expect("which conversation?", "Say hello", run)
        screen.type(ENTER)
        screen.expect("● Hello there.", READY)
        assert "Written." not in screen.text
        screen.type(control("r"), "hel")
        screen.expect("Search history: hel")
        screen.type(ENTER, control("e"), " again", ENTER)
        settle(screen, "Still here.")
        assert "Say hello again" in user.server.requests[-1].latest
        assert "Write a note" not in user.server.requests[-1].text
        screen.type(control("c"))
        screen.expect("again to leave")
        screen.type(control("c"))
        assert screen.wait() == 0


def test_interrupting_queueing_and_the_background(user):
    script = in_order(
        bash(until_there("never")),
        bash(until_there("first")),
        "Got both.",
        bash(until_there("second")),
        "It runs on.",
        "The notice woke me.",
        bash(until_there("never")),
    )
    with on_screen(user, "chat", "Wait", "--allow", "Bash", script=script, rows=50) as screen:
        screen.expect("waiting for 42")
        screen.type(ESCAPE)
        settle(screen, "Interrupted.")

        screen.type("/usr/bin is slow", ENTER)
        screen.expect("waiting for 42")
        screen.type("!true", ENTER, pasted("one\rtwo"), ENTER)
        screen.expect("queued: !true", "queued: one two")
        (user.repo / "first").touch()
        settle(screen, f"{MARK} one\n  two", "Got both.")
        assert "queued" not in screen.text
        assert "one\ntwo" in user.server.requests[-1].latest

        screen.type("Once more", ENTER)
        screen.until(lambda: "Ctrl-B" in screen.text and screen.text.count("waiting for 42") == 2)
        screen.type(control("b"))
        settle(screen, "It runs in the background.", "It runs on.", "1 command running")
        (user.repo / "second").touch()
        settle(screen, "done completed", "The notice woke me.")
        assert "command running" not in screen.text

        screen.type("!echo $((7 * 11))", ENTER, SHIFT_TAB)
        screen.expect("└ 77", "acceptEdits mode")
        screen.type("Wait for ever", ENTER)
        screen.until(lambda: "waiting for 42" in screen.text.partition("Wait for ever")[2])
        screen.process.send_signal(signal.SIGTERM)
        assert screen.wait() == 143
        assert "orchestrate chat --resume" in screen.text


@pytest.mark.slow
def test_plans_questions_and_commands(user):
    options = [{"label": name, "description": "A store"} for name in ("Postgres", "SQLite")]
    question = {"question": "Which one?", "header": "Database", "options": options, "multiSelect": False}
    todos = [{"content": f"Step {number}", "status": "pending"} for number in range(8)]
    script = in_order(
        call("AskUserQuestion", questions=[question]),
        call("ExitPlanMode", plan="1. Use *SQLite*"),
        call("TodoWrite", todos=todos),
        "On it.",
        Reply(delay=600),
    )
    with on_screen(user, "chat", "/plan Add a database", script=script, rows=100) as screen:
        screen.expect("Which one?", ARMED)
        screen.type(DOWN, ENTER)
        screen.expect("Use SQLite", "Carry out this plan?", ARMED)
        assert "SQLite" in user.server.requests[-1].latest
        screen.type("2", ENTER)
        settle(screen, "○ Step 7", "On it.", "acceptEdits mode")
        commands = ("help", "context", "cost", "agents", "tasks", "team", "permissions", "model haiku")
        screen.type(*(f"/{command}{ENTER}" for command in commands))
        screen.expect("The model is claude-haiku")
        for shown in ("Shift-Tab", "System prompt", "from cache", "Explore", "no team", "Bash(:)"):
            assert shown in screen.everything
        assert screen.everything.count("○ Step 7") == 2
        screen.type(control("o"), "/compact", ENTER)
        screen.expect("[ ] Step 7", "Summarising")
        screen.type(ESCAPE)
        settle(screen, "It was interrupted.")
        screen.type("/exit", ENTER)
        assert screen.wait() == 0


def test_a_question_is_not_answered_by_keys_meant_for_a_message_or_an_editor(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("orchestrate.cli.chat.menu.time", SimpleNamespace(monotonic=lambda: now[0]))
    question = Menu("Allow this?", (Option("Yes"), Option("No")), is_unbidden=True)
    menu = OpenMenu(question, Buffer())
    for has_draft, answer in ((True, None), (False, Chose(question, (0,))), (True, None)):
        menu.note_absence()
        menu.arm_if_quiet(has_draft=has_draft)
        assert not menu.is_armed
        now[0] += 1
        menu.arm_if_quiet(has_draft=has_draft)
        assert (menu.is_armed, menu.answer()) == (True, answer)


def test_a_command_that_a_tall_menu_would_push_out_of_view_goes_to_the_scrollback(user):
    command = "\n".join(f"step{number}-of-a-long-and-winding-script-abcde" for number in range(5))
    with on_screen(user, "chat", "Go", script=in_order(bash(command)), columns=45, rows=20) as screen:
        screen.expect("Allow this?", "Enter confirms")
        assert all(f"\n  {line}\n" in screen.everything for line in command.split("\n"))
        assert "main wants to use Bash" in screen.everything


def test_hostile_text_stays_text_in_a_narrow_window_with_no_colour(user):
    write_files(user.repo, {"src/日本語 notes.md": "x\n", "src/\x1b[2Jnotes": "x\n"})
    reply = f"{HOSTILE}\n\n[link](http://a.example/\x1b[2J) <http://b.example/%1b%5b2J>\n\n" + "漢字" * 30
    script = in_order(Reply(reply, bash(r"printf '\033[2J\033]0;owned\007'")), "The end.")
    flags = ("--allow", "Bash")
    with on_screen(user, "chat", *flags, script=script, columns=40, rows=60, env={"NO_COLOR": "1"}) as screen:
        screen.expect(READY)
        screen.type("See @notes")
        screen.expect("▸ src/日本語 notes.md")
        screen.type(TAB, ENTER)
        settle(screen, "The end.")
        assert '@"src/日本語 notes.md"' in user.server.requests[0].latest
        for shown in ("[bold]x[/bold] <b>y</b>", r"\x1b]0;owned\x07", "a.example", r"b.example/\x1b[2J"):
            assert shown in screen.everything
        assert screen.everything.count("漢") == 30
        screen.resize(70, 60)
        screen.expect("─" * 70)
        assert screen.text.count("Ask anything") == 1
        screen.process.send_signal(signal.SIGHUP)
        assert screen.wait() == 129
    assert not re.search(rb"\x1b\]|\x1b\[2J|\x1b\[([\d;]*;)?[349][0-8][;m]", screen.raw)


def test_a_missing_key_loses_nothing_typed(user):
    with on_screen(user, "chat", "A long thought", env={"ANTHROPIC_API_KEY": None}) as screen:
        screen.expect("ANTHROPIC_API_KEY", "Nothing was sent", f"{MARK} A long thought")
        screen.type(", continued")
        screen.expect("continued")
        screen.process.send_signal(signal.SIGINT)
        assert screen.wait() == 130
    with on_screen(user, "chat") as screen:
        screen.expect(READY)
        screen.type(UP)
        screen.expect(f"{MARK} A long thought, continued")


def test_an_error_restores_the_terminal(user):
    with on_screen(user, "chat", "--resume", "nosuchrun") as screen:
        assert screen.wait() == 2
        assert "There is no run 'nosuchrun'" in screen.text


def test_the_terminal_is_restored_while_suspended_and_after_a_bug():
    program = """
import os, signal
from pathlib import Path
from orchestrate.cli.chat.bridge import Bridge
bridge = Bridge(Path.cwd())
with bridge.opened():
    bridge.actions.get()
    os.kill(os.getpid(), signal.SIGTSTP)
    raise RuntimeError(bridge.actions.get().text)
"""
    twice = "for by in signal key; do echo $by; read _; fg >/dev/null; done"
    with shell_on_screen(f"{shlex.join([sys.executable, '-c', program])}; {twice}") as screen:
        screen.expect("Ask anything")
        for keys, by in ((f"stop{ENTER}half", "signal"), (control("z"), "key")):
            screen.type(keys)
            screen.until(partial(lambda by: by in screen.lines, by))
            screen.assert_restored()
            screen.type(ENTER)
            screen.expect(f"{MARK} half")
        screen.type(" and half", ENTER)
        assert screen.wait() == 1
        assert "RuntimeError: half and half" in screen.text


@only_in_full
def test_the_trust_question(user):
    write_files(user.repo, {".claude/settings.json": '{"permissions": {"defaultMode": "acceptEdits"}}'})
    with on_screen(user, "chat") as screen:
        screen.expect("Trust them?", "▸ 2. No")
        screen.type("1", ENTER)
        screen.expect("acceptEdits mode")


@only_in_full
def test_switching_to_a_job_keeps_deny_rules_and_forking_leaves_it_alone(user):
    job = user.execute(in_order("Job done.")).json["run_id"]
    script = in_order(bash("touch made"), "Refused.", "In the copy.")
    with on_screen(user, "chat", "--deny", "Bash(touch *)", script=script) as screen:
        screen.expect(READY)
        screen.type(f"/resume {job}", ENTER, "Touch it", ENTER)
        settle(screen, "Job done.", "Denied", "Refused.")
        screen.type(control("d"))
        assert screen.wait() == 0
    with on_screen(user, "chat", "--fork", "Go on") as screen:
        settle(screen, f"a copy of {job}", "In the copy.")
    assert "In the copy." not in user("logs", job).out


def test_without_a_terminal_it_names_exec(user):
    assert "orchestrate exec" in user("chat", code=2).err


@pytest.mark.parametrize("step", [1, 7])
def test_a_streamed_reply_is_cut_only_between_blocks(step):
    blocks = ["# Title\n\n", "1. one\n\n2. two\n\n", "```\na\n\nb\n```\n\n", "| a |\n|---|\n| 1 |\n\n", "End\nof it\n"]
    text, printed = "".join(blocks), []
    for end in range(0, len(text) + step, step):
        if part := finished_part(text[len("".join(printed)) : end]):
            printed.append(part)
    assert printed == blocks[:-1]


def test_markdown_hides_nothing():
    text = "<!-- a -->\n\n![alt](http://x.example/i.png) &#x202e;\n\n[ref]: http://y.example"
    text += "\n\n| a | b |\n|---|---|\n| `x || y` | kept |\n| c | d | surplus |\n|\ne | f | more"
    drawn = "\n".join(Page().draw(Markdown(text)))
    assert all(cell in drawn for cell in ("x || y", "kept", "d | surplus", "f | more"))
    for shown in ("<!-- a -->", "http://x.example/i.png", r"\u202e", "http://y.example"):
        assert shown in drawn


def test_files_are_offered_closest_first_and_without_ignored_ones(repo):
    names = ("app/deep/mapper.py", "app/deep/App.py", "app/other.py", "build/app.js")
    write_files(repo, {".gitignore": "build/\n", **dict.fromkeys(names, "")})
    assert FileIndex(repo).matching("app") == ["app/", "app/deep/App.py", "app/deep/mapper.py", "app/other.py"]
