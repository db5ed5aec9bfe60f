"""The Anthropic SDK as a provider. Importing this module takes seconds, so it is imported only to call a model."""

import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache
from typing import Any, Self
from urllib.parse import quote

import anthropic
import httpx2
import msgspec
import trio

from orchestrate.errors import NoServiceError
from orchestrate.models.errors import classify
from orchestrate.models.media import sendable
from orchestrate.models.messages import Reply, Request
from orchestrate.models.provider import Fault, ModelError, Progress
from orchestrate.models.stream import ReplyBuilder

_CONNECT_SECONDS = 5.0
_PROBE_SECONDS = 15.0
_WORKING = ("message_start", "content_block_start", "content_block_delta", "content_block_stop", "message_delta")
_LAST = ("message_stop", "error")
# A model that thinks unseen sends nothing but pings for minutes, so signs of life get more patience than silence.
_KEEP_ALIVE_FACTOR = 10
_CLOSE_SECONDS = 1.0
_CHECK_ADDRESS = "Check the network, and --base-url or ANTHROPIC_BASE_URL."
_IF_SLOW = "If the model is just slow, raise --idle-timeout."
_CACHE = {"type": "ephemeral"}
# A proxy cannot reach this machine's loopback address.
_DIRECT = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))
_NO_KEY = (
    "No API key was found. Type:\n  export ANTHROPIC_API_KEY=your-key\nTo see a run without a key: orchestrate demo"
)


class AnthropicProvider:
    def __init__(self, client: anthropic.AsyncAnthropic, idle_seconds: float) -> None:
        self._client = client
        self._patience = idle_seconds * _KEEP_ALIVE_FACTOR
        self.endpoint = str(client.base_url.copy_with(userinfo=b"", query=None)).rstrip("/")

    @classmethod
    @asynccontextmanager
    async def open(
        cls, environment: Mapping[str, str], base_url: str | None, idle_seconds: float
    ) -> AsyncIterator[Self]:
        """One client for all of a process's agents. With no key in `environment`, the SDK looks for a profile."""
        key = environment.get("ANTHROPIC_API_KEY", "").strip() or None
        token = None if key else environment.get("ANTHROPIC_AUTH_TOKEN", "").strip() or None
        if not ((secret := key or token or "").isascii() and secret.isprintable()):
            raise NoServiceError("The API key holds characters that no key has. Set ANTHROPIC_API_KEY again.")
        base_url = base_url or environment.get("ANTHROPIC_BASE_URL") or None
        try:
            client = anthropic.AsyncAnthropic(
                http_client=anthropic.DefaultAsyncHttpxClient(verify=_tls_context(), mounts=_DIRECT),
                api_key=key,
                auth_token=token,
                base_url=base_url,
                max_retries=0,
                timeout=httpx2.Timeout(idle_seconds, connect=_CONNECT_SECONDS, pool=None),
            )
        except (anthropic.AnthropicError, httpx2.InvalidURL) as error:
            raise NoServiceError(f"The model client cannot start: {error}. Check the key and the base URL.") from error
        try:
            if not ((client.api_key or client.auth_token or "").strip() or client.credentials):
                raise NoServiceError(_NO_KEY)
            if client.base_url.scheme not in ("http", "https"):
                raise NoServiceError(
                    "The base URL must start with http:// or https://. Check --base-url or ANTHROPIC_BASE_URL."
                )
            yield cls(client, idle_seconds)
        finally:
            with trio.move_on_after(2, shield=True):
                await client.close()

    async def probe(self, model: str) -> bool:
        """A free request that finds a wrong address, key or model before any work is done.

        Many gateways lack this route, so only an answer that cannot mean anything else counts as a failure.
        Returns whether the answer was a clear yes.
        """
        try:
            with trio.fail_after(_PROBE_SECONDS), self._translating_errors(model):
                response = await self._client.get(f"/v1/models/{quote(model, safe='')}", cast_to=httpx2.Response)
        except trio.TooSlowError:
            raise ModelError(
                Fault.UNREACHABLE, f"{self.endpoint} gave no answer in {_PROBE_SECONDS:g} s. {_CHECK_ADDRESS}"
            ) from None
        except ModelError as error:
            names_model = error.status == 404 and f"model: {model}" in str(error)
            if error.fault in (Fault.UNREACHABLE, Fault.WRONG_ENDPOINT) or error.status == 401 or names_model:
                raise
            return False
        return "json" in response.headers.get("content-type", "") and model.encode() in response.content

    async def stream(self, request: Request, progress: Progress) -> Reply:
        """Silence trips the client's own timeout. The watchdog is for pings, comments and bytes that lead nowhere."""
        builder, has_ended = ReplyBuilder(request.model, progress), False

        def take(event: httpx2.ServerSentEvent) -> None:
            nonlocal has_ended
            builder.feed(event.data)
            if (kind := _kind(event)) in _LAST and not has_ended:
                has_ended, watchdog.deadline = True, trio.current_time() + _CLOSE_SECONDS
            elif kind in _WORKING and not has_ended:
                watchdog.deadline = trio.current_time() + self._patience

        try:
            with trio.move_on_after(self._patience) as watchdog, self._translating_errors(request.model):
                await self._post(request, take)
        except ModelError:
            if not has_ended:  # A whole reply is paid for, whatever then becomes of its connection.
                raise
        if watchdog.cancelled_caught and not has_ended:
            raise ModelError(Fault.TRANSIENT, f"The reply made no progress for {self._patience:g} s. {_IF_SLOW}")
        return builder.finish()

    async def _post(self, request: Request, take: Callable[[httpx2.ServerSentEvent], None]) -> None:
        # Posting bytes skips the SDK's walk over the whole history, and keeps its authentication and errors.
        response = await self._client.post("/v1/messages", content=_body(request), cast_to=httpx2.Response, stream=True)
        assert isinstance(response, httpx2.Response)
        try:
            async for event in httpx2.EventSource(response, None):
                if event.data and event.data != "[DONE]":
                    take(event)
        finally:
            with trio.move_on_after(2, shield=True):
                await response.aclose()

    @contextmanager
    def _translating_errors(self, model: str) -> Iterator[None]:
        try:
            yield
        except anthropic.APIStatusError as error:
            raise classify(error.status_code, error.body, model, error.response.headers) from error
        except anthropic.APIConnectionError as error:
            raise self._connection_error(error.__cause__ or error) from error
        except httpx2.HTTPError as error:
            raise self._connection_error(error) from error
        except anthropic.AnthropicError as error:
            raise ModelError(Fault.CREDENTIALS, f"The credentials could not be used: {error}") from error

    def _connection_error(self, cause: BaseException) -> ModelError:
        detail = str(cause) or type(cause).__name__
        if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            return ModelError(Fault.UNREACHABLE, f"Cannot reach {self.endpoint} ({detail}). {_CHECK_ADDRESS}")
        if isinstance(cause, httpx2.SSEError | httpx2.TooManyRedirects):
            return ModelError(
                Fault.WRONG_ENDPOINT, f"{self.endpoint} does not stream the Messages API ({detail}) {_CHECK_ADDRESS}"
            )
        if isinstance(cause, httpx2.TimeoutException):
            return ModelError(Fault.TRANSIENT, f"The reply went silent. {_IF_SLOW}")
        return ModelError(Fault.TRANSIENT, f"The connection to {self.endpoint} broke ({detail}).")


class _Typed(msgspec.Struct):
    type: str


def _kind(event: httpx2.ServerSentEvent) -> str:
    """Some servers name their events only inside the data."""
    if event.event == "message":
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(event.data, type=_Typed).type
    return event.event


@cache
def _tls_context() -> ssl.SSLContext:
    """Loading the certificates costs more than all the rest of a short job, and a batch opens a client for each."""
    return httpx2.create_ssl_context()


def _body(request: Request) -> bytes:
    """There are two cache breakpoints: after the system prompt, which teammates share, and after the last message."""
    system: list[dict[str, Any]] = [{"type": "text", "text": part} for part in request.system]
    if system:
        system[-1]["cache_control"] = _CACHE
    body = {
        "model": request.model,
        "max_tokens": request.max_tokens,
        "stream": True,
        "cache_control": _CACHE,
        "output_config": request.effort and {"effort": request.effort},
        "tools": request.tools if len(request.tools) > len("[]") else None,
        "system": system,
        "messages": sendable(request.messages),
    }
    return msgspec.json.encode({name: value for name, value in body.items() if value})
