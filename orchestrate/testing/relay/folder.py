"""A script that writes each request to a file, and waits for a file with the reply."""

import json
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from orchestrate.testing.relay.rendering import Rendering
from orchestrate.testing.request import Request
from orchestrate.testing.script import Failure, Reply, ToolCall

_LOOK_SECONDS = 0.2
_EXAMPLE = '{"text": "I will look.", "calls": [{"name": "Read", "input": {"file_path": "README.md"}}]}'


class _Call(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    input: dict[str, Any] = {}


class _ReplyFile(msgspec.Struct, forbid_unknown_fields=True):
    text: str = ""
    calls: list[_Call] = []


class Relay:
    """A script for `ScriptedServer`. `report` gets a line for each request, and for each reply that cannot be used."""

    def __init__(self, folder: Path | str, report: Callable[[str], object] = lambda _: None) -> None:
        self._folder, self._report = Path(folder).absolute(), report
        self._folder.mkdir(parents=True, exist_ok=True)
        numbers = (re.match(r"[0-9]+(?=-)", path.name) for path in self._folder.iterdir())
        self._count = max((int(number[0]) for number in numbers if number), default=0)
        self._latest: dict[str, Rendering] = {}
        self._unanswered: dict[Rendering, str] = {}
        self._lock = threading.Lock()

    def __call__(self, request: Request) -> Reply | Failure:
        rendering = Rendering.of(request)
        stem = self._ask(rendering)
        try:
            reply = self._wait_for_reply(request, stem)
        except OSError as error:  # As a rule the client has left. If it asks again, it waits for the same file.
            return Failure(500, f"The relay could not answer {stem}: {error}")
        with self._lock:
            self._unanswered.pop(rendering, None)
        return reply

    def _ask(self, rendering: Rendering) -> str:
        """Returns how the names of the request's files begin."""
        with self._lock:
            if rendering not in self._unanswered:
                self._count += 1
                stem = f"{self._count:04}-{rendering.conversation}"
                text = rendering.since(self._latest.get(rendering.conversation))
                how = f"=== To reply ===\nWrite {self._folder / stem}.reply.json, with text, calls or both:\n{_EXAMPLE}"
                self._write(f"{stem}.request.txt", f"{text}\n\n{how}\n")
                self._latest[rendering.conversation], self._unanswered[rendering] = rendering, stem
                self._report(f"Waiting: {stem}.request.txt")
            return self._unanswered[rendering]

    def _wait_for_reply(self, request: Request, stem: str) -> Reply:
        file, earlier, reported = self._folder / f"{stem}.reply.json", None, None
        while True:
            request.wait(_LOOK_SECONDS)
            try:
                reply = _parse(data := file.read_bytes())
            except FileNotFoundError:
                continue
            except (ValueError, RecursionError) as error:
                if data == earlier and data != reported:  # A file that still grows is no mistake.
                    problem, reported = f"{file.name} cannot be used: {error}. Write it again.", data
                    self._write(f"{stem}.error.txt", f"{problem} For example:\n{_EXAMPLE}\n")
                    self._report(problem)
                earlier = data
            else:
                (self._folder / f"{stem}.error.txt").unlink(missing_ok=True)
                return reply

    def _write(self, name: str, text: str) -> None:
        """Whoever watches the folder never sees half a file."""
        draft = self._folder / f".{name}.{threading.get_ident()}"
        draft.write_text(text, "utf-8")
        draft.replace(self._folder / name)


def _parse(data: bytes) -> Reply:
    """JSON, because no beginning of an object is valid. `json` takes a byte order mark, and line breaks in strings."""
    try:
        written = msgspec.json.decode(msgspec.json.encode(json.loads(data, strict=False)), type=_ReplyFile)
    except msgspec.DecodeError as error:
        raise ValueError(error) from error
    if not (written.text.strip() or written.calls):
        raise ValueError("it has neither text nor calls")
    return Reply(written.text, *(ToolCall(call.name, call.input) for call in written.calls))
