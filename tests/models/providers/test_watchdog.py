"""Servers on loopback that keep a connection open and get nowhere."""

import json
from contextlib import suppress
from functools import partial
from itertools import chain, repeat

import msgspec
import pytest
import trio

from orchestrate.models.catalogue import Catalogue
from orchestrate.models.messages import Request
from orchestrate.models.provider import Fault, ModelError, Progress
from orchestrate.models.providers.switchboard import Switchboard

IDLE = 0.1
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"


def event(kind, *, named=True, **fields):
    return (f"event: {kind}\n" * named + f"data: {json.dumps({'type': kind, **fields})}\n\n").encode()


PING = event("ping")
START = HEAD + event("message_start", message={"usage": {"input_tokens": 5}})
TEXT = event("content_block_start", index=0, content_block={"type": "text", "text": "Hi"})
END = event("message_delta", delta={"stop_reason": "end_turn"}) + event("message_stop", named=False)


async def ask(nursery, pieces, idle=IDLE):
    """The server sends a piece every 10 ms, and never closes the connection."""

    async def serve(stream):
        with suppress(trio.BrokenResourceError):
            await stream.receive_some()
            for piece in pieces:
                await stream.send_all(piece)
                await trio.sleep(0.01)
            await trio.sleep_forever()

    (listener,) = await nursery.start(partial(trio.serve_tcp, serve, 0, host="127.0.0.1"))
    url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
    async with Switchboard(Catalogue.load({}), {"ANTHROPIC_API_KEY": "dummy"}, url, idle) as provider:
        return await provider.stream(Request("model", [], msgspec.Raw(b"[]"), [], 100), Progress(print))


@pytest.mark.parametrize(
    ("first", "for_ever"),
    [
        pytest.param(b"", b"", id="no headers"),
        pytest.param(b"HTTP/1.1 200 OK\r\nx-slow: ", b"x", id="endless headers"),
        pytest.param(b"HTTP/1.1 500 Oops\r\n\r\n", b" ", id="endless error"),
        pytest.param(START, b"", id="silence"),
        pytest.param(START, PING, id="pings"),
        pytest.param(START, event("ping", named=False) + b": keep-alive\n\n", id="unnamed pings and comments"),
        pytest.param(START + b"data: ", b"x", id="endless event"),
    ],
)
async def test_a_reply_that_gets_nowhere_is_dropped_and_may_have_been_billed(nursery, first, for_ever):
    with pytest.raises(ModelError, match="--idle-timeout") as caught:
        await ask(nursery, chain([first], repeat(for_ever)))

    assert (caught.value.fault, caught.value.was_turned_away) == (Fault.TRANSIENT, False)


@pytest.mark.slow
async def test_pings_carry_a_thinking_model_past_the_idle_timeout(nursery):
    reply = await ask(nursery, chain([START], repeat(PING, 120), [TEXT, END], repeat(PING)), idle=1)

    assert reply.text == "Hi"


async def test_how_a_reply_ended_counts_even_if_its_connection_then_hangs(nursery):
    assert (await ask(nursery, [START + TEXT + END], idle=60)).text == "Hi"
    with pytest.raises(ModelError) as caught:
        await ask(nursery, [START + event("error", error={"type": "overloaded_error"})], idle=0.9)
    assert caught.value.fault is Fault.OVERLOADED
