"""Agents that start together would each pay to put the same prefix in the prompt cache, so one goes first.

The service can read an entry from the moment that the reply to its writer begins.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import trio

from orchestrate.models.catalogue import Catalogue
from orchestrate.models.messages import Reply, Request, Usage
from orchestrate.models.provider import Progress, Provider
from orchestrate.store.semaphore import FileSemaphore, Release

_SMALLEST_CACHED_BYTES = 2048  # No model caches fewer than 512 tokens.
_WARM_SECONDS = 280  # An entry lasts for 300 from its last use.
_RENEW_SECONDS = 10


@dataclass(frozen=True)
class CacheWarmer:
    """A provider that sits below the retries, so that a first request which fails hands its turn to the next."""

    provider: Provider
    catalogue: Catalogue
    folder: Path
    turns: dict[Path, FileSemaphore]
    """Shared by the agents of a process, so that they queue in memory and only the first watches the file."""
    patience: float
    """Seconds after which a request goes anyway."""

    async def stream(self, request: Request, progress: Progress) -> Reply:
        if not (self.patience and self._pays(request)):
            return await self.provider.stream(request, progress)
        prefix = _Prefix(self.folder / _digest(request))
        progress.on_begin = prefix.note_use
        try:
            with trio.move_on_after(self.patience):
                await prefix.wait_until_warm_or_first(self.turns)
            return await self.provider.stream(request, progress)
        finally:
            prefix.let_others_go()

    def _pays(self, request: Request) -> bool:
        facts = self.catalogue.facts(request.model)
        if not facts or len(request.tools) + sum(map(len, request.system)) < _SMALLEST_CACHED_BYTES:
            return False
        return facts.cost(Usage(cache_read_input_tokens=1)) < facts.cost(Usage(input_tokens=1))


class _Prefix:
    """One request's dealings with a prefix. The time of a file says when any process last used it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._used = folder, folder / "used"
        self._release: Release | None = None

    async def wait_until_warm_or_first(self, turns: dict[Path, FileSemaphore]) -> None:
        if self._was_used_within(_WARM_SECONDS):
            return
        if self._folder not in turns:
            turns[self._folder] = FileSemaphore(self._folder, places=1)
        self._release = await turns[self._folder].acquire()
        if self._was_used_within(_WARM_SECONDS):
            self.let_others_go()

    def note_use(self) -> None:
        if not self._was_used_within(_RENEW_SECONDS):
            with suppress(OSError):  # No reply is worth losing for this.
                self._used.touch()
        self.let_others_go()

    def let_others_go(self) -> None:
        if release := self._release:
            self._release = None
            release()

    def _was_used_within(self, seconds: float) -> bool:
        try:
            return abs(time.time() - self._used.stat().st_mtime) < seconds
        except FileNotFoundError:
            return False


def _digest(request: Request) -> str:
    digest = sha256(request.tools)
    digest.update("\0".join([request.model, *request.system]).encode(errors="replace"))
    return digest.hexdigest()[:16]
