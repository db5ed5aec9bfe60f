"""Models' prices and limits. The figures are in catalogue.json, and settings can add to them."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self, get_args

import msgspec

from orchestrate.models.abilities import Abilities
from orchestrate.models.messages import Usage
from orchestrate.text import packaged_text

Effort = Literal["low", "medium", "high", "xhigh", "max"]
Price = Annotated[float, msgspec.Meta(ge=0)]
"""US dollars per million tokens."""

DEFAULT_MAX_TOKENS = 16_000
DEFAULT_CONTEXT_WINDOW = 128_000


class ModelFacts(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    input: Price
    output: Price
    cache_write: Price | None = None
    cache_read: Price | None = None
    long_prompt_tokens: int | None = None
    """Past this size of prompt, every price is multiplied by `long_prompt_factor`."""
    long_prompt_factor: float = 1.0
    max_output: Annotated[int, msgspec.Meta(gt=0)] = DEFAULT_MAX_TOKENS
    context_window: Annotated[int, msgspec.Meta(gt=0)] = DEFAULT_CONTEXT_WINDOW
    efforts: tuple[Effort, ...] = get_args(Effort)

    def cost(self, usage: Usage) -> float:
        write = 1.25 * self.input if self.cache_write is None else self.cache_write
        read = 0.1 * self.input if self.cache_read is None else self.cache_read
        total = (
            usage.input_tokens * self.input
            + usage.output_tokens * self.output
            + usage.cache_creation_input_tokens * write
            + usage.cache_read_input_tokens * read
        )
        is_long = self.long_prompt_tokens is not None and usage.prompt_tokens > self.long_prompt_tokens
        return total * (self.long_prompt_factor if is_long else 1) / 1_000_000


class Catalogue(msgspec.Struct, frozen=True):
    aliases: dict[str, str]
    models: dict[str, ModelFacts]

    @classmethod
    def load(cls, extra: Mapping[str, ModelFacts]) -> Self:
        built_in = msgspec.json.decode(packaged_text(__package__, "catalogue.json"), type=cls)
        return cls(built_in.aliases, {**built_in.models, **extra})

    def resolve(self, name: str) -> str:
        return self.aliases.get(name.strip().lower(), name.strip())

    def cost(self, model: str, usage: Usage) -> float | None:
        """None if the price is unknown, which is not the same as free."""
        return self.models[model].cost(usage) if model in self.models else None

    def max_output(self, model: str) -> int:
        return self.models[model].max_output if model in self.models else DEFAULT_MAX_TOKENS

    def context_window(self, model: str) -> int:
        return self.models[model].context_window if model in self.models else DEFAULT_CONTEXT_WINDOW

    def supports(self, model: str, effort: str) -> bool:
        return model not in self.models or effort in self.models[model].efforts

    def abilities(self, model: str) -> Abilities:
        """A server that only imitates the Messages API lacks the service's own features."""
        is_claude = "claude" in model.lower()
        return Abilities(deferred_tools=is_claude, web_search=is_claude, documents=is_claude)
