"""Models' names, prices and limits. The figures are in catalogue.json, and settings can add to them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, Self, get_args

import msgspec
from msgspec.structs import replace

from orchestrate.errors import UsageError
from orchestrate.models.allowlist import ModelLimits
from orchestrate.models.endpoints import KINDS, Endpoint, Kind
from orchestrate.models.messages import Usage
from orchestrate.text import did_you_mean, listing, one_line, packaged_text

Effort = Literal["low", "medium", "high", "xhigh", "max"]
Price = Annotated[float, msgspec.Meta(ge=0)]
"""US dollars per million tokens."""

DEFAULT_MAX_TOKENS = 16_000
DEFAULT_CONTEXT_WINDOW = 128_000
_REGIONAL_PREMIUM = 1.1
_SEARCH_USD = 0.01


@dataclass(frozen=True)
class Abilities:
    """What a request may hold beyond text and tool calls. It depends on the provider, so each needs a fallback."""

    deferred_tools: bool = True
    """`defer_loading` on a tool, and `tool_reference` blocks in a result."""
    web_search: bool = True
    """The search tool that the service runs itself."""
    images: bool = True
    documents: bool = True
    """PDFs as they are, and not only their text."""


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
    images: bool = True

    @property
    def write_price(self) -> float:
        return 1.25 * self.input if self.cache_write is None else self.cache_write

    @property
    def read_price(self) -> float:
        return 0.1 * self.input if self.cache_read is None else self.cache_read

    def cost(self, usage: Usage, searches: int = 0) -> float:
        total = (
            usage.input_tokens * self.input
            + usage.output_tokens * self.output
            + usage.cache_creation_input_tokens * self.write_price
            + usage.cache_read_input_tokens * self.read_price
        )
        is_long = self.long_prompt_tokens is not None and usage.prompt_tokens > self.long_prompt_tokens
        return total * (self.long_prompt_factor if is_long else 1) / 1_000_000 + searches * _SEARCH_USD

    def dearer(self, factor: float) -> Self:
        prices = {name: getattr(self, name) for name in ("input", "output", "cache_write", "cache_read")}
        return replace(self, **{name: price and price * factor for name, price in prices.items()})


UNPRICED = ModelFacts(input=0, output=0)
"""What is assumed of a model that is not known."""


class Catalogue(msgspec.Struct, frozen=True):
    """A model's name is `provider:id`, or just the id or alias of one on the run's own provider."""

    aliases: dict[str, str]
    models: dict[str, ModelFacts]
    cloud_ids: dict[str, dict[str, str]]
    """By kind of provider, the ids that do not follow from Anthropic's."""
    from_settings: dict[str, ModelFacts] = {}
    provider: str = "anthropic"
    own_model: str = ""
    endpoints: dict[str, Endpoint] = {}
    vertex_region: str | None = None
    own_aliases: dict[str, str] = {}
    """What the user has made aliases mean on the run's own provider."""
    limits: ModelLimits = msgspec.field(default_factory=ModelLimits)
    real_windows: dict[str, int | None] = {}
    """By model, what its server has said when asked. The switchboard fills it in."""

    @classmethod
    def load(cls, extra: Mapping[str, ModelFacts]) -> Self:
        built_in = msgspec.json.decode(packaged_text(__package__, "catalogue.json"), type=cls)
        return replace(built_in, from_settings=dict(extra))

    def serving(self, provider: str, model: str, endpoints: Mapping[str, Endpoint], region: str | None = None) -> Self:
        """For a run with this `--provider` and this `--model`."""
        served = replace(self, provider=provider, own_model=model, endpoints=dict(endpoints), vertex_region=region)
        return replace(served, from_settings={served._spelt(name): facts for name, facts in self.from_settings.items()})

    @property
    def providers(self) -> list[str]:
        return [*KINDS, *self.endpoints]

    @property
    def choices(self) -> dict[str, ModelFacts]:
        """The priced models that can be offered by name."""
        claudes = {} if self.kind(self.provider) == "openai" else self.models
        names = (name for name in (*claudes, *self.from_settings) if not name.endswith(":*"))
        return {name: facts for name in names if (facts := self.facts(name))}

    def kind(self, provider: str) -> Kind:
        if provider in self.endpoints:
            return self.endpoints[provider].kind
        if provider in KINDS:
            return provider
        raise UsageError(
            f"There is no provider {one_line(provider)!r}.{did_you_mean(provider, self.providers)} There are: "
            f'{listing(self.providers, 30)}. Name others under "providers" in settings.json.'
        )

    def split(self, model: str) -> tuple[str, str]:
        """Ids hold colons too, as in `qwen3:8b`, so a prefix counts only if it names a provider."""
        prefix, _, rest = model.partition(":")
        return (prefix.lower(), rest) if rest and prefix.lower() in self.providers else (self.provider, model)

    def provider_of(self, model: str) -> str:
        return self.split(model)[0]

    def resolve(self, name: str) -> str:
        """Where the run's provider has no Claude, an alias means the run's own model: agent files are full of them."""
        provider, plain = self.split(name := self._spelt(name))
        if plain.lower() not in self.aliases:
            return name
        if self.kind(provider) != "openai":
            own = self.own_aliases.get(plain.lower()) if provider == self.provider else None
            return name.removesuffix(plain) + _without_window(own or self.aliases[plain.lower()])
        return self.own_model if name == plain else name

    def why_barred(self, model: str) -> str | None:
        return self.limits.why_barred(*self.split(self.resolve(model)))

    def capped_effort(self, model: str, effort: str | None) -> str | None:
        return self.limits.capped(self.split(model)[1], effort, (self.facts(model) or UNPRICED).efforts)

    def served_id(self, model: str) -> str:
        """What its provider calls it."""
        provider, name = self.split(model)
        if name not in self.models:
            return name
        name = self.cloud_ids.get(kind := self.kind(provider), {}).get(name, name)
        if kind != "bedrock":
            return name
        # Whoever keeps their own model in one geography wants the others there too.
        geography = re.match(r"([a-z-]+)\.anthropic\.", self.split(self.own_model)[1])
        return f"{geography[1] if geography else 'global'}.anthropic.{name}"

    def smaller_than(self, model: str) -> str | None:
        """Haiku on the same provider, if this is a larger Claude."""
        provider, name = self.split(model)
        kind = self.kind(provider)
        if kind == "openai" or "haiku" in name or not self._built_in(kind, self.served_id(model)):
            return None
        smaller = self.resolve(f"{model.removesuffix(name)}haiku")
        return None if self.why_barred(smaller) else smaller

    def facts(self, model: str) -> ModelFacts | None:
        """None if the price is unknown, which is not the same as free. One provider's says nothing of another's."""
        provider, name = self.split(model)
        keys = (f"{provider}:{name}", name if provider == self.provider else "", f"{provider}:*")
        facts = next((self.from_settings[key] for key in keys if key in self.from_settings), None)
        if self.kind(provider) != "openai":
            return facts or self._built_in(self.kind(provider), self.served_id(model))
        if facts and facts.cache_read is None:  # The discount differs from one service to the next.
            return replace(facts, cache_read=facts.input)
        return facts

    def cost(self, model: str, usage: Usage, searches: int = 0) -> float | None:
        return facts.cost(usage, searches) if (facts := self.facts(model)) else None

    def max_output(self, model: str) -> int:
        return (self.facts(model) or UNPRICED).max_output

    def context_window(self, model: str, chosen: int | None = None) -> int:
        tokens = chosen or (self.facts(model) or UNPRICED).context_window
        return min(tokens, self.real_windows.get(model) or tokens)

    def supports(self, model: str, effort: str) -> bool:
        return effort in (self.facts(model) or UNPRICED).efforts

    def abilities(self, model: str) -> Abilities:
        """A server that only imitates the Messages API lacks the service's own features."""
        provider, name = self.split(model)
        kind = self.kind(provider)
        is_claude = kind != "openai" and "claude" in name.lower()
        return Abilities(
            deferred_tools=is_claude,
            web_search=is_claude and kind != "bedrock",
            images=(self.facts(model) or UNPRICED).images,
            documents=is_claude,
        )

    def _spelt(self, name: str) -> str:
        provider, plain = self.split(name := _without_window(name))
        return name if plain == name else f"{provider}:{plain.strip()}"

    def _built_in(self, kind: Kind, served_id: str) -> ModelFacts | None:
        if kind == "bedrock":
            facts = self.models.get(re.sub(r"^.*anthropic\.|-v\d+(:\d+)?$", "", served_id))
            is_regional = "global.anthropic." not in served_id
        else:
            facts = self.models.get(served_id.replace("@", "-"))
            is_regional = kind == "vertex" and self.vertex_region != "global"
        return facts.dearer(_REGIONAL_PREMIUM) if facts and is_regional else facts


def _without_window(name: str) -> str:
    """Claude Code's `[1m]` asks for the large window. Every model that has one gives it unasked."""
    return re.sub(r"\s*\[1m\]$", "", name.strip(), flags=re.IGNORECASE)
