import pytest

from orchestrate.testing import Reply, ScriptedServer, in_order
from tests.support.media import pdf
from tests.testing.wire import (
    FIVE_MINUTES,
    ONE_HOUR,
    SEARCH,
    TOOL,
    ask,
    assistant,
    body,
    call,
    document,
    image,
    message,
    post,
    reference,
    result,
    text,
    user,
)

GO = user("Go.")
CALLED = (GO, assistant(call("a")))
NOTE = message("system", "Be brief.")
MARKED = text("Go.", cache_control=FIVE_MINUTES)
UNANSWERED = "ids were found without `tool_result` blocks immediately after"
EXTRA = "Extra inputs are not permitted"
UNSUPPORTED = "not supported for this model"
UNMODELLED = "not modelled by the scripted server"
BUDGET = {"type": "enabled", "budget_tokens": 1024}
OLD_HAIKU = "claude-haiku-4-5"
FORCED = {"tools": [TOOL], "tool_choice": {"type": "any"}}
OFF_AT_MAX = {"thinking": {"type": "disabled"}, "output_config": {"effort": "max"}}

REFUSED = {
    "empty assistant message": (body(GO, assistant(), GO), "must be non-empty"),
    "unanswered call": (body(*CALLED, GO), UNANSWERED),
    "one of two unanswered": (body(GO, assistant(call("a"), call("b")), user(result("a"))), f"{UNANSWERED}: b"),
    "text before a result": (body(*CALLED, user("Here.", result("a"))), UNANSWERED),
    "text message before a result": (body(*CALLED, GO, user(result("a"))), UNANSWERED),
    "call at the end": (body(*CALLED, model=OLD_HAIKU), UNANSWERED),
    "orphan result": (body(user(result("a"))), "unexpected `tool_use_id` a"),
    "repeated result": (body(*CALLED, user(result("a"), result("a"))), "unexpected `tool_use_id` a"),
    "repeated call id": (body(*CALLED, user(result("a")), *CALLED[1:], user(result("a"))), "ids must be unique"),
    "bad call id": (body(GO, assistant(call("a.b")), user(result("a.b"))), "messages.1.content.0.id"),
    "call input not an object": (body(GO, assistant(call("a", input="{}")), user(result("a"))), "content.0.input"),
    "call from the user": (body(user(call("a"))), "not permitted in user messages"),
    "status with is_error": (body(*CALLED, user(result("a", status="failed", is_error=False))), "both"),
    "running result": (body(*CALLED, user(result("a", status="running"))), UNMODELLED),
    "empty text": (body(user("")), "must be non-empty"),
    "empty string": (body({"role": "user", "content": ""}), "must be non-empty"),
    "blank text": (body(GO, assistant(" \n"), GO), "must contain non-whitespace text"),
    "empty text in a result": (body(*CALLED, user(result("a", [text("")]))), "must be non-empty"),
    "empty system block": (body(system=[text("")]), "must be non-empty"),
    "empty user message": (body(user()), "must be non-empty"),
    "no messages": (body(messages=[]), "messages"),
    "assistant first": (body(assistant("Hi."), GO), "first message"),
    "prefill": (body(GO, assistant("Sure")), "does not support assistant message prefill"),
    "system role on the wrong model": (body(GO, NOTE, model="claude-sonnet-5"), UNSUPPORTED),
    "system role before a user": (body(GO, NOTE, GO, model="claude-opus-5-5"), "must follow a user turn"),
    "system role after the assistant": (body(GO, assistant("Hi."), NOTE, model="claude-opus-5-5"), "must follow"),
    "tool name with a dot": (body(tools=[TOOL | {"name": "a.b"}]), "tools.0.name"),
    "tool name with a newline": (body(tools=[TOOL | {"name": "a\n"}]), "tools.0.name"),
    "long tool name": (body(tools=[TOOL | {"name": "a" * 129}]), "tools.0.name"),
    "repeated tool name": (body(tools=[TOOL, TOOL]), "must be unique"),
    "schema not an object": (body(tools=[TOOL | {"input_schema": {"type": "array"}}]), "input_schema.type"),
    "union at the root": (body(tools=[TOOL | {"input_schema": {"type": "object", "anyOf": []}}]), "top level"),
    "null tools": (body(tools=None), "tools"),
    "unknown parameter": (body(colour=1), f"colour: {EXTRA}"),
    "unknown message field": (body(GO | {"id": 1}), f"messages.0.id: {EXTRA}"),
    "unknown block field": (body(user(text("Go.", index=0))), f"messages.0.content.0.index: {EXTRA}"),
    "unknown tool field": (body(tools=[TOOL | {"title": "x"}]), f"tools.0.title: {EXTRA}"),
    "missing max_tokens": ({"model": OLD_HAIKU, "messages": [GO]}, "max_tokens: Field required"),
    "lone high surrogate": (body(user("a\ud83d")), "no low surrogate in string"),
    "lone low surrogate": (body(user("\udc80 and more")), "no low surrogate in string"),
    "broken JSON": (b'{"model": ', "not valid JSON"),
    "broken UTF-8": (b'{"model": "\xff"}', "not valid JSON"),
    "five breakpoints": (body(user(*[MARKED] * 5)), "maximum of 4"),
    "four breakpoints and the automatic one": (body(user(*[MARKED] * 4, "x"), cache_control=FIVE_MINUTES), "Found 5"),
    "1h after 5m": (body(user(text("Go.", cache_control=ONE_HOUR)), system=[MARKED]), "must not come after"),
    "conflicting automatic ttl": (body(user(text("x", cache_control=ONE_HOUR)), cache_control=FIVE_MINUTES), "conflic"),
    "breakpoint on thinking": (
        body(GO, assistant({"type": "thinking", "thinking": "", "signature": "", "cache_control": FIVE_MINUTES}), GO),
        f"cache_control: {EXTRA}",
    ),
    "sampling": (body(model=OLD_HAIKU, temperature=1), "temperature"),
    "thinking budget on a new model": (body(thinking=BUDGET), UNSUPPORTED),
    "thinking off on a new model": (body(thinking={"type": "disabled"}), UNSUPPORTED),
    "adaptive on an old model": (body(model=OLD_HAIKU, thinking={"type": "adaptive"}), UNSUPPORTED),
    "no budget": (body(model=OLD_HAIKU, thinking={"type": "enabled"}), "budget_tokens: Field required"),
    "small budget": (body(model=OLD_HAIKU, thinking=BUDGET | {"budget_tokens": 1023}), "budget_tokens"),
    "budget fills max_tokens": (body(model=OLD_HAIKU, thinking=BUDGET, max_tokens=1024), "must be greater"),
    "forced tool": (body(**FORCED), UNSUPPORTED),
    "forced tool with a budget": (body(model=OLD_HAIKU, thinking=BUDGET, **FORCED), "forced"),
    "forced unknown tool": (body(model=OLD_HAIKU, tools=[TOOL], tool_choice={"type": "tool", "name": "x"}), "among"),
    "effort on an old model": (body(model=OLD_HAIKU, output_config={"effort": "low"}), UNSUPPORTED),
    "xhigh on 4.6": (body(model="claude-opus-4-6", output_config={"effort": "xhigh"}), UNSUPPORTED),
    "thinking off at max effort": (body(model="claude-opus-5", **OFF_AT_MAX), "thinking off"),
    "max_tokens over the limit": (body(model=OLD_HAIKU, max_tokens=64_001), "64001 > 64000"),
    "prompt too long": (body(user("x" * 800_000), model=OLD_HAIKU), "prompt is too long: 200007 tokens > 200000"),
    "image format": (body(user(image(media_type="image/bmp"))), "media_type"),
    "image not in base64": (body(user(image(data="%"))), "source.data"),
    "too many images": (body(user(*[image()] * 101), model=OLD_HAIKU), "too many images"),
    "broken image": (body(user(image(data="AAAA"))), "Could not process image"),
    "image of another type": (body(user(image(media_type="image/gif"))), "Could not process image"),
    "wide image": (body(user(image((8001, 1)))), "8000 pixels"),
    "wide image among many": (body(user(image((2001, 1)), *[image()] * 20)), "2000 pixels"),
    "broken PDF": (body(user(document(b"%PDF-1.4"))), "PDF specified was not valid"),
    "too many pages": (body(user(document(pdf(*["a"] * 101))), model=OLD_HAIKU), "100 PDF pages"),
    "server tool": (body(tools=[{"type": "web_fetch_20250910", "name": "web_fetch"}]), UNMODELLED),
    "both lists of domains": (body(tools=[SEARCH | {"allowed_domains": ["a"], "blocked_domains": ["b"]}]), "both"),
    "all tools deferred": (body(tools=[TOOL | {"defer_loading": True}]), "At least one tool"),
    "cached deferred tool": (
        body(tools=[SEARCH, TOOL | {"defer_loading": True, "cache_control": FIVE_MINUTES}]),
        "deferred",
    ),
    "reference to no tool": (body(*CALLED, user(result("a", [reference("Lost")]))), "not found"),
    "context editing": (body(context_management={}), UNMODELLED),
    "structured output": (body(output_config={"format": {}}), UNMODELLED),
}

ACCEPTED = {
    "results in any order, then text": body(GO, assistant(call("a"), call("b")), user(result("b"), result("a"), "x")),
    "neighbours merge": body(*CALLED, assistant(call("b")), user(result("a")), user(result("b")), GO),
    "empty results": body(GO, assistant(call("a"), call("b")), user(result("a", ""), result("b", []))),
    "image in a result": body(*CALLED, user(result("a", [text("See:"), image()]))),
    "surrogate pair": body(user("\N{ROCKET}")),
    "prefill on an old model": body(GO, assistant("Sure"), model=OLD_HAIKU),
    "system role": body(GO, NOTE, assistant("Hi."), GO, NOTE, model="claude-opus-5-5"),
    "nested union": body(tools=[TOOL | {"input_schema": {"type": "object", "properties": {"a": {"anyOf": []}}}}]),
    "four breakpoints": body(user(*[MARKED] * 3), system=[text("Hi.", cache_control=ONE_HOUR)]),
    "forced tool": body(model="claude-haiku-5-5", **FORCED),
    "no tool": body(tools=[TOOL], tool_choice={"type": "none"}),
    "thinking budget": body(model=OLD_HAIKU, thinking=BUDGET),
    "thinking off at max effort": body(model="claude-opus-4-8", **OFF_AT_MAX),
    "the highest settings": body(thinking={"type": "adaptive"}, output_config={"effort": "max"}, max_tokens=128_000),
}


@pytest.mark.parametrize(("payload", "fragment"), REFUSED.values(), ids=REFUSED)
def test_refused(server, payload, fragment):
    response = post(server, payload)

    error = response.json["error"]
    assert (response.status, error["type"]) == (400, "invalid_request_error")
    assert fragment in error["message"]
    assert (server.rejections, server.requests, server.bill) == ([error["message"]], [], 0)


@pytest.mark.parametrize("payload", ACCEPTED.values(), ids=ACCEPTED)
def test_accepted(server, payload):
    assert ask(server, payload)["content"][-1] == text("Done.")
    assert [request.body for request in server.requests] == [payload]


@pytest.mark.parametrize(
    ("headers", "payload", "status"),
    [
        ({"x-api-key": None}, body(), 401),
        ({"x-api-key": "wrong"}, body(), 401),
        ({"x-api-key": None, "authorization": "Bearer wrong"}, body(), 401),
        ({"x-api-key": None, "authorization": "Bearer scripted-key"}, body(), 200),
        ({"anthropic-version": None}, body(), 400),
        ({"anthropic-version": "2020-01-01"}, body(), 400),
        ({"anthropic-beta": "compact-2026-01-12"}, body(), 400),
        ({"anthropic-version": "2023-06-01"}, body(temperature=1), 200),
        ({"anthropic-version": "2023-06-01"}, body(temperature=0), 400),
        ({"anthropic-version": "2023-06-01"}, body(model=OLD_HAIKU, temperature=0), 200),
        ({"content-length": str(129 * 2**20)}, b"", 413),
        ({"transfer-encoding": "chunked"}, b"", 411),
    ],
)
def test_headers(server, headers, payload, status):
    assert post(server, payload, headers=headers).status == status


def test_a_paused_turn_may_be_continued_but_not_rewritten(server):
    server.script = in_order(Reply("So far", stop_reason="pause_turn"), "The rest.")
    paused = ask(server, body(GO))["content"]

    assert post(server, body(GO, assistant("Other words"))).status == 400
    assert post(server, body(GO, assistant(*paused))).status == 200


def test_the_context_window_can_be_narrowed():
    with ScriptedServer(in_order("Fits."), context_window=100) as server:
        assert post(server, body(user("x" * 300))).status == 200
        assert post(server, body(user("x" * 400))).status == 400
    assert server.rejections == ["prompt is too long: 107 tokens > 100 maximum"]
