"""An agent's way to the model: metered, throttled, and able to stop the whole run."""

import math
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path

import trio

from orchestrate.budget.rules import Limit
from orchestrate.config.model_variables import service_environment
from orchestrate.config.names import MAIN, RUNTIME
from orchestrate.errors import NoServiceError, UsageError
from orchestrate.mailbox.mail import ShutdownRequest, StopCause
from orchestrate.models.provider import Fault, ModelError
from orchestrate.models.providers.switchboard import Switchboard
from orchestrate.models.retry import Model
from orchestrate.models.throttle import Throttle
from orchestrate.runs.limits import Limits
from orchestrate.runs.roster import Member
from orchestrate.runs.run import Run
from orchestrate.runtime.execution.cache_warming import CacheWarmer
from orchestrate.runtime.execution.meter import Meter
from orchestrate.runtime.execution.programs import about_installed_agents
from orchestrate.runtime.tracing.switch import timed_if_traced
from orchestrate.store.semaphore import FileSemaphore
from orchestrate.store.shared_file import SYNC_FOLDER

_PATIENCE_IN_CHAT = 90.0  # Someone is waiting, and can simply ask again.


class Models:
    def __init__(self, run: Run, switchboard: Switchboard) -> None:
        self._run = run
        self._switchboard = switchboard
        self._cache_turns: dict[Path, FileSemaphore] = {}

    def for_agent(self, agent: str, current_task: Callable[[], str | None]) -> Model:
        """Each call passes the default limits, retries, the wait for the prompt cache, and then the budget's meter."""
        run, options, store = self._run, self._run.options, self._run.store
        limit = Limit(options.hard_budget, options.model) if options.hard_budget else None
        provider = timed_if_traced(self._switchboard, store, run.environment, agent)
        meter = Meter(provider, store, run.catalogue, limit, agent, current_task)
        patience = _PATIENCE_IN_CHAT if run.record.kind == "chat" and agent == MAIN else math.inf
        shared = store.batch() or store
        prefixes = shared.folder / SYNC_FOLDER / "prefixes"
        return Model(
            CacheWarmer(meter, run.catalogue, prefixes, self._cache_turns, options.cache_wait),
            Throttle(shared.health),
            options.fallback_model,
            patience,
            run.catalogue.provider_of,
            warn=store.warn,
            service_wait=options.service_wait,
            can_hand_over=run.worker is not None,
            wait_at_limit=partial(Limits(store, options).wait_to_spend, agent),
        )

    async def check_is_there(self, model: str) -> None:
        store = self._run.store
        try:
            await self._switchboard.probe(model)
        except ModelError as error:
            raise (NoServiceError if error.closes_service else UsageError)(str(error)) from error
        if self._run.record.kind == "chat":  # Its display has no connection of its own to ask.
            await self._run.amend(real_windows=dict(self._run.catalogue.real_windows))
        if self._run.catalogue.facts(model) is None:
            await store.warn(
                f"The price of {model} is not known. To count its cost, add it to {store.home_path}/settings.json."
            )


@asynccontextmanager
async def connected(run: Run, names: Iterable[str]) -> AsyncIterator[Models]:
    """Makes sure of the addresses, the keys and these models."""
    options, only = run.options, run.policy.only_providers
    variables = service_environment(run.environment, options.base_url)
    async with Switchboard(
        run.catalogue, variables, options.base_url, options.idle_timeout, only, options.context_window
    ) as switchboard:
        models = Models(run, switchboard)
        for name in dict.fromkeys(names):
            try:
                await switchboard.open(run.catalogue.provider_of(name))
            except NoServiceError as error:
                if advice := about_installed_agents(run):
                    raise NoServiceError(f"{error}\n{advice}") from error
                raise
            try:
                await models.check_is_there(name)
            except UsageError as error:
                if run.record.kind != "chat":  # A chat can wait for the network, or be given another model.
                    raise
                await run.store.warn(str(error))
        yield models


async def halt_if_need_be(error: ModelError, run: Run, member: Member, model: str) -> None:
    """If the error stops the whole run, this never returns."""
    if request := _halt_for(error, run, member, model):
        if request.cause != "budget":  # Other workers have other keys and other networks.
            await run.hand_over(request.reason)
        await halt(run, member.name, request)


async def halt(run: Run, agent: str, request: ShutdownRequest) -> None:
    """Ask the driver to stop the run. This never returns."""
    await run.store.post(agent, RUNTIME, f"halt/{agent}", request)
    await trio.sleep_forever()


def _halt_for(error: ModelError, run: Run, member: Member, model: str) -> ShutdownRequest | None:
    """The request that stops the run, if no agent could get past this error. Then no task is blamed for it."""
    if error.fault is Fault.BUDGET:
        return ShutdownRequest(str(error), cause="budget")
    if run.record.kind == "chat":  # The user is there to see to it.
        return None
    if error.is_outage:
        reason = f"The model service kept failing. {error}"
        return ShutdownRequest(reason, misconfigured=error.fault.is_misconfiguration, cause="no_service")
    if error.fault in (Fault.UNKNOWN_MODEL, Fault.UNPRICED):
        # One that another agent picked for this one is that agent's mistake.
        halts = member.is_leader or model == run.options.model
    elif member.is_child and run.catalogue.provider_of(model) != run.catalogue.provider_of(run.options.model):
        halts = False  # Its parent can go on without that provider.
    else:
        halts = error.closes_service or error.status == HTTPStatus.NOT_IMPLEMENTED
    if not halts:
        return None
    cause: StopCause | None = "no_service" if error.closes_service else None
    return ShutdownRequest(str(error), misconfigured=error.fault.is_misconfiguration, cause=cause)
