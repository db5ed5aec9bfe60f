"""The least that an agent can do on our own libraries: no transcript, permissions, accounts or retries."""

import sys
from pathlib import Path
from typing import Any

import anthropic
import httpx2
import msgspec
import trio

MODEL, PROMPT = sys.argv[1:]
TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("Read", "Agent")]


async def ask(client: anthropic.AsyncAnthropic, messages: list[msgspec.Raw]) -> list[dict[str, Any]]:
    body = {"model": MODEL, "max_tokens": 32_000, "stream": True, "tools": TOOLS, "messages": messages}
    response = await client.post(
        "/v1/messages", content=msgspec.json.encode(body), cast_to=httpx2.Response, stream=True
    )
    blocks: list[dict[str, Any]] = []
    async for event in httpx2.EventSource(response, None):
        data = msgspec.json.decode(event.data)
        if data["type"] == "content_block_start":
            blocks.append(data["content_block"])
        elif data["type"] == "content_block_delta":
            key = next(key for key in data["delta"] if key != "type")
            blocks[-1][key] = blocks[-1].get(key, "") + data["delta"][key]
    await response.aclose()
    for block in blocks:
        if "partial_json" in block:
            block["input"] = msgspec.json.decode(block.pop("partial_json"))
    return blocks


async def use(client: anthropic.AsyncAnthropic, call: dict[str, Any], results: list[dict[str, Any]]) -> None:
    given = call["input"]
    text = Path(given["file_path"]).read_text() if call["name"] == "Read" else await converse(client, given["prompt"])
    results.append({"type": "tool_result", "tool_use_id": call["id"], "content": text})


async def converse(client: anthropic.AsyncAnthropic, prompt: str) -> str:
    messages, content = [], [{"type": "text", "text": prompt}]
    while content:
        messages.append(msgspec.Raw(msgspec.json.encode({"role": "user", "content": content})))
        blocks, content = await ask(client, messages), []
        messages.append(msgspec.Raw(msgspec.json.encode({"role": "assistant", "content": blocks})))
        async with trio.open_nursery() as nursery:
            for block in blocks:
                if block["type"] == "tool_use":
                    nursery.start_soon(use, client, block, content)
    return blocks[-1]["text"]


async def main() -> None:
    async with anthropic.AsyncAnthropic() as client:
        print(await converse(client, PROMPT))


trio.run(main)
