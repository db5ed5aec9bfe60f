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
