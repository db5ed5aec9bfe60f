"""Which models settings let a run use, and at what effort."""

import re
from collections.abc import Sequence
from typing import Self

import msgspec

from orchestrate.text import listing

EFFORTS = ("low", "medium", "high", "xhigh", "max")
_FAMILIES = ("sonnet", "opus", "haiku", "fable", "mythos")
_DECORATION = re.compile(r"^.*anthropic[./]|([-@]\d{8})?(-v\d+(:\d+)?)?(\[1m\])?$")


class ModelList(msgspec.Struct, frozen=True, omit_defaults=True):
    """`availableModels` or `deniedModels`. An entry is a family, a model's id, or the start of one."""

    source: str
    entries: tuple[str, ...]
    allows: bool = True
    is_exact: bool = False
    """Whether `claude-opus-5` leaves out `claude-opus-5-5`."""

    def holds(self, provider: str, model: str) -> bool:
        entries = {_plain(entry.lower().removeprefix(f"{provider}:")) for entry in self.entries}
        name = _plain(model)
        if name in entries or (
            not self.is_exact and any(name.startswith(f"{entry}-") for entry in entries - {*_FAMILIES})
        ):
            return True
        family = _family(model) if "claude" in model.lower() else None
        # To allow one version of a family is to leave out the others.
        is_narrowed = self.allows and any(entry != family and _family(entry) == family for entry in entries)
        return family in entries and not is_narrowed


class EffortLimit(msgspec.Struct, frozen=True, omit_defaults=True):
    """One file's `maxEffortLevel`, and those that it gives single models in its place."""

    usual: str = "max"
    by_model: dict[str, str] = {}

    def of(self, model: str) -> str:
        own = {_plain(name): effort for name, effort in self.by_model.items()}
        return own.get(_plain(model)) or own.get(_family(model) or "") or self.usual


class ModelLimits(msgspec.Struct, frozen=True, omit_defaults=True):
    """Every one of these holds."""

    lists: tuple[ModelList, ...] = ()
    efforts: tuple[EffortLimit, ...] = ()

    def joined_with(self, other: Self) -> Self:
        return type(self)((*self.lists, *other.lists), (*self.efforts, *other.efforts))

    def why_barred(self, provider: str, model: str) -> str | None:
        for each in self.lists:
            if each.allows and not each.holds(provider, model):
                return f"availableModels in {each.source} does not allow {model}. Use one of: {listing(each.entries)}."
            if not each.allows and each.holds(provider, model):
                return f"deniedModels in {each.source} forbids {model}. Use another model."
        return None

    def capped(self, model: str, effort: str | None, supported: Sequence[str]) -> str | None:
        """With no effort given, a Claude model may work at up to `high`."""
        most = min((EFFORTS.index(each.of(model)) for each in self.efforts), default=len(EFFORTS))
        if EFFORTS.index(effort or ("high" if "claude" in model.lower() else "low")) <= most:
            return effort
        return next((each for each in reversed(EFFORTS[: most + 1]) if each in supported), None)


def _plain(model: str) -> str:
    """Without what a cloud, a date or a context size adds to the name."""
    return _DECORATION.sub("", model.strip().lower()).removeprefix("claude-")


def _family(model: str) -> str | None:
    return next((word for word in _plain(model).split("-") if word in _FAMILIES), None)
