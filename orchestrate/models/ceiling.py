"""Upper bounds on the tokens and cost of a model call: before it is sent, and after its reply has broken off."""

import math
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Self

from orchestrate.models.catalogue import ModelFacts
from orchestrate.models.media import weight
from orchestrate.models.messages import Reply, Request, Usage
from orchestrate.models.provider import Progress

# The service adds text of its own to a prompt, such as a few hundred tokens on how to use tools.
_UNSEEN_TOKENS = 2_000
# The service runs the model again after each search, even one that it refused, and pauses the reply after so many.
_PASSES_WITH_SEARCH = 10
# Thinking may be hidden, so only time bounds it. This is meant to be far above any model's speed.
_UNSEEN_TOKENS_PER_SECOND = 1_000


@dataclass(frozen=True)
class PreviousCall:
    """A request that was answered, and what the answer said of it."""

    request: Request
    prompt_tokens: int
    was_cut: bool

    @classmethod
    def of(cls, request: Request, reply: Reply) -> Self:
        frozen = replace(request, messages=tuple(request.messages))  # The conversation's own list goes on growing.
        return cls(frozen, reply.usage.prompt_tokens, reply.stop_reason == "max_tokens")

    def shared_messages(self, request: Request) -> int:
        """How many of the request's first messages were counted then, by the same tokenizer."""
        old = self.request
        if (old.model, old.system, old.tools) != (request.model, request.system, request.tools):
            return 0
        if tuple(request.messages[: len(old.messages)]) == old.messages:  # The usual case, and much quicker.
            return len(old.messages)
        pairs = zip(old.messages, request.messages, strict=False)
        return sum(1 for _ in takewhile(lambda pair: pair[0] is pair[1] or pair[0] == pair[1], pairs))

    def is_cut_attempt_at(self, request: Request) -> bool:
        return self.was_cut and self.shared_messages(request) == len(request.messages)


def most_prompt_tokens(request: Request, precedent: PreviousCall | None) -> int:
    """No token is shorter than a byte. That is some four times too cautious, so what was counted once is reused."""
    sizes = list(map(len if request.is_plain else weight, request.messages))
    most = len(request.tools) + sum(len(part.encode()) for part in request.system) + sum(sizes)
    if precedent and precedent.prompt_tokens and (shared := precedent.shared_messages(request)):
        most = min(most, precedent.prompt_tokens + sum(sizes[shared:]))
    return most + _UNSEEN_TOKENS


def worst_case(request: Request, precedent: PreviousCall | None, facts: ModelFacts) -> tuple[float, float]:
    """The most that all but the reply can cost, and the most that each of the reply's `max_tokens` can."""
    if not request.most_searches:
        return highest_prices(facts, most_prompt_tokens(request, precedent))
    # Nothing but the window bounds what a search brings.
    prompts, per_token = highest_prices(facts, _PASSES_WITH_SEARCH * facts.context_window)
    return prompts + facts.cost(Usage(), request.most_searches), _PASSES_WITH_SEARCH * per_token


def most_output_tokens(max_tokens: int, progress: Progress, seconds: float) -> int:
    """For a reply that broke off. Behind a connection that was lost, the model may have written to the limit."""
    if progress.final_bytes is None:
        return max_tokens
    return min(max_tokens, progress.final_bytes + math.ceil(seconds * _UNSEEN_TOKENS_PER_SECOND))


def highest_prices(facts: ModelFacts, prompt_tokens: int) -> tuple[float, float]:
    """The most that a prompt of up to this size can cost, and the most that a token of its reply can."""
    # Settings may give any of these the highest price.
    kinds = ("cache_creation_input_tokens", "input_tokens", "cache_read_input_tokens")
    prompt = max(facts.cost(Usage(**{kind: prompt_tokens})) for kind in kinds)
    return prompt, facts.cost(Usage(prompt_tokens, output_tokens=1)) - facts.cost(Usage(prompt_tokens))
