"""A task, as planned and as it stands on the board."""

from typing import Any, Literal

import msgspec

from orchestrate.errors import OrchestrateError

Status = Literal["pending", "in_progress", "landing", "completed", "failed", "cancelled"]
HELD: tuple[Status, ...] = ("in_progress", "landing")

MAX_ID_LENGTH = 200
ANY_GUEST = "guest"
"""The assignee of a task that is kept for whichever guest claims it."""


class BoardError(OrchestrateError):
    """A change that the board refuses. Nothing was changed."""


class TooManyTasksError(BoardError):
    """Agents have added as many as they may."""


class ChangedCheck(msgspec.Struct, frozen=True):
    """The checks passed on a task's work, and failed as they stood before it."""

    files: tuple[str, ...]
    output: str


class Review(msgspec.Struct, frozen=True, kw_only=True):
    submission: str
    approved: bool | None
    """None if the reviewer gave no verdict."""
    findings: tuple[str, ...] = ()
    """With an approval they are only notes, and with no verdict they say why."""
    saw_changed_check: bool = False


class Sync(msgspec.Struct, frozen=True):
    """A commit of the user's to merge into the run's branch."""

    commit: str
    label: str
    is_upstream: bool
    """If not, it was pushed to the run's own branch, and counts as the run's work."""


class Redo(msgspec.Struct, frozen=True):
    """The user has reopened a task that had landed."""

    author: str | None
    feedback: str
    changed_check: ChangedCheck | None = None
    """By what it had landed, which stays on the branch."""
    was_verified: bool = False


_PLAN_SPELLINGS = {"blocked_by": "blockedBy", "changes_checks": "changesChecks"}


class Checkbox(msgspec.Struct, frozen=True):
    """How a task's item is found again in a Markdown checklist, whose lines may move."""

    text: str
    heading: str
    twins_above: int = 0
    """Items with the same text and heading."""
    is_ambiguous: bool = False
    """Another item in the file begins with the same text."""


class TaskSpec(msgspec.Struct, frozen=True, kw_only=True, rename=_PLAN_SPELLINGS):
    """What a planner says about a task. The board numbers a task whose `id` is empty."""

    id: str = ""
    subject: str
    description: str = ""
    blocked_by: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    verify: str | None = None
    changes_checks: bool = False
    """It is meant to change what the checks require."""
    agent: str | None = None
    model: str | None = None
    assignee: str | None = None
    """The only agent that may claim it."""
    priority: int = 0
    """Higher goes first."""
    active_form: str | None = None
    metadata: dict[str, Any] = {}
    checkbox: Checkbox | None = None
    already_done: bool = False
    """The backlog said so. It is completed from the start, though this run neither landed nor verified it."""


class Task(TaskSpec, frozen=True, kw_only=True):
    status: Status = "pending"
    creator: str | None = None
    """The agent that created it, or None for the user."""
    origin: str | None = None
    """The tool call that created it. Replaying that call adds nothing."""
    added_later: bool = False
    """An agent added it after work on the first plan had begun."""
    drafted_by: str | None = None
    """Not claimable yet: this agent may still be wiring its dependencies."""
    owner: str | None = None
    fence: int = 0
    """Rises whenever a claim starts or is taken away, so that a stale holder's writes are refused."""
    attempts: int = 0
    lost_races: int = 0
    """Submissions that are not among the attempts: other work had landed first, or the old check failed once."""
    conflict_base: str | None = None
    """The commit that the last submission with a conflict was built on."""
    submission: str | None = None
    """The one commit that may land."""
    feedback: str | None = None
    """Why the last submission came back."""
    changed_check: ChangedCheck | None = None
    review: Review | None = None
    """The latest, which may be of an earlier submission."""
    commit: str | None = None
    verified: bool = False
    branch: str | None = None
    """Where work that did not land is kept."""
    kept: str | None = None
    """The commit that was put on that branch, for workers, which do not have the branch."""
    result: str | None = None
    commit_message: str | None = None
    """As its author last wrote it."""
    error: str | None = None
    sync: Sync | None = None
    redos: tuple[Redo, ...] = ()
    earlier_commits: tuple[str, ...] = ()
    """What it landed before it was reopened."""
    earlier_fences: tuple[int, ...] = ()
    """Of the claims that landed before it was reopened or dropped."""
    is_dropped: bool = False

    @property
    def commits(self) -> tuple[str, ...]:
        """All that it has on the run's branch, oldest first."""
        return (*self.earlier_commits, *filter(None, [self.commit]))

    @property
    def earlier_change_of_check(self) -> Redo | None:
        """The latest redo, if work from before it has changed the check and is still on the branch."""
        return self.redos[-1] if self.earlier_commits and self.redos and self.redos[-1].changed_check else None

    @property
    def is_plain_sync(self) -> bool:
        """What is submitted is the user's commit itself, with no agent's work in it."""
        return bool(self.sync and self.submission == self.sync.commit)

    @property
    def awaits_review(self) -> bool:
        review = self.review
        if self.status != "landing" or self.is_plain_sync:
            return False
        if not review or review.submission != self.submission or review.approved is False:
            return True
        return bool(self.changed_check) and not review.saw_changed_check

    @property
    def is_approved(self) -> bool:
        return bool(self.review and self.review.approved and self.review.submission == self.submission)

    @property
    def may_change_check(self) -> bool:
        """Whether its planner or its reviewer has said that it is meant to."""
        return self.changes_checks or bool(self.is_approved and self.review and self.review.saw_changed_check)


def check_id(task_id: str) -> None:
    """An id may be any one line of text; it has to survive as a commit trailer."""
    if not task_id.isprintable() or task_id != task_id.strip() or not 0 < len(task_id) <= MAX_ID_LENGTH:
        raise BoardError(
            f"{task_id[:MAX_ID_LENGTH]!r} cannot be a task id. "
            f"Use one line of up to {MAX_ID_LENGTH} characters, with no space at either end."
        )


def status_in_words(status: Status) -> str:
    """For a sentence whose subject is the task."""
    return {"completed": "is done", "failed": "has failed", "in_progress": "is in progress"}.get(status, f"is {status}")
