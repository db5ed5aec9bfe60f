import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrate.testing import Failure, ScriptedServer, in_order
from tests.testing.wire import FIVE_MINUTES, ONE_HOUR, TOOL, ask, assistant, body, call, image, post, result, text, user


def sized(tokens, **extra):
    return text("x" * (4 * tokens - len('{"type":"text","text":""}')), **extra)


LONG = user(sized(1000))
CACHED = body(LONG, cache_control=FIVE_MINUTES)


def split(server, payload):
    """Return the tokens read, written and uncached."""
    usage = ask(server, payload)["usage"]
    return usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"], usage["input_tokens"]


def test_a_growing_conversation_reads_its_past_and_writes_the_rest(server):
    longer = CACHED | {"messages": [LONG, assistant(sized(10)), user(sized(20))]}

    assert split(server, CACHED) == (0, 1000, 0)
    assert split(server, longer) == (1000, 30, 0)
    assert split(server, longer) == (1030, 0, 0)
    assert split(server, body(LONG)) == (0, 0, 1000)


def test_entries_are_written_only_at_breakpoints(server):
    assert split(server, body(user(sized(600), sized(400, cache_control=FIVE_MINUTES), sized(10)))) == (0, 1000, 10)
    assert split(server, body(user(sized(600), sized(10, cache_control=FIVE_MINUTES)))) == (0, 610, 0)


@pytest.mark.parametrize(
    ("model", "tokens", "written"),
    [("claude-opus-5-5", 511, 0), ("claude-opus-5-5", 512, 512), ("claude-haiku-4-5", 4095, 0)],
)
def test_small_prefixes_go_uncached(server, model, tokens, written):
    payload = body(user(sized(tokens)), model=model, cache_control=FIVE_MINUTES)

    assert split(server, payload) == (0, written, tokens - written)


@pytest.mark.parametrize(
    ("added", "read"),
    [
        ([user(*["More."] * 19)], 1000),
        ([user(*["More."] * 20)], 0),
        ([assistant(*(call(f"c{n}") for n in range(30))), user(*(result(f"c{n}") for n in range(30)))], 1000),
    ],
)
def test_a_breakpoint_looks_back_twenty_positions(server, added, read):
    ask(server, CACHED)

    assert split(server, CACHED | {"messages": [LONG, *added]})[0] == read


@pytest.mark.parametrize(
    ("change", "read"),
    [
        ({"max_tokens": 10}, 1600),
        ({"output_config": {"effort": "low"}}, 600),
        ({"tool_choice": {"type": "none"}}, 600),
        ({"messages": [LONG, user(image())]}, 600),
        ({"tools": [TOOL]}, 0),
        ({"model": "claude-sonnet-5-6"}, 0),
    ],
)
def test_what_a_change_invalidates(server, change, read):
    payload = CACHED | {"system": [sized(600, cache_control=FIVE_MINUTES)]}
    ask(server, payload)

    assert split(server, payload | change)[0] == read


@pytest.mark.parametrize(
    ("control", "times", "reads"),
    [(FIVE_MINUTES, [0, 299, 598, 899], [0, 1000, 1000, 0]), (ONE_HOUR, [0, 3599, 7200], [0, 1000, 0])],
)
def test_entries_expire_unless_hits_refresh_them(control, times, reads):
    now = 0
    with ScriptedServer(lambda request: "Done.", clock=lambda: now) as server:
        for now, read in zip(times, reads, strict=True):
            assert split(server, body(LONG, cache_control=control))[0] == read, f"at {now} s"


def test_an_entry_is_unreadable_until_its_writer_responds(server):
    both_arrived = threading.Barrier(2, timeout=60)

    def script(request):
        both_arrived.wait()
        return "Done."

    server.script = script
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(split, [server] * 2, [CACHED] * 2)) == [(0, 1000, 0)] * 2


def test_a_failure_writes_and_costs_nothing(server):
    server.script = in_order(Failure(529), "Done.")
    post(server, CACHED)

    assert (server.bill, server.requests[0].usage) == (0, {})
    assert split(server, CACHED) == (0, 1000, 0)


def test_the_bill_prices_each_kind_of_token(server):
    server.script = lambda request: "x" * 400
    payload = body(
        user(sized(1000, cache_control=ONE_HOUR), sized(200, cache_control=FIVE_MINUTES), sized(30)),
        model="claude-fable-5-2",
    )

    written = ask(server, payload)["usage"]["cache_creation"]
    ask(server, payload)

    assert written == {"ephemeral_1h_input_tokens": 1000, "ephemeral_5m_input_tokens": 200}
    assert server.requests[1].usage == {
        "input_tokens": 30,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": 1200,
        "output_tokens": 100,
    }
    assert server.bill * 1e6 == pytest.approx(1000 * 16 + 200 * 10 + 1200 * 0.20 + 2 * (30 * 8 + 100 * 40))


@pytest.mark.parametrize(("tokens", "price"), [(100_000, 0.10), (100_001, 0.50)])
def test_haiku_charges_more_for_long_prompts(server, tokens, price):
    ask(server, body(user(sized(tokens)), model="claude-haiku-5-5", max_tokens=0))

    assert server.bill * 1e6 == pytest.approx(tokens * price)
