"""No reply wedges a conversation. The scripted server refuses what the service would, and the fixtures check that."""

import json
from unittest.mock import ANY

import msgspec
import pytest
import trio

from orchestrate.agents.narrator import Narrator
from orchestrate.agents.transcript import Replied, ThinkingDropped
from orchestrate.concurrency import in_background
from orchestrate.events import AgentThinking
from orchestrate.models import retry
from orchestrate.models.messages import Text, Usage
from orchestrate.runs.record import RunRecord
from orchestrate.testing import Failure, Reply, ToolCall, in_order
from tests.support.scripts import PATIENCE, call, steps


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "_FIRST_PAUSE", 0.001)


@pytest.fixture
def count():
    async def run(_arguments, _call):
        run.times += 1
        return f"Run {run.times}."

    run.times = 0
    return run


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "claude-haiku-4-5"])
async def test_a_blank_reply_can_be_sent_back_with_or_without_its_thinking(load_agent, scripted, count, model):
    scripted.script = in_order(call("Count"), Reply("\n\n"), Reply(""), "Done.")
    agent = await load_agent(Count=count)
    await agent.reconfigure(model, ["Work."])
    for _ in range(2):
        assert (await agent.run_turn()).succeeded
        await agent.tell("More.")
    await agent.transcript.append(ThinkingDropped())
    agent = await load_agent(Count=count)

    assert (await agent.run_turn()).succeeded
    assert (agent.conversation.last_words, count.times) == ("Done.", 1)


@pytest.mark.parametrize("content", [(), (Text("\n\n"),)])
async def test_a_transcript_that_holds_an_empty_reply_goes_on(load_agent, scripted, content):
    scripted.script = in_order("Done.")
    await (await load_agent()).transcript.append(Replied("claude-sonnet-5-6", content, "end_turn", Usage()))
    agent = await load_agent()
    await agent.tell("More.")

    assert (await agent.run_turn()).succeeded


async def test_one_id_for_every_call(load_agent, scripted, count):
    scripted.script = in_order(*[ToolCall("Count", id="call_0")] * 3, "Done.")
    agent = await load_agent(Count=count)
    agent.calls_left = 2
    await agent.run_turn()
    agent = await load_agent(Count=count)

    assert (await agent.run_turn()).succeeded
    assert [request.latest for request in scripted.requests[1:]] == ["Run 1.", "Run 2.", "Run 3."]
    assert scripted.requests[3].messages[:5] == scripted.requests[2].messages
    assert [agent.conversation.has_result_of(f"ann/{reply}/call_0") for reply in range(3)] == [True] * 3


async def test_a_lost_call_is_asked_for_once_and_an_odd_name_is_answered(load_agent, scripted, count):
    hollow = Reply("I will count.", stop_reason="tool_use")
    scripted.script = in_order(hollow, call("functions.Count"), call("Count"), hollow, hollow)

    assert (await (await load_agent(Count=count)).run_turn()).succeeded
    assert "no tool call" in scripted.requests[1].latest
    assert "You have: Count" in scripted.requests[2].latest
    assert (len(scripted.requests), count.times) == (5, 1)


async def test_streams_that_keep_breaking_give_way_to_whole_replies(load_agent, scripted, count):
    def gateway(request):
        step = Reply("Done.") if request.turn else Reply("", call("Count"), thinking="Hm.")
        step.interruption = "cut" if request.body["stream"] else None
        return step

    scripted.script = gateway
    agent = await load_agent(Count=count)

    assert (await agent.run_turn()).succeeded
    assert [request.body["stream"] for request in scripted.requests] == [True, True, False, False]
    assert (agent.conversation.last_words, count.times) == ("Done.", 1)


async def test_a_server_that_only_streams_is_asked_to_again(load_agent, scripted):
    cut = Reply("Half", interruption="cut")
    scripted.script = in_order(cut, cut, Failure(400, "stream must be true"), "Done.")

    assert (await (await load_agent()).run_turn()).succeeded
    assert [request.body["stream"] for request in scripted.requests] == [True, True, False, True]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        *[(f"claude-{name}", {"type": "adaptive"}) for name in ("opus-5-6", "opus-5", "sonnet-4-6", "haiku-5-5")],
        ("claude-haiku-4-5-20251001", {"type": "enabled", "budget_tokens": 2048}),
    ],
)
async def test_each_model_is_sent_the_thinking_that_it_takes(load_agent, scripted, model, expected):
    scripted.script = in_order("Done.")
    agent = await load_agent()
    await agent.reconfigure(model, ["Work."])

    assert (await agent.run_turn()).succeeded
    assert scripted.requests[0].body["thinking"] == expected | {"display": "summarized"}


async def test_a_gateway_that_refuses_thinking_is_not_sent_it_again(load_agent, scripted, count):
    scripted.script = in_order(Failure(400, "thinking.display: Extra inputs are not permitted"), call("Count"), "Done.")

    assert (await (await load_agent(Count=count)).run_turn()).succeeded
    assert ["thinking" in request.body for request in scripted.requests] == [True, False, False]


async def test_a_chat_is_told_what_the_model_is_thinking_about(load_agent, scripted):
    scripted.script = in_order(Reply("", thinking="First this.\n\nThen the tests.", interruption="stall"))
    agent, (send, told) = await load_agent(), trio.open_memory_channel(9)
    agent.narrator = Narrator("ann", send.send)
    async with in_background(agent.run_turn):
        with trio.fail_after(PATIENCE):
            while await told.receive() != AgentThinking("ann", "Then the tests.", at=ANY):
                pass


def test_encoded_arguments_are_judged_and_run_as_meant_and_only_an_old_default_timeout_is_raised(user):
    todos = json.dumps([{"content": "Test", "status": "pending", "activeForm": "Testing"}])
    wrapped = call("Write", arguments=json.dumps({"file_path": "secret.txt", "content": "x"}))
    read = ToolCall("Read", raw_json='{}{"file_path": "README.md", "limit": "1", "offset": "null"}')
    script = steps([call("TodoWrite", todos=todos), read, wrapped])

    ran = user.execute(script, "--deny", "Edit(secret.txt)", "--idle-timeout", 90, code=1)

    results = user.server.requests[1].results
    assert [result.is_error for result in results] == [False, False, True]
    assert "Permission denied" in results[2].text
    stored = json.loads((user.folder(ran) / "run.json").read_text())
    old = {name: value for name, value in stored.items() if name != "has_old_defaults"}
    slow = old | {"options": old["options"] | {"idle_timeout": 900}}
    records = (msgspec.json.decode(json.dumps(each), type=RunRecord) for each in (stored, old, slow))
    assert [record.options.idle_timeout for record in records] == [90, 300, 900]
