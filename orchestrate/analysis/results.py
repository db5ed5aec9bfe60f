"""The JSON objects that describe a run. Scripts rely on these fields: add to them, and never change one."""

from collections.abc import Iterable
from typing import Any

import msgspec

from orchestrate.budget.ledger import Spending, Total
from orchestrate.mailbox.blocks import BlockKind
from orchestrate.mailbox.mail import StopCause
from orchestrate.models.messages import Usage
from orchestrate.runs.approvals import Pending
from orchestrate.runs.record import RunRecord, RunState
from orchestrate.runs.roster import Kind, State
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import Status, Task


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
    verdict_error: str | None
    """Why the review of the goal gave no verdict."""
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


def goal_verdict(record: RunRecord) -> GoalVerdict:
    if not (review := record.goal_review) or review.tip != record.tip:
        return GoalVerdict()
    return GoalVerdict(review.met, list(review.findings) if review.met is False else [])


def verdict_error(record: RunRecord) -> str | None:
    review = record.goal_review
    return " ".join(review.findings) if review and review.tip == record.tip and review.met is None else None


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
