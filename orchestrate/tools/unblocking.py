"""Turns what the sandbox blocks during one run of a command into questions for the user."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import trio

from orchestrate.mailbox.blocks import Block
from orchestrate.mailbox.mail import PermissionAnswer
from orchestrate.policy.access import RunsCommand
from orchestrate.policy.domains import Endpoint
from orchestrate.policy.sandbox.openings import Openings

_MAX_QUESTIONS = 8


class Questions(Protocol):
    once: dict[str, set[Block]]
    """What is allowed for the next run of each command."""

    async def granted(self, command: RunsCommand) -> list[Block]: ...

    async def ask(self, command: RunsCommand, block: Block, *, only_notes: bool) -> PermissionAnswer | None:
        """None if nobody has answered. With `only_notes`, nobody is asked."""

    async def note(self, block: Block, *, is_refused: bool) -> None: ...


class Clock:
    """A command's time limit, which stands still while the user is asked."""

    def __init__(self, seconds: float) -> None:
        self.scope = trio.CancelScope()
        self._left = seconds
        self._pauses = 0

    def start(self) -> trio.CancelScope:
        if not self._pauses:
            self.scope.deadline = trio.current_time() + self._left
        return self.scope

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._left, self.scope.deadline = min(self._left, self.scope.deadline - trio.current_time()), math.inf
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self.start()


class Unblocker:
    def __init__(
        self, questions: Questions, command: RunsCommand, openings: Openings, clock: Clock, *, asks_for_network: bool
    ) -> None:
        self._asks_for_network = asks_for_network
        self._questions = questions
        self._command = command
        self._openings = openings
        self._clock = clock
        self._answers: dict[Block, PermissionAnswer | None] = {}
        self._asking = trio.Lock()
        self._has_ended = False
        self.allowed_late: list[Block] = []
        """What was allowed only after the command had ended."""

    async def granted(self) -> list[Block]:
        blocks = await self._questions.granted(self._command)
        return await trio.to_thread.run_sync(lambda: list(filter(self._openings.admits, blocks))) if blocks else []

    async def may_reach(self, host: Endpoint) -> bool:
        """The connection waits for the answer."""
        block = Block("host", str(host))
        return self._openings.admits(block) and await self._allows(block)

    async def finish(self, blocks: Sequence[Block]) -> None:
        """Once the command has ended: wait for a question that is still open, and ask about `blocks`."""
        self._has_ended = True
        async with self._asking:
            pass
        for block in blocks:
            if await self._allows(block) and block.kind == "write" and not (path := Path(block.target)).exists():
                path.mkdir(exist_ok=True)

    def notes(self) -> str:
        notes = [
            f"The user does not allow this: {block.action}. {answer.reason or 'Do not look for a way round.'}"
            for block, answer in self._answers.items()
            if answer and not answer.allowed
        ]
        if self.allowed_late:
            actions = "; ".join(block.action for block in self.allowed_late)
            notes.append(f"The user has now allowed this: {actions}. Run the very same command again.")
        return "".join(f"\n[Sandbox] {note}" for note in notes)

    async def _allows(self, block: Block) -> bool:
        with self._clock.paused():
            async with self._asking:
                if block in await self._questions.granted(self._command):
                    return True
                if block in self._answers or (block.kind in ("host", "port") and not self._asks_for_network):
                    return False
                has_had_enough = None in self._answers.values() or len(self._answers) >= _MAX_QUESTIONS
                answer = await self._questions.ask(self._command, block, only_notes=has_had_enough)
                self._answers[block], is_allowed = answer, bool(answer and answer.allowed)
                self.allowed_late += [block] if is_allowed and self._has_ended else []
                return is_allowed
