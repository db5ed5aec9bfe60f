"""GitHub, and GitHub Enterprise."""

from collections.abc import AsyncIterator, Collection, Sequence
from datetime import datetime
from typing import Any, Self, TypeVar

import httpx2
import msgspec

from orchestrate.forges.client import Client
from orchestrate.forges.forge import Comment, ForgeError, ForgeOutageError, Issue, Job, Labelling, Place, PullRequest
from orchestrate.forges.rest import Authored, Label, Repository, RestForge, Review, User

T = TypeVar("T")

_FAILURES = ("failure", "error", "timed_out")
_THREADS = """query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) {
      reviewThreads(first: 100, after: $after) {
        nodes { isResolved comments(first: 1) { nodes { fullDatabaseId } } }
        pageInfo { hasNextPage endCursor }
      }
    }
  }
}"""


class _LineComment(Authored, kw_only=True):
    path: str
    diff_hunk: str
    pull_request_review_id: int | None = None
    in_reply_to_id: int | None = None
    original_start_line: int | None = None
    original_line: int | None = None
    side: str | None = None
    subject_type: str | None = None

    def as_comment(self, resolved: Collection[int]) -> Comment:
        """The original lines are those that go with the hunk."""
        last = None if self.subject_type == "file" else self.original_line
        first, thread = self.original_start_line or last, self.in_reply_to_id or self.id
        place = Place(self.path, first, last, self.side == "LEFT", self.diff_hunk, thread)
        return Comment(f"line-{self.id}", self.author, self.body or "", self.html_url, place, thread in resolved)


class _Status(msgspec.Struct):
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None


class _Output(msgspec.Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class _App(msgspec.Struct):
    slug: str = ""


class _CheckRun(msgspec.Struct):
    id: int
    name: str
    output: _Output
    conclusion: str | None = None
    html_url: str | None = None
    app: _App | None = None

    def as_job(self) -> Job:
        summary = "\n".join(filter(None, [self.output.title, self.output.summary, self.output.text]))
        is_ours = self.app is not None and self.app.slug == "github-actions"  # Such a job has its check run's id.
        return Job(self.name, summary, self.html_url or "", self.id if is_ours else None)


class _Results(msgspec.Struct):
    statuses: list[_Status] = []
    check_runs: list[_CheckRun] = []


class _Event(msgspec.Struct):
    event: str
    created_at: datetime
    actor: User | None = None
    label: Label | None = None


class _Problem(msgspec.Struct):
    message: str
    type: str = ""


class _GraphQlAnswer(msgspec.Struct):
    data: Any = None
    errors: list[_Problem] = []


class GitHub(RestForge):
    def __init__(self, client: Client, repository: Repository) -> None:
        super().__init__(client, repository)
        self._lines: list[_LineComment] = []
        self._resolved: set[int] = set()

    @classmethod
    async def open(cls, client: Client, name: str) -> Self:
        client.headers |= {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        client.seconds_between_writes = 1.0  # As GitHub asks.
        return cls(client, await client.get(f"/repos/{name}", Repository))

    async def can_write(self, user: str) -> bool:
        return not user.endswith("[bot]") and await super().can_write(user)

    async def find_pull(self, owner: str, branch: str) -> PullRequest | None:
        return await self._find_pull(owner, branch, head=f"{owner}:{branch}")

    async def open_pull(
        self, owner: str, branch: str, *, base: str, title: str, body: str, is_draft: bool
    ) -> PullRequest:
        return await self._open_pull(owner, branch, base=base, title=title, body=body, draft=is_draft)

    async def set_draft(self, pull: PullRequest, is_draft: bool) -> None:
        mutation = "convertPullRequestToDraft" if is_draft else "markPullRequestReadyForReview"
        query = f"mutation($id: ID!) {{ {mutation}(input: {{pullRequestId: $id}}) {{ clientMutationId }} }}"
        await self._graphql(query, id=pull.node_id)

    async def review_comments(self, number: int) -> Sequence[Comment]:
        # In this order, so that a comment's review is known, if only as pending.
        lines = await self._list(f"/pulls/{number}/comments", list[_LineComment])
        reviews = await self._list(f"/pulls/{number}/reviews", list[Review])
        pending = {review.id for review in reviews if review.state == "PENDING"}
        lines = [line for line in lines if line.pull_request_review_id not in pending]
        if lines != self._lines:  # GraphQL has no conditional requests, so it is asked only when there is news.
            self._resolved, self._lines = await self._resolved_threads(number), lines
        return [
            *(review.as_comment() for review in reviews if review.id not in pending),
            *(line.as_comment(self._resolved) for line in lines),
        ]

    async def reply(self, number: int, text: str, place: Place | None) -> None:
        if place:
            try:
                path = f"{self._path}/pulls/{number}/comments/{place.thread}/replies"
                await self._client.write("POST", path, {"body": text})
                return
            except ForgeError as error:
                if error.status not in (404, 422):  # The thread is gone, or the token's owner is writing a review.
                    raise
        await self._comment(number, text)

    async def failed_jobs(self, commit: str) -> Sequence[Job]:
        paths = (f"/commits/{commit}/status", f"/commits/{commit}/check-runs")
        pages = [page for path in paths async for page in self._pages(path, _Results)]
        statuses = (each for page in pages for each in page.statuses if each.state in _FAILURES)
        return [
            *(Job(each.context, each.description or "", each.target_url or "") for each in statuses),
            *(each.as_job() for page in pages for each in page.check_runs if each.conclusion in _FAILURES),
        ]

    async def end_of_log(self, job: Job, commit: str) -> str:
        return await (
            self._client.log(f"{self._path}/actions/jobs/{job.id}/logs") if job.id else self._client.linked_log(job.url)
        )

    async def labelling(self, number: int, label: str) -> Labelling | None:
        for event in reversed(await self._list(f"/issues/{number}/events", list[_Event])):
            if event.event == "labeled" and event.label == Label(label):
                return Labelling(event.actor.login, event.created_at) if event.actor else None
        return None

    async def blockers(self, number: int) -> Sequence[Issue]:
        return await self._related(f"/issues/{number}/dependencies/blocked_by")

    async def sub_issues(self, number: int) -> Sequence[Issue]:
        return await self._related(f"/issues/{number}/sub_issues")

    async def _resolved_threads(self, number: int) -> set[int]:
        """The id of each one's first comment."""
        (owner, name), after, resolved = self.name.split("/"), None, set[int]()
        while True:
            data = await self._graphql(_THREADS, owner=owner, name=name, number=number, after=after)
            threads = data["repository"]["pullRequest"]["reviewThreads"]
            firsts = (
                each for thread in threads["nodes"] if thread["isResolved"] for each in thread["comments"]["nodes"]
            )
            resolved.update(int(each["fullDatabaseId"]) for each in firsts)
            if not threads["pageInfo"]["hasNextPage"]:
                return resolved
            after = threads["pageInfo"]["endCursor"]

    async def _graphql(self, query: str, **variables: object) -> Any:
        """For what the REST API lacks. Enterprise Server has it beside `v3`, and not below."""
        root = self._client.url.removesuffix("/v3")
        response = await self._client.write("POST", "/graphql", {"query": query, "variables": variables}, root=root)
        answer = self._client.decode(response, _GraphQlAnswer)
        if answer.errors:
            kind = ForgeOutageError if answer.errors[0].type == "RATE_LIMITED" else ForgeError
            raise kind(f"GitHub refused a GraphQL request: {answer.errors[0].message}")
        return answer.data

    async def _list(self, path: str, kind: type[list[T]], **query: str) -> list[T]:
        return [each async for page in self._pages(path, kind, **query) for each in page]

    async def _pages(self, path: str, kind: type[T], **query: str) -> AsyncIterator[T]:
        """Only the query of a link to the next page is used, so that no link can lead the token elsewhere."""
        query["per_page"] = "100"
        while True:
            response = await self._client.read(self._path + path, query)
            yield self._client.decode(response, kind)
            if not (link := response.links.get("next")):
                return
            query = dict(httpx2.URL(link["url"]).params)
