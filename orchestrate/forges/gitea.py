"""Gitea, and Forgejo, which began as a copy of it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import count
from typing import Self, TypeVar

import msgspec

from orchestrate.forges.client import Client
from orchestrate.forges.forge import Comment, ForgeError, Issue, Job, Labelling, Place, PullRequest
from orchestrate.forges.rest import Authored, Label, Repository, RestForge, Review, User

T = TypeVar("T")

_DRAFT = re.compile(r"\A(WIP:|\[WIP\])\s*", re.IGNORECASE)  # A title is all that makes a draft here.
_PAGE = 50


class _LineComment(Authored, kw_only=True):
    path: str
    diff_hunk: str = ""
    position: int = 0
    original_position: int = 0
    """The line on the old side, if `position` is 0."""
    resolver: User | None = None


class _Status(msgspec.Struct):
    id: int
    context: str
    status: str
    description: str = ""
    target_url: str = ""


class _Action(msgspec.Struct):
    id: int
    html_url: str = ""


class _Actions(msgspec.Struct):
    workflow_runs: list[_Action] | None = None
    jobs: list[_Action] | None = None


class _Event(msgspec.Struct):
    type: str
    created_at: datetime
    body: str = ""
    user: User | None = None
    label: Label | None = None


class _Team(msgspec.Struct):
    id: int
    permission: str
    units_map: dict[str, str] | None = None

    @property
    def can_write(self) -> bool:
        return self.permission in ("admin", "owner") or (self.units_map or {}).get("repo.code") == "write"


class _Role(msgspec.Struct):
    is_owner: bool


class Gitea(RestForge):
    def __init__(self, client: Client, repository: Repository) -> None:
        super().__init__(client, repository)
        self._in_doubt: set[str] = set()

    @classmethod
    async def open(cls, client: Client, name: str) -> Self:
        return cls(client, await client.get(f"/repos/{name}", Repository))

    async def can_write(self, user: str) -> bool:
        try:
            return await super().can_write(user)
        except ForgeError as error:
            if error.status != 403:
                raise
        # Only an administrator may ask that. Assignees are the writers, and also the members of teams that only read.
        assignees = await self._client.get(f"{self._path}/assignees", list[User])
        return User(user) in assignees and await self._is_more_than_reader(user)

    async def find_pull(self, owner: str, branch: str) -> PullRequest | None:
        return await self._find_pull(owner, branch)

    async def open_pull(
        self, owner: str, branch: str, *, base: str, title: str, body: str, is_draft: bool
    ) -> PullRequest:
        return await self._open_pull(owner, branch, base=base, title=_titled(title, is_draft), body=body)

    async def set_draft(self, pull: PullRequest, is_draft: bool) -> None:
        await self._client.write("PATCH", f"{self._path}/pulls/{pull.number}", {"title": _titled(pull.title, is_draft)})

    async def review_comments(self, number: int) -> Sequence[Comment]:
        reviews = await self._list(f"/pulls/{number}/reviews", list[Review])
        reviews = [review for review in reviews if review.state not in ("PENDING", "REQUEST_REVIEW")]
        lines: list[_LineComment] = []
        for review in reviews:
            if review.comments_count:
                lines += await self._client.get(
                    f"{self._path}/pulls/{number}/reviews/{review.id}/comments", list[_LineComment]
                )
        comments = [review.as_comment() for review in reviews]
        threads: dict[tuple[str, int, int], int] = {}  # A thread is all that is said about one line.
        for each in sorted(lines, key=lambda each: each.id):
            thread = threads.setdefault((each.path, each.position, each.original_position), each.id)
            line = each.position or each.original_position or None
            place = Place(each.path, line, line, not each.position, each.diff_hunk, thread)
            is_resolved = each.resolver is not None
            comments.append(Comment(f"line-{each.id}", each.author, each.body or "", each.html_url, place, is_resolved))
        return comments

    async def reply(self, number: int, text: str, place: Place | None) -> None:
        # A new review would submit one that the token's owner is still writing.
        if place and place.last_line and not await self._is_writing_review(number):
            line = {"path": place.path, "old_position" if place.is_removed else "new_position": place.last_line}
            review = {"event": "COMMENT", "comments": [{"body": text, **line}]}
            await self._client.write("POST", f"{self._path}/pulls/{number}/reviews", review)
        else:
            await self._comment(number, text)

    async def failed_jobs(self, commit: str) -> Sequence[Job]:
        statuses = await self._list(f"/commits/{commit}/statuses", list[_Status])
        latest = {each.context: each for each in sorted(statuses, key=lambda each: each.id)}
        failed = (each for each in latest.values() if each.status in ("failure", "error"))
        return [Job(each.context, each.description, each.target_url) for each in failed]

    async def end_of_log(self, job: Job, commit: str) -> str:
        """The status of a job of Gitea Actions has only the address of its page."""
        if not (page := re.search(r"/actions/runs/\d+/jobs/\d+$", job.url)):
            return await self._client.linked_log(job.url)
        with suppress(ForgeError):  # Older servers have no API for it.
            runs = await self._client.get(f"{self._path}/actions/runs", _Actions, head_sha=commit, limit=_PAGE)
            for run in runs.workflow_runs or ():
                jobs = await self._client.get(f"{self._path}/actions/runs/{run.id}/jobs", _Actions, limit=_PAGE)
                if found := [each for each in jobs.jobs or () if each.html_url.endswith(page[0])]:
                    return await self._client.log(f"{self._path}/actions/jobs/{found[0].id}/logs")
        return ""

    async def labels(self) -> Sequence[str]:
        """With those of its organisation, if it has one."""
        names = list(await super().labels())
        with suppress(ForgeError):
            names += [each.name for each in await self._all(f"/orgs/{self.name.split('/')[0]}/labels", list[Label])]
        return names

    async def labelling(self, number: int, label: str) -> Labelling | None:
        for event in reversed(await self._list(f"/issues/{number}/timeline", list[_Event])):
            if event.type == "label" and event.body == "1" and event.label == Label(label):  # A removal has no body.
                return Labelling(event.user.login, event.created_at) if event.user else None
        return None

    async def blockers(self, number: int) -> Sequence[Issue]:
        return await self._related(f"/issues/{number}/dependencies")

    async def sub_issues(self, number: int) -> Sequence[Issue]:
        return []

    async def _is_writing_review(self, number: int) -> bool:
        return any(each.state == "PENDING" for each in await self._list(f"/pulls/{number}/reviews", list[Review]))

    async def _is_more_than_reader(self, user: str) -> bool:
        """A token sees the members of its own teams only. In doubt, the answer is no."""
        try:
            teams = await self._client.get(f"{self._path}/teams", list[_Team])
        except ForgeError as error:
            if error.status != 405:  # The repository is a person's.
                raise
            return True
        membership = [(team, await self._is_in(team, user)) for team in teams]
        if any(is_in and team.can_write for team, is_in in membership):
            return True
        if all(is_in is False for team, is_in in membership if not team.can_write):
            return True
        role = await self._client.get(f"/users/{user}/orgs/{self.name.split('/')[0]}/permissions", _Role)
        if not role.is_owner and user not in self._in_doubt:
            self._in_doubt.add(user)
            self._client.announce(
                f"Your token cannot see whether {user} may write to {self.name}, so they count as a reader. "
                "If they may, use the token of one of the repository's administrators."
            )
        return role.is_owner

    async def _is_in(self, team: _Team, user: str) -> bool | None:
        try:
            return User(user) in await self._all(f"/teams/{team.id}/members", list[User])
        except ForgeError as error:
            if error.status not in (403, 404):
                raise
        return None

    async def _list(self, path: str, kind: type[list[T]], **query: str) -> list[T]:
        return await self._all(self._path + path, kind, **query)

    async def _all(self, path: str, kind: type[list[T]], **query: str) -> list[T]:
        """Many lists have no link to the next page, a server may cap the size, and some lists come whole each time."""
        pages: list[list[T]] = []
        for number in count(1):
            response = await self._client.read(path, {**query, "limit": _PAGE, "page": number})
            page = [] if response.content.strip() == b"null" else self._client.decode(response, kind)
            if not page or page in pages[-1:]:
                break
            pages.append(page)
        return [each for page in pages for each in page]


def _titled(title: str, is_draft: bool) -> str:
    return ("WIP: " if is_draft else "") + _DRAFT.sub("", title)
