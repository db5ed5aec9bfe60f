"""Short ways to script a model."""

import re
import threading

from orchestrate.testing import ToolCall

PATIENCE = 60


def call(tool, /, **arguments):
    return ToolCall(tool, arguments)


def write(path, content="x\n"):
    return call("Write", file_path=str(path), content=content)


def read(path):
    return call("Read", file_path=str(path))


def bash(command, **arguments):
    return call("Bash", command=command, **arguments)


def spawn(name, prompt="Do your part.", **arguments):
    return call("Agent", name=name, description=f"Part of {name}", prompt=prompt, **arguments)


def background(name, **arguments):
    return spawn(name, run_in_background=True, **arguments)


def send(to, message, **arguments):
    return call("SendMessage", to=to, message=message, **arguments)


def create(task_id, **arguments):
    return call("TaskCreate", id=task_id, subject=f"Do {task_id}", **arguments)


def task_of(request):
    found = re.findall(r"Your task \(id (.+?)\): ", request.text)
    return found[-1] if found else None


def agent_of(request):
    fork = re.search(r"You are (\S+), a fork of", request.text)
    return (fork or re.search(r"You are (\S+)\. Your working directory", request.prompt))[1]


def steps(*replies):
    """One reply per turn of a conversation. A reply may be a function of the request. After the last comes "Done."."""

    def script(request):
        reply = replies[request.turn] if request.turn < len(replies) else "Done."
        return reply(request) if callable(reply) else reply

    return script


def write_own_file(request):
    """Writes a file named after the latest task, as soon as it is given."""
    return write(f"{task_of(request)}.txt") if "Your task (id " in request.latest else "Done."


def team(tasks=None, **agents):
    """A list of steps, or a script, per task id or agent name. Any other task writes `<id>.txt`."""
    scripts = {**(tasks or {}), **agents}

    def script(request):
        chosen = scripts.get(task_of(request)) or scripts.get(agent_of(request)) or write_own_file
        return (chosen if callable(chosen) else steps(*chosen))(request)

    return script


def reacts(*first, **on):
    """Plays `first` in order, and then answers by what the latest input holds. Underscores in a key match spaces."""

    def script(request):
        if request.turn < len(first):
            return steps(*first)(request)
        return next((reply for words, reply in on.items() if words.replace("_", " ") in request.latest), "Done.")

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


def approve(*notes):
    return call("Verdict", approve=True, findings=list(notes))


def refuse(*findings):
    return call("Verdict", approve=False, findings=list(findings))
