"""The API's behaviour and its records, apart from HTTP."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from orchestrate.testing import signatures, validation
from orchestrate.testing.answer import Answer, compose
from orchestrate.testing.cache import Cache, Lookup, find_breakpoints
from orchestrate.testing.errors import ApiError
from orchestrate.testing.models import Catalogue, Usage
from orchestrate.testing.prompt import Part, Prompt, tokens_in
from orchestrate.testing.request import Json, Request
from orchestrate.testing.schema import CountBody, CreateBody, parse
from orchestrate.testing.script import Failure, Script, expand


@dataclass(frozen=True)
class Exchange:
    """An accepted request whose answer is ready, but has not begun."""

    request: Request
    answer: Answer
    lookup: Lookup
    streams: bool


class Service:
    """Safe to call from many threads. Methods raise `ApiError` for whatever ends in an HTTP error."""

    def __init__(
        self, script: Script, reviewer: Script, api_key: str, catalogue: Catalogue, clock: Callable[[], float]
    ) -> None:
        self.script = script
        self.reviewer = reviewer
        self.api_key = api_key
        self.catalogue = catalogue
        self.requests: list[Request] = []
        self.reviews: list[Request] = []
        self.rejections: list[str] = []
        self.crashes: list[BaseException] = []
        self.bill = 0.0
        self._bill_lock = threading.Lock()
        self._cache = Cache(clock)
        self._paused_prefixes: set[bytes] = set()

    def admit(self, headers: dict[str, str]) -> None:
        if headers.get("authorization") != f"Bearer {self.api_key}" and headers.get("x-api-key") != self.api_key:
            raise ApiError(Failure(401, "missing or invalid API key"))
        self._check_headers(headers)

    def count_tokens(self, raw: bytes) -> Json:
        body = parse(raw, CountBody)
        model = self.catalogue.find(body.model)
        prompt = Prompt(body)
        validation.check_input(body, prompt, model)
        find_breakpoints(body, prompt)
        signatures.verify(prompt.parts, check_prefix=model.rules.binds_thinking)
        return {"input_tokens": prompt.tokens}

    def prepare(self, request: Request) -> Exchange:
        """Check a request and run the script, which may block."""
        body = parse(request.raw, CreateBody)
        model = self.catalogue.find(body.model)
        prompt = Prompt(body)
        validation.check_input(body, prompt, model)
        validation.check_generation(body, prompt, model, request.headers["anthropic-version"])
        binding = signatures.verify(prompt.parts, check_prefix=model.rules.binds_thinking)
        if binding.prefix not in self._paused_prefixes:
            validation.check_prefill(body, model)
        lookup = self._cache.look_up(body, prompt, model)
        (self.reviews if request.wants_verdict else self.requests).append(request)
        outcome = self._answer(request, body, binding, lookup.usage)
        if outcome.stop_reason == "pause_turn":
            said = (Part.of("assistant", "reply", output.block) for output in outcome.outputs)
            self._paused_prefixes.add(binding.prefix_after(said))
        return Exchange(request, outcome, lookup, body.stream)

    def begin(self, exchange: Exchange) -> None:
        """Settle the cache and the bill. This precedes the first byte, so a client never sees them lag."""
        answer = exchange.answer
        self._cache.publish(exchange.lookup)
        exchange.request.usage = answer.usage.counts()
        with self._bill_lock:
            self.bill += answer.model.prices.cost(answer.usage)

    def _check_headers(self, headers: dict[str, str]) -> None:
        validation.check_headers(headers)

    def _answer(self, request: Request, body: CreateBody, binding: signatures.Binding, usage: Usage) -> Answer:
        model = self.catalogue.find(body.model)
        try:
            step = expand((self.reviewer if request.wants_verdict else self.script)(request))
            outcome = step if isinstance(step, Failure) else compose(step, body, model, binding, usage)
        except BaseException as error:  # What `pytest.fail` raises is not an `Exception`.
            self.crashes.append(error)
            outcome = Failure(400, f"The scripted server's script raised {error!r}")
        if isinstance(outcome, Failure):
            raise ApiError(outcome)
        return outcome


class _Outline(msgspec.Struct):
    model: str
    max_tokens: int
    stream: bool = False


class LenientService(Service):
    """Answers any client, and quickly: it checks only the key and the model, has no cache, and keeps no request."""

    def prepare(self, request: Request) -> Exchange:
        try:
            outline = msgspec.json.decode(request.raw, type=_Outline)
        except msgspec.DecodeError as error:
            raise ApiError(Failure(400, str(error))) from None
        body = CreateBody(model=outline.model, messages=[], max_tokens=outline.max_tokens)
        lookup = Lookup(Usage(tokens_in(len(request.raw))), {})
        return Exchange(
            request, self._answer(request, body, signatures.Binding(), lookup.usage), lookup, outline.stream
        )

    def _check_headers(self, headers: dict[str, str]) -> None:
        pass
