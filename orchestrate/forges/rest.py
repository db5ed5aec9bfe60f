"""The requests and shapes that Gitea's API shares with GitHub's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime
from typing import TypeVar

import msgspec

from orchestrate.forges.client import Client
from orchestrate.forges.forge import Comment, ForgeError, Issue, PullRequest

T = TypeVar("T")


class User(msgspec.Struct):
    login: str = ""


class Label(msgspec.Struct):
    name: str


class Repository(msgspec.Struct):
    full_name: str
    default_branch: str = ""


class Authored(msgspec.Struct, kw_only=True):
    id: int
    user: User | None = None
    body: str | None = None
    html_url: str = ""

    @property
    def author(self) -> str:
        """Empty if the account has been deleted."""
        return self.user.login if self.user else ""


class Review(Authored, kw_only=True):
    state: str
    dismissed: bool = False
    comments_count: int = 0

    def as_comment(self) -> Comment:
        is_settled = self.dismissed or self.state in ("APPROVED", "DISMISSED")
        return Comment(f"review-{self.id}", self.author, self.body or "", self.html_url, is_settled=is_settled)


class _Head(msgspec.Struct):
    ref: str
    repo: Repository | None = None


class Pull(Authored, kw_only=True):
    number: int
    state: str
    title: str
    head: _Head
    merged_at: str | None = None
    draft: bool = False
    node_id: str = ""

    def as_pull_request(self) -> PullRequest:
        state = "merged" if self.merged_at else self.state
        return PullRequest(self.number, self.html_url, state, self.title, self.body or "", self.draft, self.node_id)


class _Issue(Authored, kw_only=True):
    number: int
    title: str
    state: str
    updated_at: datetime
    labels: list[Label | str] | None = None
    pull_request: object = None


class _Permission(msgspec.Struct):
    permission: str


class RestForge(ABC):
    def __init__(self, client: Client, repository: Repository) -> None:
        self.name, self.default_branch = repository.full_name, repository.default_branch
        self._client, self._path = client, f"/repos/{repository.full_name}"

    @abstractmethod
    async def _list(self, path: str, kind: type[list[T]], **query: str) -> list[T]:
        """Every page of a list of the repository's."""

    async def can_write(self, user: str) -> bool:
        if not user:
            return False
        found = None
        try:
            found = await self._client.get(f"{self._path}/collaborators/{user}/permission", _Permission)
        except ForgeError as error:
            if error.status != 404:
                raise
        return found is not None and found.permission in ("write", "admin", "owner")

    async def pull(self, number: int) -> PullRequest:
        return (await self._client.get(f"{self._path}/pulls/{number}", Pull)).as_pull_request()

    async def set_body(self, pull: PullRequest, body: str) -> None:
        await self._client.write("PATCH", f"{self._path}/pulls/{pull.number}", {"body": body})

    async def comments(self, number: int) -> Sequence[Comment]:
        found = await self._list(f"/issues/{number}/comments", list[Authored])
        return [Comment(f"comment-{each.id}", each.author, each.body or "", each.html_url) for each in found]

    async def labels(self) -> Sequence[str]:
        return [label.name for label in await self._list("/labels", list[Label])]

    async def issue(self, number: int) -> Issue:
        return self._as_issue(await self._client.get(f"{self._path}/issues/{number}", _Issue))

    async def open_issues(self, label: str) -> Sequence[Issue]:
        """The filter splits at commas, and Gitea drops one that it does not know. So the labels are checked again."""
        found = await self._list("/issues", list[_Issue], state="open", **({} if "," in label else {"labels": label}))
        having = (each for each in found if label in (getattr(has, "name", has) for has in each.labels or ()))
        return [self._as_issue(each) for each in having if each.pull_request is None]

    async def _find_pull(self, owner: str, branch: str, **query: str) -> PullRequest | None:
        for pull in await self._list("/pulls", list[Pull], state="open", **query):
            source = pull.head.repo.full_name.lower() if pull.head.repo else ""
            if pull.head.ref == branch and source.startswith(f"{owner.lower()}/"):
                return pull.as_pull_request()
        return None

    async def _open_pull(self, owner: str, branch: str, **fields: object) -> PullRequest:
        head = branch if self.name.lower().startswith(f"{owner.lower()}/") else f"{owner}:{branch}"
        response = await self._client.write("POST", f"{self._path}/pulls", {"head": head, **fields})
        return self._client.decode(response, Pull).as_pull_request()

    async def _comment(self, number: int, text: str) -> None:
        await self._client.write("POST", f"{self._path}/issues/{number}/comments", {"body": text})

    async def _related(self, path: str) -> list[Issue]:
        """None if the server is too old for the relation, or has it turned off."""
        try:
            return [self._as_issue(each) for each in await self._list(path, list[_Issue])]
        except ForgeError as error:
            if error.status != 404:
                raise
        return []

    def _as_issue(self, issue: _Issue) -> Issue:
        return Issue(
            number=issue.number,
            title=issue.title,
            text=issue.body or "",
            author=issue.author,
            url=issue.html_url,
            is_open=issue.state == "open",
            is_pull_request=issue.pull_request is not None,
            is_foreign="/".join(issue.html_url.lower().split("/")[-4:-2]) != self.name.lower(),
            updated_at=issue.updated_at,
        )
