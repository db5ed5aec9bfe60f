"""The limits that a run has by default: on what it spends without `--budget`, and on the tasks that agents add.

An agent that meets one tells the driver, and waits. The driver asks the user, if there is one, and then either renews
the limit or stops the run. Resuming renews it too. Unlike the hard budget, neither needs a reservation.
"""

import secrets
from dataclasses import dataclass

from msgspec.structs import replace

from orchestrate.budget.rules import Account
from orchestrate.concurrency import race
from orchestrate.config.names import RUNTIME
from orchestrate.config.options import DEFAULT_LIMIT_USD, Options
from orchestrate.events import LimitsSet
from orchestrate.mailbox.mail import Mail, PermissionRequest, ShutdownRequest, StopCause
from orchestrate.mailbox.questions import Option, Question
from orchestrate.runs import approvals
from orchestrate.runs.store import RunStore
from orchestrate.store.document import Document
from orchestrate.tasks import planning
from orchestrate.tasks.task import Task, TaskSpec, TooManyTasksError
from orchestrate.text import plural

MAX_COSTLESS_CALLS = 2_000
"""Dollars would never stop a local model, or one whose price or usage is unknown."""

_GO_ON = "Go on"


def why_at_default_limit(account: Account, whole: str) -> str | None:
    if account.spent_usd - account.counted_from_usd >= DEFAULT_LIMIT_USD:
        return (
            f"The {whole} has spent ${account.spent_usd:,.2f}, and the default limit is ${DEFAULT_LIMIT_USD} at a time."
        )
    if account.costless_calls >= MAX_COSTLESS_CALLS:
        return f"The {whole} has reached the default limit of {MAX_COSTLESS_CALLS:,} model calls with no known cost."
    return None


def renewed(account: Account) -> Account:
    """A limit that has not been reached stays where it is, so a crash or an interruption does not raise it."""
    if not why_at_default_limit(account, ""):
        return account
    return replace(account, counted_from_usd=account.spent_usd, costless_calls=0)


@dataclass(frozen=True)
class Limits:
    store: RunStore
    options: Options

    async def start(self, *, has_prices: bool) -> None:
        """Renew the limit on spending if it stopped the run, and tell the user what holds now."""
        if not self.store.batch():  # Or each job would renew the whole batch's.
            await self._account.update(renewed)
        if self.options.budget == "none":
            spending = "no limit on spending"
        elif self.options.hard_budget:
            spending = f"${self.options.hard_budget:,g} at most"
        elif has_prices:
            spending = f"about ${(await self._account.read()).counted_from_usd + DEFAULT_LIMIT_USD:,.0f}"
        else:
            spending = f"{MAX_COSTLESS_CALLS:,} model calls with no known cost, or about ${DEFAULT_LIMIT_USD}"
        tasks = plural(self.options.max_new_tasks, "new task")
        await self.store.events.append(LimitsSet(f"{spending} (--budget); {tasks} (--max-new-tasks)"))

    async def wait_to_spend(self, agent: str) -> None:
        while self.options.budget is None and (why := why_at_default_limit(await self._account.read(), self._whole)):
            await self._tell_driver(agent, why, "budget")
            await self._account.until(lambda account: not why_at_default_limit(account, self._whole))

    async def add_task(self, agent: str, spec: TaskSpec, origin: str) -> Task:
        """At the limit this waits until it is renewed. If the run stops instead, nothing was added."""
        while True:
            most = (await self.store.record.read()).most_new_tasks
            try:
                (task,) = await self.store.board.commit(
                    planning.add_for_agent, spec, creator=agent, origin=origin, most_later=most
                )
            except TooManyTasksError:
                await self._wait_for_more_tasks(agent, most)
            else:
                return task

    async def enforce(self, *, can_ask: bool) -> ShutdownRequest:
        """For the driver. Returns when a limit is to stop the run."""
        while True:
            mail = await self.store.mailbox.wait(RUNTIME, _is_about_limit)
            request = mail[0].body
            assert isinstance(request, ShutdownRequest)
            await self.store.mailbox.acknowledge(RUNTIME, [mail[0].id])
            if not await self._is_reached(request.cause):  # It has been renewed since.
                continue
            if can_ask and await self._user_goes_on(request.reason):
                await (self._account.update(renewed) if request.cause == "budget" else self.renew_tasks())
                continue
            if request.cause == "budget":  # They are paid for, and no other starts.
                await self.store.shared_account.wait_for_open_calls()
            how = " --budget sets another limit, or none." if request.cause == "budget" else ""
            return replace(request, reason=f"{request.reason} Going on allows as much again.{how}")

    async def renew_tasks(self) -> None:
        """Under a limit of 0, the one task that was wanted is allowed."""
        added = planning.count_added_later(await self.store.board.read())
        await self.store.amend_record(new_tasks_counted_from=added + (self.options.max_new_tasks == 0))

    async def _wait_for_more_tasks(self, agent: str, most: int) -> None:
        why = f"Agents have added {plural(most, 'task')} to the first plan, and {agent} wants more (--max-new-tasks)."
        await self._tell_driver(agent, why, "max_new_tasks")

        async def limit_rises() -> None:
            await self.store.record.until(lambda record: record.most_new_tasks != most)

        async def task_is_deleted() -> None:
            await self.store.board.until(lambda state: planning.count_added_later(state) < most)

        await race(limit_rises, task_is_deleted)

    async def _is_reached(self, cause: StopCause | None) -> bool:
        if cause == "budget":
            return bool(why_at_default_limit(await self._account.read(), self._whole))
        most = (await self.store.record.read()).most_new_tasks
        return planning.count_added_later(await self.store.board.read()) >= most

    async def _tell_driver(self, agent: str, why: str, cause: StopCause) -> None:
        request = ShutdownRequest(why, cause=cause, can_be_waived=True)
        await self.store.post(agent, RUNTIME, f"limit/{secrets.token_hex(8)}", request)

    async def _user_goes_on(self, why: str) -> bool:
        choices = (Option(_GO_ON, "Allow as much again"), Option("Stop", "The run can be resumed"))
        request = PermissionRequest("Limit", why, questions=(Question(why, "Go on?", choices),))
        answer = await approvals.ask(self.store, RUNTIME, secrets.token_hex(3), request)
        return any(typed.lower() in (_GO_ON.lower(), "y", "yes") for typed in answer.answers)

    @property
    def _account(self) -> Document[Account]:
        return (self.store.batch() or self.store).shared_account.account

    @property
    def _whole(self) -> str:
        return "batch" if self.store.batch() else "run"


def _is_about_limit(mail: Mail) -> bool:
    return isinstance(mail.body, ShutdownRequest) and mail.body.can_be_waived
