"""Commands that run on while their agent does other things."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

import trio

from orchestrate.concurrency import in_background
from orchestrate.errors import OrchestrateError
from orchestrate.shell import Finished, excerpt
from orchestrate.text import one_line

_SHOWN_BYTES = 8000


def _notice_id(command_id: str) -> str:
    return f"command/{command_id}"


@dataclass
class BackgroundCommand:
    id: str
    command: str
    output: Path
    outcome: str = "is still running"
    note: str = ""
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    ended: trio.Event = field(default_factory=trio.Event)

    @property
    def notice_id(self) -> str:
        return _notice_id(self.id)

    async def stop(self) -> None:
        self.scope.cancel()
        await self.ended.wait()

    def describe(self) -> str:
        output = excerpt(self.output, _SHOWN_BYTES).rstrip() if self.output.exists() else ""
        return f"Command {self.id} (`{one_line(self.command)}`) {self.outcome}.\n{output or '(no output)'}{self.note}"


class BackgroundCommands:
    def __init__(self, notify: Callable[[str, str], Awaitable[None]]) -> None:
        """`notify` gets a mail id and a text for each command that ends by itself."""
        self._notify = notify
        self._commands: dict[str, BackgroundCommand] = {}
        self._nursery: trio.Nursery | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Commands can be started inside this block, and are killed when it ends."""
        async with in_background() as self._nursery:
            yield

    @property
    def ids(self) -> list[str]:
        return list(self._commands)

    @property
    def any_running(self) -> bool:
        return any(not command.ended.is_set() for command in self._commands.values())

    def still_running(self) -> dict[str, str]:
        return {each.id: one_line(each.command) for each in self._commands.values() if not each.ended.is_set()}

    async def report_lost(self, commands: Mapping[str, str]) -> None:
        """For one that did end in time this is its own notice again, which is not shown twice."""
        for command_id, command in commands.items():
            text = f"Command {command_id} (`{command}`) was killed by an interruption. Start it again if you need it."
            await self._notify(_notice_id(command_id), text)

    def find(self, command_id: str) -> BackgroundCommand | None:
        return self._commands.get(command_id)

    def start(self, call_id: str, command: str, output: Path, run: Callable[[], Awaitable[Finished]]) -> str:
        assert self._nursery, "commands start only inside `running`"
        started = BackgroundCommand(f"bash-{sha256(call_id.encode()).hexdigest()[:6]}", command, output)
        self._commands[started.id] = started
        self._nursery.start_soon(self._see_out, started, run)
        return started.id

    def stop_all(self) -> None:
        for command in self._commands.values():
            command.scope.cancel()

    async def wait_for_all(self) -> None:
        for command in list(self._commands.values()):
            await command.ended.wait()

    async def _see_out(self, command: BackgroundCommand, run: Callable[[], Awaitable[Finished]]) -> None:
        with command.scope:
            try:
                finished = await run()
                code, command.note = finished.exit_code, finished.note
                command.outcome = {0: "completed", None: "was killed at its timeout"}.get(
                    code, f"failed with exit code {code}"
                )
            except (OSError, OrchestrateError) as error:
                command.outcome = f"failed to start: {error}"
            await self._notify(command.notice_id, command.describe())
        if command.scope.cancelled_caught:
            command.outcome = "was killed"
        command.ended.set()
