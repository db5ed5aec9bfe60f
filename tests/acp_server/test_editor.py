"""`orchestrate acp`, as an editor uses it."""

import base64
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrate.testing import Failure, in_order
from tests.support import mcp_server
from tests.support.editor import Editor, text
from tests.support.media import pdf, picture
from tests.support.sandbox import needs_sandbox, outside_server
from tests.support.scripts import PATIENCE, bash, call, create, read, spawn, team, write
from tests.support.user import eventually, is_running

ROOT = Path(__file__).parents[2]
PEERS = ROOT / ".venv/peers/bin/python"
BYPASS = ("--permission-mode", "bypassPermissions")
EDIT = call("Edit", file_path="answer.py", old_string="41", new_string="42")


def encoded(data):
    return base64.b64encode(data).decode()


def embedded(uri, **content):
    return {"type": "resource", "resource": {"uri": uri, **content}}


def use_the_defaults():
    (Path.home() / ".claude/settings.json").unlink()


@pytest.mark.slow
@pytest.mark.skipif(not PEERS.exists(), reason="`make test` installs it")
@needs_sandbox()
def test_the_protocols_own_client_drives_a_turn_with_a_permission_request(user):
    use_the_defaults()
    (file := user.repo / "answer.py").write_text("# The answer\nanswer = 41\n")
    todos = call("TodoWrite", todos=[{"content": "Change it", "status": "in_progress"}])
    user.server.script = in_order([todos, read("answer.py")], EDIT, "It is 42 now.")

    command = [PEERS, ROOT / "tests/support/acp_peer.py", sys.executable, "-m", "orchestrate", "acp"]
    ran = subprocess.run(command, cwd=user.repo, capture_output=True, text=True, timeout=2 * PATIENCE)

    assert (ran.returncode, ran.stderr) == (0, "")
    seen = json.loads(ran.stdout)
    assert file.read_text() == "# The answer\nanswer = 42\n"
    assert (seen["hello"]["protocolVersion"], seen["ended"]["stopReason"]) == (1, "end_turn")
    (question,) = seen["questions"]
    diff = {"type": "diff", "path": str(file), "oldText": "# The answer\nanswer = 41\n", "newText": file.read_text()}
    assert diff in question["content"]
    steps = [each for each in seen["updates"] if each.get("toolCallId") == question["toolCallId"]]
    assert [each["status"] for each in steps] == ["pending", "in_progress", "completed"]
    assert (steps[0]["title"], steps[0]["kind"], steps[-1]["content"]) == ("Edit answer.py", "edit", [diff])
    assert {each["sessionUpdate"] for each in seen["updates"]} >= {
        *("plan", "agent_message_chunk", "user_message_chunk"),
        *("current_mode_update", "usage_update", "available_commands_update"),
    }
    assert [each["sessionId"] for each in seen["listed"]["sessions"]] == [seen["session"]["sessionId"]]
    assert [seen[each]["modes"]["currentModeId"] for each in ("session", "loaded")] == ["default", "plan"]


def test_a_conversation_streams_asks_changes_its_mode_and_is_cancelled(user):
    todos = call(
        "TodoWrite", todos=[{"content": "Look", "status": "completed"}, {"content": "Fix", "status": "pending"}]
    )
    script = in_order([todos, write("no.txt")], "Refused.", write("yes.txt"), "Written.", bash("touch never"), "Again.")
    editor = Editor(user, script=script)
    assert editor.new()["modes"]["currentModeId"] == "default"

    editor.choices = ["no"]
    assert editor.prompt("One") == "end_turn"
    assert editor.said() == "Refused."
    plan = editor.of_kind("plan")[-1]["entries"]
    assert [(each["content"], each["status"]) for each in plan] == [("Look", "completed"), ("Fix", "pending")]

    assert "no mode 'wild'" in editor.request("session/set_mode", modeId="wild")["message"]
    assert editor.request("session/set_mode", modeId="acceptEdits") == {}
    assert editor.prompt("Two") == "end_turn"
    assert len(editor.questions) == 1

    editor.request("session/set_mode", modeId="default")
    editor.write(third := editor.message("session/prompt", prompt=[text("Three")]))
    question = editor.until(lambda message: message.get("method") == "session/request_permission")
    editor.write(editor.cancel, {"id": question["id"], "result": {"outcome": {"outcome": "cancelled"}}})
    assert editor.answer_to(third) == {"stopReason": "cancelled"}
    assert editor.prompt("Four") == "end_turn"

    assert [(each["title"], each["status"]) for each in editor.calls()[1:]] == [
        ("Write no.txt", "failed"),
        ("Write yes.txt", "completed"),
        ("Bash touch never", "failed"),
    ]
    assert [(user.repo / name).exists() for name in ("no.txt", "yes.txt", "never")] == [False, True, False]
    assert editor.said() == "Refused.Written.Again."
    editor.leave()


@pytest.mark.slow
def test_context_and_images_reach_the_model_unless_a_rule_denies_them(user):
    (linked := user.repo / "my notes.md").write_text("On the disk")
    editor = Editor(user, "--deny", "Read(.env)", script=in_order("Seen."))
    editor.new()

    reason = editor.prompt(
        "Compare",
        {"type": "resource_link", "uri": linked.as_uri(), "name": linked.name},
        embedded(f"{(user.repo / 'new.py').as_uri()}#L1:9", text="Not saved yet\n" + "x = 1\n" * 15_000),
        embedded((user.repo / ".env").as_uri(), text="KEY=hunter2"),
        embedded("memo:paper", blob=encoded(pdf("A page"))),
        embedded("memo:binary", blob=encoded(b"\0\1\2")),
        {"type": "image", "mimeType": "image/png", "data": encoded(picture())},
    )

    assert reason == "end_turn"
    (request,) = user.requests()
    assert all(words in request.text for words in ("On the disk", "Not saved yet", "new.py L1:9", "[image 5]"))
    assert b"hunter2" not in request.raw
    assert sorted(each["type"] for each in request.attachments) == ["document", "image"]
    assert ".env is not attached" in editor.said(quoted=True)
    assert "memo:binary is not attached" in editor.said(quoted=True)
    editor.leave()


@pytest.mark.slow
@needs_sandbox()
def test_the_editors_mcp_servers_work_and_their_keys_stay_hidden(user):
    use_the_defaults()
    entry = mcp_server.entry()
    variables = [{"name": name, "value": value} for name, value in {**entry["env"], "API_KEY": "hunter2"}.items()]
    server = {**entry, "name": "tracker", "env": variables}
    broken = {"name": "broken", "type": "http", "url": "nowhere", "headers": []}
    editor = Editor(user, "--allow", "mcp__tracker", "--allow", "Read", "--allow", "Bash")
    editor.new(server, broken)
    (file,) = (path for path in user.home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes())
    user.server.script = in_order(
        [read(file), bash(f"env; cat {file}; true")], call("mcp__tracker__environment"), "Done.", "Back."
    )

    assert editor.prompt("Go") == "end_turn"

    assert [b"hunter2" in each.raw for each in user.requests()] == [False, False, True]
    assert "The editor: the MCP server 'broken' is left out" in editor.said(quoted=True)
    editor.process.kill()
    editor.process.wait()
    again = Editor(user)
    assert "modes" in again.load(editor.session)
    assert not file.exists()
    assert again.said("user") == "Go"
    assert [each["status"] for each in again.calls()] == ["failed", "completed", "completed"]
    assert again.prompt("More") == "end_turn"
    assert again.said().endswith("Done.Back.")
    again.leave()


@pytest.mark.slow
def test_the_board_is_the_plan_and_a_team_works_on_after_the_turn(user):
    main = in_order([call("TeamCreate", team_name="crew"), create("one"), spawn("ann")], "Started.", "Over.", "Over.")
    editor = Editor(user, *BYPASS, script=team(main=main))
    editor.new()

    assert editor.prompt("Have a team do it") == "end_turn"

    done = [{"content": "Do one", "priority": "medium", "status": "completed"}]
    if not (editor.of_kind("plan")[-1]["entries"] == done and "Over." in editor.said()):
        editor.until(lambda _: editor.of_kind("plan")[-1]["entries"] == done and "Over." in editor.said())
    editor.leave()


@pytest.mark.slow
def test_questions_and_plans_are_put_as_choices(user):
    options = [{"label": "Red", "description": "Warm"}, {"label": "Blue", "description": "Cold"}]
    question = call("AskUserQuestion", questions=[{"question": "Which?", "header": "Colour", "options": options}])
    script = in_order(question, call("ExitPlanMode", plan="Paint it."), write("blue.txt"), "Painted.")
    editor = Editor(user, "--permission-mode", "plan", script=script)
    editor.new()
    editor.choices = ["2", "acceptEdits"]

    assert editor.prompt("Paint") == "end_turn"

    assert "The user answers: Blue" in user.requests()[1].latest
    assert editor.questions[1]["toolCall"]["content"][0]["content"]["text"] == "Paint it."
    assert editor.of_kind("current_mode_update")[-1]["currentModeId"] == "acceptEdits"
    assert (user.repo / "blue.txt").exists()
    assert {each["status"] for each in editor.calls()} == {"completed"}
    editor.leave()


@pytest.mark.slow
@needs_sandbox()
@pytest.mark.skipif(sys.platform != "linux", reason="this is how bubblewrap blocks")
def test_a_subagent_and_the_sandbox_ask_too(user):
    use_the_defaults()
    with outside_server() as (port, seen):
        main = [spawn("scout"), bash(f"curl -fsS --noproxy '' http://127.0.0.1:{port}/")]
        editor = Editor(user, script=team(main=main, scout=[write("note.txt"), "Noted."]))
        editor.new()
        editor.choices = ["yes", "no"]

        assert editor.prompt("Go") == "end_turn"

    assert seen == []
    titles = [each["toolCall"]["title"] for each in editor.questions]
    assert titles[0] == "scout: Write note.txt"
    assert titles[1].startswith("Let a command")
    assert (user.repo / "note.txt").exists()
    assert [each["status"] for each in editor.calls()] == ["completed", "completed", "failed", "failed"]
    editor.leave()


@pytest.mark.slow
def test_cancelling_and_a_signal_end_the_running_command(user):
    editor = Editor(user, *BYPASS, script=lambda _: bash("echo $$ > pid; exec sleep 600"))
    editor.new()
    file = user.repo / "pid"

    def start_command():
        file.unlink(missing_ok=True)
        editor.write(request := editor.message("session/prompt", prompt=[text("Sleep")]))
        return request, eventually(lambda: file.exists() and file.read_text().strip())

    editor.write(request := editor.message("session/prompt", prompt=[text("Oops")]), editor.cancel)
    assert editor.answer_to(request) == {"stopReason": "cancelled"}

    request, pid = start_command()
    editor.write(editor.cancel)
    assert editor.answer_to(request) == {"stopReason": "cancelled"}
    assert not is_running(pid)

    _, pid = start_command()
    editor.process.send_signal(signal.SIGTERM)
    assert editor.process.wait() == 0
    assert not is_running(pid)


@pytest.mark.slow
def test_mistakes_and_failures_are_errors_and_the_chat_goes_on(user, monkeypatch):
    editor = Editor(user, script=in_order("First.", Failure(400, "Not today"), "Still here.", "Afresh."))
    assert "absolute path" in editor.request("session/new", cwd="here", mcpServers=[])["message"]
    assert "nothing" in editor.load("nothing")["message"]
    assert "not open" in editor.prompt("Hello")
    editor.new()

    assert "empty" in editor.prompt(" ")
    assert "64 KB" in editor.prompt("x" * 70_000)
    assert "Base64" in editor.prompt({"type": "image", "mimeType": "image/png", "data": "?"})
    assert "audio" in editor.prompt({"type": "audio", "mimeType": "audio/wav", "data": "AA=="})
    assert "/compact" in editor.prompt("/compcat")
    assert editor.prompt("/tmp is full") == "end_turn"
    assert "Not today" in editor.prompt("Fail")

    user("stop", editor.session, code=0)
    editor.until(lambda _: "stop" in editor.said(quoted=True).lower())
    assert editor.prompt("Are you there?") == "end_turn"
    assert editor.said().endswith("Still here.")
    assert [editor.prompt("/clear"), editor.prompt("New")] == ["end_turn"] * 2
    editor.updates.clear()
    editor.load(editor.session)
    assert (editor.said("user"), editor.said()) == ("New", "Afresh.")
    editor.leave()

    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert "ANTHROPIC_API_KEY" in Editor(user).new()["message"]


@pytest.mark.slow
def test_the_model_changes_the_conversation_is_compacted_and_resuming_replays_nothing(user):
    editor = Editor(user, script=lambda _: "Noted, at some length. " * 20)
    editor.new()

    assert "needs a model" in editor.prompt("/model")
    assert [editor.prompt(each) for each in ("Half an emoji \ud83d", "/model opus", "Two")] == ["end_turn"] * 3
    assert ["opus" in each.model for each in user.requests()] == [False, True]
    assert editor.prompt("/compact") == "end_turn"
    assert "Compacted from" in editor.said(quoted=True)
    editor.leave()

    again = Editor(user)
    again.session = editor.session
    assert "modes" in again.request("session/resume", cwd=again.cwd)
    assert again.said("user") == again.said() == ""
    assert again.prompt("Three") == "end_turn"
    last = user.requests()[-1]
    assert "opus" in last.model
    assert "Noted, at some length." in last.text
    assert last.raw.count(b'"assistant"') == 1, "only the latest reply outlasts a summary"
    again.leave()
