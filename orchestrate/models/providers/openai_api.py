"""Chat completions through the OpenAI SDK: OpenAI itself, Ollama, vLLM, llama.cpp, Gemini, Grok and their like."""

import re
from collections import defaultdict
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
from orchestrate.models.provider import Fault, ModelError, Progress
from orchestrate.models.providers.chat_request import Feature, chat_body, features_of
from orchestrate.models.providers.chat_stream import ChatReader
from orchestrate.models.providers.connection import NO_KEY, Setup, StreamingProvider

_ADVICE = Advice(
    "OPENAI_API_KEY",
    "--base-url or OPENAI_BASE_URL",
    "the model's id, and the base URL, which for most servers ends in /v1",
)
_NO_KEY = (
    "No API key was found for the provider openai. Type:\n  export OPENAI_API_KEY=your-key\n"
    "A local server needs only its address: --provider openai --base-url http://localhost:11434/v1"
)
_REFUSALS: dict[Feature, str] = {
    "max_tokens": r"max_tokens.*not supported|unsupported.*max_tokens",
    "stream_options": r"stream_options",
    "image": r"\bimage|multimodal|\bvision",
}


def connect(setup: Setup) -> StreamingProvider:
    key, address = setup.key("OPENAI_API_KEY"), setup.address("OPENAI_BASE_URL")
    if not (key or address):
        raise NoServiceError(_NO_KEY)
    options = setup.client_options(openai, key)
    if setup.named:
        options["default_headers"] |= dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit)
    try:
        client = openai.AsyncOpenAI(api_key=key or NO_KEY, base_url=address or "https://api.openai.com/v1", **options)
    except (openai.OpenAIError, httpx2.InvalidURL) as error:
        raise NoServiceError(f"The model client cannot start: {error}. Check the key and the base URL.") from error
    return OpenAIProvider(client, setup, _ADVICE, key)


class _Listed(msgspec.Struct):
    id: str
    owned_by: Any = None


class _Listing(msgspec.Struct):
    data: list[_Listed]


class OpenAIProvider(StreamingProvider):
    sdk = openai
    protocol = "chat completions"

    def __init__(self, client: openai.AsyncOpenAI, setup: Setup, advice: Advice, key: str | None) -> None:
        super().__init__(client, setup, advice, key)
        self._refused: dict[str, set[Feature]] = defaultdict(set)

    async def stream(self, request: Request, progress: Progress) -> Reply:
        reader = ChatReader(request, progress, lambda chunk: self._classify(None, chunk, request.model))
        return await self._watch(request.model, partial(self._post, request), reader)

    async def _post(self, request: Request) -> httpx2.Response:
        """What the server refuses for a model, and can be done without, is left out from then on."""
        refused = self._refused[request.model]
        while True:
            body = chat_body(request, refused)
            try:
                response: httpx2.Response = await self._client.post(
                    "/chat/completions", content=msgspec.json.encode(body), cast_to=httpx2.Response, stream=True
                )
            except openai.APIStatusError as error:
                said = str(error.body) if error.status_code in (400, 422, 500) else ""
                said = said.replace(request.model, "")[:2000].lower()
                if not (named := [each for each in features_of(body) if re.search(_REFUSALS[each], said)]):
                    raise
                if self._classify(error.status_code, error.body, request.model).fault is Fault.PROMPT_TOO_LONG:
                    raise
                refused.add(named[0])
            else:
                return response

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
