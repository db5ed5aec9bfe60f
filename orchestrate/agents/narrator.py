"""Passes a reply on while it streams in."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio

from orchestrate.concurrency import in_background
from orchestrate.events import AgentSaying, AgentThinking, Emit
from orchestrate.text import one_line, well_formed

_SECONDS_BETWEEN_PIECES = 1 / 30
_SECONDS_BETWEEN_THOUGHTS = 1.0
_THOUGHT_CHARACTERS = 200


class Narrator:
    """The stream only appends to a list, so a slow disk or terminal never holds it up."""

    def __init__(self, agent: str, emit: Emit) -> None:
        self._agent = agent
        self._emit = emit
        self._pieces: list[str] = []
        self._untold: list[str] = []
        self._thought = self._told_thought = ""
        self._thought_told_at = -math.inf
        self._has_news = trio.Event()

    @property
    def text(self) -> str:
        """Of the reply that is streaming, or that was when it was cancelled."""
        return well_formed("".join(self._pieces)).strip()

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        self._untold.append(piece)
        self._has_news.set()

    def add_thinking(self, piece: str) -> None:
        """Only the start of its latest paragraph is passed on, as a sign of progress."""
        self._thought = (self._thought + piece).lstrip().rpartition("\n\n")[2][:_THOUGHT_CHARACTERS]
        self._has_news.set()

    def forget(self) -> None:
        self._pieces, self._untold, self._thought, self._told_thought = [], [], "", ""

    @asynccontextmanager
    async def narrating(self) -> AsyncIterator[Callable[[str], None]]:
        self.forget()
        try:
            async with in_background(self._keep_telling):
                yield self.add
        except Exception:
            self.forget()
            raise
        await self.catch_up()

    async def catch_up(self) -> None:
        text, self._untold = "".join(self._untold), []
        if text:
            with trio.move_on_after(5, shield=True):  # Or the end of the reply could lose this piece.
                await self._emit(AgentSaying(self._agent, well_formed(text)))

    async def _keep_telling(self) -> None:
        while True:
            await self._has_news.wait()
            self._has_news = trio.Event()
            await self.catch_up()
            await self._tell_thought()
            await trio.sleep(_SECONDS_BETWEEN_PIECES)

    async def _tell_thought(self) -> None:
        if self._thought in ("", self._told_thought) or self._pieces:
            return
        if trio.current_time() < self._thought_told_at + _SECONDS_BETWEEN_THOUGHTS:
            self._has_news.set()
            return
        self._told_thought, self._thought_told_at = self._thought, trio.current_time()
        await self._emit(AgentThinking(self._agent, one_line(well_formed(self._thought), _THOUGHT_CHARACTERS)))
