"""What all providers share: the HTTP client, the watchdog over a stream, and the meaning of a failure."""

import os
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Protocol

import httpx2
import trio

from orchestrate.errors import NoServiceError
from orchestrate.models.endpoints import Endpoint, Kind
from orchestrate.models.errors import Advice, classify
from orchestrate.models.messages import Reply, Request
from orchestrate.models.provider import Fault, ModelError, Progress
from orchestrate.models.providers import ollama
from orchestrate.models.providers.call_input import parse_object
from orchestrate.network.transport import ProxyingTransport, tls_context

_CONNECT_SECONDS = 5.0
_PROBE_SECONDS = 15.0
# A model that thinks unseen sends nothing but pings for minutes, so signs of life get more patience than silence.
_KEEP_ALIVE_FACTOR = 10
_CLOSE_SECONDS = 1.0
_IF_SLOW = "If the model is just slow, raise --idle-timeout."
# Routers forget a connection that is silent for minutes, as it is before a reply that is not streamed.
_KEEP_ALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, getattr(socket, "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE"), 60),
]
_SIGNS_OF_BAD_CREDENTIALS = ("security token", "signature", "api key", "authentication failed")

NO_KEY = "none"
"""For a server that needs none. Given no key at all, an SDK would look for the user's own."""

_REQUESTS_PER_POOL = 8


@dataclass(frozen=True)
class Setup:
    """All that is needed to open one provider."""

    name: str
    kind: Kind
    named: Endpoint | None
    base_url: str | None
    """From `--base-url`, if this is the run's own provider."""
    idle_seconds: float
    environment: Mapping[str, str] = field(repr=False)

    def variable(self, name: str) -> str | None:
        return self.environment.get(name, "").strip() or None

    def address(self, usual_variable: str) -> str | None:
        address = self.base_url or (self.named.base_url if self.named else self.variable(usual_variable))
        if address and not address.lower().startswith(("http://", "https://")):
            where = f"--base-url or {usual_variable}"
            raise NoServiceError(f"The base URL must start with http:// or https://. Check {where}.")
        return address

    def key(self, usual_variable: str) -> str | None:
        """A named endpoint always has one, and never the usual one."""
        name = self.named.key_env if self.named else usual_variable
        if name is None:
            return NO_KEY
        if (key := self.variable(name)) is None and self.named:
            raise NoServiceError(f"The provider {self.name} has no key. Type:\n  export {name}=your-key")
        if key and not (key.isascii() and key.isprintable()):
            raise NoServiceError(f"The API key holds characters that no key has. Set {name} again.")
        return key

    def advice(self, usual: Advice) -> Advice:
        if not self.named:
            return usual
        key = self.named.key_env or f"the provider {self.name} in your settings: it has no key_env"
        return Advice(key, f"the base_url of the provider {self.name}", usual.model)

    def client_options(self, sdk: ModuleType, key: str | None) -> dict[str, Any]:
        """Both SDKs take these. A redirect is not followed, since it would carry a key to another address."""
        # An SDK adds these headers to every client, and they often hold a gateway's key.
        ambient = os.environ.get(f"{sdk.__name__.upper()}_CUSTOM_HEADERS", "").split("\n") if self.named else ()
        names = (line.partition(":")[0].strip() for line in ambient if ":" in line)
        own = {"authorization": f"Bearer {key}", "x-api-key": key, "api-key": key}
        try:
            tls_context()
        except httpx2.ConnectError as error:
            raise NoServiceError(str(error)) from error

        def make_client() -> httpx2.AsyncClient:
            transport = ProxyingTransport(limits=sdk.DEFAULT_CONNECTION_LIMITS, socket_options=_KEEP_ALIVE)
            return httpx2.AsyncClient(transport=transport)

        return {
            "http_client": SmallPools(make_client),
            "max_retries": 0,
            "timeout": httpx2.Timeout(self.idle_seconds, connect=_CONNECT_SECONDS, pool=None),
            "default_headers": {name: own.get(name.lower(), sdk.omit) for name in names},
        }


class Reader(Protocol):
    """Makes a reply of one wire format's events."""

    is_whole: bool
    """The reply has ended, or failed, whatever then becomes of its connection."""
    is_over: bool
    """No more events are to come."""

    def take(self, event: httpx2.ServerSentEvent) -> bool:
        """Whether that was progress. Never raises: httpx2 cannot close a stream that is abandoned."""

    def take_whole(self, body: dict[str, Any]) -> bool:
        """In place of events: a reply that was not streamed. Returns whether it is a reply or an error at all."""

    def finish(self) -> Reply: ...


class StreamingProvider(ABC):
    """Its client is from the Anthropic or the OpenAI SDK, which have the same shape and the same exceptions."""

    sdk: ModuleType
    protocol: str

    def __init__(self, client: Any, setup: Setup, advice: Advice, key: str | None) -> None:
        self._client, self._advice, self._key = client, setup.advice(advice), key
        self._patience = setup.idle_seconds * _KEEP_ALIVE_FACTOR
        self._check_address = f"Check the network, and {self._advice.address}."
        self.endpoint = str(client.base_url.copy_with(userinfo=b"", query=None)).rstrip("/")

    @abstractmethod
    async def stream(self, request: Request, progress: Progress) -> Reply:
        """The request has the id that this provider knows, and messages that are `sendable`."""

    @abstractmethod
    async def _look_up(self, model: str) -> bool:
        """Ask about the model, at no cost. Returns whether the answer was a clear yes."""

    @abstractmethod
    def _is_clearly_unknown(self, model: str, error: ModelError) -> bool: ...

    async def close(self) -> None:
        await self._client.close()

    async def probe(self, model: str) -> bool:
        """Finds a wrong address, key or model before any work is done. Returns whether the answer was a clear yes.

        Many gateways lack the route, so only an answer that cannot mean anything else counts as a failure.
        """
        try:
            with trio.fail_after(_PROBE_SECONDS), self._translating_errors(model):
                return await self._look_up(model)
        except trio.TooSlowError:
            raise ModelError(
                Fault.UNREACHABLE, f"{self.endpoint} gave no answer in {_PROBE_SECONDS:g} s. {self._check_address}"
            ) from None
        except ModelError as error:
            # A 403 may be about this route alone.
            may_be_the_route = error.status == 403 and not any(
                sign in error.said.lower() for sign in _SIGNS_OF_BAD_CREDENTIALS
            )
            is_bad_key = error.fault is Fault.CREDENTIALS and not may_be_the_route
            if is_bad_key or error.fault is Fault.UNREACHABLE or self._is_clearly_unknown(model, error):
                raise
            return False

    def _delivery(self, request: Request) -> dict[str, Any]:
        """Arguments for the SDK's `post`. Before a reply that is not streamed, a long silence is no fault."""
        timeout = httpx2.Timeout(self._patience, connect=_CONNECT_SECONDS, pool=None)
        return {"stream": True} if request.streams else {"options": {"timeout": timeout}}

    async def real_window(self, model: str) -> int | None:
        """The context window, if this is a server that would cut a longer prompt and not say so."""
        if not self._may_be_ollama():
            return None
        root, is_ollama = self.endpoint.removesuffix("/v1"), False
        try:
            with self._translating_errors(model):
                is_ollama = await ollama.loaded_models(self._client, root) is not None
                return await ollama.window_of(self._client, root, model) if is_ollama else None
        except ModelError as error:  # Any other server may do as it likes with a route that it lacks.
            if error.fault is Fault.UNREACHABLE or (is_ollama and error.fault.is_retryable):
                raise
            return None

    def _may_be_ollama(self) -> bool:
        return bool(self._client.base_url.port == ollama.PORT)

    async def _watch(self, model: str, post: Callable[[], Awaitable[httpx2.Response]], reader: Reader) -> Reply:
        """Silence trips the client's own timeout. The watchdog is for pings, comments and bytes that lead nowhere.

        The reply is read as it comes, streamed or whole, whichever was asked for.
        """
        try:
            with trio.move_on_after(self._patience) as watchdog, self._translating_errors(model):
                response = await post()
                try:
                    if "json" in response.headers.get("content-type", ""):
                        return self._whole_reply(await response.aread(), reader)
                    async for event in httpx2.EventSource(response, None):
                        if event.data and not reader.is_over and (reader.take(event) or reader.is_over):
                            wait = _CLOSE_SECONDS if reader.is_over else self._patience
                            watchdog.deadline = trio.current_time() + wait
                finally:
                    with trio.move_on_after(2, shield=True):
                        await response.aclose()
        except ModelError:
            if not reader.is_whole:  # A whole reply is paid for.
                raise
        if watchdog.cancelled_caught and not reader.is_whole:
            raise ModelError(Fault.TRANSIENT, f"The reply made no progress for {self._patience:g} s. {_IF_SLOW}")
        return reader.finish()

    def _whole_reply(self, data: bytes, reader: Reader) -> Reply:
        try:
            body = parse_object(data.decode(errors="replace"))
        except ValueError:
            raise ModelError(Fault.TRANSIENT, "The reply broke off before it was complete.") from None
        if not reader.take_whole(body):
            message = f"{self.endpoint} does not speak {self.protocol}. {self._check_address}"
            raise ModelError(Fault.WRONG_ENDPOINT, message)
        return reader.finish()

    def _classify(
        self, status: int | None, body: object, model: str, headers: Mapping[str, str] | None = None
    ) -> ModelError:
        return classify(status, body, model, headers, self._advice, self._key)

    @contextmanager
    def _translating_errors(self, model: str) -> Iterator[None]:
        try:
            yield
        except self.sdk.APIStatusError as error:
            raise self._classify(error.status_code, error.body, model, error.response.headers) from error
        except self.sdk.APIConnectionError as error:
            raise self._connection_error(error.__cause__ or error) from error
        except httpx2.HTTPError as error:
            raise self._connection_error(error) from error

    def _connection_error(self, cause: BaseException) -> ModelError:
        detail = str(cause) or type(cause).__name__
        if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            return ModelError(Fault.UNREACHABLE, f"Cannot reach {self.endpoint} ({detail}). {self._check_address}")
        if isinstance(cause, httpx2.SSEError):
            return ModelError(
                Fault.WRONG_ENDPOINT,
                f"{self.endpoint} does not stream {self.protocol} ({detail}) {self._check_address}",
            )
        if isinstance(cause, httpx2.TimeoutException):
            return ModelError(Fault.TRANSIENT, f"The reply went silent. {_IF_SLOW}")
        return ModelError(Fault.TRANSIENT, f"The connection to {self.endpoint} broke ({detail}).")


@dataclass
class _Pool:
    client: httpx2.AsyncClient
    unanswered: int = 0
    responses: list[httpx2.Response] = field(default_factory=list)

    def has_room(self) -> bool:
        self.responses = [response for response in self.responses if not response.is_closed]
        return self.unanswered + len(self.responses) < _REQUESTS_PER_POOL


class SmallPools(httpx2.AsyncClient):
    """httpx2 polls every connection of a pool twice per request, and keeps only 100 open. So use many small pools."""

    def __init__(self, make_client: Callable[[], httpx2.AsyncClient]) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self._make_client = make_client
        self._pools = [_Pool(make_client())]

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if not (pool := next(filter(_Pool.has_room, self._pools), None)):
            self._pools.append(pool := _Pool(self._make_client()))
        pool.unanswered += 1
        try:
            response = await pool.client.send(request, **options)
        finally:
            pool.unanswered -= 1
        pool.responses.append(response)
        return response

    async def aclose(self) -> None:
        for pool in self._pools:
            await pool.client.aclose()
