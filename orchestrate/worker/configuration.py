"""A worker does not trust a run's stored settings. They can restrict its own, never widen them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import trio
from msgspec.structs import replace

from orchestrate.checks.sandboxing import describe_sandbox
from orchestrate.config.configuration import Configuration, Configurator
from orchestrate.config.library import find_definitions
from orchestrate.config.options import OPTIONS, Options
from orchestrate.config.policy import Policy
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.models.catalogue import Catalogue
from orchestrate.policy.rules import covers_tool
from orchestrate.runs.record import RunRecord
from orchestrate.text import plural, printable
from orchestrate.worker import providers
from orchestrate.worker.definitions import definitions_for
from orchestrate.worker.policy import capped_policy, mode_of, what_is_lost, with_setup_judged

_HOW_TO_TRUST = "`orchestrate trust --show` in a clone, and --trust for the worker"


class DeclinedError(OrchestrateError):
    """This worker takes none of the run's agents. Another may."""


@dataclass(frozen=True)
class WorkerConfiguration:
    options: Options
    policy: Policy
    definitions: dict[str, Definition]
    warnings: list[str]
    """For the run's user."""
    catalogue: Catalogue
    """No price in it is below the run's, or the worker's."""
    own_warnings: list[str]
    """About the worker's settings, for its owner."""


async def configuration_for(
    chosen: Mapping[str, Any],
    environment: Mapping[str, str],
    checkout_root: Path,
    directory: Path,
    record: RunRecord,
    policy: Policy,
    definitions: Mapping[str, Definition],
) -> WorkerConfiguration:
    """`chosen` is the worker's own flags, with absolute paths. `directory` is where in its clone the run started."""
    root, start = (Path(os.path.realpath(each)) for each in (checkout_root, directory))
    try:
        if not start.is_relative_to(root):
            raise UsageError("The run's directory leads out of its repository.")
        own = await _own_configuration(chosen, environment, root, start)
        options = _options(own.options, record.options)
        library = await find_definitions(start, environment, (), own.options.plugin_dir)
        roles = definitions_for(definitions, library.definitions, own.policy)
        served = providers.served_by(own, record.options, policy, is_named="provider" in chosen)
        catalogue = providers.catalogue_of(options, policy, environment)
        providers.check_models(options, catalogue)
        capped = replace(capped_policy(policy, own, roles), only_providers=served)
        capped, about_setup = await trio.to_thread.run_sync(with_setup_judged, capped, options, environment)
    except UsageError as error:
        raise DeclinedError(printable(str(error))) from error
    warnings = [*what_is_lost(policy, capped), *about_setup, *roles.warnings]
    return WorkerConfiguration(
        options, capped, roles.definitions, list(map(printable, warnings)), catalogue, own.warnings
    )


async def own_standing(chosen: Mapping[str, Any], environment: Mapping[str, str], folder: Path) -> list[str]:
    """What to tell a worker's owner as it starts. Raises `UsageError` for flags or settings that no run could use."""
    own = await _own_configuration(chosen, environment, folder, folder)
    options, mode = own.options, mode_of(own)
    rules = plural(sum(not rule.restricts for rule in own.policy.rules), "allow rule")
    lines = [f"Runs get at most the mode {mode}, with {rules}. {describe_sandbox(own.policy)}", *own.warnings]
    if mode == "auto":
        lines.append("On a worker the mode auto acts like acceptEdits, since a run chooses the model that would judge.")
    elif mode in ("plan", "dontAsk", "default"):
        lines.append(f"In the mode {mode}, what would ask is denied. For edits: --permission-mode acceptEdits")
    if why := await providers.why_unusable(options, environment):
        lines.append(f"Runs that use the provider {options.provider} will be declined. {why}")
    return list(map(printable, lines))


async def _own_configuration(
    chosen: Mapping[str, Any], environment: Mapping[str, str], root: Path, start: Path
) -> Configuration:
    """The run chooses where it starts, so the worker's rules are anchored at the top."""
    # The worker's own model is never used, so it need not suit the worker's provider.
    flags = {**chosen, "model": "anthropic:sonnet"}
    configurator = partial(Configurator, environment=environment, how_to_trust=_HOW_TO_TRUST, chooses_model=False)
    own = await configurator(start).configure(flags, {})
    if start == root:
        return own
    at_top = (await configurator(root).configure(flags, {})).policy.rules
    nested = (rule for rule in own.policy.rules if Path(rule.source).is_relative_to(start))
    return Configuration(own.options, replace(own.policy, rules=(*at_top, *nested)), own.warnings)


def _options(own: Options, of_run: Options) -> Options:
    return replace(
        own,
        **{name: getattr(of_run, name) for name, option in OPTIONS.items() if option.decided_by == "run"},
        provider=of_run.provider,
        model_limits=own.model_limits.joined_with(of_run.model_limits),
        base_url=own.base_url if of_run.provider == own.provider else None,
        permission_mode=of_run.permission_mode,  # The worker's is in the policy's ceiling.
        tools=_tools_of_both(own.tools, of_run.tools),
    )


def _tools_of_both(first: Sequence[str] | None, second: Sequence[str] | None) -> Sequence[str] | None:
    if first is None or second is None:
        return second if first is None else first

    def within(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
        return [name for name in names if any(covers_tool(pattern, name) for pattern in patterns)]

    return tuple(dict.fromkeys([*within(first, second), *within(second, first)]))
