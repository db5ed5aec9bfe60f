"""Deferred tools. The scripted server refuses any request whose thinking is bound to another prefix."""

import json
from pathlib import Path

from orchestrate.testing import Reply, ScriptedServer
from tests.support.mcp_server import entry
from tests.support.repos import write_files
from tests.support.scripts import call, spawn, steps, team

WEATHER = "mcp__s__weather"


def install(*switches):
    write_files(Path.home(), {".orchestrate/mcp.json": json.dumps({"mcpServers": {"s": entry(*switches)}})})


def thinking(*calls):
    return Reply("", *calls, thinking="Hm.")


def thoughts(request):
    return request.raw.count(b'"signature"')


def declared(request, name):
    return next((tool for tool in request.body["tools"] if tool["name"] == name), None)


def test_300_tools_cost_little_and_load_without_a_rewrite_also_for_forks_and_after_resuming(user):
    user.execute(steps())
    install("many")
    script = team(
        main=[
            thinking(call("ToolSearch", query="select:mcp__s__nothing")),
            thinking(call("ToolSearch", query="temperature tomorrow")),
            thinking(call(WEATHER)),
            thinking(spawn("twin", subagent_type="fork")),
        ],
        twin=lambda request: thinking(call(WEATHER)) if "a fork of" in request.latest else "Done.",
    )
    user.execute(script)
    user("exec", "--resume", "latest", "Go on", code=0)

    bare, first, missed, loaded, called, *later = user.requests()
    assert (len(first.raw) - len(bare.raw)) / 4 < 2400
    assert "310 tools to load" in first.text
    assert missed.results[0].is_error
    assert declared(missed, WEATHER) is None
    assert loaded.results[0].attachments == ({"type": "tool_reference", "tool_name": WEATHER},)
    assert loaded.usage["cache_read_input_tokens"] >= missed.usage["cache_read_input_tokens"] > 0
    assert called.results[0].text == user.requests(agent="twin")[-1].results[0].text == "weather was called"
    assert all(declared(request, WEATHER)["defer_loading"] and thoughts(request) >= 4 for request in later)


def test_a_loaded_tool_survives_a_summary(user):
    install("many")
    replies = iter([thinking(call("ToolSearch", query=f"select:{WEATHER}"))] + [Reply("x" * 9000, call(WEATHER))] * 7)
    user.execute(
        lambda request: "Notes." if request.wants_summary else next(replies, "Done."), "--context-window", 20_000
    )
    last = user.requests()[-1]
    assert any(request.wants_summary for request in user.requests())
    assert "defer_loading" not in declared(last, WEATHER)
    assert "tools to load" in last.text


def test_a_changed_list_of_tools_rewrites_nothing(user):
    install()
    search = call("ToolSearch", query="sprout")
    user.execute(steps(thinking(call("mcp__s__grow")), thinking(search), thinking(call("mcp__s__sprout"))))
    install("odd")
    user("exec", "--resume", "latest", "Go on", code=0)
    first, grown, _, used, resumed = user.requests()
    assert grown.body["tools"] == first.body["tools"]
    assert used.results[0].text == "sprout was called"
    assert (resumed.body["tools"], thoughts(resumed) >= 3) == (used.body["tools"], True)
    assert "either" in resumed.latest


def test_a_model_without_deferred_loading_gets_plain_tools(user):
    script = steps(thinking(call("ToolSearch", query="notebook")), thinking(call("ToolSearch", query="NotebookEdit")))
    with ScriptedServer(script, extra_models=["local"]) as server:
        user.execute(None, "--model", "local", "--base-url", server.environment["ANTHROPIC_BASE_URL"])
    first, loaded, again = server.requests
    assert server.rejections == []
    assert declared(first, "NotebookEdit") is None
    assert loaded.results[0].text == "You can now call: NotebookEdit."
    assert b"defer_loading" not in again.raw
    assert (declared(again, "NotebookEdit") is not None, thoughts(again)) == (True, 1)
