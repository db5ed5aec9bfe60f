import json

import pytest
import trio
from trio.testing import memory_stream_one_way_pair

from orchestrate.acp import schema
from orchestrate.acp.rpc import METHOD_NOT_FOUND, Connection, ConnectionLostError, RpcError, read_lines

HELLO = schema.PromptRequest("s", [schema.Content("text", "hello")])


async def test_updates_and_a_request_the_other_way_come_before_the_answer(nursery):
    (to_agent, from_client), (to_client, from_agent) = memory_stream_one_way_pair(), memory_stream_one_way_pair()
    heard = []

    async def prompt(request):
        agent.notify(schema.UPDATE, schema.SessionUpdate("s", schema.AgentMessageChunk(request.prompt[0])))
        with pytest.raises(RpcError) as refusal:
            await agent.request(schema.REQUEST_PERMISSION, schema.PermissionRequest("s", schema.ToolCall("c"), []))
        heard.append(refusal.value.code)
        return schema.PromptResponse("end_turn")

    async def update(notification):
        heard.append(notification.update.content.text)

    agent = Connection(from_client, to_client, {schema.PROMPT: prompt})
    client = Connection(from_agent, to_agent, {schema.UPDATE: update})
    nursery.start_soon(agent.serve)
    nursery.start_soon(client.serve)

    assert (await client.request(schema.PROMPT, HELLO)).stop_reason == "end_turn"
    assert heard == ["hello", METHOD_NOT_FOUND]


async def test_noise_is_passed_over_and_a_closed_stream_fails_the_request(nursery):
    (to_agent, from_client), (to_client, from_agent) = memory_stream_one_way_pair(), memory_stream_one_way_pair()
    client = Connection(from_agent, to_agent, {schema.UPDATE: trio.sleep_forever})

    async def agent():
        requests = read_lines(from_client)
        first = json.loads(await anext(requests))
        unknown = {"method": "session/update", "params": {"sessionId": "s", "update": {"sessionUpdate": "new"}}}
        answer = {"id": first["id"], "result": {"stopReason": "refusal", "new": 1}}
        await to_client.send_all(f"Welcome!\n\n{json.dumps(unknown)}\r\n{json.dumps(answer)}\n".encode())
        await anext(requests)
        await requests.aclose()
        await to_client.aclose()

    nursery.start_soon(agent)
    nursery.start_soon(client.serve)

    assert (await client.request(schema.PROMPT, HELLO)).stop_reason == "refusal"
    for _ in range(2):
        with pytest.raises(ConnectionLostError):
            await client.request(schema.PROMPT, HELLO)


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        (b'"result": {"stopReason": "cut \\ud83d"}', "cut \ufffd"),
        (b'"result": {"stopReason": "caf\xe9"}', "caf\ufffd"),
        (b'"error": "It broke"', "It broke"),
        (b'"error": {"code": 5}', "code"),
    ],
)
async def test_a_flawed_answer_is_still_an_answer(nursery, autojump_clock, rest, expected):
    (to_agent, from_client), (to_client, from_agent) = memory_stream_one_way_pair(), memory_stream_one_way_pair()
    client = Connection(from_agent, to_agent, {})

    async def agent():
        await from_client.receive_some()
        await to_client.send_all(b'{"id": 1, ' + rest + b"}\n")

    nursery.start_soon(agent)
    nursery.start_soon(client.serve)

    with trio.fail_after(60):
        try:
            said = (await client.request(schema.PROMPT, HELLO)).stop_reason
        except RpcError as error:
            said = str(error)
    assert expected in said


async def test_an_endless_line_is_a_lost_connection(monkeypatch):
    monkeypatch.setattr("orchestrate.acp.rpc.MAX_LINE_BYTES", 10)
    (to_agent, _), (to_client, from_agent) = memory_stream_one_way_pair(), memory_stream_one_way_pair()
    await to_client.send_all(b"x" * 11)

    with pytest.raises(ConnectionLostError, match="longer than"):
        await Connection(from_agent, to_agent, {}).serve()
