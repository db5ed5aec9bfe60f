"""Requests through the OpenAI SDK: to OpenAI itself, and to Ollama, vLLM, OpenRouter, Gemini and their like."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

import httpx2
import msgspec
import openai

from orchestrate.errors import NoServiceError
from orchestrate.models.errors import Advice
from orchestrate.models.messages import Reply, Request
from orchestrate.models.provider import ModelError, Progress
from orchestrate.models.providers.connection import NO_KEY, Setup, StreamingProvider
from orchestrate.models.providers.openai.chat_request import chat_body
from orchestrate.models.providers.openai.chat_stream import ChatReader
from orchestrate.models.providers.openai.history import Json
from orchestrate.models.providers.openai.quirks import Quirk, quirks_shown_by
from orchestrate.models.providers.openai.reader import OpenAIReader
from orchestrate.models.providers.openai.responses_request import responses_body
from orchestrate.models.providers.openai.responses_stream import ResponsesReader

_ADVICE = Advice(
    "OPENAI_API_KEY",
    "--base-url or OPENAI_BASE_URL",
    "the model's id, and the base URL, which for most servers ends in /v1",
)
_NO_KEY = (
    "No API key was found for the provider openai. Type:\n  export OPENAI_API_KEY=your-key\n"
    "A local server needs only its address: --provider openai --base-url http://localhost:11434/v1"
)
_OWN_ADDRESS = "https://api.openai.com/v1"


def connect(setup: Setup) -> StreamingProvider:
    key, address = setup.key("OPENAI_API_KEY"), setup.address("OPENAI_BASE_URL")
    if not (key or address):
        raise NoServiceError(_NO_KEY)
    options = setup.client_options(openai, key)
    if setup.named:
        options["default_headers"] |= dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit)
    try:
        client = openai.AsyncOpenAI(api_key=key or NO_KEY, base_url=address or _OWN_ADDRESS, **options)
    except (openai.OpenAIError, httpx2.InvalidURL) as error:
        raise NoServiceError(f"The model client cannot start: {error}. Check the key and the base URL.") from error
    api = (setup.named and setup.named.api) or ("responses" if _is_openais(client) else "chat")
    return (ResponsesProvider if api == "responses" else ChatProvider)(client, setup, _ADVICE, key)


def _is_openais(client: openai.AsyncOpenAI) -> bool:
    """Its regions have hosts such as eu.api.openai.com."""
    return f".{client.base_url.host}".endswith(".api.openai.com")


class _Listed(msgspec.Struct):
    id: str
    owned_by: Any = None


class _Listing(msgspec.Struct):
    data: list[_Listed]


class OpenAIProvider(StreamingProvider):
    sdk = openai
    _path: str
    _body: Callable[[Request, Collection[Quirk]], Json]
    _reader: type[OpenAIReader]

    def __init__(self, client: openai.AsyncOpenAI, setup: Setup, advice: Advice, key: str | None) -> None:
        super().__init__(client, setup, advice, key)
        self._quirks: dict[str, set[Quirk]] = defaultdict(set)

    async def stream(self, request: Request, progress: Progress) -> Reply:
        """A request that is refused for a quirk is made again to suit it, as are all later ones to that model."""
        quirks = self._quirks[request.model]
        while True:
            body = self._body(request, quirks)
            reader = self._reader(request, progress, lambda chunk: self._classify(None, chunk, request.model))
            try:
                return await self._watch(request.model, partial(self._post, request, body), reader)
            except ModelError as error:
                shown = quirks_shown_by(error, request.model)
                if not (quirk := next((each for each in shown if self._body(request, quirks | {each}) != body), None)):
                    raise
                quirks.add(quirk)

    async def _post(self, request: Request, body: Json) -> httpx2.Response:
        response: httpx2.Response = await self._client.post(
            self._path, content=msgspec.json.encode(body), cast_to=httpx2.Response, **self._delivery(request)
        )
        return response

    def _may_be_ollama(self) -> bool:
        return self.endpoint.endswith("/v1") and not _is_openais(self._client)

    async def _look_up(self, model: str) -> bool:
        """A model that is not listed may be served all the same: llama.cpp takes any name."""
        listed: list[_Listed] = []
        response = await self._client.get("/models", cast_to=httpx2.Response)
        with suppress(msgspec.DecodeError, RecursionError):
            listed = msgspec.json.decode(response.content, type=_Listing).data
        if not model or not listed:
            return bool(listed)
        if any(each.id in (model, f"models/{model}", f"{model}:latest") for each in listed):
            return True
        if all(each.owned_by == "vllm" for each in listed):
            raise self._classify(404, f"{model} was not found among {', '.join(each.id for each in listed)}", model)
        await self._client.get(f"/models/{quote(model, safe='')}", cast_to=httpx2.Response)
        return False

    def _is_clearly_unknown(self, model: str, error: ModelError) -> bool:
        """A server that lacks the route may repeat its path."""
        is_about_model = bool(model) and model in error.said and "/models" not in error.said
        return error.status == 404 and is_about_model and bool(re.search("not found|not exist", error.said))


class ChatProvider(OpenAIProvider):
    protocol = "chat completions"
    _path, _body, _reader = "/chat/completions", staticmethod(chat_body), ChatReader


class ResponsesProvider(OpenAIProvider):
    protocol = "the Responses API"
    _path, _body, _reader = "/responses", staticmethod(responses_body), ResponsesReader
