"""The process that drives a run: it answers for the user, stops the run when it must, and records how the run ended."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import trio

from orchestrate.concurrency import in_background, race
from orchestrate.config.names import RUNTIME
from orchestrate.errors import NoServiceError, OrchestrateError, TerminalClosedError, UsageError
from orchestrate.mailbox.mail import ShutdownRequest, StopCause
from orchestrate.processes.guard import guarding
from orchestrate.runs.approvals import answer_questions
from orchestrate.runs.limits import Limits
from orchestrate.runs.record import RunState
from orchestrate.runs.repository import repository_of
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runs.store_failure import with_advice
from orchestrate.runtime.execution.execution import Caller
from orchestrate.runtime.execution.programs import has_outsiders_work
from orchestrate.runtime.hooks.firing import RunHooks
from orchestrate.runtime.lifecycle.shutdown import shut_down
from orchestrate.store.files import StoreError, noticing_full_disk
from orchestrate.store.lease import LeaseLostError
from orchestrate.store.shared_file import SYNC_FOLDER
from orchestrate.text import well_formed


@dataclass(frozen=True)
class Verdict:
    state: RunState
    reason: str | None = None
    cause: StopCause | None = None


Work = Callable[[Run, RunRepository, Caller], Awaitable[Verdict]]
"""`swarm` or `job`."""


async def drive(run: Run, caller: Caller, work: Work) -> None:
    """Do `work` until it ends or a stop is requested. Unless it never started, the run is then shut down.

    No process from an earlier execution is left when `work` begins, and none from this one when this returns.
    """
    has_ended = False

    async def hurry_if_cancelled() -> None:
        """Clean-up is shielded from cancellation, and would wait out an outage for hours."""
        try:
            await trio.sleep_forever()
        finally:
            if not has_ended:
                run.store.patience.hurry()

    guard = guarding(run.store.folder / SYNC_FOLDER / "processes", private=run.store.shell_snapshot)
    async with guard, in_background(hurry_if_cancelled):
        await _drive(run, repository_of(run), caller, work)
        has_ended = True


async def _drive(run: Run, repository: RunRepository, caller: Caller, work: Work) -> None:
    async def do_work() -> Verdict:
        await repository.open_if_made()
        async with repository.driven():
            return await work(run, repository, caller)

    ask = caller.ask
    verdict: Verdict | None = Verdict("stopped", "The run was cancelled.")
    try:
        async with in_background(*([lambda: answer_questions(run.store, ask)] if ask else [])):
            with noticing_full_disk(run.store.folder):
                verdict = await race(
                    do_work, lambda: _wait_for_stop(run), lambda: _time_out(run), lambda: _stop_at_limit(run, caller)
                )
    except (UsageError, LeaseLostError):
        verdict = None
        raise
    except StoreError as error:
        verdict = Verdict("stopped", with_advice(error, run.store.id))
    except TerminalClosedError as error:
        verdict = Verdict("stopped", str(error))
    except (OrchestrateError, OSError) as error:
        verdict = Verdict("failed", str(error))
    except Exception as error:
        verdict = Verdict("failed", f"A bug in orchestrate ended the run: {error!r}")
        raise
    finally:
        if verdict:
            with trio.CancelScope(shield=True):
                await _close(run, repository, caller, verdict)


async def _close(run: Run, repository: RunRepository, caller: Caller, verdict: Verdict) -> None:
    try:
        with noticing_full_disk(run.store.folder):
            await shut_down(run, repository, RunHooks(run, caller.hook_functions))
            if verdict.cause == "max_new_tasks":  # For the next start, now that no agent can use it.
                await Limits(run.store, run.options).renew_tasks()
    finally:
        reason = verdict.reason and well_formed(verdict.reason)
        await run.store.amend_record(state=verdict.state, reason=reason, cause=verdict.cause, ended_at=time.time())


async def _time_out(run: Run) -> Verdict:
    seconds = run.options.timeout
    await trio.sleep(math.inf if seconds is None else seconds)
    run.store.patience.hurry()
    return Verdict("stopped", f"It reached its time limit of {seconds:g} s (--timeout).", "timeout")


async def _stop_at_limit(run: Run, caller: Caller) -> Verdict:
    # A program's callback answers permission questions, perhaps all with a yes.
    can_ask = run.record.can_ask and not caller.answers_only_yes_or_no
    request = await Limits(run.store, run.options).enforce(can_ask=can_ask)
    return Verdict("stopped", request.reason, request.cause)


async def _wait_for_stop(run: Run) -> Verdict:
    store = run.store
    mail = await store.mailbox.wait(
        RUNTIME,
        lambda mail: isinstance(mail.body, ShutdownRequest) and not (mail.body.agent or mail.body.can_be_waived),
    )
    await store.mailbox.acknowledge(RUNTIME, [each.id for each in mail])
    request = mail[0].body
    assert isinstance(request, ShutdownRequest)
    if request.is_finished:
        return Verdict("completed")
    if request.misconfigured and not ((await store.ledger.read())[0] or await has_outsiders_work(run)):
        raise (NoServiceError if request.cause == "no_service" else UsageError)(request.reason)
    return Verdict("stopped", request.reason, request.cause)
