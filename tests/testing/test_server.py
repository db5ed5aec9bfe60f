import re
import runpy
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
import trio
from anthropic import Anthropic, AsyncAnthropic, BadRequestError

from orchestrate.testing import Reply, ScriptedServer, ToolCall, in_order
from tests.testing.wire import MODEL, TOOL, ask, assistant, body, call, connect, image, post, result, send, text, user

ROOT = Path(__file__).parents[2]


def test_what_a_script_sees(server):
    ask(
        server,
        body(
            {"role": "user", "content": "Fix it."},
            user("Quickly.", image()),
            assistant("Looking.", call("a")),
            user(result("a", "old")),
            assistant(call("b"), call("c"), call("d")),
            user(result("c", [text("one"), text("two")]), result("b", "no", is_error=True)),
            user(result("d", "lost", status="failed"), "Mail."),
            system=[text("Be brief."), text("Be right.")],
            tools=[TOOL],
        ),
    )

    [request] = server.requests
    assert (request.model, request.system, request.tool_names) == (MODEL, "Be brief.\nBe right.", ["Read"])
    assert (request.turn, len(request.messages), request.prompt) == (2, 7, "Fix it.\nQuickly.")
    assert request.latest == "one\ntwo\nno\nlost\nMail."
    assert request.text == f"{request.prompt}\nLooking.\nold\n{request.latest}"
    assert [(each.text, each.is_error) for each in request.results] == [
        ("one\ntwo", False),
        ("no", True),
        ("lost", True),
    ]
    assert request.headers["content-length"] == str(len(request.raw))


@pytest.mark.parametrize(
    ("script", "error", "fragment"),
    [
        (in_order(), AssertionError, "ran out"),
        (lambda request: None, TypeError, "must return"),
        (lambda request: ToolCall("A", {"a": object()}), TypeError, "unsupported"),
        (lambda request: pytest.fail("unexpected"), pytest.fail.Exception, "unexpected"),
    ],
)
def test_a_script_error_reaches_the_client_and_the_test(script, error, fragment):
    with pytest.raises(error, match=fragment), ScriptedServer(script) as server:
        response = post(server, body())

    assert (response.status, server.rejections) == (400, [])
    assert re.search(f"script raised.*{fragment}", response.json["error"]["message"])


def test_a_script_error_does_not_swallow_an_interrupt():
    def interrupted_test():
        with ScriptedServer(in_order()) as server:
            post(server, body())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="ran out"):
        interrupted_test()


def test_models(server, client):
    listed = {model.id: model for model in client.models.list()}
    haiku = client.models.retrieve("claude-haiku-4-5")

    assert listed[haiku.id] == haiku
    assert (haiku.max_input_tokens, haiku.max_tokens, haiku.capabilities.effort.supported) == (200_000, 64_000, False)
    assert listed[MODEL].capabilities.thinking.types.adaptive.supported
    for model in listed.values():
        assert "scripted" in type(model).model_validate(model.to_dict()).display_name


def test_only_known_and_extra_models_are_served():
    with ScriptedServer(in_order("Hi."), extra_models=["local/small"]) as server:
        assert ask(server, body(model="local/small"))["model"] == "local/small"
        response = post(server, body(model="other"))

    assert (response.status, response.json["error"]) == (404, {"type": "not_found_error", "message": "model: other"})


def test_counting_tokens_agrees_with_the_bill_and_is_as_strict(server, client):
    counted = client.messages.count_tokens(model=MODEL, messages=[user("Go.")], tools=[TOOL])

    assert (server.requests, server.bill) == ([], 0)
    assert counted.input_tokens == ask(server, body(tools=[TOOL]))["usage"]["input_tokens"]
    with pytest.raises(BadRequestError, match="non-empty"):
        client.messages.count_tokens(model=MODEL, messages=[user("")])


def test_one_connection_carries_every_kind_of_exchange(server):
    server.script = lambda request: Reply("Late.", delay=0.001)
    exchanges = [(body(stream=True), "/v1/messages"), (body(), "/v1/other"), (b"{", "/v1/messages")] * 2
    statuses, sockets = [], set()
    with connect(server) as connection:
        for payload, path in exchanges:
            send(connection, payload, path)
            sockets.add(connection.sock)
            with connection.getresponse() as response:
                response.read()
                statuses.append(response.status)

    assert (statuses, len(sockets)) == ([200, 404, 400] * 2, 1)


def test_hundreds_of_requests_are_in_the_script_at_once(server):
    everyone = threading.Barrier(300, timeout=60)

    def script(request):
        everyone.wait()
        return request.prompt

    server.script = script
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in range(everyone.parties)]
        for number, connection in enumerate(connections):
            send(connection, body(user(f"Agent {number}.")))
        for number, connection in enumerate(connections):
            assert f"Agent {number}.".encode() in connection.getresponse().read()


async def test_a_trio_client_that_leaves_during_a_delay_is_not_billed(server, capfd):
    token = trio.lowlevel.current_trio_token()
    scope = trio.CancelScope()

    def script(request):
        token.run_sync_soon(scope.cancel)
        return Reply("Late.", delay=600)

    server.script = in_order(script, "Soon.")
    async with AsyncAnthropic(base_url=server.url, api_key=server.api_key) as client:
        with scope:
            await client.messages.create(**body())
        message = await client.messages.create(**body())

    assert message.content[-1].text == "Soon."
    assert [bool(request.usage) for request in server.requests] == [False, True]
    assert capfd.readouterr().err == ""


def test_a_blocked_script_does_not_hold_up_the_exit():
    arrived, released = threading.Event(), threading.Event()

    def script(request):
        arrived.set()
        released.wait()
        return "Too late."

    with ExitStack() as stack:
        stack.callback(released.set)
        with ScriptedServer(script) as server:
            connection = stack.enter_context(connect(server))
            send(connection, body())
            assert arrived.wait(60)
        with pytest.raises(ConnectionError):
            connection.getresponse()


def test_call_ids_differ_between_servers():
    def first_call_id():
        with ScriptedServer(in_order(ToolCall("Read", {}))) as server:
            return ask(server, body())["content"][-1]["id"]

    assert first_call_id() != first_call_id()


def test_the_environment_points_the_sdk_at_the_server(monkeypatch):
    with ScriptedServer(in_order("Hi."), api_key="another-dummy") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        with Anthropic() as client:
            assert client.messages.create(**body()).content[-1].text == "Hi."


def test_it_imports_no_sdk():
    program = "import sys, orchestrate.testing; print('anthropic' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True) == "False\n"


def test_the_example_in_the_manual_runs(tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/testing.md").read_text(), re.DOTALL)
    (tmp_path / "example.py").write_text(example)

    assert runpy.run_path(str(tmp_path / "example.py"))["server"].bill > 0
