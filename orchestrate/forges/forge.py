"""What a forge is asked to do. It has no way to merge, approve or close anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from orchestrate.errors import OrchestrateError


class ForgeError(OrchestrateError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ForgeOutageError(ForgeError):
    """It may work later. If the request was a write, it may have had its effect."""


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str
    state: str
    """`open`, `merged` or `closed`."""
    title: str
    body: str
    is_draft: bool
    node_id: str = ""
    """Its name in GitHub's GraphQL API."""


@dataclass(frozen=True)
class Place:
    """The lines that a review comment is about."""

    path: str
    first_line: int | None
    last_line: int | None
    """None for the whole file."""
    is_removed: bool
    """The lines are those of the old side of the diff."""
    hunk: str
    thread: int
    """The id of the first comment there."""


@dataclass(frozen=True)
class Comment:
    id: str
    """Unique among all kinds of comment."""
    author: str
    text: str
    url: str
    place: Place | None = None
    is_settled: bool = False
    """It is an approval, or has been dismissed or resolved."""


@dataclass(frozen=True)
class Job:
    """A CI job that has failed."""

    name: str
    summary: str
    url: str
    id: int | None = None
    """Given if the forge ran the job itself, and so has its log."""


@dataclass(frozen=True)
class Issue:
    number: int
    title: str
    text: str
    author: str
    url: str
    is_open: bool
    is_pull_request: bool
    is_foreign: bool
    """It belongs to another repository."""
    updated_at: datetime


@dataclass(frozen=True)
class Labelling:
    by: str
    at: datetime


class Forge(Protocol):
    """One repository on a forge."""

    name: str
    """As `owner/repository`."""
    default_branch: str

    async def can_write(self, user: str) -> bool: ...

    async def find_pull(self, owner: str, branch: str) -> PullRequest | None:
        """The open one from a branch of this repository, or of `owner`'s fork."""

    async def pull(self, number: int) -> PullRequest: ...

    async def open_pull(
        self, owner: str, branch: str, *, base: str, title: str, body: str, is_draft: bool
    ) -> PullRequest: ...

    async def set_body(self, pull: PullRequest, body: str) -> None: ...

    async def set_draft(self, pull: PullRequest, is_draft: bool) -> None: ...

    async def comments(self, number: int) -> Sequence[Comment]:
        """The conversation of an issue or a pull request, oldest first."""

    async def review_comments(self, number: int) -> Sequence[Comment]:
        """The texts and the line comments of reviews that have been submitted. A thread's are in order."""

    async def reply(self, number: int, text: str, place: Place | None) -> None: ...

    async def failed_jobs(self, commit: str) -> Sequence[Job]: ...

    async def end_of_log(self, job: Job, commit: str) -> str:
        """Empty if there is none to be had."""

    async def labels(self) -> Sequence[str]: ...

    async def issue(self, number: int) -> Issue: ...

    async def open_issues(self, label: str) -> Sequence[Issue]: ...

    async def labelling(self, number: int, label: str) -> Labelling | None:
        """The last time that the issue was given the label."""

    async def blockers(self, number: int) -> Sequence[Issue]: ...

    async def sub_issues(self, number: int) -> Sequence[Issue]: ...
