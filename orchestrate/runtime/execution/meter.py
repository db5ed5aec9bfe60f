"""One agent's meter. Every attempt at a call is reserved, sent, charged and settled here."""

import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace

import msgspec
import trio

from orchestrate.budget.account import Bill, NoRoomError
from orchestrate.budget.ledger import Charge
from orchestrate.budget.reply_room import ReplyRoom
from orchestrate.budget.rules import Account, Call, Limit
from orchestrate.config.validation import price_is_missing
from orchestrate.models.catalogue import UNPRICED, Catalogue, ModelFacts
from orchestrate.models.ceiling import PreviousCall, most_output_tokens, worst_case
from orchestrate.models.messages import Reply, Request, Usage
from orchestrate.models.provider import Fault, ModelError, Progress, Provider
from orchestrate.runs.store import RunStore

MIN_TOKENS = 4_000


@dataclass
class Meter:
    """A provider that sits below the retries, so that attempts which fail or are cancelled count too."""

    provider: Provider
    store: RunStore
    catalogue: Catalogue
    limit: Limit | None
    agent: str
    current_task: Callable[[], str | None]
    _precedents: dict[tuple[str, ...], PreviousCall] = field(default_factory=dict)
    """By system prompt, so that a side request does not displace the conversation's."""
    _room: ReplyRoom = field(default_factory=ReplyRoom)

    async def stream(self, request: Request, progress: Progress) -> Reply:
        if self.limit and self.catalogue.facts(request.model) is None:
            raise ModelError(Fault.UNPRICED, price_is_missing(request.model))
        request = self._fitted(request)
        if not self.limit or request.most_searches:  # What a search reserves hardly depends on its reply.
            return await self._attempt(request, progress)
        room = self._room.within(request.max_tokens)
        try:
            reply = await self._attempt(replace(request, max_tokens=room), progress)
        except ModelError as error:
            if error.fault.is_retryable and _may_be_billed(error, progress):
                self._room.note_break()
            raise
        if reply.stop_reason == "max_tokens" and room < request.max_tokens:
            self._room.note_too_small()
            raise ModelError(Fault.NEEDS_ROOM, f"The reply needs more than the {room:,} tokens that it was given.")
        self._room.note_reply(reply.usage.output_tokens)
        return reply

    async def _attempt(self, request: Request, progress: Progress) -> Reply:
        bill = Bill()
        async with self._reserved(self._call_for(request), bill) as call:
            request = replace(request, max_tokens=call.max_tokens)
            started, bill_is_known = trio.current_time(), False
            try:
                reply = await self.provider.stream(request, progress)
                bill_is_known = progress.usage != Usage()  # Some servers never say.
            except ModelError as error:
                bill_is_known = not _may_be_billed(error, progress)
                raise
            finally:
                facts, seconds = self.catalogue.facts(request.model) or UNPRICED, trio.current_time() - started
                bill.spent_usd = facts.cost(progress.usage, progress.searches)
                if not bill_is_known:  # Searches make the prompt grow after its size was first reported.
                    most = call.most_usd if request.most_searches else _most_cost(call, progress, seconds, facts)
                    bill.unconfirmed_usd = max(0.0, most - bill.spent_usd)
                await self._charge(request.model, progress, seconds)
            bill.is_costless = not bill.spent_usd
        self._precedents[tuple(request.system)] = PreviousCall.of(request, reply)
        return reply

    def _fitted(self, request: Request) -> Request:
        """A request that has moved to the fallback model was made for another."""
        effort = request.effort if request.effort and self.catalogue.supports(request.model, request.effort) else None
        max_tokens = min(request.max_tokens, self.catalogue.max_output(request.model))
        return replace(request, effort=effort, max_tokens=max_tokens)

    def _call_for(self, request: Request) -> Call:
        facts = self.catalogue.facts(request.model) or UNPRICED
        precedent = self._precedents.get(tuple(request.system))
        input_usd, usd_per_token = worst_case(request, precedent, facts)
        # Asking again for a reply that was cut is worth paying for only with more room than it had.
        too_few = precedent.request.max_tokens if precedent and precedent.is_cut_attempt_at(request) else 0
        return Call(
            id=secrets.token_hex(8),
            run=self.store.id,
            agent=self.agent,
            input_usd=input_usd,
            usd_per_token=usd_per_token,
            max_tokens=request.max_tokens,
            min_tokens=min(request.max_tokens, too_few + MIN_TOKENS),
            is_dispensable=request.is_dispensable,
        )

    @asynccontextmanager
    async def _reserved(self, call: Call, bill: Bill) -> AsyncIterator[Call]:
        """A run keeps its account even with no limit, since `resume` may set one. A job's limit is its batch's."""
        own, batch = self.store.shared_account, self.store.batch()
        async with self.store.calling(self.agent).held(), AsyncExitStack() as stack:
            if not self._precedents:
                await self._restore_account()
            try:
                call = await stack.enter_async_context(
                    (batch.shared_account if batch else own).reserved(call, self.limit, bill)
                )
            except NoRoomError as error:
                why = self._why_refused(call, error.account, "batch" if batch else "run")
                raise ModelError(Fault.BUDGET, why) from None
            if batch:
                await stack.enter_async_context(own.reserved(call, None, bill))
            yield call

    async def _restore_account(self) -> None:
        """An account that was lost to damage must not start again from nothing."""
        account = self.store.account
        if not (await account.read()).calls and (charges := (await self.store.ledger.read())[0]):
            spent = sum(charge.cost_usd or 0 for charge in charges)
            await account.update(lambda now: now if now.calls else msgspec.structs.replace(now, spent_usd=spent))

    async def _charge(self, model: str, progress: Progress, seconds: float) -> None:
        if (usage := progress.usage) != Usage():
            charge = Charge(
                agent=self.agent,
                task=self.current_task(),
                model=model,
                usage=usage,
                cost_usd=self.catalogue.cost(model, usage, progress.searches),
                searches=progress.searches,
                seconds=round(seconds, 3),
                ended_at=time.time(),
            )
            with self.store.shared_account.settling():
                await self.store.ledger.append(charge)

    def _why_refused(self, call: Call, account: Account, whole: str) -> str:
        assert self.limit
        if call.is_dispensable:
            left = max(0.0, self.limit.usd - account.used_usd)
            return f"It could cost up to ${call.least_usd:,.2f}, and only ${left:,.2f} of the budget is left."
        doubtful = account.used_usd - account.spent_usd
        held = f", up to ${doubtful:,.2f} more may be" if doubtful else ""
        return (
            f"The {whole} reached its budget of ${self.limit.usd:,g} (--budget): ${account.spent_usd:,.2f} is "
            f"spent{held}, and the next call could cost ${call.least_usd:,.2f} or more."
        )


def _may_be_billed(error: ModelError, progress: Progress) -> bool:
    return not error.was_turned_away or progress.usage != Usage()


def _most_cost(call: Call, progress: Progress, seconds: float, facts: ModelFacts) -> float:
    """For a reply that broke off."""
    if not progress.usage.prompt_tokens:
        return call.most_usd
    tokens = most_output_tokens(call.max_tokens, progress, seconds)
    return facts.cost(msgspec.structs.replace(progress.usage, output_tokens=tokens))
