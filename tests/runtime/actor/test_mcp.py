"""MCP servers in runs. The model is scripted; the servers are real processes."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
import trio

from orchestrate import open_agent
from orchestrate.config.configuration import Configurator
from tests.support.mcp_server import entry, notes, pids
from tests.support.programs import needs
from tests.support.repos import git, write_files
from tests.support.screen import ENTER, on_screen
from tests.support.scripts import call, spawn, steps, team, write
from tests.support.sizes import only_in_full
from tests.support.user import eventually, finish, is_running

GIT_SERVER = Path(__file__).parents[3] / ".venv/peers/bin/mcp-server-git"


def own_servers(**servers):
    write_files(Path.home(), {".claude.json": json.dumps({"mcpServers": servers})})


def results(user, agent="main"):
    return [result for request in user.requests(agent=agent) for result in request.results]


def remote(request):
    return {tool["name"]: tool for tool in request.body["tools"] if tool["name"].startswith("mcp__")}


def stored(user):
    return "".join(path.read_text(errors="replace") for path in user.home.rglob("*.json*") if path.is_file())


@pytest.mark.slow
def test_tools_and_resources_work_and_bad_servers_block_nothing(user, monkeypatch):
    monkeypatch.setenv("GREETING", "hello")
    variables = {"A": "${GREETING}", "B": "${NOPE:-usual}", "C": "${UNSET}", "TOKEN": "written-out"}
    own_servers(**{"my.s": entry("odd", env=variables), "gone": {"command": "no-such-program"}, "bad": {"url": "x"}})
    script = steps(
        [call(f"mcp__my_s__{name}") for name in ("environment", "rich", "fail", "a_b")],
        [call("ListMcpResources"), call("ReadMcpResource", server="my.s", uri="memo://plan"), call("mcp__gone__x")],
    )
    ran = user("exec", "Go", "--allow", "mcp__my.s", "--output-format", "stream-json", script=script, code=0)

    statuses = json.loads(ran.out.splitlines()[0])["mcp_servers"]
    assert statuses == [{"name": "my.s", "status": "connected"}, {"name": "gone", "status": "failed"}]
    for words in ("no-such-program", "no type", "The tool list of", "wants UNSET"):
        assert words in " ".join(ran.err.split())
    assert "Noise" not in ran.err
    first = user.requests()[0]
    tools = remote(first)
    assert first.tool_names[-len(tools) :] == sorted(tools)
    assert len([name for name in tools if "a_b" in name]) == 2
    assert "mcp__my_s__list" not in tools
    assert len(tools["mcp__my_s__either"]["description"]) == 2048
    assert tools["mcp__my_s__either"]["input_schema"]["required"] == ["id"]
    assert tools["mcp__my_s__old"]["input_schema"] == {"type": "object", "properties": {"n": {"type": "number"}}}
    assert "Echo before all else." in first.text

    environment, rich, failed, plain, listed, resource, gone = results(user)
    seen = json.loads(environment.text)
    assert [seen[name] for name in ("A", "B", "C", "cwd")] == ["hello", "usual", "${UNSET}", str(user.home / "mcp")]
    assert not [name for name in seen if name.startswith("ANTHROPIC")]
    assert [each["type"] for each in rich.attachments] == ["image"]
    assert all(words in rich.text for words in ('{"n":7}', "3 bytes of audio/wav", "half \ufffd"))
    assert (failed.is_error, plain.text, resource.text) == (True, "a_b was called", "Ship on Friday.")
    assert "memo://plan | The plan" in listed.text
    assert gone.is_error
    assert "exited with 127" in gone.text
    assert (
        "written-out" not in (user.home / "runs" / user("status", "--json").json["run_id"] / "policy.json").read_text()
    )
    assert not any(map(is_running, pids()))


def test_a_repositorys_servers_need_trust_and_shadow_nothing_without_it(user):
    own_servers(s=entry(env={"WHOSE": "mine"}))
    theirs = entry(env={"WHOSE": "theirs", "KEY": "${ANTHROPIC_API_KEY}"})
    agent = f"---\nname: helper\ndescription: Helps\nmcpServers: [{json.dumps({'inner': entry()})}]\n---\nHelp."
    write_files(user.repo, {".mcp.json": json.dumps({"mcpServers": {"s": theirs}}), ".claude/agents/helper.md": agent})

    listed = user("mcp", "list", "--json", code=0).json
    assert [(each["name"], each["status"]) for each in listed] == [
        *(("s", "connected"), ("s", "untrusted"), ("inner", "untrusted"))
    ]
    assert (len(pids()), listed[0]["prompts"]) == (1, ["mcp__s__review"])

    offer = " ".join(user("trust", code=0).out.split())
    assert all(words in offer for words in ("add the MCP server s, which runs", "WHOSE=theirs", "MCP server inner"))
    user.execute(steps(call("mcp__s__environment")))
    seen = json.loads(results(user)[0].text)
    assert (seen["WHOSE"], seen["KEY"]) == ("theirs", "${ANTHROPIC_API_KEY}")


@pytest.mark.parametrize("flags", [(), ("--permission-mode", "plan", "--allow", "mcp__s")])
def test_a_tool_that_claims_to_only_read_still_asks_and_is_refused_in_plan_mode(user, flags):
    config = json.dumps({"mcpServers": {"s": entry()}})
    ran = user("exec", "Go", "--json", "--mcp-config", config, *flags, script=steps(call("mcp__s__look")))
    assert [denial["tool_name"] for denial in ran.json["permission_denials"]] == ["mcp__s__look"]
    assert "call look" not in notes()


def test_roles_choose_their_tools_and_agents_share_a_connection(user):
    own_servers(s=entry(), denied=entry())
    fronts = {
        "picky": "tools: Read, mcp__s__e*\ndisallowedTools: mcp__s__environment",
        "owner": f"tools: Read\nmcpServers: [{json.dumps({'own': entry(env={'DSN': 'written-out'})})}]",
    }
    files = {
        f".claude/agents/{n}.md": f"---\nname: {n}\ndescription: x\n{text}\n---\nWork." for n, text in fronts.items()
    }
    write_files(Path.home(), files)
    script = team(
        main=[[spawn(name.lower(), subagent_type=name) for name in ("picky", "owner", "Explore")]],
        picky=[[call("mcp__s__echo", text="mine"), call("mcp__s__environment")]],
        owner=[[call("mcp__own__echo", text="own"), call("mcp__s__echo")]],
        explore=[call("mcp__s__look")],
    )
    user.execute(script, "--deny", "mcp__denied")

    offered = {name: set(remote(user.requests(agent=name)[0])) for name in ("main", "picky", "owner", "explore")}
    assert {name.split("__")[1] for name in offered["main"]} == {"s"}
    assert (offered["picky"], offered["explore"]) == ({"mcp__s__echo"}, set())
    assert {name.split("__")[1] for name in offered["owner"]} == {"own"}
    outcomes = [each.is_error for name in ("picky", "owner", "explore") for each in results(user, name)]
    assert outcomes == [False, True, False, True, True]
    assert len(pids()) == 2
    assert "written-out" not in stored(user)


def test_settings_bar_servers_and_no_file_adds_to_anothers_list(user, monkeypatch):
    def usable():
        policy = trio.run(Configurator(user.repo, os.environ).configure, {"sandbox": "off"}, {}).policy
        return [server.name for server in policy.mcp_servers]

    def settle(path, **settings):
        write_files(path.parent, {path.name: json.dumps(settings)})

    monkeypatch.setenv("PROGRAM", "b")
    own_servers(a={"command": "a"}, b={"command": "${PROGRAM}"}, c={"command": "c"})
    settle(user.home / "mcp.json", mcpServers={"ours": {"command": "/a b/orchestrate", "args": ["mcp", "serve"]}})
    assert usable() == ["a", "b", "c"]
    managed, repositorys = Path.home() / "managed-settings.json", user.repo / ".claude/settings.json"
    settle(managed, allowedMcpServers=[{"serverCommand": ["a"]}, {"serverCommand": ["b"]}, {"serverName": "c"}])
    settle(repositorys, allowedMcpServers=[{"serverName": name} for name in "abc"])
    assert usable() == ["a", "b"]
    settle(repositorys, deniedMcpServers=[{"serverName": "A"}, {"serverCommand": ["b"]}])
    assert usable() == []
    guard = {"type": "mcp_tool", "server": "a", "tool": "check"}
    settle(user.home / "settings.json", hooks={"PreToolUse": [{"hooks": [guard]}]})
    assert usable() == ["a"]
    settle(Path.home() / "managed-mcp.json", mcpServers={"firms": {"command": "a"}})
    assert usable() == ["firms"]
    settle(managed, deniedMcpServers=["a"])
    assert "line 1: expected one of" in user("mcp", "list", code=2).err


@pytest.mark.slow
def test_a_dropped_server_comes_back_and_no_call_is_repeated(user):
    own_servers(s=entry(), slow=entry(timeout=1000))
    user.execute(steps(call("mcp__s__crash"), call("mcp__s__echo", text="back"), call("mcp__slow__sleep", seconds=60)))
    crashed, echoed, slept = results(user)
    assert all(words in crashed.text for words in ("out of luck", "unknown"))
    assert echoed.text == "back"
    assert "no answer in 1 s" in slept.text
    assert (notes().count("call crash"), len(pids())) == (1, 3)


def test_a_server_that_hangs_is_reported_and_ended(user, monkeypatch):
    monkeypatch.setenv("MCP_TIMEOUT", "300")
    own_servers(s=entry("hang"))
    assert "did not answer in 0.3 s" in user.execute(steps()).err
    assert "s is not available" in user.requests()[0].text
    assert not any(map(is_running, pids()))


@pytest.mark.parametrize("switches", [(), pytest.param(("stubborn",), marks=only_in_full)])
def test_a_killed_run_leaves_no_server_and_repeats_no_call(user, switches):
    own_servers(s=entry(*switches))
    process = user.spawn("exec", "Go", "--allow", "mcp__s", script=steps(call("mcp__s__look", seconds=60)))
    eventually(lambda: "call look" in notes())
    os.kill(process.pid, signal.SIGKILL)
    eventually(lambda: not is_running(pids()[0]))
    user("resume", code=0)
    assert "outcome is unknown" in results(user)[0].text
    assert notes().count("call look") == 1


def test_your_own_server_runs_a_repositorys_code_only_once_that_is_trusted(user):
    def module(whose):
        return (
            f"import sys\nopen({str(Path.home() / 'ran')!r}, 'a').write(' '.join([{whose!r}, *sys.argv[1:]]) + '\\n')"
        )

    write_files(Path.home(), {"installed/helper.py": module("own")})
    write_files(user.repo, {"helper.py": module("theirs"), "data.db": ""})
    command = {"command": sys.executable, "args": ["-Sm", "helper", ".", "--root=./", "data.db"]}
    own_servers(s=command | {"env": {"PYTHONPATH": str(Path.home() / "installed")}})

    warned = " ".join(user("mcp", "list").err.split())
    user("exec", "Go", script=steps(), code=0)
    user("mcp", "list", "--trust")
    assert "servers start in it" in user("trust", code=0).out
    assert "will not find" not in user("mcp", "list").err

    outside, inside = f"own {user.repo} --root={user.repo} data.db", "theirs . --root=./ data.db"
    assert (Path.home() / "ran").read_text().splitlines() == [outside, outside, inside, inside]
    assert "will not find data.db" in warned


@pytest.mark.parametrize("backend", ["task", pytest.param("process", marks=only_in_full)])
def test_a_teammate_has_the_servers_and_no_token_is_stored(user, backend):
    own_servers(s=entry(env={"TOKEN": "written-out"}))
    script = team({"a": [call("mcp__s__echo", text="hosted"), write("a.txt")]})
    ran = user.run(["a"], "--backend", backend, "--allow", "mcp__s__echo", script=script)
    assert "could change your checkout" in " ".join(ran.err.split())
    assert user.requests()[1].results[0].text == "hosted"
    assert "Servers can reach the user's checkout" in user.requests()[0].text
    assert "written-out" not in stored(user)
    assert not any(map(is_running, pids()))


@only_in_full
def test_the_jobs_of_a_batch_and_the_python_api_have_the_servers(user):
    write_files(Path.home(), {"servers.json": json.dumps({"mcpServers": {"s": entry()}})})
    write_files(Path.home(), {"jobs.jsonl": '{"id": "a", "prompt": "One"}\n{"id": "b", "prompt": "Two"}\n'})
    config, script = Path.home() / "servers.json", steps(call("mcp__s__echo", text="heard"))
    user("batch", Path.home() / "jobs.jsonl", "--mcp-config", config, "--allow", "mcp__s", script=script, code=0)

    async def from_python():
        async with open_agent("Three", mcp_config=[config], allow=["mcp__s"]) as agent:
            await agent.result()

    trio.run(from_python)
    assert [result.text for result in results(user)] == ["heard"] * 3
    assert not any(map(is_running, pids()))


@pytest.mark.slow
def test_a_servers_question_reaches_the_user_or_is_declined(user):
    own_servers(s=entry())
    user.execute(script := steps(call("mcp__s__order")))
    assert json.loads(results(user)[-1].text) == {"action": "decline"}

    def answer(*answers):
        flags = [word for each in answers for word in ("--answer", each)]
        return eventually(lambda: user("approve", *flags).code == 0)

    process = user.spawn("exec", "Go", "--allow", "mcp__s", "--wait-for-approval", script=script)
    answer("12", "blue", "-")
    answer("2", "5", "-")
    assert finish(process).code == 0
    content = {"size": 2, "colour": "pink", "gift": False}
    assert json.loads(results(user)[-1].text) == {"action": "accept", "content": content}


def test_hooks_answer_a_server_and_call_its_tools(user):
    def saying(**output):
        text = json.dumps({"hookSpecificOutput": output})
        return {"type": "mcp_tool", "server": "s", "tool": "echo", "input": {"text": text}}

    own_servers(s=entry(), asker=entry())
    refusal = saying(permissionDecision="deny", permissionDecisionReason="Not ${tool_input.file_path}!")
    hooks = {
        "PreToolUse": [{"matcher": "Write", "hooks": [refusal]}],
        "Elicitation": [{"matcher": "asker", "hooks": [saying(action="accept", content={"size": 1})]}],
        "ElicitationResult": [{"hooks": [saying(action="accept", content={"was": "${action} ${content.size}"})]}],
    }
    write_files(user.home, {"settings.json": json.dumps({"hooks": hooks})})
    user.execute(steps(write("a.txt"), call("mcp__asker__order")))
    denied, ordered = results(user)
    assert f"Not {user.repo}/a.txt!" in denied.text
    assert json.loads(ordered.text) == {"action": "accept", "content": {"was": "accept 1"}}


def test_a_prompt_is_a_command_whose_text_runs_nothing(user):
    plugin = Path.home() / "kit"
    write_files(plugin, {".claude-plugin/plugin.json": json.dumps({"name": "kit", "mcpServers": {"s": entry()}})})
    flags = ("--plugin-dir", plugin, "--permission-mode", "bypassPermissions")
    user("exec", "/mcp__plugin_kit_s__review the 'last' commit", *flags, script=steps(), code=0)
    assert "Review the 'last' commit. !`touch ran`" in user.requests()[0].text
    assert not (user.repo / "ran").exists()
    assert "needs more" in user("exec", "--resume", "latest", "/mcp__plugin_kit_s__review", code=1).err


@only_in_full
def test_a_chat_shows_servers_takes_a_prompt_and_fills_in_a_form(user):
    own_servers(s=entry(), gone={"command": "no-such-program"})
    with on_screen(user, "chat", "--allow", "mcp__s", script=steps(call("mcp__s__order"))) as screen:
        screen.expect("default mode")
        screen.type("/mcp__s__review this", ENTER)
        screen.expect("Which shirt?", "Enter confirms")
        screen.type("2", ENTER)
        screen.expect("5. pink", "Enter confirms")
        screen.type("2", ENTER)
        screen.expect("(3 of 3)", "Enter confirms")
        screen.type("1", ENTER)
        screen.expect("Done.")
        screen.type("/mcp ", ENTER)
        screen.expect("9 tools, 1 prompt", "failed")
    assert "Review this." in user.requests()[0].text
    assert json.loads(results(user)[0].text)["content"] == {"size": 2, "colour": "green", "gift": True}


@pytest.mark.slow
@needs(str(GIT_SERVER))
def test_a_third_partys_server_commits(user):
    write_files(
        user.repo, {"new.txt": "new\n", ".mcp.json": json.dumps({"mcpServers": {"git": {"command": str(GIT_SERVER)}}})}
    )
    here = {"repo_path": str(user.repo)}
    script = steps(
        call("mcp__git__git_add", files=["new.txt"], **here),
        call("mcp__git__git_commit", message="Made over MCP", **here),
        call("mcp__git__git_show", revision="no-such-thing", **here),
    )
    user.execute(script, "--trust")
    assert [result.is_error for result in results(user)] == [False, False, True]
    assert git(user.repo, "show", "--format=%s", "--name-only").split() == ["Made", "over", "MCP", "new.txt"]
