"""The ways in which servers bend OpenAI's protocol."""

import json

import pytest

from orchestrate.agents.window import sizes_in
from orchestrate.models.errors import classify
from orchestrate.models.messages import Base64, Document, Image, Message, Text, ToolResult, ToolUse, Usage
from orchestrate.models.provider import Fault, ModelError
from orchestrate.testing import Reply
from tests.support.dialects import KEY, Canned
from tests.support.openai_dialects import chunk
from tests.support.scripts import read, steps

HELLO = Message("user", (Text("Hello"),))
DONE = [chunk(content="Done."), chunk("stop"), "[DONE]"]
CLAUDE = "openai:claude-sonnet-5-6"
TOOLS = [{"name": "Read", "description": "Reads a file.", "input_schema": {"type": "object"}}]
FROM_CLAUDE = (
    Message("assistant", (ToolUse("toolu_01", "Read", {}),)),
    Message("user", (ToolResult("toolu_01", "B."),)),
)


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
        "the name last": [
            piece(None, a, index=0),
            piece("Read", index=0),
            piece(None, b, index=1),
            piece("Read", index=1),
        ],
        "an index for each piece": [
            piece(*p, index=i) for i, p in enumerate([("Read",), (None, a[:3]), (None, a[3:]), ("Read", b)])
        ],
        "all again at the end": [piece("Read", p, id=p, index=i) for i, p in enumerate([a, b, a, b])],
        "an end after each piece": [piece("Read", a, index=0), chunk("tool_calls"), piece("Read", b, index=1)],
    }
    for dialect, pieces in dialects.items():
        for ending in ([chunk("stop")], ["[DONE]"]):
            reply = await ask([[{"choices": []}, *pieces, *ending]])
            assert [(call.name, call.input) for call in reply.calls] == [("Read", {"n": 1}), ("Read", {"n": 2})], (
                dialect
            )
            assert (reply.stop_reason, len({call.id for call in reply.calls})) == ("tool_use", 2)


async def test_one_call_is_one_call_however_it_is_sent(ask):
    arguments = {"n": {}, "text": "a\nb"}
    whole, first = json.dumps(arguments), {"id": "x", "index": 0}
    fragments = [whole[:6], "{}", whole[8:]]
    dialects = {
        "{} first": [piece("Read", "{}", **first), piece(None, whole, index=0)],
        "{} first, named twice": [piece("Read", "{}", **first), piece("Read", whole, **first)],
        "{} first, then fragments": [piece("Read", p) for p in ("{}", *fragments)],
        "{} last": [piece("Read", whole, **first), piece("Read", "{}", **first)],
        "whole in each piece": [piece("Read", whole, **first)] * 3,
        "whole in each piece, with no id": [piece("Read", whole)] * 3,
        "fragments, then whole": [piece("Read", **first), *(piece(None, p) for p in (*fragments, whole))],
        "all so far in each piece": [piece("Read", whole[:end], **first) for end in (3, 9, None, None)],
        "an object that grows": [piece("Read", {"n": {}}, **first), piece("Read", arguments, **first)],
        "encoded twice": [piece("Read", json.dumps(whole))],
        "fenced": [piece("Read", f"```json\n{whole}\n```\n")],
        "a raw newline": [piece("Read", whole.replace("\\n", "\n"))],
        "the name in pieces": [piece("Re", **first), piece("ad", index=0), piece(None, whole, index=0)],
        "a template's prefix": [piece("functions.Read:0", whole)],
        "a template's token": [piece("Read<|channel|>commentary", whole)],
        "an empty call after it": [piece("Read", whole, **first), piece("", "", index=1)],
        "the older field": [chunk(function_call={"name": "Read", "arguments": whole})],
        "a message for a delta": [{"choices": [{"message": piece("Read", whole)["choices"][0]["delta"]}]}],
    }
    for dialect, pieces in dialects.items():
        reply = await ask([[*pieces, chunk("tool_calls"), chunk("tool_calls")]], tools=TOOLS)
        assert ([(c.name, c.input) for c in reply.calls], reply.unusable_calls) == ([("Read", arguments)], {}), dialect


async def test_calls_that_are_alike_all_run_and_arguments_are_never_guessed(ask):
    twice = await ask([[piece("Read", "{}", index=0), piece("Read", "{}", index=1), "[DONE]"]])
    unclear = await ask([[piece("Read", '{"n": 1}'), piece(None, '{"n": 2}'), "[DONE]"]])

    assert (len(twice.calls), twice.unusable_calls) == (2, {})
    assert list(unclear.unusable_calls) == [call.id for call in unclear.calls] != []


async def test_a_stream_that_lost_its_call_or_went_on_after_its_end_is_broken(ask):
    for pieces in ([DONE[0], chunk("tool_calls"), "[DONE]"], [DONE[0], chunk("stop"), piece("Read", "{")]):
        with pytest.raises(ModelError, match="broke off"):
            await ask([pieces])
    whole = {"choices": [{"message": {"content": "Done."}, "finish_reason": "tool_calls"}]}

    assert (await ask([whole], streams=False)).stop_reason == "tool_use"


async def test_an_empty_reply_can_be_sent_back(ask, scripted):
    scripted.script = lambda _: "Going on."
    for content in (None, "\n\n"):
        empty = await ask([[chunk(content=content), chunk("stop")]])
        reply = await ask([], HELLO, Message("assistant", empty.content), HELLO, model=CLAUDE)
        assert (empty.stop_reason, reply.text) == ("end_turn", "Going on.")


async def test_mistral_gets_its_order_of_roles_and_its_ids_and_no_field_that_it_lacks(ask, front, scripted):
    front.like, scripted.script = "mistral", lambda _: "Noted."
    first = await ask([[chunk(reasoning_content="Hm."), piece("Read", "{}"), "[DONE]"]], model=CLAUDE)
    history = [HELLO, *FROM_CLAUDE, Message("assistant", first.content)]
    history.append(Message("user", (ToolResult(first.calls[0].id, "A."), Text("Mail."))))

    await ask([], *history, model=CLAUDE, tools=TOOLS)
    learnt = len(front.calls)
    reply = await ask([], *history, model=CLAUDE, tools=TOOLS)

    *_, result, _, mail = front.calls[-1].body["messages"]
    assert (reply.text, len(front.calls) - learnt) == ("Noted.", 1)
    assert (result["content"], mail) == ("A.", {"role": "user", "content": "Mail."})


async def test_deepseek_gets_reasoning_with_every_reply_even_where_none_is_left(ask, front, scripted):
    front.like, scripted.script = "deepseek", lambda _: "Taken."
    thought = await ask([[chunk(reasoning_content="Hm."), *DONE]], model=CLAUDE)

    reply = await ask([], HELLO, *FROM_CLAUDE, Message("assistant", thought.content), HELLO, model=CLAUDE, tools=TOOLS)

    sent = [each["reasoning_content"] for each in front.calls[-1].body["messages"] if each["role"] == "assistant"]
    assert (reply.text, sent) == ("Taken.", [" ", "Hm."])


async def test_reasoning_goes_back_under_the_name_that_it_came_with(ask, front):
    reply = await ask([[chunk(reasoning="Hm."), *DONE]])
    await ask([DONE], HELLO, Message("assistant", reply.content), HELLO)

    assert front.calls[-1].body["messages"][1] == {"role": "assistant", "reasoning": "Hm.", "content": "Done."}
    assert "cache_control" not in str(front.calls[-1].body)


async def test_claude_on_openrouter_gets_its_signed_thinking_back_and_reads_the_cache(ask, front, scripted):
    front.like = "openrouter"
    scripted.script = steps(Reply("", read("a"), thinking="Let me look."), read("b"), "Seen.")
    options, history = {"model": CLAUDE, "tools": TOOLS, "system": ["Be brief. " * 300]}, [HELLO]
    for _ in range(2):
        reply = await ask([], *history, **options)
        history += [Message("assistant", reply.content), Message("user", (ToolResult(reply.calls[0].id, "A. " * 99),))]
    last = await ask([], *history, **options)

    [detail] = front.calls[-1].body["messages"][2]["reasoning_details"]
    assert (last.text, detail["text"], scripted.rejections) == ("Seen.", "Let me look.", [])
    assert last.usage.cache_read_input_tokens == reply.usage.prompt_tokens
    with pytest.raises(ModelError) as caught:
        await ask([], *history, **options | {"system": ["Changed."]})
    assert caught.value.fault is Fault.THINKING_REJECTED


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
