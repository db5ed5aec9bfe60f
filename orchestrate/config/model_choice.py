"""The limits that settings files put on models, and the choice of a run's models within them."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from orchestrate.config.options import MODEL_OPTIONS, Options, flag_of
from orchestrate.config.settings_file import SettingsFile
from orchestrate.errors import UsageError
from orchestrate.models.allowlist import EffortLimit, ModelLimits, ModelList
from orchestrate.models.catalogue import Catalogue

_STAND_FOR = {"default": (Options().model,), "opusplan": ("opus", "sonnet")}


def model_limits(*levels: Sequence[SettingsFile]) -> ModelLimits:
    """The first level with an `availableModels` decides, so that no later one can add to it."""
    files = [file for level in levels for file in level]
    lists = [
        ModelList(str(file.path), tuple(denied), allows=False)
        for file in files
        if (denied := file.restrictions.denied_models)
    ]
    with_lists = ([file for file in level if file.restrictions.models is not None] for level in levels)
    if deciding := next(filter(None, with_lists), None):
        written = [entry for file in reversed(deciding) for entry in file.restrictions.models or ()] or ["default"]
        entries = dict.fromkeys(each for entry in written for each in _STAND_FOR.get(entry.lower(), (entry,)))
        is_exact = any(file.restrictions.matches_models_exactly for file in files)
        lists.append(ModelList(" and ".join(str(file.path) for file in deciding), tuple(entries), is_exact=is_exact))
    efforts = (file.restrictions.effort for file in files)
    return ModelLimits(tuple(lists), tuple(each for each in efforts if each != EffortLimit()))


def within_limits(options: Options, catalogue: Catalogue, chosen: Mapping[str, Any]) -> tuple[Options, list[str]]:
    """A barred model that the user has just chosen is an error. A default gives way, and there is a warning."""
    known = {*catalogue.models, *catalogue.from_settings}
    warnings = [
        f"deniedModels in {each.source} names {entry!r}, which is no model that is known here. Check its spelling."
        for each in catalogue.limits.lists
        for entry in (() if each.allows else each.entries)
        if not any(replace(each, entries=(entry,)).holds(*catalogue.split(model)) for model in known)
    ]
    for name in MODEL_OPTIONS:
        model, flag = getattr(options, name), flag_of(name)
        if not model or not (why := catalogue.why_barred(model)):
            continue
        other = _first_allowed(catalogue) if name == "model" else None
        if chosen.get(name) == model or (name == "model" and not other):
            raise UsageError(f"{flag}: {why}")
        options = replace(options, **{name: other})
        warnings.append(f"{why} So the model is {other}." if other else f"{why} So {flag} is left out.")
    return options, warnings


def _first_allowed(catalogue: Catalogue) -> str | None:
    """The newest model that fits the first entry. With no list, the usual one of the first family that is left."""
    known = [*catalogue.choices]
    for each in (each for each in catalogue.limits.lists if each.allows):
        for entry in each.entries:
            fitting = [model for model in known if replace(each, entries=(entry,)).holds(*catalogue.split(model))]
            if found := next((model for model in fitting or [entry] if not catalogue.why_barred(model)), None):
                return found
    usual = (catalogue.resolve(alias) for alias in ("sonnet", "opus", "haiku"))
    return next((model for model in usual if not catalogue.why_barred(model)), None)
