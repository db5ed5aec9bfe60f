"""Sends each request to its model's provider, which is opened when it is first needed."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TYPE_CHECKING, Self

import trio

from orchestrate.errors import NoServiceError
from orchestrate.extras import require_extra
from orchestrate.models.catalogue import Catalogue
from orchestrate.models.endpoints import Kind
from orchestrate.models.media import sendable
from orchestrate.models.messages import Reply, Request
from orchestrate.models.provider import Fault, ModelError, Progress

if TYPE_CHECKING:
    from orchestrate.models.providers.connection import StreamingProvider

_MODULES: dict[Kind, str] = {
    "anthropic": "anthropic_api",
    "bedrock": "clouds",
    "vertex": "clouds",
    "foundry": "clouds",
    "openai": "openai.provider",
}
_NEEDS = {"bedrock": ("boto3",), "vertex": ("google.auth", "requests"), "openai": ("openai",)}
"""The modules of the extra that has the kind's name."""
_BYTES_PER_TOKEN = 3


def preload(kind: Kind) -> None:
    """The slow part of opening a provider. It needs no key, and leaves no thread or connection."""
    import httpx2

    from orchestrate.network.transport import tls_context

    import_module(f"{__package__}.{_MODULES[kind]}")
    with suppress(httpx2.ConnectError):  # Opening the provider reports it.
        tls_context()
    for loaded_by_first_request in ("httpcore2", "encodings.idna", "anyio._backends._trio"):
        import_module(loaded_by_first_request)


@dataclass
class Switchboard:
    """One for all of a process's agents. A model's name picks among providers, and can never give an address."""

    catalogue: Catalogue
    environment: Mapping[str, str] = field(repr=False)
    base_url: str | None
    idle_seconds: float
    only: Collection[str] = ()
    """The providers that managed settings or a worker allow, if not all."""
    context_window: int | None = None
    """From `--context-window`."""
    _open: dict[str, "StreamingProvider"] = field(default_factory=dict)
    _locks: dict[str, trio.Lock] = field(default_factory=lambda: defaultdict(trio.Lock))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with trio.move_on_after(2, shield=True):
            for provider in self._open.values():
                await provider.close()

    async def open(self, name: str) -> "StreamingProvider":
        """Raises `NoServiceError` if it is not set up."""
        async with self._locks[name]:
            if name not in self._open:  # The import is slow, so not on the scheduler.
                self._open[name] = await trio.to_thread.run_sync(self._connect, name, abandon_on_cancel=True)
        return self._open[name]

    async def probe(self, model: str) -> bool:
        """Raises `ModelError` for a wrong address, key or model, at no cost. Returns whether the answer was clear."""
        provider = await self.open(self.catalogue.provider_of(model))
        is_clear = await provider.probe(self.catalogue.served_id(model))
        await self._learn_window(provider, model)
        return is_clear

    async def stream(self, request: Request, progress: Progress) -> Reply:
        if why := self.catalogue.why_barred(request.model):
            raise ModelError(Fault.UNKNOWN_MODEL, why)
        request = replace(request, effort=self.catalogue.capped_effort(request.model, request.effort))
        try:
            provider = await self.open(self.catalogue.provider_of(request.model))
        except NoServiceError as error:  # The user's own choices were opened at the start, so an agent chose this.
            raise ModelError(Fault.UNKNOWN_MODEL, f"{request.model} cannot be used. {error}") from error
        was_known = request.model in self.catalogue.real_windows
        if (window := await self._learn_window(provider, request.model)) and not was_known:
            _check_fits(request, window)
        able = self.catalogue.abilities(request.model)
        messages = request.messages
        if not request.is_plain:
            messages = sendable(messages, images=able.images, documents=able.documents)
        sent = replace(request, model=self.catalogue.served_id(request.model), messages=messages)
        reply = await provider.stream(sent, progress)
        return replace(reply, model=request.model)

    async def _learn_window(self, provider: "StreamingProvider", model: str) -> int | None:
        """One that is too small is refused, unless the user has given its size, and so knows."""
        from orchestrate.models.providers import ollama

        if model not in self.catalogue.real_windows:
            window = await provider.real_window(served := self.catalogue.served_id(model))
            expected = self.catalogue.context_window(model, self.context_window)
            if window and window < min(expected, ollama.SMALLEST_WINDOW):
                raise ollama.too_small(served, window)
            self.catalogue.real_windows[model] = window
        return self.catalogue.real_windows[model]

    def _connect(self, name: str) -> "StreamingProvider":
        from orchestrate.models.providers.connection import Setup

        if self.only and name not in self.only:
            only = ", ".join(self.only)
            raise NoServiceError(f"Managed settings or a worker's do not allow the provider {name}, only {only}.")
        kind = self.catalogue.kind(name)
        require_extra(kind, _NEEDS.get(kind, ()), f"The provider {name}", NoServiceError)
        base_url = self.base_url if name == self.catalogue.provider else None
        setup = Setup(name, kind, self.catalogue.endpoints.get(name), base_url, self.idle_seconds, self.environment)
        provider: StreamingProvider = import_module(f"{__package__}.{_MODULES[kind]}").connect(setup)
        return provider


def _check_fits(request: Request, window: int) -> None:
    """For a request that was made before its window was known. The error is the one that leads to compaction."""
    text = sendable(request.messages, images=False, documents=False)
    tokens = sum(map(len, (*request.system, request.tools, *text))) // _BYTES_PER_TOKEN
    if tokens > window:
        raise ModelError(Fault.PROMPT_TOO_LONG, f"The prompt is too long: {tokens} tokens > {window}.", status=400)
