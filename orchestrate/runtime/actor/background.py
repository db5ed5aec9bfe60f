"""What an agent has started and not waited for: commands and subagents."""

from collections.abc import Awaitable, Callable

import trio

from orchestrate.config.names import RUNTIME
from orchestrate.mailbox.mail import Notice
from orchestrate.runs.roster import Member
from orchestrate.runs.store import RunStore
from orchestrate.tools.background import BackgroundCommands

_ASK_AGAIN_SECONDS = 5.0


class BackgroundWork:
    def __init__(self, store: RunStore, name: str) -> None:
        self._store = store
        self._name = name
        self.commands = BackgroundCommands(self._command_has_ended)
        self.before_notice: Callable[[], Awaitable[None]] | None = None
        """Runs when a command has ended, before the model is told."""

    async def is_running(self) -> bool:
        return self.commands.any_running or bool(await self.children())

    async def children(self) -> list[Member]:
        return (await self._store.roster.read()).running_children(self._name)

    async def wait(self) -> None:
        await self.commands.wait_for_all()
        await self._store.roster.until(lambda roster: not roster.running_children(self._name))

    async def stop(self, reason: str) -> None:
        self.commands.stop_all()
        await self.commands.wait_for_all()
        while children := await self.children():
            for child in children:
                await self._store.request_stop(self._name, reason, agent=child.name)
            with trio.move_on_after(_ASK_AGAIN_SECONDS):  # Mail may revive one that has stopped.
                await self.wait()

    async def _command_has_ended(self, mail_id: str, text: str) -> None:
        if self.before_notice:
            await self.before_notice()
        await self._store.post(RUNTIME, self._name, mail_id, Notice(text))
