"""Short ways to script a model."""

import re
import threading

from orchestrate.testing import ToolCall

PATIENCE = 60


def call(name, **arguments):
    return ToolCall(name, arguments)


def write(path, content="x\n"):
    return call("Write", file_path=str(path), content=content)


def read(path):
    return call("Read", file_path=str(path))


def bash(command, **arguments):
    return call("Bash", command=command, **arguments)


def task_of(request):
    found = re.findall(r"Your task \(id (.+?)\): ", request.text)
    return found[-1] if found else None


def agent_of(request):
    return re.search(r"You are (\S+)\. Your working directory", request.prompt)[1]


def steps(*replies):
    """One reply per turn of a conversation. A reply may be a function of the request. After the last comes "Done."."""

    def script(request):
        reply = replies[request.turn] if request.turn < len(replies) else "Done."
        return reply(request) if callable(reply) else reply

    return script


def write_own_file(request):
    return steps(write(f"{task_of(request)}.txt"))(request)


def team(tasks=None, **agents):
    """A list of steps, or a script, per task id or agent name. Any other task writes `<id>.txt`."""
    scripts = {**(tasks or {}), **agents}

    def script(request):
        chosen = scripts.get(task_of(request)) or scripts.get(agent_of(request)) or write_own_file
        return (chosen if callable(chosen) else steps(*chosen))(request)

    return script


class Signal(threading.Event):
    """Orders what different agents do, with no sleeps."""

    def then(self, reply):
        """A step that waits for this signal before it replies."""

        def step(request):
            assert self.wait(PATIENCE), "the signal never came"
            return reply(request) if callable(reply) else reply

        return step

    def fire(self, reply):
        """A step that sets this signal as it replies."""

        def step(request):
            self.set()
            return reply(request) if callable(reply) else reply

        return step
