"""Which providers a run has, and who may send a conversation to which."""

from collections.abc import Iterable

from msgspec.structs import replace

from orchestrate.config.options import MODEL_OPTIONS, Options
from orchestrate.errors import UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.models.catalogue import Catalogue, ModelFacts
from orchestrate.models.endpoints import KINDS
from orchestrate.text import listing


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
