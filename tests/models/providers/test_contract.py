"""What every provider promises, over loopback HTTP in its own wire format."""

import base64
import io
import socket
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import PIL.Image
import pytest
import trio

from orchestrate.agents.history import encode
from orchestrate.agents.window import sizes_in
from orchestrate.errors import NoServiceError
from orchestrate.models.catalogue import Catalogue
from orchestrate.models.endpoints import KINDS, Endpoint
from orchestrate.models.messages import Base64, Image, Message, Request, Text, ToolResult, ToolSchema, Usage
from orchestrate.models.provider import Fault, ModelError, Progress
from orchestrate.models.providers.switchboard import Switchboard
from orchestrate.testing import Failure, Reply, ToolCall, in_order
from tests.support.dialects import KEY, Canned, Front
from tests.support.scripts import PATIENCE, read

MODEL = "claude-sonnet-5-6"
TOOLS = encode([ToolSchema("Read", "Reads a file.", {"type": "object"})])
HELLO = Message("user", (Text("Hello"),))


@pytest.fixture(params=[*KINDS, "responses"])
def front(request, scripted, monkeypatch):
    credentials = SimpleNamespace(token=KEY, expired=False, refresh=lambda _: None)
    monkeypatch.setattr("google.auth.default", lambda **_: (credentials, None))
    kind, api = ("openai", "responses") if request.param == "responses" else (request.param, None)
    with Front(kind, scripted) as front:
        front.api = api
        yield front
    assert scripted.rejections == []


@asynccontextmanager
async def opened(front, base_url=None, idle=30):
    named = {"named": Endpoint(front.kind, front.url, "OPENAI_API_KEY", front.api)} if front.api else {}
    catalogue = Catalogue.load({}).serving("named" if named else front.kind, MODEL, named)
    async with Switchboard(catalogue, front.environment, base_url, idle) as switchboard:
        yield switchboard


async def ask(switchboard, *messages, model=MODEL, progress=None):
    request = Request(model, ["Be brief. " * 300], TOOLS, [encode(m) for m in messages or [HELLO]], 1000, "low")
    return await switchboard.stream(request, progress or Progress(lambda _: None))


async def fault_of(attempt):
    with pytest.raises(ModelError) as caught:
        await attempt
    return caught.value


def picture():
    PIL.Image.new("RGB", (4, 4)).save(data := io.BytesIO(), "PNG")
    return Image(Base64("image/png", base64.b64encode(data.getvalue()).decode()), 4, 4)


async def test_a_conversation_with_parallel_calls_an_image_and_the_cache(front, scripted):
    scripted.script = in_order(Reply("Two é files.", read("a"), read("b"), thinking="Hm.", interleave=True), "Seen.")
    streamed, thought = [], []
    async with opened(front) as switchboard:
        assert await switchboard.probe(MODEL)
        first = await ask(
            switchboard, progress=Progress(lambda _: None, on_text=streamed.append, on_thinking=thought.append)
        )
        results = (ToolResult(first.calls[0].id, (Text("A."), picture())), ToolResult(first.calls[1].id, "No.", True))
        second = await ask(switchboard, HELLO, Message("assistant", first.content), Message("user", results))

    assert "".join(thought) == "Hm."
    assert len(streamed) > 1
    assert "".join(streamed) == first.text == "Two é files."
    assert [(call.name, call.input["file_path"]) for call in first.calls] == [("Read", "a"), ("Read", "b")]
    assert (first.stop_reason, second.stop_reason, second.model) == ("tool_use", "end_turn", MODEL)
    last = scripted.requests[-1]
    assert [result.text[-3:] for result in last.results][1:] == ["No."]
    assert (last.tool_names, last.body["output_config"]) == (["Read"], {"effort": "low"})
    assert picture().source.data.encode() in last.raw
    assert second.usage == Usage(**last.usage)
    assert second.usage.cache_read_input_tokens > 700


async def test_a_reply_that_is_not_streamed(front, scripted):
    scripted.script = in_order(Reply("One file.", read("a"), thinking="Hm."))
    request = Request(MODEL, ["Be brief."], TOOLS, [encode(HELLO)], 1000, streams=False)
    async with opened(front) as switchboard:
        reply = await switchboard.stream(request, Progress(lambda _: None))

    assert (reply.text, reply.calls[0].input, reply.stop_reason) == ("One file.", {"file_path": "a"}, "tool_use")
    assert reply.usage == Usage(**scripted.requests[0].usage)
    assert not (front.calls[0] if front.kind == "openai" else scripted.requests[0]).body["stream"]


async def test_replies_that_are_cut_refused_or_malformed(front, scripted):
    scripted.script = in_order(
        Reply("", read("a" * 50), stop_reason="max_tokens"),
        Reply("No.", stop_reason="refusal"),
        ToolCall("Read", {}, raw_json="{oops"),
    )
    async with opened(front) as switchboard:
        cut, refused, malformed = [await ask(switchboard) for _ in range(3)]

    assert (cut.stop_reason, refused.stop_reason) == ("max_tokens", "refusal")
    assert "cut off" in cut.unusable_calls[cut.calls[0].id]
    assert "not a valid JSON" in malformed.unusable_calls[malformed.calls[0].id]


async def test_each_failure_is_the_fault_that_the_runtime_acts_on(front, scripted):
    expected = [
        (Failure(429, retry_after=7), Fault.RATE_LIMITED),
        (Failure(400, "prompt is too long: 9000 tokens > 8000 maximum"), Fault.PROMPT_TOO_LONG),
        (Failure(529), Fault.OVERLOADED),
        (Failure(500), Fault.TRANSIENT),
        (Failure(400, "Odd."), Fault.INVALID),
        (Reply("Half", interruption="error"), Fault.OVERLOADED),
        (Reply("Half", interruption="cut"), Fault.TRANSIENT),
    ]
    scripted.script = in_order(*(step for step, _ in expected), Reply("Half", interruption="stall"))
    async with opened(front) as switchboard:
        errors = [await fault_of(ask(switchboard)) for _ in expected]
        unknown = await fault_of(ask(switchboard, model="no-such-model"))
        front.canned.append(Canned({}, 307, {"location": f"{front.url}/elsewhere"}))
        moved = await fault_of(ask(switchboard))
        front.key = "another"
        refused = await fault_of(switchboard.probe(MODEL))
    async with opened(front, idle=0.2) as switchboard:
        front.key = KEY
        silent = await fault_of(ask(switchboard))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with opened(front, f"http://127.0.0.1:{closed.getsockname()[1]}") as switchboard:
            unreachable = await fault_of(switchboard.probe(MODEL))

    assert [error.fault for error in errors] == [fault for _, fault in expected]
    assert (errors[0].retry_after, sizes_in(str(errors[1]))) == (7, (9000, 8000))
    assert [error.was_turned_away for error in (errors[0], errors[-1], silent)] == [True, False, False]
    assert [error.fault for error in (unknown, moved, refused, silent, unreachable)] == [
        *(Fault.UNKNOWN_MODEL, Fault.WRONG_ENDPOINT, Fault.CREDENTIALS, Fault.TRANSIENT, Fault.UNREACHABLE)
    ]
    assert not any("elsewhere" in each.path for each in front.seen)


async def test_a_named_endpoint_gets_its_own_key_and_no_other(front, scripted, monkeypatch):
    usual = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_FOUNDRY_API_KEY", "AWS_BEARER_TOKEN_BEDROCK")
    others = dict.fromkeys((*usual, "OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID"), "not-for-you")
    headers = "X-Gateway: not-for-you\nAuthorization: not-for-you"
    others |= {"ANTHROPIC_CUSTOM_HEADERS": headers, "OPENAI_CUSTOM_HEADERS": headers}
    for name, value in others.items():
        monkeypatch.setenv(name, value)
    endpoints = {
        name: Endpoint(front.kind, front.url, key, front.api) for name, key in {"a": "A", "b": None, "c": "C"}.items()
    }
    catalogue = Catalogue.load({}).serving("anthropic", MODEL, endpoints)
    scripted.script, front.key = lambda _: "Hi.", None

    async with Switchboard(catalogue, {**front.environment, **others, "A": "mine"}, None, 30) as switchboard:
        await ask(switchboard, model=f"a:{MODEL}")
        await ask(switchboard, model=f"b:{MODEL}")
        with pytest.raises(NoServiceError, match="export C="):
            await switchboard.probe(f"c:{MODEL}")

    half = len(front.seen) // 2
    with_key, without = (str([each.headers for each in seen]) for seen in (front.seen[:half], front.seen[half:]))
    assert ("mine" in with_key, "mine" in without) == (True, False)
    assert "not-for-you" not in with_key + without
    assert KEY not in with_key + without


@pytest.mark.parametrize("front", ["anthropic"], indirect=True)
async def test_more_requests_than_one_pool_holds_are_all_in_flight_at_once(front, scripted):
    everyone, texts = threading.Barrier(20), []
    scripted.script = lambda _: f"Reply {everyone.wait(PATIENCE)}"

    async def one(switchboard):
        texts.append((await ask(switchboard)).text)

    async with opened(front) as switchboard, trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(one, switchboard)

    assert set(texts) == {f"Reply {number}" for number in range(20)}
