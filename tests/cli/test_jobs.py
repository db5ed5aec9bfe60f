"""`exec` as a headless job: background commands, resuming, streams and schemas."""

import json
import signal
import subprocess

import pytest

from orchestrate.errors import UsageError
from orchestrate.testing import Reply
from tests.support.scripts import Signal, background, bash, call, create, read, spawn, steps, team, write
from tests.support.user import eventually, finish, is_running

SCHEMA = json.dumps({"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]})


def command_id(request):
    return request.text.split("Started ")[1].split()[0]


def test_a_job_waits_for_a_background_command_and_hears_of_it_once(user, tmp_path):
    gate = tmp_path / "go"
    start = bash(f"until test -e {gate}; do sleep 0.02; done; echo built; exit 3", run_in_background=True)

    ran = user.execute(steps(start, lambda _: (gate.touch(), "Bye.")[1], "Heard it."))

    assert "failed with exit code 3.\nbuilt" in user.server.requests[2].latest
    assert (ran.json["result"], len(user.server.requests)) == ("Heard it.", 3)


def test_a_background_command_can_be_looked_at_and_stopped(user):
    def look_and_stop(request):
        name = command_id(request)
        return [
            bash("until test -s pid; do sleep 0.02; done"),
            call("TaskOutput", task_id=name, block=False),
            call("TaskStop", task_id=name),
        ]

    user.execute(steps(bash("echo up; echo $$ > pid; sleep 600", run_in_background=True), look_and_stop))

    _, looked, stopped = user.server.requests[2].results
    assert looked.text.endswith("is still running.\nup")
    assert "was killed" in stopped.text
    assert not is_running(int((user.repo / "pid").read_text()))
    assert len(user.server.requests) == 3


def test_a_teammate_hears_of_its_background_command_before_it_submits(user):
    ran = user.run(["a"], "--allow", "Bash", script=steps(bash("sleep 0.3; touch late.txt", run_in_background=True)))

    assert "late.txt" in user.landed(ran)


def test_resuming_goes_on_in_the_same_conversation_with_the_saved_options(user):
    first = user.execute(steps("One.", write("a.txt"), "Two."), "--model", "haiku")

    second = user("exec", "--resume", first.json["run_id"][:6], "And then?", "--json", code=0)

    assert (second.json["run_id"], second.json["result"]) == (first.json["run_id"], "Two.")
    assert user.server.requests[1].messages[:1] == user.server.requests[0].messages
    assert user.server.requests[1].usage["cache_read_input_tokens"] > 0
    assert (user.repo / "a.txt").exists()


def test_resuming_with_another_model_or_other_tools_drops_the_thinking_that_they_void(user):
    user.execute(steps(read("README.md")))

    user("exec", "--resume", "Say more now.", "--model", "opus", "--tools", "Read", code=0)

    request = user.server.requests[-1]
    assert (request.model, request.tool_names, b'"signature"' in request.raw) == ("claude-opus-5-6", ["Read"], False)


def test_resuming_with_nothing_to_read_calls_no_model(user):
    user.execute(steps("Only once."))

    assert user("exec", "--resume", code=0).out == "Only once.\n"
    assert len(user.server.requests) == 1


@pytest.mark.slow
def test_an_interrupted_job_goes_on_with_its_child_and_its_team(user):
    stalled = {name: Signal() for name in ("kid", "a")}
    never = Reply("…", interruption="stall")
    main = [[background("kid"), call("TeamCreate", team_name="crew"), create("a"), spawn("ann")]]

    def half_then(name, last):
        def script(request):
            if "Created" not in request.latest:
                return write(f"{name}-half.txt") if "half" not in request.text else "Done."
            return last(name)(request) if "half" in request.latest else "Done."

        return script

    def scripts(last):
        return team(main=main, kid=half_then("kid", last), a=half_then("a", last))

    process = user.spawn(
        "exec", "Go", "--permission-mode", "acceptEdits", script=scripts(lambda name: stalled[name].fire(never))
    )
    eventually(lambda: all(each.is_set() for each in stalled.values()))
    assert "still running" in user("exec", "--resume", code=2).err
    process.send_signal(signal.SIGINT)
    assert finish(process).code == 130

    ran = user("exec", "--resume", "--json", script=scripts(lambda name: lambda _: write(f"{name}-rest.txt")), code=0)

    assert user.landed(ran) == {"README.md", "a-half.txt", "a-rest.txt"}
    assert all(user.show(ran.json["unmerged"]["kid"], f"kid-{part}.txt") for part in ("half", "rest"))
    assert user.requests(agent="main")[-1].text.count("Agent kid completed") == 1


def test_stream_json_input_gives_a_result_per_message_and_ends_with_stdin(user):
    flags = ("--input-format", "stream-json", "--output-format", "stream-json")
    process = user.spawn("exec", *flags, script=steps("First.", "Second."), stdin=subprocess.PIPE)

    def say(line):
        process.stdin.write(line + "\n")
        process.stdin.flush()

    def next_line(kind):
        return next(line for line in map(json.loads, process.stdout) if line["type"] == kind)

    say(json.dumps({"type": "control_request", "request_id": "r1", "request": {"subtype": "initialize"}}))
    assert next_line("control_response")["response"] == {"subtype": "success", "request_id": "r1"}
    say(json.dumps({"type": "user", "message": {"role": "user", "content": "One?"}}))
    assert next_line("result")["result"] == "First."
    say("{not json")
    say(json.dumps({"type": "user", "message": {"role": "user", "content": [{"type": "text", "text": "Two?"}]}}))
    assert next_line("result")["result"] == "Second."
    ran = finish(process, "")

    assert (ran.code, ran.out) == (0, "")
    assert "line 3" in ran.err
    assert "Two?" in user.server.requests[1].latest


def test_a_result_that_does_not_fit_the_schema_goes_back_to_the_model(user):
    script = steps("It is three.", call("StructuredOutput", count="three"), call("StructuredOutput", count=3))

    ran = user("exec", "Count", "--json-schema", SCHEMA, script=script, code=0)

    assert json.loads(ran.out) == {"count": 3}
    assert "$.count: 'three' is not of type 'integer'" in user.server.requests[2].latest
    assert len(user.server.requests) == 3


@pytest.mark.parametrize("reply", [call("StructuredOutput", result=[1, 2]), "```json\n[1, 2]\n```"])
def test_a_schema_from_a_file_need_not_be_an_object(user, tmp_path, reply):
    (tmp_path / "schema.json").write_text(
        '{"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}}'
    )

    assert user.execute(steps(reply), "--json-schema", tmp_path / "schema.json").json["structured_output"] == [1, 2]


@pytest.mark.parametrize("reply", ["No.", call("StructuredOutput", count=None)])
def test_a_model_that_never_fits_the_schema_fails(user, reply):
    ran = user.execute(lambda _: reply, "--json-schema", SCHEMA, code=1)

    assert (ran.json["subtype"], len(user.server.requests)) == ("error_max_structured_output_retries", 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Go", "--json-schema", '{"type": "thing"}'], "not a valid JSON Schema"),
        (["Go", "--json-schema", '{"$ref": "http://127.0.0.1:9/s"}'], "nothing is fetched"),
        (["Go", "--input-format", "stream-json"], "--output-format stream-json"),
        (["Go", "--agent", "nobody"], "not defined"),
        (["--resume"], "no exec job"),
    ],
)
def test_bad_usage(user, arguments, message):
    assert message in user("exec", *arguments, code=2).err


def test_a_child_that_cannot_get_its_worktree_stays_out_of_the_users_files(user, monkeypatch):
    async def refuse():
        raise UsageError("git is too old.")

    script = team(main=[background("x")], x=[write("x.txt")])
    assert "one shared Python environment" in user.execute(script, "--setup", "pip install -e .", code=2).err
    monkeypatch.setattr("orchestrate.runs.repository.local.check_git_version", refuse)

    user.execute(script)

    assert "git is too old" in user.requests(agent="x")[-1].latest
    assert not (user.repo / "x.txt").exists()


def test_a_job_that_cannot_be_found_because_git_fails_says_so(user):
    user("exec", "Go", script=lambda _: "Done.", code=0)
    (user.repo / ".git/config").write_text("[broken")
    assert "bad config" in user("exec", "More", "--resume", code=2).err
