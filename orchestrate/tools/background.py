"""Commands that run on while their agent does other things."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

import trio

from orchestrate.concurrency import in_background, race
from orchestrate.errors import OrchestrateError
from orchestrate.events import BackgroundEnded, BackgroundStarted, Emit, Event
from orchestrate.processes.shell import Finished, excerpt
from orchestrate.text import one_line

KILLED = "was killed"

_SHOWN_BYTES = 8000


def _notice_id(command_id: str) -> str:
    return f"command/{command_id}"


@dataclass
class BackgroundCommand:
    id: str
    call_id: str
    command: str
    output: Path
    is_attended: bool = False
    """Whether its tool call still waits for it. The call then takes `result`, and no notice is sent."""
    result: Finished | OSError | OrchestrateError | None = None
    outcome: str = "is still running"
    note: str = ""
    final_output: str | None = None
    """As the model is shown it, once the command has ended."""
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    ended: trio.Event = field(default_factory=trio.Event)

    @property
    def notice_id(self) -> str:
        return _notice_id(self.id)

    @property
    def has_ended(self) -> bool:
        return self.result is not None or self.ended.is_set()

    async def stop(self) -> None:
        self.scope.cancel()
        await self.ended.wait()


class BackgroundCommands:
    def __init__(self, notify: Callable[[str, str], Awaitable[None]]) -> None:
        """`notify` gets a mail id and a text for each command that ends by itself."""
        self._notify = notify
        self._commands: dict[str, BackgroundCommand] = {}
        self._nursery: trio.Nursery | None = None
        self._sent_away = trio.Event()
        self._announcing = trio.StrictFIFOLock()
        self._emit: Emit | None = None
        self.after_output: Callable[[BackgroundCommand, str], Awaitable[str]] | None = None
        """Hooks see a command's output here, and return what the model is shown."""
        self.around_command: Callable[[], AbstractAsyncContextManager[None]] = nullcontext

    def be_attended(self, emit: Emit) -> None:
        """Send events about background commands to a user who is watching, and who can stop them."""
        self._emit = emit

    @property
    def takes_over(self) -> bool:
        """Whether a command that runs in the foreground can move here."""
        return self._emit is not None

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
        """Report commands that an interruption killed. One that had ended has its notice, and gets no second."""
        for command_id, command in commands.items():
            text = f"Command {command_id} (`{command}`) was killed by an interruption. Start it again if you need it."
            await self._notify(_notice_id(command_id), text)

    def find(self, command_id: str) -> BackgroundCommand | None:
        return self._commands.get(command_id)

    async def describe(self, command: BackgroundCommand) -> str:
        if (output := command.final_output) is None:
            has_ended = command.has_ended
            output = excerpt(command.output, _SHOWN_BYTES).rstrip() if command.output.exists() else ""
            if output and self.after_output:
                output = await self.after_output(command, output)
            command.final_output = output if has_ended else None
        heading = f"Command {command.id} (`{one_line(command.command)}`) {command.outcome}."
        return f"{heading}\n{output or '(no output)'}{command.note}"

    async def start(self, call_id: str, command: str, output: Path, run: Callable[[], Awaitable[Finished]]) -> str:
        return await self._keep(self._launch(call_id, command, output, run))

    async def attend(
        self, call_id: str, command: str, output: Path, run: Callable[[], Awaitable[Finished]], seconds: float
    ) -> Finished | str:
        """Wait for a command, or return its id if it is sent to the background or outlasts `seconds`.

        Cancellation kills it.
        """
        started = self._launch(call_id, command, output, run)
        started.is_attended = True
        try:
            with trio.move_on_after(seconds):
                await race(started.ended.wait, self.wait_until_sent_to_background)
        except BaseException:
            with trio.CancelScope(shield=True):
                await started.stop()
            raise
        if isinstance(started.result, Exception):
            raise started.result
        if started.result:
            return started.result
        started.is_attended = False
        return await self._keep(started)

    def accompany(self, call_id: str, task: Callable[[BackgroundCommand], Awaitable[None]]) -> bool:
        """Start `task` beside the command of this call, if that is still running. Returns whether it is."""
        for command in self._commands.values():
            if self._nursery and command.call_id == call_id and not command.ended.is_set():
                self._nursery.start_soon(task, command)
                return True
        return False

    def send_to_background(self) -> bool:
        """Release every call that waits for a command or an agent. Returns whether there was one."""
        event, self._sent_away = self._sent_away, trio.Event()
        is_awaited = event.statistics().tasks_waiting > 0
        event.set()
        return is_awaited

    async def wait_until_sent_to_background(self) -> None:
        await self._sent_away.wait()

    def stop_all(self) -> None:
        for command in self._commands.values():
            command.scope.cancel()

    async def wait_for_all(self) -> None:
        for command in list(self._commands.values()):
            await command.ended.wait()

    async def _keep(self, command: BackgroundCommand) -> str:
        self._commands[command.id] = command
        await self._announce(BackgroundStarted(command.call_id, one_line(command.command)))
        return command.id

    async def _announce(self, event: Event) -> None:
        if self._emit:
            with trio.move_on_after(5, shield=True):
                async with self._announcing:  # A quick command's end must not overtake its start.
                    await self._emit(event)

    def _launch(
        self, call_id: str, command: str, output: Path, run: Callable[[], Awaitable[Finished]]
    ) -> BackgroundCommand:
        assert self._nursery, "commands start only inside `running`"
        started = BackgroundCommand(f"bash-{sha256(call_id.encode()).hexdigest()[:6]}", call_id, command, output)
        self._nursery.start_soon(self._see_out, started, run)
        return started

    async def _see_out(self, command: BackgroundCommand, run: Callable[[], Awaitable[Finished]]) -> None:
        try:
            with command.scope:
                try:
                    async with self.around_command():
                        command.result = finished = await run()
                    code, command.note = finished.exit_code, finished.note
                    command.outcome = {0: "completed", None: "was killed at its timeout"}.get(
                        code, f"failed with exit code {code}"
                    )
                except (OSError, OrchestrateError) as error:
                    command.result, command.outcome = error, f"failed to start: {error}"
                if not command.is_attended:
                    await self._announce(BackgroundEnded(command.call_id, command.outcome))
                    await self._notify(command.notice_id, await self.describe(command))
        finally:  # Also when the whole agent is cancelled: `attend` waits for this behind a shield.
            command.ended.set()
            if command.result is None:
                command.outcome = KILLED
                if not command.is_attended:
                    await self._announce(BackgroundEnded(command.call_id, KILLED))
