"""The JSON objects that describe a run. Scripts rely on these fields: add to them, and never change one."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from orchestrate.agents.conversation import Conversation
from orchestrate.agents.transcript import Replied
from orchestrate.agents.turn import Ending
from orchestrate.budget.ledger import Spending, Tally, Total
from orchestrate.config.names import MAIN, RUNTIME
from orchestrate.config.project_settings import project_settings_path
from orchestrate.mailbox.blocks import BlockKind
from orchestrate.mailbox.mail import StopCause
from orchestrate.models.messages import Usage
from orchestrate.runs.approvals import Pending, pending
from orchestrate.runs.record import RunRecord, RunState
from orchestrate.runs.roster import Kind, Member, State
from orchestrate.runs.store import RunStore
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import Status, Task

_ERROR_SUBTYPES: dict[Ending | None, str] = {
    Ending.MAX_TURNS: "error_max_turns",
    Ending.STRUCTURED_OUTPUT: "error_max_structured_output_retries",
}
_SUBTYPES_OF_STOPS: dict[StopCause | None, str] = {"budget": "error_max_budget_usd", "max_turns": "error_max_turns"}


class TaskResult(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    subject: str
    description: str
    status: Status
    owner: str | None
    blocks: list[str]
    blocked_by: list[str] = msgspec.field(name="blockedBy")
    files: list[str]
    verify: str | None
    metadata: dict[str, Any]
    attempts: int
    commit: str | None
    commits: list[str]
    """All that it has on the branch, oldest first. A task that was redone has several."""
    verified: bool
    reviewed: bool
    """A reviewer approved the work that was last submitted."""
    findings: list[str]
    """Of the latest review. With an approval, they are only notes."""
    dropped: bool
    """The user took it off the branch, which made it `cancelled`."""
    already_done: bool
    """The backlog said so. It is completed, though this run neither landed nor verified it."""
    branch: str | None
    result: str | None
    error: str | None
    cost_usd: float | None


class AgentResult(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    kind: Kind
    parent: str | None
    role: str | None
    state: State
    host: str | None = None
    """The worker that it last ran on. `pid` and `worktree` are then that machine's."""
    pid: int | None
    worktree: str | None
    task: str | None
    cost_usd: float | None


class Unconfirmed(msgspec.Struct, frozen=True):
    """The most that may have been spent on top of `total_cost_usd`. It counts against the budget."""

    interrupted_usd: float = 0.0
    """For replies that broke off or were cancelled, beyond the usage that they had reported."""
    lost_calls: int = 0
    """Calls that were in flight when their process died."""
    lost_usd: float = 0.0


class GoalVerdict(msgspec.Struct, frozen=True):
    met: bool | None = None
    """None if nobody judged the result as it now is."""
    gaps: list[str] = []


class ChangedCheckResult(msgspec.Struct, frozen=True):
    """A task landed although the check, as it stood before, fails on its code."""

    task: str
    files: list[str]
    output: str
    verified: bool


class SandboxRefusal(msgspec.Struct, frozen=True):
    kind: BlockKind
    target: str
    settings: dict[str, Any]
    """What would allow it."""
    settings_file: str
    """The user's own settings for the project."""


class Estimate(msgspec.Struct, frozen=True, kw_only=True):
    """What the open tasks may cost, by so many earlier `runs` and their `tasks`."""

    low_usd: float | None = None
    high_usd: float | None = None
    runs: int = 0
    tasks: int = 0
    is_same_model: bool = False
    limit_usd: float | None


class RunResult(msgspec.Struct, frozen=True, kw_only=True):
    run_id: str
    state: RunState
    reason: str | None
    cause: StopCause | None
    base: str | None
    branch: str | None
    result: str | None
    pull_request: str | None
    """Its address."""
    pull_request_error: str | None
    verdict: GoalVerdict
    total_cost_usd: float | None
    review_cost_usd: float | None
    """It is part of the total."""
    unconfirmed: Unconfirmed
    budget_usd: float | None
    usage: Usage
    tasks: list[TaskResult]
    left_out: dict[str, str]
    """The items of the backlog that did not become tasks, each with the reason."""
    agents: list[AgentResult]
    questions: list[Pending]
    """Those that wait for `approve` or `deny`."""
    changed_checks: list[ChangedCheckResult]
    deleted_tests: list[str]
    flaky_checks: dict[str, str]
    sandbox_refusals: list[SandboxRefusal] = []
    estimate: Estimate | None = None
    """Only in the result of `run --dry-run`."""
    duration_ms: int


class ModelUsage(msgspec.Struct, frozen=True, rename="camel"):
    input_tokens: int
    output_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    cost_usd: float | None = msgspec.field(name="costUSD")


class Denial(msgspec.Struct, frozen=True):
    tool_name: str
    tool_use_id: str
    tool_input: dict[str, Any]


class ExecResult(msgspec.Struct, frozen=True, kw_only=True, tag_field="type", tag="result"):
    subtype: str
    is_error: bool
    result: str | None
    errors: list[str]
    run_id: str | None
    """None for a job of a batch that could not start."""
    session_id: str | None
    duration_ms: int
    duration_api_ms: int
    num_turns: int
    stop_reason: str | None
    terminal_reason: str | None
    api_error_status: int | None
    total_cost_usd: float | None
    unconfirmed: Unconfirmed
    budget_usd: float | None
    usage: Usage
    model_usage: dict[str, ModelUsage] = msgspec.field(name="modelUsage")
    permission_denials: list[Denial]
    sandbox_refusals: list[SandboxRefusal] = []
    structured_output: Any
    branch: str | None
    """Where the work of a team or of a coordinator's workers has landed."""
    unmerged: dict[str, str]
    """The branch of each agent whose own worktree held changes that nobody merged."""
    changed_checks: list[ChangedCheckResult] = []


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


def goal_verdict(record: RunRecord) -> GoalVerdict:
    if not (review := record.goal_review) or review.tip != record.tip:
        return GoalVerdict()
    return GoalVerdict(review.met, list(review.findings) if review.met is False else [])


def changed_checks(tasks: Iterable[Task]) -> list[ChangedCheckResult]:
    found = []
    for task in tasks:
        if task.status == "completed" and (changed := task.changed_check):
            found.append(ChangedCheckResult(task.id, list(changed.files), changed.output, task.verified))
        elif (redo := task.earlier_change_of_check) and (changed := redo.changed_check):
            found.append(ChangedCheckResult(task.id, list(changed.files), changed.output, redo.was_verified))
    return found


def review_cost(agents: Iterable[AgentResult]) -> float | None:
    costs = [agent.cost_usd for agent in agents if agent.kind == "reviewer"]
    return None if None in costs else round(sum(filter(None, costs), 0.0), 10)


def result_without_run(error: str) -> ExecResult:
    """For a job that could not start."""
    return ExecResult(
        subtype="error_during_execution",
        is_error=True,
        result=None,
        errors=[error],
        run_id=None,
        session_id=None,
        duration_ms=0,
        duration_api_ms=0,
        num_turns=0,
        stop_reason=None,
        terminal_reason=None,
        api_error_status=None,
        total_cost_usd=0.0,
        unconfirmed=Unconfirmed(),
        budget_usd=None,
        usage=Usage(),
        model_usage={},
        permission_denials=[],
        structured_output=None,
        branch=None,
        unmerged={},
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


def task_result(task: Task, board: BoardState, spending: Spending) -> TaskResult:
    return TaskResult(
        id=task.id,
        subject=task.subject,
        description=task.description,
        status=task.status,
        owner=task.owner or task.assignee,
        blocks=board.blocks(task.id),
        blocked_by=list(task.blocked_by),
        files=list(task.files),
        verify=task.verify,
        metadata=task.metadata,
        attempts=task.attempts,
        commit=task.commit,
        commits=list(task.commits),
        verified=task.verified,
        reviewed=task.is_approved,
        findings=list(task.review.findings if task.review else ()),
        dropped=task.is_dropped,
        already_done=task.already_done,
        branch=task.branch,
        result=task.result,
        error=task.error,
        cost_usd=spending.by_task.get(task.id, Total()).cost_usd,
    )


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
