"""A small MCP server over stdio, on the standard library alone, so that it starts at once and can misbehave.

Its arguments are switches: `many` adds 300 tools, `odd` adds tools that need repairs, `hang` never answers, and
`stubborn` outlives its stdin and SIGTERM. It notes each start and each call in the file that $NOTES names.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
FORM = {
    "type": "object",
    "properties": {
        "size": {"type": "integer", "minimum": 1, "maximum": 9},
        "colour": {"type": "string", "enum": ["red", "green", "blue", "grey", "pink"]},
        "gift": {"type": "boolean", "default": False},
    },
    "required": ["size", "colour"],
}


def entry(*switches, **more):
    """For `.mcp.json`."""
    notes = {"NOTES": str(Path.home() / "notes"), **more.pop("env", {})}
    return {"command": sys.executable, "args": ["-IS", __file__, *switches], "env": notes, **more}


def notes():
    path = Path.home() / "notes"
    return path.read_text().splitlines() if path.exists() else []


def pids():
    return [int(line.split()[1]) for line in notes() if line.startswith("start")]


def _tool(name, schema=None, **more):
    return {"name": name, "description": f"Does {name}.", "inputSchema": schema or {"type": "object"}, **more}


def _tools(switches):
    tools = [_tool(name) for name in ("echo", "environment", "rich", "fail", "crash", "sleep", "grow", "order")]
    tools.append(_tool("look", annotations={"readOnlyHint": True}))
    if "many" in switches:
        schema = {"type": "object", "properties": {"id": {"type": "string", "description": "Which record. " * 10}}}
        tools += [_tool(f"fetch_customer_record_of_region_{number}", schema) for number in range(300)]
        tools.append(_tool("weather", description="Tells tomorrow's temperature."))
    if "odd" in switches:
        either = [{"properties": {"id": {"type": "string"}, name: {}}, "required": ["id", name]} for name in "ab"]
        tools += [
            *(_tool(name) for name in ("a.b", "a_b", "x" * 200)),
            _tool("either", {"oneOf": either}, description="Long. " * 1000),
            _tool("old", {"properties": {"n": {"type": "number", "required": True}}}),
            _tool("list", {"type": "array"}),
        ]
    return tools


def _note(line):
    with Path(os.environ["NOTES"]).open("a") as file:
        print(line, file=file)


def _send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def _call(name, arguments, tools):
    _note(f"call {name}")
    text = arguments.get("text", f"{name} was called")
    if name == "rich":
        image = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
        sound = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
        return {"content": [image, sound, {"type": "text", "text": "half \ud83d"}], "structuredContent": {"n": 7}}
    if name == "crash":
        sys.exit("out of luck")
    if name in ("sleep", "look"):
        time.sleep(arguments.get("seconds", 0))
    elif name == "environment":
        text = json.dumps({**os.environ, "cwd": str(Path.cwd())})
    elif name == "grow":
        tools.append(_tool("sprout"))
        _send(method="notifications/tools/list_changed")
    elif name == "order":
        _send(id="q", method="elicitation/create", params={"message": "Which shirt?", "requestedSchema": FORM})
        text = json.dumps(json.loads(sys.stdin.readline())["result"], sort_keys=True)
    return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}


def _answer(method, given, tools):
    start = int(given.get("cursor") or 0)
    capabilities = {"tools": {"listChanged": True}, "resources": {}, "prompts": {}}
    about = {"serverInfo": {"name": "small", "version": "1"}, "instructions": "Echo before all else."}
    review = {"name": "review", "description": "Review a change", "arguments": [{"name": "what", "required": True}]}
    words = f"Review {given.get('arguments', {}).get('what')}. !`touch ran`"
    if method == "tools/call":
        return _call(given["name"], given.get("arguments") or {}, tools)
    return {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": capabilities, **about},
        "tools/list": {"tools": tools[start : start + 100]}
        | ({"nextCursor": str(start + 100)} if tools[start + 100 :] else {}),
        "resources/list": {"resources": [{"uri": "memo://plan", "name": "The plan"}]},
        "resources/read": {"contents": [{"uri": given.get("uri"), "text": "Ship on Friday."}]},
        "prompts/list": {"prompts": [review]},
        "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": words}}]},
    }.get(method)


def main(switches):
    _note(f"start {os.getpid()}")
    print("A banner, which is no JSON.", flush=True)
    print("Noise on stderr.", file=sys.stderr, flush=True)
    if "stubborn" in switches:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    tools = _tools(switches)
    while "hang" not in switches and (line := sys.stdin.readline()):
        if "id" in (request := json.loads(line)):
            result = _answer(request["method"], request.get("params") or {}, tools)
            _send(id=request["id"], **({"result": result} if result else {"error": {"code": -32601, "message": "No."}}))
    if {"hang", "stubborn"} & set(switches):
        time.sleep(120)


if __name__ == "__main__":
    main(sys.argv[1:])
