"""Models on a worker. The run names the model and its provider; the address and the key are the worker's."""

from collections.abc import Mapping

from msgspec.structs import asdict, replace

from orchestrate.config.configuration import Configuration
from orchestrate.config.home import orchestrate_home
from orchestrate.config.model_variables import service_environment
from orchestrate.config.options import Options
from orchestrate.config.policy import Policy
from orchestrate.config.settings_file import catalogue_for
from orchestrate.errors import NoServiceError, UsageError
from orchestrate.models.catalogue import Catalogue, ModelFacts
from orchestrate.models.endpoints import KINDS
from orchestrate.models.providers.switchboard import Switchboard
from orchestrate.text import listing, one_line


def served_by(own: Configuration, of_run: Options, policy: Policy, *, is_named: bool) -> tuple[str, ...]:
    """The providers that the run's agents may use. A worker that has chosen one has no other built-in one."""
    options = own.options
    has_chosen = is_named or options.base_url or options.provider != Options().provider
    served = dict.fromkeys((options.provider, *(() if has_chosen else KINDS), *options.providers))
    if options.base_url and of_run.provider != options.provider:
        del served[options.provider]  # The address holds only for a run's own provider, and the key belongs there.
    limits = [each for each in (own.policy.only_providers, policy.only_providers) if each]
    names = tuple(name for name in served if all(name in limit for limit in limits))
    for provider in (of_run.provider, *(_prefix_of(model, of_run) for model in _models_of(of_run))):
        if provider not in names:
            fix = f"start it with --provider {provider}" if provider in KINDS else 'name it under "providers" there'
            raise UsageError(
                f"The run uses the provider {one_line(provider)}, and the worker has only {listing(names) or 'none'}. "
                f"To give it that one, {fix}."
            )
    return names


def catalogue_of(options: Options, policy: Policy, environment: Mapping[str, str]) -> Catalogue:
    own = catalogue_for(orchestrate_home(environment), options, environment)
    of_run = Catalogue.load(policy.prices).serving(options.provider, options.model, options.providers)
    return _Dearer(**asdict(own), other=of_run)


def check_models(options: Options, catalogue: Catalogue) -> None:
    if why := next(filter(None, map(catalogue.why_barred, _models_of(options))), None):
        raise UsageError(f"On the worker, {why}")


async def why_unusable(options: Options, environment: Mapping[str, str]) -> str | None:
    """Of the worker's own provider. It sends no request."""
    catalogue = catalogue_for(orchestrate_home(environment), options, environment)
    variables = service_environment(environment, options.base_url)
    async with Switchboard(catalogue, variables, options.base_url, options.idle_timeout) as switchboard:
        try:
            await switchboard.open(options.provider)
        except NoServiceError as error:
            return str(error)
    return None


def _models_of(options: Options) -> list[str]:
    return [model for model in (options.model, options.fallback_model) if model]


def _prefix_of(model: str, options: Options) -> str:
    return Catalogue({}, {}, {}).serving(options.provider, options.model, options.providers).provider_of(model)


class _Dearer(Catalogue, frozen=True, kw_only=True):
    """Of each price it gives the higher, so that neither side's mistake defeats `--budget`."""

    other: Catalogue

    def facts(self, model: str) -> ModelFacts | None:
        ours, theirs = super().facts(model), self.other.facts(model)
        if not (ours and theirs):
            return ours or theirs
        thresholds = [each.long_prompt_tokens for each in (ours, theirs) if each.long_prompt_tokens is not None]
        return replace(
            theirs,
            input=max(ours.input, theirs.input),
            output=max(ours.output, theirs.output),
            cache_write=max(ours.write_price, theirs.write_price),
            cache_read=max(ours.read_price, theirs.read_price),
            long_prompt_tokens=min(thresholds, default=None),
            long_prompt_factor=max(ours.long_prompt_factor, theirs.long_prompt_factor),
        )
