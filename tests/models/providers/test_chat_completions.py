"""The ways in which servers bend OpenAI's protocol."""

import json

import pytest

from orchestrate.agents.history import encode
from orchestrate.agents.window import sizes_in
from orchestrate.models.catalogue import Catalogue
from orchestrate.models.errors import classify
from orchestrate.models.messages import Base64, Document, Image, Message, Request, Text, ToolResult, Usage
from orchestrate.models.provider import Fault, ModelError, Progress
from orchestrate.models.providers.switchboard import Switchboard
from tests.support.dialects import KEY, Canned, Front
from tests.support.openai_dialects import chunk

HELLO = Message("user", (Text("Hello"),))
DONE = [chunk(content="Done."), chunk("stop"), "[DONE]"]


@pytest.fixture
def front(scripted):
    with Front("openai", scripted) as front:
        yield front


@pytest.fixture
async def ask(front, scripted):
    async def ask(answers, *messages, model="openai:some-model", tools=()):
        front.canned += [each if isinstance(each, Canned) else Canned(each) for each in answers]
        request = Request(model, [], encode(tools), [encode(each) for each in messages or [HELLO]], 100)
        return await switchboard.stream(request, Progress(lambda _: None))

    async with Switchboard(Catalogue.load({}), front.environment | scripted.environment, None, 30) as switchboard:
        yield ask


def piece(name=None, arguments=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


async def test_calls_are_told_apart_however_they_are_sent(ask):
    a, b = '{"n": 1}', '{"n": 2}'
    dialects = {
        "no index": [piece("Read", a, id="x"), piece("Read", b, id="y")],
        "one index": [piece("Read", a, id="x", index=0), piece("Read", b, id="y", index=0)],
        "one id": [piece("Read", a, id="x", index=0), piece("Read", b, id="x", index=1)],
        "neither": [piece("Read", a[:3]), piece(None, a[3:]), piece("Read", b, id="")],
        "name in each piece": [piece("Read", p, index=i) for i, p in [(0, a[:3]), (1, b), (0, a[3:])]],
        "a new id in each piece": [piece("Read", id="p"), piece(None, a, id="q"), piece("Read", b, id="r")],
        "objects": [piece("Read", json.loads(a), index=0), piece("Read", json.loads(b), index=1)],
    }
    for dialect, pieces in dialects.items():
        for ending in ([chunk("stop")], ["[DONE]"]):
            reply = await ask([[{"choices": []}, *pieces, *ending]])
            assert [(call.name, call.input) for call in reply.calls] == [("Read", {"n": 1}), ("Read", {"n": 2})], (
                dialect
            )
            assert (reply.stop_reason, len({call.id for call in reply.calls})) == ("tool_use", 2)


async def test_usage_counts_hidden_reasoning_and_a_partial_count_is_none(ask):
    whole = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 150}
    whole["prompt_tokens_details"] = {"cached_tokens": 60}

    assert (await ask([[*DONE[:2], {"usage": whole}]])).usage == Usage(40, 50, 60)
    assert (await ask([[*DONE[:2], {"usage": {"prompt_tokens": 100}}]])).usage == Usage()
    assert (await ask([[{"usage": whole}, *DONE]])).usage == Usage()


@pytest.mark.parametrize("junk", ["{", "[1]", {"choices": [{"delta": {"tool_calls": 3}}]}, {"error": "It fell over."}])
async def test_a_stream_that_goes_wrong_is_retried_and_may_have_been_billed(ask, junk):
    with pytest.raises(ModelError) as caught:
        await ask([[DONE[0], junk, *DONE]])

    assert (caught.value.fault, caught.value.was_turned_away) == (Fault.TRANSIENT, False)


async def test_signatures_and_reasoning_go_back_to_their_own_model_alone(ask, front, scripted):
    signed = {"google": {"thought_signature": "c2lnbmVk"}}
    pieces = [chunk(reasoning_content="Hm."), piece("Read", "{}", extra_content=signed), piece("Glob", "{}"), "[DONE]"]
    reply = await ask([pieces], model="openai:gemini-a")
    results = Message("user", tuple(ToolResult(call.id, "") for call in reply.calls))
    history = (HELLO, Message("assistant", reply.content), results)

    for model in ("gemini-a", "gemini-b", "other"):
        await ask([DONE], *history, model=f"openai:{model}")
    scripted.script = lambda _: "Taken over."
    on_claude = await ask([], *history, model="claude-sonnet-5-6")

    same, sibling, other = (each.body["messages"][1] for each in front.calls[1:])
    assert [call.get("extra_content") for call in same["tool_calls"]] == [signed, None]
    assert same["reasoning_content"] == "Hm."
    assert "skip_thought_signature_validator" in str(sibling)
    assert not any(word in f"{other} {scripted.requests[0].raw}" for word in ("signature", "Hm."))
    assert (on_claude.text, scripted.rejections) == ("Taken over.", [])


async def test_a_long_tool_name_is_short_for_the_server_alone(ask, front):
    names = [f"mcp__{'a' * 50}__{middle}_{'z' * 50}" for middle in ("get", "put")]
    tools = [{"name": name, "description": "", "input_schema": {}} for name in names]
    await ask([DONE], tools=tools)
    _, short = (tool["function"]["name"] for tool in front.calls[0].body["tools"])
    reply = await ask([[piece(short, "{}"), "[DONE]"]], tools=tools)
    await ask([DONE], HELLO, Message("assistant", reply.content), Message("user", (ToolResult(reply.calls[0].id, ""),)))

    assert (len(short), reply.calls[0].name) == (64, names[1])
    assert front.calls[-1].body["messages"][1]["tool_calls"][0]["function"]["name"] == short


async def test_what_a_server_refuses_is_left_out_from_then_on(ask, front):
    refusals = [
        Canned({"error": {"message": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'."}}, 400),
        Canned({"detail": [{"loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}]}, 422),
        Canned({"error": {"message": "image input is not supported"}}, 500),
    ]
    media = (Image(Base64("image/png", "AAAA"), 1, 1), Document(Base64("application/pdf", "BBBB"), 1, "Page one."))

    await ask([*refusals, DONE], Message("user", media))
    await ask([DONE], Message("user", media))

    first, *_, last = (each.body for each in front.calls)
    assert (len(front.calls), first["max_tokens"], last["max_completion_tokens"]) == (5, 100, 100)
    assert "base64,AAAA" in str(first)
    assert not any(word in str(last) for word in ("AAAA", "BBBB", "stream_options"))
    assert "Page one." in last["messages"][0]["content"]


async def test_a_key_that_an_error_repeats_is_taken_out(ask):
    with pytest.raises(ModelError, match=r"provided: \[the key\].*OPENAI_API_KEY"):
        await ask([Canned({"error": f"Incorrect API key provided: {KEY}"}, 400)])


def test_each_service_has_its_own_words_for_a_fault():
    overflows = [
        {"message": "This model's maximum context length is 80 tokens. However, you requested 90 tokens"},
        {"error": "This model's maximum prompt length is 80 but the request contains 90 tokens."},
        [{"error": {"message": "The input token count (90) exceeds the maximum number of tokens allowed (80)."}}],
        {"type": "exceed_context_size_error", "message": "(90 tokens) exceeds the available context size (80 tokens)"},
    ]
    for body in overflows:
        error = classify(400, body, "m")
        assert (error.fault, sizes_in(str(error))) == (Fault.PROMPT_TOO_LONG, (90, 80))
    assert classify(400, {"message": "Input is too long for requested model."}, "m").fault is Fault.PROMPT_TOO_LONG
    assert classify(400, {"message": "The provided model identifier is invalid."}, "m").fault is Fault.UNKNOWN_MODEL
    assert classify(429, {"code": "insufficient_quota", "message": "Pay."}, "m").fault is Fault.SPEND_LIMIT
