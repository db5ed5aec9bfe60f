"""The models served: their limits, what they accept and what they cost."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from orchestrate.testing.errors import ApiError
from orchestrate.testing.request import Json
from orchestrate.testing.script import Failure

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_THINKING_TYPES = ("adaptive", "between_tools", "disabled", "enabled")
_LONG_PROMPT_TOKENS = 100_000
_SEARCH_USD = 0.01


@dataclass(frozen=True)
class Usage:
    """The tokens of one request, by the rate at which they are billed."""

    uncached: int
    read: int = 0
    written_5m: int = 0
    written_1h: int = 0
    output: int = 0
    searches: int = 0

    @property
    def written(self) -> int:
        return self.written_5m + self.written_1h

    def counts(self) -> dict[str, int]:
        return {
            "input_tokens": self.uncached,
            "cache_creation_input_tokens": self.written,
            "cache_read_input_tokens": self.read,
            "output_tokens": self.output,
        }


@dataclass(frozen=True)
class Prices:
    """US dollars per million tokens. Cache writes cost 1.25 times the input price, or twice for an hour."""

    input: float
    output: float
    read: float
    long_prompt_factor: int = 1

    def cost(self, usage: Usage) -> float:
        input_cost = self.input * (usage.uncached + 1.25 * usage.written_5m + 2 * usage.written_1h)
        cost = (input_cost + self.read * usage.read + self.output * usage.output) / 1_000_000
        is_long = usage.uncached + usage.written + usage.read > _LONG_PROMPT_TOKENS
        return cost * (self.long_prompt_factor if is_long else 1) + usage.searches * _SEARCH_USD


@dataclass(frozen=True)
class Rules:
    """The defaults describe the newest generation."""

    context_window: int = 1_000_000
    max_tokens: int = 128_000
    thinking_types: tuple[str, ...] = ("adaptive",)
    efforts: tuple[str, ...] = _EFFORTS
    thinks_by_default: bool = True
    must_think_above_high_effort: bool = True
    binds_thinking: bool = True
    accepts_forced_tools: bool = False
    accepts_sampling: bool = False
    accepts_prefill: bool = False


@dataclass(frozen=True)
class Model:
    id: str
    prices: Prices
    rules: Rules
    cache_minimum: int = 512
    accepts_system_role: bool = False


_NEWEST = Rules()
_OF_ANY_AGE = Rules(thinking_types=("adaptive", "enabled"))
_SONNET_5_5 = Rules(thinking_types=("adaptive", "between_tools"))
_HAIKU_5_5 = Rules(thinking_types=("adaptive", "disabled"), accepts_forced_tools=True)
_FABLE_5 = Rules(binds_thinking=False, accepts_forced_tools=True)
_OPUS_5 = replace(_HAIKU_5_5, binds_thinking=False)
_SONNET_5 = replace(_OPUS_5, must_think_above_high_effort=False)
_GENERATION_4_7 = replace(_SONNET_5, thinks_by_default=False)
_GENERATION_4_6 = replace(
    _GENERATION_4_7,
    thinking_types=("adaptive", "enabled", "disabled"),
    efforts=("low", "medium", "high", "max"),
    accepts_sampling=True,
)
_HAIKU_4_5 = replace(
    _GENERATION_4_6,
    context_window=200_000,
    max_tokens=64_000,
    thinking_types=("enabled", "disabled"),
    efforts=(),
    accepts_prefill=True,
)

# The cache prices of the 5.6 models are those that resellers list, and their minimum is taken to be that of 5.5.
_SONNET = Model("claude-sonnet-5-6", Prices(2, 10, 0.10), _NEWEST)
_MODELS = (
    Model("claude-opus-5-6", Prices(4, 20, 0.20), _NEWEST),
    _SONNET,
    Model("claude-fable-5-2", Prices(8, 40, 0.20), _NEWEST, accepts_system_role=True),
    Model("claude-haiku-5-5", Prices(0.10, 0.50, 0.01, long_prompt_factor=5), _HAIKU_5_5),
    Model("claude-opus-5-5", Prices(4, 20, 0.20), _NEWEST, accepts_system_role=True),
    Model("claude-sonnet-5-5", Prices(2, 10, 0.10), _SONNET_5_5, accepts_system_role=True),
    Model("claude-fable-5-1", Prices(10, 50, 0.25), _NEWEST, accepts_system_role=True),
    Model("claude-fable-5", Prices(10, 50, 1), _FABLE_5, accepts_system_role=True),
    Model("claude-opus-5", Prices(5, 25, 0.50), _OPUS_5, accepts_system_role=True),
    Model("claude-sonnet-5", Prices(2, 10, 0.20), _SONNET_5, cache_minimum=1024),
    Model("claude-opus-4-8", Prices(5, 25, 0.50), _GENERATION_4_7, cache_minimum=1024, accepts_system_role=True),
    Model("claude-opus-4-7", Prices(5, 25, 0.50), _GENERATION_4_7, cache_minimum=2048),
    Model("claude-opus-4-6", Prices(5, 25, 0.50), _GENERATION_4_6, cache_minimum=4096),
    Model("claude-sonnet-4-6", Prices(3, 15, 0.30), _GENERATION_4_6, cache_minimum=1024),
    Model("claude-haiku-4-5-20251001", Prices(1, 5, 0.10), _HAIKU_4_5, cache_minimum=4096),
)
_ALIASES = {"claude-haiku-4-5": "claude-haiku-4-5-20251001"}


class Catalogue:
    def __init__(self, extra_ids: Iterable[str], context_window: int | None) -> None:
        models = [*_MODELS, *(replace(_SONNET, id=extra_id, rules=_OF_ANY_AGE) for extra_id in extra_ids)]
        if context_window is not None:
            models = [replace(model, rules=replace(model.rules, context_window=context_window)) for model in models]
        self._models = {model.id: model for model in models}

    def find(self, model_id: str) -> Model:
        try:
            return self._models[_ALIASES.get(model_id, model_id)]
        except KeyError:
            raise ApiError(Failure(404, f"model: {model_id}")) from None

    def listing(self) -> Json:
        """Describe every model, on one page."""
        entries = [describe(model) for model in self._models.values()]
        return {"data": entries, "has_more": False, "first_id": entries[0]["id"], "last_id": entries[-1]["id"]}


def describe(model: Model) -> Json:
    return {
        "type": "model",
        "id": model.id,
        "display_name": f"{model.id} (scripted)",
        "line": next((line for line in ("opus", "sonnet", "fable", "haiku") if line in model.id), None),
        "lifecycle": "active",
        "created_at": "1970-01-01T00:00:00Z",
        "deprecated_at": None,
        "retires_at": None,
        "max_input_tokens": model.rules.context_window,
        "max_tokens": model.rules.max_tokens,
        "capabilities": _capabilities(model.rules),
    }


def _capabilities(rules: Rules) -> Json:
    """Report what this server accepts, which is less than the service does."""
    unmodelled = ("async_tools", "batch", "citations", "code_execution", "context_management", "structured_outputs")
    return {
        **_support((*unmodelled, "pdf_input", "image_input"), ("pdf_input", "image_input")),
        "server_tools": {"supported": True, **_support(("code_execution", "web_search"), ("web_search",))},
        "effort": {"supported": bool(rules.efforts), **_support(_EFFORTS, rules.efforts)},
        "thinking": {"supported": True, "types": _support(_THINKING_TYPES, rules.thinking_types)},
    }


def _support(features: Iterable[str], supported: tuple[str, ...]) -> Json:
    return {feature: {"supported": feature in supported} for feature in features}
