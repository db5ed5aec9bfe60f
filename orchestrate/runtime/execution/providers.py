"""A process's connections to the providers of a run's models."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from orchestrate.errors import NoServiceError, UsageError
from orchestrate.models.provider import ModelError
from orchestrate.models.providers.switchboard import Switchboard
from orchestrate.runs.run import Run


@asynccontextmanager
async def connected(run: Run, models: Iterable[str]) -> AsyncIterator[None]:
    """Give the run its providers, after making sure of the addresses, the keys and these models."""
    options, only = run.options, run.policy.only_providers
    async with Switchboard(run.catalogue, run.environment, options.base_url, options.idle_timeout, only) as switchboard:
        run.switchboard = switchboard
        for model in dict.fromkeys(models):
            await switchboard.open(run.catalogue.provider_of(model))
            try:
                await check_model_is_there(run, model)
            except UsageError as error:
                if run.record.kind != "chat":  # A chat can wait for the network, or be given another model.
                    raise
                await run.warn(str(error))
        yield


async def check_model_is_there(run: Run, model: str) -> None:
    assert run.switchboard
    try:
        await run.switchboard.probe(model)
    except ModelError as error:
        raise (NoServiceError if error.closes_service else UsageError)(str(error)) from error
    if run.catalogue.facts(model) is None:
        await run.warn(
            f"The price of {model} is not known. To count its cost, add it to {run.home.path}/settings.json."
        )
