"""Passes a reply on while it streams in."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio

from orchestrate.concurrency import in_background
from orchestrate.events import AgentSaying, Emit
from orchestrate.text import well_formed

_SECONDS_BETWEEN_PIECES = 1 / 30


class Narrator:
    """The stream only appends to a list, so a slow disk or terminal never holds it up."""

    def __init__(self, agent: str, emit: Emit) -> None:
        self._agent = agent
        self._emit = emit
        self._pieces: list[str] = []
        self._untold: list[str] = []
        self._has_news = trio.Event()

    @property
    def text(self) -> str:
        """Of the reply that is streaming, or that was when it was cancelled."""
        return well_formed("".join(self._pieces)).strip()

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        self._untold.append(piece)
        self._has_news.set()

    def forget(self) -> None:
        self._pieces, self._untold = [], []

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
            await trio.sleep(_SECONDS_BETWEEN_PIECES)
