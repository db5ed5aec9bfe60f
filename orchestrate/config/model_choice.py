"""Which models and providers a run may use, and who may send a conversation to which."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from orchestrate.config.options import MODEL_OPTIONS, Options, flag_of
from orchestrate.errors import UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.models.catalogue import Catalogue, ModelFacts
from orchestrate.models.endpoints import KINDS
from orchestrate.text import listing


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


def prices_for(options: Options, catalogue: Catalogue) -> dict[str, ModelFacts]:
    """What another machine, with other settings or another release, could not work out for itself."""
    models = filter(None, (getattr(options, name) for name in MODEL_OPTIONS))
    of_run = {":".join(catalogue.split(model)): facts for model in models if (facts := catalogue.facts(model))}
    return catalogue.from_settings | of_run


def built_in_provider_of(model: str | None) -> str | None:
    """These work with whatever credentials lie around, so the user may never have meant them for this run."""
    prefix, _, rest = (model or "").strip().lower().partition(":")
    return prefix if rest and prefix in KINDS else None


def check_user_brought_in(model: str, options: Options, catalogue: Catalogue, others: Iterable[str] = ()) -> None:
    """For a model that an agent chose, or a repository that is not trusted."""
    if why := catalogue.why_barred(model):
        raise UsageError(why)
    models = filter(None, (*(getattr(options, name) for name in MODEL_OPTIONS), *others))
    known = dict.fromkeys((options.provider, *map(catalogue.provider_of, models), *options.providers))
    if (provider := catalogue.provider_of(model)) not in known:
        raise UsageError(f"The user has not chosen the provider {provider} for this run, only {listing(known, 30)}.")


def with_allowed_model(role: Definition, catalogue: Catalogue) -> Definition:
    """An agent type whose model settings bar inherits one."""
    is_barred = role.named_model and catalogue.why_barred(role.named_model)
    return replace(role, model=None, provider=None) if is_barred else role


def check_definition(role: Definition, options: Options, catalogue: Catalogue, *, is_trusted: bool) -> None:
    try:
        if role.provider and catalogue.kind(role.provider) == "openai" and not role.model:
            raise UsageError(f"It names the provider {role.provider} and no model. Add a line: model: ID")
        if role.is_repository and not is_trusted and (model := with_allowed_model(role, catalogue).named_model):
            check_user_brought_in(model, options, catalogue)
    except UsageError as error:
        raise UsageError(f"The agent type {role.name} ({role.source}) cannot be used. {error}") from error
