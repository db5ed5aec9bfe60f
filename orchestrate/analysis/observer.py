"""Reads a stored run into the objects of `results.py`."""

import time
from collections.abc import Iterable
from pathlib import Path

import msgspec

from orchestrate.agents.conversation import Conversation
from orchestrate.agents.transcript import Replied
from orchestrate.agents.turn import Ending
from orchestrate.analysis.results import (
    AgentResult,
    Denial,
    ExecResult,
    ModelUsage,
    RunResult,
    SandboxRefusal,
    Unconfirmed,
    changed_checks,
    goal_verdict,
    review_cost,
    task_result,
    verdict_error,
)
from orchestrate.budget.ledger import Spending, Tally, Total
from orchestrate.config.names import MAIN, RUNTIME
from orchestrate.config.project_settings import project_settings_path
from orchestrate.mailbox.mail import StopCause
from orchestrate.runs.approvals import pending
from orchestrate.runs.record import RunRecord
from orchestrate.runs.roster import Member
from orchestrate.runs.store import RunStore

_ERROR_SUBTYPES: dict[Ending | None, str] = {
    Ending.MAX_TURNS: "error_max_turns",
    Ending.STRUCTURED_OUTPUT: "error_max_structured_output_retries",
}


_SUBTYPES_OF_STOPS: dict[StopCause | None, str] = {"budget": "error_max_budget_usd", "max_turns": "error_max_turns"}


class Observer:
    """Reads a run from any process. Asking again reads only what is new."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._tally = Tally(store.ledger)

    async def record(self) -> RunRecord:
        """The record, corrected for a run whose process died before it could say so."""
        is_alive = await self._store.presence(RUNTIME).is_held()  # First, or one that ends just now would look killed.
        record = await self._store.record.read()
        if record.state == "running" and not is_alive:
            return msgspec.structs.replace(record, state="stopped", reason="Its process was killed.")
        return record

    async def spending(self) -> Spending:
        return await self._tally.read()

    async def unconfirmed(self) -> Unconfirmed:
        account = await self._store.shared_account.read()
        return Unconfirmed(round(account.unconfirmed_usd, 10), account.lost_calls, round(account.lost_usd, 10))

    async def sandbox_refusals(self) -> list[SandboxRefusal]:
        if not (refused := (await self._store.grants.read()).refused):
            return []
        path = project_settings_path(self._store.home_path, Path((await self._store.policy.read()).project))
        return [SandboxRefusal(each.kind, each.target, each.settings, str(path)) for each in refused]

    async def agents(self) -> list[AgentResult]:
        spending = await self.spending()
        members = (await self._store.roster.read()).members.values()
        if absent := await self._absent(members):  # Look again, in case they stopped in good order meanwhile.
            members = (await self._store.roster.read()).members.values()
            absent &= await self._absent(members)
        return [_agent(member, member.name in absent, spending) for member in members]

    async def _absent(self, members: Iterable[Member]) -> set[str]:
        leases = {each.name: each.name if each.phase == "present" else RUNTIME for each in members if not each.is_gone}
        present = await self._store.namespace.held_among(set(leases.values()))
        return {name for name, lease in leases.items() if lease not in present}

    async def run_result(self) -> RunResult:
        record, agents, spending = await self.record(), await self.agents(), await self.spending()
        board = await self._store.board.read()
        return RunResult(
            run_id=record.id,
            state=record.state,
            reason=record.reason,
            cause=record.cause,
            base=record.base,
            branch=record.branch,
            result=record.result,
            pull_request=record.pull_request.url if record.pull_request else None,
            pull_request_error=record.pull_request_error,
            verdict=goal_verdict(record),
            verdict_error=verdict_error(record),
            total_cost_usd=spending.total.cost_usd,
            review_cost_usd=review_cost(agents),
            unconfirmed=await self.unconfirmed(),
            budget_usd=record.options.hard_budget,
            usage=spending.total.usage,
            tasks=[task_result(task, board, spending) for task in board.tasks.values()],
            left_out=record.left_out,
            agents=agents,
            questions=await pending(self._store) if record.state == "running" else [],
            changed_checks=changed_checks(board.tasks.values()),
            deleted_tests=list(record.deleted_tests),
            flaky_checks=record.flaky_checks,
            sandbox_refusals=await self.sandbox_refusals(),
            duration_ms=_duration_ms(record),
        )

    async def exec_result(self) -> ExecResult:
        record, spending = await self.record(), await self.spending()
        members = (await self._store.roster.read()).members.values()
        conversations = {member.name: Conversation() for member in members} | {MAIN: Conversation()}
        stop_reason = None
        unmerged: dict[str, str] = {}
        for name, each in conversations.items():
            for entry in (await self._store.transcript(name).read())[0]:
                each.apply(entry)
                stop_reason = entry.stop_reason if name == MAIN and isinstance(entry, Replied) else stop_reason
            assignment = await self._store.assignment(name).read()
            unmerged |= {f"{name}+{number}": branch for number, branch in enumerate(assignment.earlier_branches, 1)}
            if assignment.work and assignment.work.branch:
                unmerged[name] = assignment.work.branch
        # A job that stays for more input has a result each time it settles.
        succeeded = record.state == "completed" or (record.state, record.ending) == ("running", Ending.COMPLETED)
        return ExecResult(
            subtype="success" if succeeded else _error_subtype(record),
            is_error=not succeeded,
            result=record.result,
            errors=[record.reason] if record.reason else [],
            run_id=record.id,
            session_id=record.id,
            duration_ms=_duration_ms(record),
            duration_api_ms=round(spending.total.seconds * 1000),
            num_turns=conversations[MAIN].replies,
            stop_reason=stop_reason,
            terminal_reason=_terminal_reason(record),
            api_error_status=record.api_error_status,
            total_cost_usd=spending.total.cost_usd,
            unconfirmed=await self.unconfirmed(),
            budget_usd=record.options.hard_budget,
            usage=spending.total.usage,
            model_usage={
                model: ModelUsage(**msgspec.structs.asdict(total.usage), cost_usd=total.cost_usd)
                for model, total in spending.by_model.items()
            },
            permission_denials=[
                Denial(call.name, call.id, call.input) for each in conversations.values() for call in each.denied
            ],
            sandbox_refusals=await self.sandbox_refusals(),
            structured_output=record.structured_output,
            branch=record.branch,
            unmerged=unmerged,
            changed_checks=changed_checks((await self._store.board.read()).tasks.values()),
        )


def _error_subtype(record: RunRecord) -> str:
    return _SUBTYPES_OF_STOPS.get(record.cause) or _ERROR_SUBTYPES.get(record.ending, "error_during_execution")


def _terminal_reason(record: RunRecord) -> str | None:
    if record.state == "stopped" and (record.cause or record.ending is not Ending.MAX_TURNS):
        return record.cause or "interrupted"
    return record.ending


def _duration_ms(record: RunRecord) -> int:
    """Zero for a run that was killed, since nothing recorded its end."""
    end = record.ended_at or (time.time() if record.state == "running" else record.started_at)
    return round((end - record.started_at) * 1000)


def _agent(member: Member, is_absent: bool, spending: Spending) -> AgentResult:
    return AgentResult(
        name=member.name,
        kind=member.kind,
        parent=member.parent,
        role=member.role,
        state="dead" if is_absent else member.state,
        host=member.host,
        pid=member.pid,
        worktree=member.worktree,
        task=member.task,
        cost_usd=spending.by_agent.get(member.name, Total()).cost_usd,
    )
