"""The engine, with real commands and a real HTTP server on loopback."""

import json
import os
import shlex
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trio

from orchestrate.errors import OrchestrateError
from orchestrate.policy.hooks import Hook, read_hooks, scripts_of
from orchestrate.policy.hooks.engine import Engine
from orchestrate.policy.hooks.handlers import HookContext
from orchestrate.policy.hooks.hook import Function
from orchestrate.policy.hooks.verdict import NO_REASON, SILENCE, Verdict


class Bench:
    def __init__(self, project):
        self.project = project
        self.to_user, self.to_model, self.questions, self.functions = [], [], [], []
        self.scripted_answer = ""
        environment = {"PATH": os.environ["PATH"], "TOKEN": "t0ken", "OTHER": "other"}
        self.engine = Engine(HookContext(project, environment, project / ".io", self.consult, self.functions), self)

    async def consult(self, system, question, *, model, with_tools, timer):
        self.questions.append((question, model, with_tools))
        if isinstance(self.scripted_answer, Exception):
            raise self.scripted_answer
        return self.scripted_answer

    async def hook_started(self, hook):
        pass

    async def tell_user(self, text):
        self.to_user.append(text)

    async def tell_model_later(self, event, text):
        self.to_model.append(text)

    async def fire(self, *handlers, event="PreToolUse", matcher="", **given):
        hooks = []
        for handler in handlers:
            if callable(handler):
                hooks.append(Hook(event, matcher, Function("f", len(self.functions)), "hooks="))
                self.functions.append(handler)
            else:
                entry = {"type": "command", **({"command": handler} if isinstance(handler, str) else handler)}
                hooks += read_hooks({event: [{"matcher": matcher, "hooks": [entry]}]}, "settings.json")[0]
        self.engine.use(hooks)
        return await self.engine.fire(event, {"cwd": "/work tree", "tool_name": "Bash", **given})


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def echo(output):
    return f"printf %s {shlex.quote(json.dumps(output))}"


def specific(**fields):
    return {"hookSpecificOutput": fields}


def saying(**fields):
    return lambda _: specific(**fields)


ALLOW = specific(permissionDecision="allow")


@pytest.mark.parametrize(
    ("event", "command", "verdict"),
    [
        ("PreToolUse", "echo chatter; echo noise >&2", SILENCE),
        ("PreToolUse", "echo not that >&2; exit 2", Verdict(refusal="not that")),
        ("PreToolUse", f"{echo(ALLOW)}; exit 2", Verdict(refusal=NO_REASON)),
        ("PreToolUse", f"{echo({'decision': 'block', 'reason': 'no'})}; exit 1", Verdict(refusal="no")),
        ("PreToolUse", rf"printf '\357\273\277'; {echo(ALLOW)}; printf '\r\n'", Verdict(permission="allow")),
        ("UserPromptSubmit", "echo on call: nobody", Verdict(context=("on call: nobody",))),
        ("SessionStart", "echo look >&2; exit 2", Verdict(messages=("look",))),
    ],
)
async def test_exit_codes_and_output(bench, event, command, verdict):
    assert await bench.fire(command, event=event) == verdict


@pytest.mark.parametrize(
    ("event", "output", "verdict"),
    [
        ("PreToolUse", {"decision": "approve"}, Verdict(permission="allow")),
        ("PreToolUse", specific(permissionDecision="Deny", permissionDecisionReason=7), Verdict(refusal="7")),
        ("PreToolUse", {**ALLOW, "decision": "block"}, Verdict(refusal=NO_REASON)),
        ("PermissionRequest", specific(decision={"behavior": "allow"}), Verdict(permission="allow")),
        (
            "PermissionRequest",
            specific(decision={"behavior": "deny", "message": "no", "interrupt": True}),
            Verdict(refusal="no", stop="no"),
        ),
        ("PostToolUse", specific(updatedToolOutput={"stdout": "x", "stderr": ""}), Verdict(updated_output="x")),
        ("PostToolUse", ALLOW, SILENCE),
        ("Stop", {"continue": False, "stopReason": "a", "systemMessage": "b"}, Verdict(stop="a", messages=("b",))),
    ],
)
async def test_json_output(bench, event, output, verdict):
    assert await bench.fire(lambda _: output, event=event) == verdict


@pytest.mark.parametrize("fields", [{"permissionDecision": "defer"}, {"permissionDecision": "no"}, {"updatedInput": 1}])
async def test_what_cannot_be_done_as_the_hook_meant_is_refused(bench, fields):
    assert (await bench.fire(saying(**fields))).refusal


async def test_deny_beats_ask_beats_allow_and_a_permission_is_for_one_input(bench):
    allow, ask, deny = (saying(permissionDecision=each) for each in ("allow", "ask", "deny"))
    first, second = (saying(updatedInput={"command": each}) for each in "12")

    assert await bench.fire(allow, deny, ask, first) == Verdict(refusal=NO_REASON)
    assert await bench.fire(allow, ask) == Verdict(permission="ask")
    assert await bench.fire(allow, first) == Verdict(updated_input={"command": "1"})
    assert (await bench.fire(first, second)).updated_input == {"command": "1"}
    assert "Only the first" in bench.to_user[0]


@pytest.mark.parametrize(
    ("matcher", "matched"),
    [
        ("Edit|Write", {"Edit"}),
        ("bash, Task", {"Bash", "Agent"}),
        ("Edit$", {"Edit", "NotebookEdit"}),
        (r"^mcp__(?<s>\w+)__\k<s>", {"mcp__a__a"}),
    ],
)
async def test_matchers(bench, matcher, matched):
    names = ["Edit", "NotebookEdit", "Bash", "Agent", "mcp__a__a", "mcp__a__b"]
    block = saying(permissionDecision="deny")

    assert {name for name in names if (await bench.fire(block, matcher=matcher, tool_name=name)).refusal} == matched


async def test_a_matcher_cannot_hang(bench):
    await bench.fire("true", matcher="^(a|a|aa)+$", tool_name="a" * 60 + "!")

    assert "takes too long" in bench.to_user[0]


async def test_a_command_starts_in_the_project_and_its_input_stays_text(bench):
    command = 'cat > given; echo "$CLAUDE_PROJECT_DIR|$ORCHESTRATE_AGENT_DIR" > places'
    unread = {"command": "touch", "args": ["${CLAUDE_PROJECT_DIR}/$(a b)"]}
    text = "$(touch x) ' é" * 20_000

    assert await bench.fire(command, unread, tool_input={"command": text}) == SILENCE

    given = json.loads((bench.project / "given").read_text())
    assert (given["hook_event_name"], given["tool_input"]["command"]) == ("PreToolUse", text)
    assert (bench.project / "places").read_text() == f"{bench.project}|/work tree\n"
    assert {path.name for path in bench.project.rglob("*")} == {"given", "places", "$(a b)", ".io"}


async def test_handlers_run_side_by_side_and_duplicates_once(bench):
    os.mkfifo(bench.project / "pipe")

    verdict = await bench.fire("echo once > pipe", "cat pipe", "cat pipe", event="SessionStart")

    assert verdict.context == ("once",)


@pytest.mark.parametrize(("command", "says"), [("echo oops >&2; exit 1", "1. oops"), ("echo '{\"a'", "not one JSON")])
async def test_a_failure_is_reported_and_blocks_only_if_asked_to(bench, command, says):
    assert (await bench.fire(command)).refusal is None
    assert says in bench.to_user[0]
    assert "settings.json" in bench.to_user[0]
    assert says in (await bench.fire(command, {"command": command, "onFailure": "block"})).refusal


async def test_a_timeout_ends_every_process_of_the_hook(bench):
    os.mkfifo(pipe := bench.project / "held")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)

    verdict = await bench.fire({"command": "sleep 600 > held & wait", "timeout": 0.3, "onFailure": "block"})

    assert "stopped after 0.3 s" in verdict.refusal
    with trio.fail_after(30):
        async with trio.lowlevel.FdStream(reader) as stream:
            assert await stream.receive_some() == b""


async def test_floods_are_cut(bench):
    verdict = await bench.fire("yes | head -c 9000000; yes | head -c 3000000 >&2; exit 2")

    assert len(verdict.refusal) <= 10_000


async def test_an_async_hook_holds_nothing_up_and_is_heard_later(bench):
    os.mkfifo(pipe := bench.project / "pipe")

    async with bench.engine.running():
        assert await bench.fire({"command": "cat pipe >&2; exit 2", "async": True}) == SILENCE
        await trio.Path(pipe).write_text("late news")

    assert bench.to_model == ["late news"]


async def test_functions_may_be_async_and_may_fail(bench):
    async def meddle(given):
        given["tool_input"].clear()
        return specific(additionalContext="seen")

    tool_input = {"command": "ls"}
    verdict = await bench.fire(meddle, lambda _: 1 / 0, lambda _: True, tool_input=tool_input)

    assert (verdict.context, tool_input) == (("seen",), {"command": "ls"})
    assert ["ZeroDivisionError" in bench.to_user[0], "Return a dict" in bench.to_user[1]] == [True, True]


@pytest.mark.parametrize(
    ("answer", "refusal"),
    [
        ('{"ok": true}', None),
        ('It wrote {"ok": true}, but:\n```json\n{"ok": false, "reason": "untested"}\n```', "untested"),
        ("Perhaps.", "no yes or no"),
        (OrchestrateError("No service."), "No service."),
    ],
)
async def test_a_model_can_object_but_not_permit(bench, answer, refusal):
    bench.scripted_answer = answer

    verdict = await bench.fire({"type": "agent", "prompt": "Is $ARGUMENTS fine?", "model": "m", "onFailure": "block"})

    assert verdict.permission is None
    assert refusal in verdict.refusal if refusal else verdict == SILENCE
    ((question, *rest),) = bench.questions
    assert (json.loads(question[3:-6])["tool_name"], rest) == ("Bash", ["m", True])


@pytest.fixture
def endpoint():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            given = json.loads(self.rfile.read(int(self.headers["content-length"])))
            reason = f"{given['tool_name']} {self.headers['authorization']}"
            self.send_response(307 if self.path == "/moved" else 200)
            self.send_header("location", "/")
            self.end_headers()
            try:
                self.wfile.write(json.dumps({"decision": "block", "reason": reason}).encode())
                while self.path == "/endless":
                    self.wfile.write(b" " * 1_000_000)
            except OSError:
                pass

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


async def test_http(bench, endpoint):
    hook = {"type": "http", "headers": {"Authorization": "${TOKEN}/$OTHER"}, "allowedEnvVars": ["TOKEN"]}

    verdict = await bench.fire(*({**hook, "url": endpoint + path} for path in ("/", "/moved", "/endless")))

    assert verdict.refusal == "Bash t0ken/"
    assert ["status 307" in bench.to_user[0], "more than 8 MB" in bench.to_user[1]] == [True, True]


def test_the_scripts_that_hooks_name(tmp_path):
    (tmp_path / "tool").write_text("#!/bin/sh\n")
    (tmp_path / "notes.md").write_text("notes")
    (tmp_path / "link.sh").symlink_to("real/target")
    commands = [
        '"$CLAUDE_PROJECT_DIR"/bin/guard --strict && A=b ./later',
        "cat notes.md docs/x | uv run ${CLAUDE_PROJECT_DIR}/'my hooks/a.py' >> logs/out",
        "sh tool; sh link.sh; /usr/bin/env true # it's fine",
    ]
    hooks, _ = read_hooks({"Stop": [{"hooks": [{"type": "command", "command": each} for each in commands[:2]]}]}, "s")
    more, _ = read_hooks({"Stop": [{"hooks": [{"type": "command", "command": commands[2]}]}]}, "s")

    found = {str(path.relative_to(tmp_path)) for path in scripts_of(hooks + more, tmp_path)}

    assert found == {"bin/guard", "later", "my hooks/a.py", "tool", "link.sh", "real/target"}
