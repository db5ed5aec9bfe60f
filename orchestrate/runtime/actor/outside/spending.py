"""Counts what an outside agent says that it has spent. That is known only afterwards, so nothing can be reserved."""

import math
import time
from dataclasses import dataclass
from functools import partial

from orchestrate.acp.schema import Cost, Tokens
from orchestrate.budget import rules
from orchestrate.budget.ledger import Charge
from orchestrate.mailbox.mail import ShutdownRequest
from orchestrate.models.messages import Usage
from orchestrate.runs.limits import Limits
from orchestrate.runs.run import Run
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.execution.models import halt


@dataclass
class Spending:
    run: Run
    me: Membership
    label: str
    _has_reported: bool = False

    async def wait_for_room(self) -> None:
        """If a limit stops the run, this never returns."""
        store, most = self.run.store, self.run.options.hard_budget
        await Limits(store, self.run.options).wait_to_spend(self.me.name)
        if most and (used := (await (store.batch() or store).shared_account.account.read()).used_usd) >= most:
            reason = f"The run reached its budget of ${most:,g} (--budget): ${used:,.2f} is spent."
            await halt(self.run, self.me.name, ShutdownRequest(reason, cause="budget"))

    async def open_prompt(self) -> None:
        """Or its work would seem free until it first reports."""
        me = self.me
        charge = Charge(
            agent=me.name, task=me.task_id(), model=self.label, usage=Usage(), cost_usd=0.0, seconds=0, is_pending=True
        )
        await self.run.store.ledger.append(charge)

    async def note_total(self, cost: Cost) -> None:
        """Some agents count from zero again in a new process. A total of zero is how some say that they do not know."""
        before = self.me.assignment.session_usd
        if cost.currency.upper() != "USD" or not 0 < cost.amount < math.inf or cost.amount == before:
            return
        self._has_reported = True
        with self.run.store.shared_account.settling():
            await self._charge(cost.amount - before if cost.amount > before else cost.amount, Usage(), 0)
            await self.me.amend_assignment(session_usd=cost.amount)

    async def close_prompt(self, tokens: Tokens | None, seconds: float) -> None:
        tokens = tokens or Tokens()
        usage = Usage(
            tokens.input_tokens, tokens.output_tokens, tokens.cached_read_tokens or 0, tokens.cached_write_tokens or 0
        )
        with self.run.store.shared_account.settling():
            await self._charge(0.0 if self._has_reported else None, usage, seconds)
        self._has_reported = False

    async def _charge(self, usd: float | None, usage: Usage, seconds: float) -> None:
        store, me = self.run.store, self.me
        settle = partial(rules.settle, call_id="", spent_usd=usd or 0, unconfirmed_usd=0, costless=usd is None)
        await store.shared_account.account.update(settle)
        if batch := store.batch():
            await batch.shared_account.account.update(settle)
        await store.ledger.append(
            Charge(
                agent=me.name,
                task=me.task_id(),
                model=self.label,
                usage=usage,
                cost_usd=usd,
                seconds=round(seconds, 3),
                ended_at=time.time(),
            )
        )
