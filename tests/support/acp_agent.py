"""A small scripted ACP agent. `~/agent.json` maps words in a prompt to steps, and `~/agent.log` gets what it saw.

The first entry whose words are in the prompt is played. With `--forgetful` it cannot load a conversation.
With `--codex` it has the name of Codex's adapter.
"""

import json
import os
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

HOME = Path.home()
IDS = count(1)


def log(**facts):
    with (HOME / "agent.log").open("a") as file:
        file.write(json.dumps(facts) + "\n")


def send(stream=sys.stdout, **message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=stream, flush=True)


class FailureError(Exception):
    pass


class Session:
    """Its methods are the steps."""

    def __init__(self, session_id, server):
        self.id = session_id
        self._server = server
        self._tools = None

    def _update(self, kind, /, **fields):
        send(method="session/update", params={"sessionId": self.id, "update": {"sessionUpdate": kind, **fields}})

    def _call(self, kind, given, act, asks):
        call = {"toolCallId": f"call-{next(IDS)}"}
        self._update("tool_call", **call, title=kind, kind=kind, rawInput=given)
        if asks:
            options = [{"optionId": k, "name": k, "kind": k} for k in ("allow_always", "allow_once", "reject_once")]
            asked = {"sessionId": self.id, "toolCall": call, "options": options}
            send(id="ask", method="session/request_permission", params=asked)
            log(asked=given, answer=(answer := json.loads(input())["result"]["outcome"]["optionId"]))
            if answer != "allow_once":
                self._update("tool_call_update", **call, status="failed")
                return
        content = [{"type": "content", "content": {"type": "text", "text": act()}}]
        self._update("tool_call_update", **call, status="completed", content=content)

    def say(self, text, message_id=None):
        self._update("agent_message_chunk", content={"type": "text", "text": text}, messageId=message_id)

    def plan(self, text):
        self._update("plan", entries=[{"content": text, "priority": "high", "status": "in_progress"}])

    def cost(self, dollars):
        self._update("usage_update", used=1, size=2, cost={"amount": dollars, "currency": "USD"})

    def write(self, path, text="x\n"):
        self._call("edit", {"path": path}, lambda: f"{Path(path).write_text(text)} bytes", asks=True)

    def run(self, command, asks=True):
        self._call("execute", {"command": command}, lambda: subprocess.getoutput(command), asks)

    def tool(self, name, arguments):
        if not self._tools:
            server, pipe = self._server, subprocess.PIPE
            environment = {each["name"]: each["value"] for each in server["env"]}
            command = [server["command"], *server["args"]]
            self._tools = subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)
            self._mcp("initialize", protocolVersion="2025-06-18")
            log(offered=[tool["name"] for tool in self._mcp("tools/list")["tools"]])
        log(tool=name, result=self._mcp("tools/call", name=name, arguments=arguments)["content"][0]["text"])

    def connect_again(self):
        """As a command could, since it can read what the agent can."""
        first, self._tools = self._tools, None
        try:
            self.tool("Verdict", {"approve": True})
        except (ValueError, OSError):
            log(turned_away=True)
        self._tools = first

    def _mcp(self, method, **params):
        send(self._tools.stdin, id=next(IDS), method=method, params=params)
        return json.loads(self._tools.stdout.readline())["result"]

    def hang(self):
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        log(hangs=[os.getpid(), child.pid])
        time.sleep(600)

    def exit(self, code):
        print("Out of memory", file=sys.stderr, flush=True)
        os._exit(code)

    def fail(self, code, message):
        raise FailureError({"code": code, "message": message})


def main():
    print("Welcome!", flush=True)
    for line in sys.stdin:
        request, result = json.loads(line), {}
        method, params = request["method"], request["params"]
        if method == "initialize":
            result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": "--forgetful" not in sys.argv}}
            result["agentInfo"] = {"name": "@scripted/codex-acp" if "--codex" in sys.argv else "other", "version": "1"}
        elif method in ("session/new", "session/load"):
            session = Session(params.get("sessionId") or os.urandom(4).hex(), params["mcpServers"][0])
            session.say("A replayed message")
            result = {"sessionId": session.id}
        elif method == "session/prompt":
            text, result = params["prompt"][0]["text"], {"stopReason": "end_turn"}
            log(prompt=text, session=session.id, key=os.environ.get("ANTHROPIC_API_KEY"))
            script = json.loads((HOME / "agent.json").read_text())
            try:
                for step, *arguments in next((steps for words, steps in script.items() if words in text), []):
                    getattr(session, step)(*arguments)
            except FailureError as failure:
                send(id=request["id"], error=failure.args[0])
                continue
        if "id" in request:
            send(id=request["id"], result=result)


if __name__ == "__main__":
    main()
