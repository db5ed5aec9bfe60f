"""What someone at a terminal decides before a swarm's work starts: its check, and whether the lead's plan will do."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from orchestrate.agents.turn import TurnEnd
from orchestrate.config.names import LEAD, USER
from orchestrate.config.options import Options
from orchestrate.errors import UsageError
from orchestrate.mailbox.mail import Message
from orchestrate.runs.record import Checks
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.lifecycle.driver import Verdict
from orchestrate.runtime.roles.leader import lead


@dataclass(frozen=True)
class PlanAnswer:
    starts: bool
    changes: str = ""
    """For the lead. With neither, the run stops."""


@dataclass(frozen=True)
class GoAhead:
    choose_checks: Callable[[Sequence[Checks], str | None], Awaitable[Checks | None]]
    """Gets the suggestions that are left, and how the last one failed."""
    wants_checks_saved: Callable[[Checks], Awaitable[bool]]
    judge_plan: Callable[[RunStore], Awaitable[PlanAnswer]]


def will_ask(user: GoAhead | None, options: Options) -> bool:
    return user is not None and not (options.yes or options.dry_run)


async def check_can_be_approved(run: Run, user: GoAhead | None) -> None:
    if run.record.plan_awaits_approval and run.options.yes:
        await run.amend(plan_awaits_approval=False)
    elif run.record.plan_awaits_approval and user is None:
        raise UsageError(
            f"The plan of run {run.store.id} was never approved, and there is no terminal to ask at.\n"
            f"  To see it: orchestrate status {run.store.id}\n"
            f"  To start the work: orchestrate resume {run.store.id} --yes"
        )


async def agree_on_plan(execution: Execution, user: GoAhead) -> Verdict | TurnEnd | None:
    """None once the plan is approved. Otherwise the user stopped the run, or the lead ended with no plan to show.

    Until then the stored record says that the plan awaits approval, and so no execution hires or spawns a writer.
    """
    run = execution.run
    while (end := await lead(execution)).succeeded and (await run.store.board.read()).counts["pending"]:
        answer = await user.judge_plan(run.store)
        if answer.starts:
            await run.amend(plan_awaits_approval=False)
            return None
        if not answer.changes:
            return Verdict("stopped", "The plan was not approved, so no work has started.")
        await run.store.post(USER, LEAD, f"plan/{secrets.token_hex(8)}", Message(answer.changes))
    return end
