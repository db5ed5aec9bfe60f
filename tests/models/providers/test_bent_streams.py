"""Messages API streams as gateways and other servers really frame them."""

import json

import pytest

from orchestrate.models.provider import ModelError, Progress
from orchestrate.models.providers.stream import ReplyBuilder

A, B = {"path": "a"}, {"path": "b"}
JSON_A, JSON_B = json.dumps(A), json.dumps(B)
END = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}


def start(index=0, **block):
    block = {"type": "tool_use", "id": "call_0", "name": "Read", "input": {}, **block}
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(piece, index=0, kind="input_json_delta", field="partial_json"):
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: piece}}


def stop(index=0):
    return {"type": "content_block_stop", "index": index}


def block(*pieces, index=0, **more):
    return [start(index, **more), *(delta(piece, index) for piece in pieces), stop(index)]


def build(*events):
    begun = []
    builder = ReplyBuilder("model", Progress(begun.append))
    for event in events:
        builder.feed(json.dumps(event))
    reply = builder.finish()
    assert all(call in reply.calls or call.id in reply.unusable_calls for call in begun)
    return reply


BENT = {
    "empty, then real": (block("{}", JSON_A[:4], JSON_A[4:]), [A]),
    "real, then empty": (block(JSON_A, "{}"), [A]),
    "twice": (block(JSON_A, JSON_A), [A]),
    "each piece repeats the last": (block(JSON_A[:4], JSON_A[:8], JSON_A), [A]),
    "encoded twice": (block(json.dumps(JSON_A)), [A]),
    "a raw newline": (block('{"path": "a\nb"}'), [{"path": "a\nb"}]),
    "null": (block("null"), [{}]),
    "an object as a piece": (block(A), [A]),
    "whole at the start": (block("{}", input=A), [A]),
    "a string at the start": (block(input=JSON_A), [A]),
    "closed early": ([*block(), delta(JSON_A[:4]), stop(), delta(JSON_A[4:])], [A]),
    "continued in a block with no name": (block(JSON_A[:4]) + block(JSON_A[4:], index=1, name="", id=""), [A]),
    "one index and one id for two calls": (block(JSON_A) + block(JSON_B), [A, B]),
    "a call sent again": (block(JSON_A) + block(JSON_A, index=1), [A]),
    "announced, then sent": (block() + block(JSON_A, index=1), [A]),
    "the same call under two ids": (block(JSON_A) + block(JSON_A, index=1, id="call_1"), [A, A]),
    "text inside a call": ([start(), delta("\n", 0, "text_delta", "text"), delta(JSON_A), stop(), stop(7)], [A]),
}


@pytest.mark.parametrize(("events", "inputs"), BENT.values(), ids=BENT)
def test_no_call_is_lost_or_doubled(events, inputs):
    reply = build(*events, END)

    assert ([call.input for call in reply.calls], reply.unusable_calls) == (inputs, {})
    assert len({call.id for call in reply.calls}) == len(inputs)


@pytest.mark.parametrize("events", [block(JSON_A, JSON_B), block("[1]"), [*block(JSON_A), delta(JSON_B)]])
def test_a_call_whose_meaning_is_not_plain_does_not_run(events):
    assert list(build(*events, END).unusable_calls) == ["call_0"]


def test_other_words_for_the_end_and_none():
    text = delta("Hi", 0, "text_delta", "text")
    for theirs, ours in {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}.items():
        reply = build(text, {"type": "message_delta", "delta": {"stop_reason": theirs}})
        assert (reply.text, reply.stop_reason) == ("Hi", ours)
    assert build(*block(JSON_A), {"type": "message_stop"}).stop_reason == "tool_use"


@pytest.mark.parametrize(
    "events",
    [
        [start(), delta(JSON_A), {"type": "message_stop"}],
        [*block(JSON_A), {"type": "message_start"}, *block(JSON_B), END],
    ],
    ids=["cut", "begun again"],
)
def test_a_stream_that_cannot_be_trusted_is_asked_for_again(events):
    with pytest.raises(ModelError) as caught:
        build(*events)
    assert caught.value.fault.is_retryable
