"""An editor that speaks ACP to `orchestrate acp`, line by line. A line that is not the protocol fails the test."""

import json
import subprocess
import threading
from itertools import count
from queue import SimpleQueue

from tests.support.scripts import PATIENCE


def text(words):
    return {"type": "text", "text": words}


class Editor:
    def __init__(self, user, *flags, script=None):
        self.process = user.spawn("acp", *flags, script=script, stdin=subprocess.PIPE)
        self.updates, self.questions, self.choices = [], [], []
        self.cwd, self.session = str(user.repo), None
        self._ids, self._lines = count(1), SimpleQueue()
        threading.Thread(target=lambda: [self._lines.put(line) for line in self.process.stdout], daemon=True).start()

    def write(self, *messages):
        self.process.stdin.write("".join(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in messages))
        self.process.stdin.flush()

    def message(self, method, **params):
        return {"id": f"e{next(self._ids)}", "method": method, "params": {"sessionId": self.session, **params}}

    def until(self, is_wanted):
        """Questions get the next of `choices`, while there are any."""
        while True:
            message = json.loads(self._lines.get(timeout=PATIENCE))
            assert message["jsonrpc"] == "2.0"
            if message.get("method") == "session/update":
                assert message["params"]["sessionId"] == self.session
                self.updates.append(message["params"]["update"])
            elif message.get("method") == "session/request_permission":
                self.questions.append(message["params"])
                if self.choices:
                    outcome = {"outcome": "selected", "optionId": self.choices.pop(0)}
                    self.write({"id": message["id"], "result": {"outcome": outcome}})
            if is_wanted(message):
                return message

    def answer_to(self, request):
        answer = self.until(lambda message: message.get("id") == request["id"])
        return answer.get("result", answer.get("error"))

    def request(self, method, **params):
        self.write(request := self.message(method, **params))
        return self.answer_to(request)

    def new(self, *servers):
        opened = self.request("session/new", cwd=self.cwd, mcpServers=servers)
        self.session = opened.get("sessionId")
        return opened

    def load(self, session):
        self.session = session
        return self.request("session/load", cwd=self.cwd, mcpServers=[])

    def prompt(self, *blocks):
        """Returns the stop reason, or the error's message."""
        answer = self.request("session/prompt", prompt=[text(b) if isinstance(b, str) else b for b in blocks])
        return answer.get("stopReason") or answer["message"]

    @property
    def cancel(self):
        return {"method": "session/cancel", "params": {"sessionId": self.session}}

    def of_kind(self, kind):
        return [each for each in self.updates if each["sessionUpdate"] == kind]

    def said(self, who="agent", *, quoted=False):
        """What orchestrate itself says is `quoted`."""
        chunks = (each["content"]["text"].lstrip("\n") for each in self.of_kind(f"{who}_message_chunk"))
        return "".join(chunk for chunk in chunks if chunk.startswith("> ") == quoted)

    def calls(self):
        """Each as it now stands."""
        calls = {}
        for update in (each for each in self.updates if "toolCallId" in each):
            assert (update["toolCallId"] in calls) == (update["sessionUpdate"] == "tool_call_update"), update
            calls.setdefault(update["toolCallId"], {}).update(update)
        return list(calls.values())

    def leave(self):
        self.process.stdin.close()
        assert self.process.wait() == 0
        assert self.process.stderr.read() == ""
