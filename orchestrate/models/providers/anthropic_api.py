"""The Messages API through the Anthropic SDK. Importing this is slow, so it is imported only to call a model."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

import anthropic
import httpx2
import msgspec

from orchestrate.errors import NoServiceError
from orchestrate.models.claude import thinking_for
from orchestrate.models.errors import Advice
from orchestrate.models.messages import Reply, Request
from orchestrate.models.provider import Fault, ModelError, Progress
from orchestrate.models.providers.chat_state import without_chat_state
from orchestrate.models.providers.connection import Setup, StreamingProvider
from orchestrate.models.providers.lean_sdk import load_whole
from orchestrate.models.providers.stream import ReplyBuilder

CACHE = {"type": "ephemeral"}
_WORKING = ("message_start", "content_block_start", "content_block_delta", "content_block_stop", "message_delta")
_LAST = ("message_stop", "error")
_NO_KEY = (
    "No API key was found. Type:\n  export ANTHROPIC_API_KEY=your-key\nTo see a run without a key: orchestrate demo"
)


def connect(setup: Setup) -> StreamingProvider:
    """With no key in the environment, the SDK looks for a profile."""
    key = setup.key("ANTHROPIC_API_KEY")
    token = None if key else setup.key("ANTHROPIC_AUTH_TOKEN")
    with starting_client():
        client = anthropic.AsyncAnthropic(
            api_key=key,
            auth_token=token,
            base_url=setup.address("ANTHROPIC_BASE_URL"),
            **setup.client_options(anthropic, key),
        )
    if not ((client.api_key or client.auth_token or "").strip() or client.credentials):
        raise NoServiceError(_NO_KEY)
    return AnthropicProvider(client, setup, Advice(), key or token)


@contextmanager
def starting_client() -> Iterator[None]:
    if "ANTHROPIC_LOG" in os.environ:  # The package reads it when it is run.
        load_whole(anthropic)
    try:
        yield
    except (anthropic.AnthropicError, httpx2.InvalidURL) as error:
        raise NoServiceError(f"The model client cannot start: {error}. Check the key and the base URL.") from error


class AnthropicProvider(StreamingProvider):
    sdk = anthropic
    protocol = "the Messages API"

    def __init__(self, client: Any, setup: Setup, advice: Advice, key: str | None) -> None:
        super().__init__(client, setup, advice, key)
        self._refuse_thinking: set[str] = set()

    async def stream(self, request: Request, progress: Progress) -> Reply:
        """A gateway may not know the `thinking` that a model takes. Then it is left out from then on."""
        if request.thinks and request.model not in self._refuse_thinking:
            try:
                return await self._ask(request, progress)
            except ModelError as error:
                is_refusal = error.fault is Fault.INVALID and re.search("thinking|adaptive", error.said, re.IGNORECASE)
                if not (is_refusal and thinking_for(request.model, request.max_tokens)):
                    raise
        reply = await self._ask(replace(request, thinks=False), progress)
        if request.thinks:
            self._refuse_thinking.add(request.model)
        return reply

    async def _ask(self, request: Request, progress: Progress) -> Reply:
        return await self._watch(request.model, partial(self._post, request), _Reader(request.model, progress))

    async def _post(self, request: Request) -> httpx2.Response:
        # Sending bytes skips the SDK's walk over the whole history, and keeps its authentication and errors.
        return await self._send("post", "/v1/messages", content=encode_body(request), **self._delivery(request))

    async def _send(self, method: str, path: str, **arguments: Any) -> httpx2.Response:
        try:
            response: httpx2.Response = await getattr(self._client, method)(path, cast_to=httpx2.Response, **arguments)
        except anthropic.APIError:
            raise
        except self._credential_errors() as error:
            advice = f"The credentials could not be used ({error}). Check {self._advice.key}."
            raise ModelError(Fault.CREDENTIALS, advice) from error
        return response

    def _credential_errors(self) -> tuple[type[Exception], ...]:
        return (anthropic.AnthropicError,)

    async def _look_up(self, model: str) -> bool:
        response = await self._send("get", f"/v1/models/{quote(model, safe='')}")
        return "json" in response.headers.get("content-type", "") and model.encode() in response.content

    def _is_clearly_unknown(self, model: str, error: ModelError) -> bool:
        return error.status == 404 and f"model: {model}" in error.said


class _Reader:
    def __init__(self, model: str, progress: Progress) -> None:
        self._builder = ReplyBuilder(model, progress)
        self.is_whole = self.is_over = False

    def take(self, event: httpx2.ServerSentEvent) -> bool:
        if event.data == "[DONE]":
            return False
        self._builder.feed(event.data)
        self.is_whole = self.is_over = (kind := _kind(event)) in _LAST
        return kind in _WORKING

    def take_whole(self, body: dict[str, Any]) -> bool:
        if not (body.get("type") == "error" or "content" in body):
            return False
        self._builder.feed_whole(body)
        return True

    def finish(self) -> Reply:
        return self._builder.finish()


class _Typed(msgspec.Struct):
    type: str


def _kind(event: httpx2.ServerSentEvent) -> str:
    """Some servers name their events only inside the data."""
    if event.event == "message":
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(event.data, type=_Typed).type
    return event.event


def encode_body(request: Request) -> bytes:
    """There are two cache breakpoints: after the system prompt, which teammates share, and after the last message."""
    system: list[dict[str, Any]] = [{"type": "text", "text": part} for part in request.system]
    if system:
        system[-1]["cache_control"] = CACHE
    body = {
        "model": request.model,
        "max_tokens": request.max_tokens,
        "stream": request.streams,
        "cache_control": CACHE,
        "thinking": request.thinks and thinking_for(request.model, request.max_tokens),
        "output_config": request.effort and {"effort": request.effort},
        "tools": request.tools if len(request.tools) > len("[]") else None,
        "system": system,
        "messages": request.messages,
    }
    encoded = msgspec.json.encode({name: value for name, value in body.items() if value or name == "stream"})
    return encoded if request.is_plain else without_chat_state(encoded)
