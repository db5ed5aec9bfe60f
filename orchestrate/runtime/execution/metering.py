"""An agent's way to the model: metered, throttled, and able to stop the whole run."""

import math
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

import trio

from orchestrate.budget.rules import Limit
from orchestrate.config.names import MAIN, RUNTIME
from orchestrate.mailbox.mail import ShutdownRequest, StopCause
from orchestrate.models.provider import Fault, ModelError
from orchestrate.models.retry import Model
from orchestrate.models.throttle import Throttle
from orchestrate.runs.limits import Limits
from orchestrate.runs.roster import Member
from orchestrate.runs.run import Run
from orchestrate.runtime.execution.cache_warming import CacheWarmer
from orchestrate.runtime.execution.meter import Meter
from orchestrate.runtime.tracing.timing import timed_if_traced
from orchestrate.store.shared_file import SYNC_FOLDER

_PATIENCE_IN_CHAT = 90.0  # Someone is waiting, and can simply ask again.


def model_for(run: Run, agent: str, current_task: Callable[[], str | None]) -> Model:
    assert run.switchboard, "a run connects to its providers before it starts agents"
    options, store = run.options, run.store
    limit = Limit(options.hard_budget, options.model) if options.hard_budget else None
    meter = Meter(timed_if_traced(run.switchboard, run, agent), store, run.catalogue, limit, agent, current_task)
    patience = _PATIENCE_IN_CHAT if run.record.kind == "chat" and agent == MAIN else math.inf
    shared = store.batch() or store
    prefixes = shared.folder / SYNC_FOLDER / "prefixes"
    warmer = CacheWarmer(meter, run.catalogue, prefixes, run.cache_turns, options.cache_wait)
    return Model(
        warmer,
        Throttle(shared.health),
        options.fallback_model,
        patience,
        run.catalogue.provider_of,
        warn=run.warn,
        can_hand_over=run.loan is not None,
        wait_at_limit=partial(Limits(store, options).wait_to_spend, agent),
        service_wait=options.service_wait,
    )


async def halt_if_need_be(error: ModelError, run: Run, member: Member, model: str) -> None:
    """If the error stops the whole run, this never returns."""
    if request := _halt_for(error, run, member, model):
        if run.loan and request.cause != "budget":  # Other workers have other keys and other networks.
            await run.loan.give_up(request.reason)
        await run.store.post(member.name, RUNTIME, f"halt/{member.name}", request)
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
