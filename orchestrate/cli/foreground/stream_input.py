"""`--input-format stream-json`: each line of stdin is a message from the user."""

import secrets
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from orchestrate.cli.output.terminal import plain, show, show_json
from orchestrate.config.names import MAIN, USER
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.formats import parse_json
from orchestrate.mailbox.mail import Message
from orchestrate.runs.store import RunStore
from orchestrate.text import decode_user_text

_SHAPE = '{"type": "user", "message": {"role": "user", "content": "…"}}'


class StreamInput:
    def __init__(self) -> None:
        self.closed = trio.Event()
        self._line_number = 0
        self._read_line: Callable[[], Awaitable[bytes]] = lambda: trio.to_thread.run_sync(
            self._stdin.readline, abandon_on_cancel=True
        )
        # Unbuffered, because a thread left waiting in a buffered read blocks the interpreter's exit.
        self._stdin = open(sys.stdin.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115

    async def first_prompt(self) -> str:
        if (text := await self._next_text(None)) is None:
            raise UsageError(f"stdin ended before any message. Each line looks like this: {_SHAPE}")
        return text

    async def forward(self, store: RunStore) -> None:
        """A bad line is reported and skipped, since the job is already under way."""
        while True:
            try:
                if (text := await self._next_text(store)) is None:
                    break
                await store.post(USER, MAIN, f"stdin/{secrets.token_hex(8)}", Message(text))
            except OrchestrateError as error:
                show(plain(f"Skipped a line of input. {error}", "yellow"), stderr=True)
        self.closed.set()

    async def _next_text(self, store: RunStore | None) -> str | None:
        while raw := await self._read_line():
            self._line_number += 1
            if not (text := decode_user_text(raw, "stdin").strip()):
                continue
            match parse_json(text, "stdin", first_line=self._line_number):
                case {"type": "control_request", "request_id": request_id, "request": {"subtype": subtype}}:
                    await _answer_control(request_id, subtype, store)
                case {"type": "user", "message": {"content": content}} if words := _words(content):
                    return words
                case _:
                    raise UsageError(f"stdin, line {self._line_number}: expected a text message, like {_SHAPE}")
        return None


def _words(content: Any) -> str | None:
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if not isinstance(blocks, list) or not all(
        isinstance(each, dict) and isinstance(each.get("text"), str) for each in blocks
    ):
        return None
    return "\n\n".join(block["text"] for block in blocks).strip()


async def _answer_control(request_id: object, subtype: object, store: RunStore | None) -> None:
    response = {"subtype": "success", "request_id": request_id}
    if subtype == "interrupt" and store:
        await store.request_stop(USER, "It was interrupted by a control request.")
    elif subtype != "initialize":
        response |= {"subtype": "error", "error": f"The control request {subtype!r} is not supported."}
    show_json({"type": "control_response", "response": response})
