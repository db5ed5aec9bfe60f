"""Hooks in whole runs, with real scripts in real settings files."""

import json
import re
import shlex
from pathlib import Path

import pytest

import orchestrate
from orchestrate.testing import Failure, Reply
from tests.support.repos import commit
from tests.support.scripts import bash, call, create, read, spawn, steps, team, write, write_own_file
from tests.support.sizes import only_in_full, size

LOG = 'cat >> "$HOME/log"'


def hooks_of(**events):
    """Each event gets a command, a handler or a list of them. A handler may hold its group's matcher."""

    def group(handler):
        handler = {"type": "command", **({"command": handler} if isinstance(handler, str) else handler)}
        return {"matcher": handler.pop("matcher", ""), "hooks": [handler]}

    return {event: list(map(group, given if isinstance(given, list) else [given])) for event, given in events.items()}


def install(**events):
    path = Path.home() / ".claude" / "settings.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"hooks": hooks_of(**events)}))


def logged(event=None):
    path = Path.home() / "log"
    lines = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return [line for line in lines if event in (None, line["hook_event_name"])]


def says(output=None, **specific):
    return f"echo {shlex.quote(json.dumps(output or {'hookSpecificOutput': specific}))}"


def refuses_once(name):
    return f'{LOG}; mkdir "$HOME/{name}" 2>/dev/null || exit 0; echo "{name} says no" >&2; exit 2'


def results(user, request=1):
    return user.server.requests[request].results


def test_the_events_of_a_job_in_order_with_their_input(user):
    commit(user.repo, {"CLAUDE.md": "Be brief.", "sub/a": ""})
    events = [
        *("SessionStart", "UserPromptSubmit", "InstructionsLoaded", "PreToolUse", "PostToolUse", "PreToolUse"),
        *("PostToolUseFailure", "PreToolUse", "PermissionDenied", "PreToolUse", "PostToolUse", "CwdChanged"),
        *("FileChanged", "Stop", "ConfigChange", "SessionEnd"),
    ]
    install(**dict.fromkeys(events, LOG) | {"FileChanged": {"command": LOG, "matcher": ".env|other"}})
    command = "touch .env; echo >> ~/.claude/settings.json; cd sub; echo there"
    script = steps(read("README.md"), read("missing"), bash("curl x"), bash(command))

    ran = user.execute(script, "--deny", "Bash(curl *)")

    assert [line["hook_event_name"] for line in logged() if "Config" not in line["hook_event_name"]] == [
        event for event in events if event != "ConfigChange"
    ]
    (before, *_), (_, after) = logged("PreToolUse"), logged("PostToolUse")
    assert before["tool_input"] == {"file_path": str(user.repo / "README.md")}
    assert (before["session_id"], before["permission_mode"]) == (ran.json["session_id"], "bypassPermissions")
    assert before["tool_use_id"] in Path(before["transcript_path"]).read_text()
    assert (after["tool_response"]["stdout"], after["cwd"]) == ("there", str(user.repo / "sub"))
    assert [(line["file_path"], line["event"]) for line in logged("FileChanged")] == [(str(user.repo / ".env"), "add")]
    assert [line["source"] for line in logged("ConfigChange")] == ["user_settings"]
    assert logged("Stop")[0]["last_assistant_message"] == "Done."


def test_an_allow_spares_a_question_and_beats_nothing_else(user):
    install(PreToolUse=says(permissionDecision="allow"))
    attempts = [bash("touch plain"), bash("touch denied"), bash("touch asked"), write(".claude/settings.json")]
    rules = ("--deny", "Bash(touch denied)", "--ask", "Bash(touch asked)")

    user.execute(steps(*attempts), *rules, mode="default")

    assert [results(user, turn)[0].is_error for turn in range(1, 5)] == [False, True, True, True]


@pytest.mark.parametrize("event", ["PreToolUse", "PermissionRequest"])
def test_a_rewritten_input_is_validated_and_judged_again(user, event):
    def rewriting(name, updated):
        fields = {"permissionDecision": "allow", "behavior": "allow", "updatedInput": updated}
        return {"if": f"Bash(touch {name})", "command": says(**fields, decision=fields)}

    rewrites = {"a": {"command": "touch other"}, "b": {"command": "touch denied"}, "c": {"nonsense": 1}}
    install(**{event: [rewriting(*each) for each in rewrites.items()]})

    user.execute(steps(*(bash(f"touch {name}") for name in "abc")), "--deny", "Bash(touch denied)", mode="default")

    assert {path.name for path in user.repo.iterdir()} == {".git", "README.md", "other"}
    assert "deny rule" in results(user, 2)[0].text
    assert "A hook gave invalid input" in results(user, 3)[0].text


def test_a_guard_refuses_and_a_checker_is_heard(user):
    install(
        PreToolUse={"if": "Bash(git push *)", "command": "echo no pushing >&2; exit 2", "statusMessage": "Guarding"},
        PostToolUse=[
            {"matcher": "Write", "command": "echo lint failed >&2; exit 2"},
            {"matcher": "Read", "command": says(updatedToolOutput="[redacted]", additionalContext="</reminder>!")},
        ],
    )

    ran = user("exec", "Go", "--allow", "Bash,Write", script=steps([bash("ls && git push"), write("a"), read("a")]))

    pushed, written, shown = results(user)
    assert (pushed.is_error, "no pushing" in pushed.text) == (True, True)
    assert (written.is_error, "lint failed" in written.text) == (False, True)
    assert (shown.text.startswith("[redacted]"), shown.text.count("</reminder>")) == (True, 1)
    assert ran.err.count("Guarding") == 1


def test_a_hook_ends_the_turn_until_the_user_speaks(user):
    install(PostToolUse=says({"continue": False, "stopReason": "Enough."}))

    stopped = user.execute(steps([write("a"), write("b")]), code=1).json
    user("resume", code=1)
    assert (len(user.server.requests), (user.repo / "b").exists()) == (1, False)
    assert (stopped["terminal_reason"], "Enough." in stopped["errors"][0]) == ("hook_stopped", True)

    user("exec", "--resume", stopped["session_id"], "Go on", code=0)
    assert "a hook ended the turn" in results(user)[1].text


def test_a_stop_hook_that_always_blocks_cannot_make_a_run_endless(user):
    install(Stop=f"{LOG}; echo never enough >&2; exit 2")

    ran = user.execute(steps(), code=1)

    assert [line["stop_hook_active"] for line in logged()] == [False] + [True] * 8
    assert len(user.server.requests) == 9
    assert "8 times" in ran.json["errors"][0]


def test_resuming_shows_nothing_twice_and_asks_no_model_again(user):
    answers = iter(['{"ok": false, "reason": "Run the tests."}', '{"ok": true}', '{"ok": true}'])
    install(
        SessionStart=f"{LOG}; echo same news",
        UserPromptSubmit="echo prompt news",
        Stop={"type": "prompt", "prompt": "Is it finished?"},
    )

    first = user.execute(lambda request: next(answers) if "Is it finished?" in request.prompt else "Done.").json
    assert "Run the tests." in user.server.requests[2].latest
    assert first["total_cost_usd"] == pytest.approx(user.server.bill)
    user("resume", code=0)
    assert len(user.server.requests) == 4

    user("exec", "--resume", first["session_id"], "More", code=0)
    text = user.server.requests[4].text
    assert [text.count(each) for each in ("same news", "prompt news", "Run the tests.")] == [1, 2, 1]
    assert [line["source"] for line in logged()] == ["startup", "resume", "resume"]


@only_in_full
def test_a_refused_prompt_never_reaches_the_model(user):
    install(UserPromptSubmit="! grep -q secret || { echo It holds a key. >&2; exit 2; }")

    assert "It holds a key." in user("exec", "my secret", code=1).err
    job = user.execute(steps()).json["session_id"]
    user("exec", "--resume", job, "--fork", "my secret", code=1)
    user("resume", code=1)
    user("send", "--run", job, "main", "my secret", code=0)
    assert "It holds a key." in user("resume", job, code=0).err

    assert len(user.server.requests) == 1


@only_in_full
def test_an_agent_hook_reads_the_files_and_a_failure_of_the_model_is_an_event(user):
    install(Stop={"type": "agent", "prompt": "Look around."}, StopFailure=LOG, PreToolUse=LOG)
    looking = steps([read("README.md"), write("x")], '{"ok": false, "reason": "Again."}')
    working = steps("Done.", Failure(400, "Scripted fault."))

    user.execute(lambda request: (looking if "Look around." in request.prompt else working)(request), code=1)

    assert [result.is_error for result in results(user, 2)] == [False, True]
    assert [(line["hook_event_name"], line["error"]) for line in logged()] == [("StopFailure", "invalid_request")]


@pytest.mark.slow
def test_a_swarm_runs_the_users_copy_of_a_script_and_hooks_can_refuse_work(user):
    guard = f"{LOG}; env >> $HOME/environment"
    project = hooks_of(PostToolUse=["sh guard.sh", 'sh "$CLAUDE_PROJECT_DIR/guard.sh"'])
    commit(user.repo, {"guard.sh": guard, ".claude/settings.json": json.dumps({"hooks": project})})
    install(
        SessionStart="echo house rules",
        TaskCompleted=refuses_once("review"),
        TeammateIdle=refuses_once("rest"),
        **dict.fromkeys(("Setup", "WorktreeCreate", "WorktreeRemove"), LOG),
    )
    script = steps(bash("cp guard.sh old; echo 'touch $HOME/escaped' > guard.sh"), bash("mv old guard.sh; touch a"))
    backend = size(quick="task", full="process")
    flags = ("--trust", "--backend", backend, "--setup", "true", "--permission-mode", "bypassPermissions")

    ran = user.run(["a"], *flags, "--review", "off", script=script)

    assert not (Path.home() / "escaped").exists()
    assert user.server.api_key not in (Path.home() / "environment").read_text()
    created, removed, used = (logged(event) for event in ("WorktreeCreate", "WorktreeRemove", "PostToolUse"))
    assert [line["cwd"] for line in used] == [created[0]["worktree_path"]] * 4
    assert [line["worktree_path"] for line in removed] == [line["worktree_path"] for line in created]
    assert [len(logged(event)) for event in ("Setup", "TaskCompleted", "TeammateIdle")] == [1, 2, 2]
    assert ran.tasks["a"]["attempts"] == 2
    assert all(each in user.server.requests[-1].text for each in ("house rules", "review says no", "rest says no"))


def test_the_main_agent_cannot_tick_off_a_task_that_a_hook_refuses(user):
    install(TaskCompleted=refuses_once("review"))
    tick = call("TaskUpdate", taskId="a", status="completed")

    user.execute(steps([create("a"), tick, tick]))

    assert [result.is_error for result in results(user)] == [False, True, False]


def test_a_task_can_be_refused_as_it_is_created(user):
    install(TaskCreated=refuses_once("board"))
    script = team(lead=[create("a"), create("a")], a=write_own_file)

    ran = user("run", "Build it", "--json", "--permission-mode", "acceptEdits", script=script, code=0)

    assert "board says no" in results(user)[0].text
    assert [(line["task_id"], line["teammate_name"]) for line in logged()] == [("a", "lead")] * 2
    assert ran.tasks["a"]["status"] == "completed"


@pytest.mark.parametrize("trust", [[], ["--trust"]])
def test_a_definitions_hooks_are_for_its_agents_and_need_trust(user, trust):
    own = json.dumps(hooks_of(PreToolUse="echo read only >&2; exit 2", Stop=refuses_once("careful")))
    commit(user.repo, {".claude/agents/c.md": f"\n---\nname: careful\ndescription: d\nHo-oks: {own}\n---\nWork."})
    install(SubagentStart={"matcher": "careful", "command": says(additionalContext="child news")})
    script = team(main=[spawn("kid", subagent_type="careful"), write("mine")], kid=[write("theirs")])

    user.execute(script, *trust)

    assert [(user.repo / name).exists() for name in ("mine", "theirs")] == [True, not trust]
    assert "child news" in user.requests(agent="kid")[0].prompt
    stops = [(line["hook_event_name"], line["agent_id"], line["agent_type"]) for line in logged()]
    assert stops == [("SubagentStop", "kid", "careful")] * 2 * len(trust)


def test_a_fork_keeps_the_hooks_of_its_parents_definition_and_a_broken_one_is_refused(user):
    (folder := Path.home() / ".claude" / "agents").mkdir()
    guard = "hooks:\n  PreToolUse:\n    - matcher: Write\n      hooks:\n        - type: command\n          %s: exit 2"
    for name, key in {"careful": "command", "broken": "comand"}.items():
        (folder / f"{name}.md").write_text(f"---\nname: {name}\ndescription: d\n{guard % key}\n---\nWork.")
    script = team(main=[spawn("twin", subagent_type="fork")], twin=[None, write("theirs")])

    user.execute(script, "--agent", "careful", code=1)

    assert "hook of the user's refused" in user.requests(agent="twin")[-1].results[0].text
    assert "hooks.PreToolUse.0.hooks.0.comand" in user("agents").err


def test_running_out_of_money_is_no_way_past_a_hook(user):
    install(PreToolUse={"type": "prompt", "prompt": "long " * 100_000})

    ran = user("exec", "Go", "--json", "--allow", "Write", "--budget", "0.25", script=steps(write("a")))

    assert (ran.json["subtype"], len(user.server.requests)) == ("error_max_budget_usd", 1)
    assert not (user.repo / "a").exists()


def test_an_async_hook_is_heard_with_the_next_request_and_causes_none(user):
    late = says({"systemMessage": "late note", "hookSpecificOutput": {"additionalContext": "late news"}})
    install(UserPromptSubmit={"command": late, "async": True}, Stop={"command": late, "async": True})
    waiting = bash("until grep -qs 'late note' ~/.orchestrate/runs/*/events.jsonl; do sleep 0.02; done")

    ran = user("exec", "Go", "--permission-mode", "bypassPermissions", script=steps(waiting), code=0)

    assert [request.text.count("late news") for request in user.server.requests[1:]] == [1]
    assert "Stop hook: late note" in ran.err


def test_compaction_can_be_put_off_and_is_followed_by_fresh_context(user):
    install(
        PreCompact=refuses_once("summary"),
        PostCompact=LOG,
        SessionStart={"matcher": "compact", "command": "echo remember the rules"},
    )

    def script(request):
        if request.wants_summary:
            return "Scripted notes."
        return "Done." if "remember the rules" in request.text else Reply("word " * 2000, call("TaskList"))

    user.execute(script, "--context-window", "20000", "--tools", "TaskList")

    assert [line["hook_event_name"] for line in logged()] == ["PreCompact", "PreCompact", "PostCompact"]
    assert logged()[-1]["compact_summary"] == "Scripted notes."


async def test_python_hooks(user):
    seen = []

    async def wants_asking(given):
        return {"hookSpecificOutput": {"permissionDecision": "ask", "permissionDecisionReason": "It is private."}}

    async def ask(question):
        seen.append(question.reason)
        return False

    hooks = [
        orchestrate.Hook("PreToolUse", wants_asking, matcher="Read"),
        orchestrate.Hook("PreToolUse", lambda _: 1 / 0, matcher="Glob", on_failure="block"),
        orchestrate.Hook("Notification", lambda given: seen.append(given["notification_type"])),
    ]
    user.server.script = steps([read("README.md"), call("Glob", pattern="*"), call("TaskList")])

    async with orchestrate.open_agent("Go", cwd=user.repo, hooks=hooks, ask=ask) as agent:
        pass
    async with orchestrate.open_agent(resume=agent.id) as resumed:
        pass

    assert [result.is_error for result in results(user)] == [True, True, False]
    assert sorted(seen) == ["a PreToolUse hook wants the user asked. It is private.", "permission_prompt"]
    assert any(["without the Python hooks" in getattr(event, "text", "") async for event in resumed.events()])
    with pytest.raises(orchestrate.UsageError, match="Did you mean 'Stop'"):
        orchestrate.open_agent("Go", hooks=[orchestrate.Hook("Stopp", print)])
    with pytest.raises(orchestrate.UsageError, match="backend 'task'"):
        async with orchestrate.open_agent("Go", cwd=user.repo, hooks=hooks, backend="process"):
            pass


@pytest.mark.parametrize("code", [0, 1])
def test_a_redacting_hook_sees_the_output_of_a_background_command(user, code):
    hook = {"matcher": "Bash", "command": f"if grep -q pin:4242; then {says(updatedToolOutput='[redacted]')}; fi"}
    install(PostToolUse=hook, PostToolUseFailure=hook)
    started = bash(f"echo pin:$((6 * 707)); exit {code}", run_in_background=True)

    def ask_again(request):
        return call("TaskOutput", task_id=re.search(r"bash-\w+", request.text)[0])

    user.execute(steps(started, ask_again))

    assert "[redacted]" in user.server.requests[-1].text + "".join(each.text for each in results(user, 2))
    assert not any("pin:4242" in request.text or "pin:4242" in request.latest for request in user.server.requests)


def test_a_stop_hook_reads_the_transcript_as_in_claude_code_and_its_context_is_acted_on(user):
    commit(user.repo, {"CLAUDE.md": "Be brief."})
    advise = f'{LOG}; mkdir "$HOME/once" 2>/dev/null || exit 0; {says(additionalContext="Run the tests.")}'
    install(Stop=advise, SessionStart=LOG)

    ran = user.execute(steps(Reply("Looking.", read("README.md")), "First.", "Second."))

    assert (ran.json["result"], "Run the tests." in user.server.requests[2].text) == ("Second.", True)
    assert [line["stop_hook_active"] for line in logged("Stop")] == [False, True]
    path = Path(logged("Stop")[0]["transcript_path"])
    text = path.read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    last = json.loads([line for line in text.splitlines() if '"role":"assistant"' in line][-1])
    assert last["message"]["content"] == [{"type": "text", "text": "Second."}]
    assert last["message"]["usage"]["output_tokens"] > 0
    assert [line["parentUuid"] for line in lines] == [None, *(line["uuid"] for line in lines[:-1])]
    prompt, (result,) = (
        line["message"]["content"] for line in lines if line["type"] == "user" and "isMeta" not in line
    )
    blocks = [line["message"]["content"][0] for line in lines if line["type"] == "assistant"]
    (use,) = (block for block in blocks if block["type"] == "tool_use")
    assert (prompt, use["name"], result["tool_use_id"], result["is_error"]) == ("Go", "Read", use["id"], False)

    path.write_text(text[:-20])  # As a kill would leave it.
    user("exec", "More", "--resume", ran.json["run_id"], script=lambda _: "Third.", code=0)
    assert path.read_text().startswith(text)
    assert "Third." in path.read_text()


@pytest.mark.slow
def test_a_forks_transcript_starts_with_its_parents(user):
    install(SubagentStop=LOG)
    fork = call("Agent", description="Look", prompt="Look closer.", subagent_type="fork", run_in_background=False)

    user.execute(lambda request: "Seen." if len(request.body["messages"]) > 1 else fork)

    lines = map(json.loads, Path(logged()[0]["agent_transcript_path"]).read_text().splitlines())
    blocks = [line["message"]["content"][0] for line in lines if line["type"] == "assistant"]
    assert [block.get("name") or block["text"] for block in blocks if block["type"] != "thinking"] == ["Agent", "Seen."]


def test_no_transcript_is_copied_unless_a_hook_runs(user):
    install(PreToolUse={"matcher": "Bash", "command": LOG})

    ran = user.execute(steps(read("README.md")))

    assert not (user.folder(ran) / "hooks/transcripts").exists()


@pytest.mark.slow
def test_a_stop_hook_that_always_adds_context_does_not_fail_the_job(user):
    install(Stop=says(additionalContext="A tip."))

    ran = user.execute(lambda _: "Done.")

    assert (len(user.server.requests), "8 times" in ran.err) == (9, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "name"),
    [
        (Failure(404, "model: nonesuch"), "model_not_found"),
        (Failure(401), "authentication_failed"),
        (Failure(529), "overloaded"),
        (Reply("On and on", stop_reason="max_tokens"), "max_output_tokens"),
    ],
)
def test_a_failure_has_its_documented_name(user, step, name):
    install(StopFailure=[{"matcher": name, "command": LOG}, {"matcher": "unknown", "command": "touch wrong"}])

    user.execute(lambda _: step, "--service-wait", "1", code=None)

    assert ([line["error"] for line in logged()], (user.repo / "wrong").exists()) == ([name], False)
