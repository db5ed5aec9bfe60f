"""Pushing a run's branch, and keeping its pull request true to the run. Each step is safe to repeat after a kill."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from orchestrate.analysis.delivery import Delivery, Result
from orchestrate.analysis.observer import Observer
from orchestrate.control.pull_requests.description import (
    describe,
    is_finished,
    read_template,
    title_of,
    with_description,
)
from orchestrate.control.pull_requests.issues import issue_of
from orchestrate.control.pull_requests.remote import ForgeRemote, PushRefusedError
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.forges.discovery import Connection, connect
from orchestrate.forges.forge import PullRequest
from orchestrate.runs.record import PullRequestRecord, RunRecord
from orchestrate.runs.store import RunStore
from orchestrate.tasks.graph import depths
from orchestrate.tasks.syncs import upstream_commits
from orchestrate.text import listing, plural
from orchestrate.worktrees.git import changes, commit_tree

MayPush = Callable[[Sequence[str]], Awaitable[bool]]
"""Asks whether the user's uncommitted changes to these files may be published."""


class NothingLandedError(OrchestrateError):
    pass


class UncommittedError(UsageError):
    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(
            f"A pull request would publish your uncommitted changes to {listing(paths, 30)}, which the run starts "
            "from. Nothing was pushed. To allow that, add: --push-dirty"
        )


class DivergedError(OrchestrateError):
    """The branch on the forge has changes that the run's lacks."""

    def __init__(self, branch: str, commit: str) -> None:
        super().__init__(f"Someone has pushed to {branch}, and the run has not taken that in.")
        self.commit = commit
        """What to merge."""


class Published(msgspec.Struct, frozen=True, kw_only=True):
    run_id: str
    number: int
    url: str
    state: str
    draft: bool
    branch: str
    commit: str | None
    rounds: int
    reason: str | None = None
    """Why the watching ended, if the pull request is still open."""


@asynccontextmanager
async def publishing(
    store: RunStore,
    directory: Path,
    environment: Mapping[str, str],
    announce: Callable[[str], None],
    base: str | None = None,
    may_push: MayPush | None = None,
) -> AsyncIterator["Publisher"]:
    delivery = await Delivery.of(store, directory)
    if base and delivery.record.pull_request:
        raise UsageError(f"The pull request exists. Change its base at {delivery.record.pull_request.url}")
    remote = await ForgeRemote.of(delivery.branch.checkout, delivery.record.started_on, environment)
    async with connect(remote.target, environment, announce) as connection:
        yield Publisher(store, directory, remote, connection, announce, base, may_push)


@dataclass(frozen=True)
class Publisher:
    store: RunStore
    directory: Path
    remote: ForgeRemote
    connection: Connection
    announce: Callable[[str], None]
    chosen_base: str | None
    may_push: MayPush | None

    async def publish(self) -> PullRequest:
        """One that has been merged or closed is left alone."""
        record = await self.store.record.read()
        pull = await self._known_pull(record)
        if pull and pull.state != "open":
            return pull
        result = await (await Delivery.of(self.store, self.directory)).result()
        if pull and record.pull_request:
            await self._push(result, record.pull_request.branch)
        else:
            pull = await self._open(record, result)
        pull = await self._update(pull, result)
        if record.pull_request_error:
            await self.store.amend_record(pull_request_error=None)
        return pull

    async def report(self, pull: PullRequest, reason: str | None = None) -> Published:
        record = await self.store.record.read()
        assert record.pull_request
        return Published(
            run_id=record.id,
            number=pull.number,
            url=pull.url,
            state=pull.state,
            draft=pull.is_draft,
            branch=record.pull_request.branch,
            commit=record.pushed,
            rounds=record.pull_request.rounds,
            reason=reason,
        )

    async def amend(self, change: Callable[[PullRequestRecord], PullRequestRecord]) -> None:
        await self.store.record.update(
            lambda record: replace(record, pull_request=record.pull_request and change(record.pull_request))
        )

    async def _known_pull(self, record: RunRecord) -> PullRequest | None:
        if not (known := record.pull_request):
            return None
        pull = await self.connection.forge.pull(known.number)
        if pull.url != known.url and self.store.id not in pull.body:  # A repository may have been renamed.
            raise UsageError(f"The run's pull request is {known.url}, but {self.remote.target_name} leads elsewhere.")
        return pull

    async def _open(self, record: RunRecord, result: Result) -> PullRequest:
        forge, git, branch = self.connection.forge, self.remote.checkout.git, result.branch.name
        if not await result.files():
            raise NothingLandedError(f"Run {record.id} has changed nothing, so there is no pull request to open.")
        base, base_commit = await self._base()
        if branch in (base, forge.default_branch):
            raise UsageError(f"The run's branch is named {branch}, like the forge's own. Rename it: git branch -m")
        if await git.contains(base_commit, result.tip):
            raise NothingLandedError(f"{base} on the forge already has all the work of run {record.id}.")
        await self._check_uncommitted(record, base_commit)
        if extra := int(await git.text("rev-list", "--count", result.base, f"^{base_commit}", "--")):
            snapshot = ", one of them with what --include-dirty took along" if record.base_is_snapshot else ""
            self.announce(f"The branch also holds {plural(extra, 'commit')} of yours that {base} lacks{snapshot}.")
        await self._push(result, branch)
        owner = self.remote.source.owner if self.remote.source != self.remote.target else forge.name.split("/")[0]
        if not (pull := await forge.find_pull(owner, branch)):
            run = await Observer(self.store).run_result()
            body = with_description(await read_template(git, base_commit), await self._description(result))
            title, is_draft = title_of(record, run), not is_finished(run)
            pull = await forge.open_pull(owner, branch, base=base, title=title, body=body, is_draft=is_draft)
            self.announce(f"Opened {pull.url}")
        known = PullRequestRecord(number=pull.number, url=pull.url, branch=branch, is_draft=pull.is_draft)
        await self.store.amend_record(pull_request=known)
        return pull

    async def _check_uncommitted(self, record: RunRecord, base_commit: str) -> None:
        """A push cannot be taken back. Files that the forge has since got in the same form are no secret."""
        if not record.base_is_snapshot or record.pushed or record.options.push_dirty:
            return
        git, snapshot = self.remote.checkout.git, str(record.base)
        unknown = {change.path for change in await changes(git, base_commit, snapshot)}
        paths = [change.path for change in await changes(git, f"{snapshot}^", snapshot) if change.path in unknown]
        if paths and not (self.may_push and await self.may_push(paths)):
            raise UncommittedError(paths)

    async def _base(self) -> tuple[str, str]:
        remote, usual = self.remote, self.connection.forge.default_branch
        wanted = [self.chosen_base] if self.chosen_base else list(filter(None, [remote.base, usual]))
        for base in wanted:
            if commit := await remote.fetch(remote.target_name, base, self.connection.token):
                return base, commit
        raise UsageError(f"{remote.target.name} has no branch {wanted[0]}. Push it, or choose another with --base.")

    async def _push(self, result: Result, branch: str) -> None:
        remote, token = self.remote, self.connection.token
        theirs = await remote.fetch(remote.source_name, branch, token)
        await self._check_has_all(result, branch, theirs)
        if theirs != result.tip:
            await self._tell_of_synced_commits(result)
            try:
                await remote.push(result.tip, branch, token)
            except PushRefusedError:  # Someone may have been quicker.
                await self._check_has_all(result, branch, await remote.fetch(remote.source_name, branch, token))
                raise
            self.announce(f"Pushed {result.tip[:8]} to {branch}.")
        await self.store.amend_record(pushed=result.tip)

    async def _tell_of_synced_commits(self, result: Result) -> None:
        """Opening a pull request has its own note."""
        if not (await self.store.record.read()).pull_request:
            return
        remote, synced = self.remote, upstream_commits(await self.store.board.read())
        held = [commit for commit in synced if await remote.checkout.git.contains(result.tip, commit)]
        on_forge = (f"--remotes={name}" for name in (remote.target_name, remote.source_name))
        if extra := int(await remote.checkout.git.text("rev-list", "--count", *held, "--not", *on_forge, "--")):
            self.announce(f"This push also publishes {plural(extra, 'commit')} of yours, which sync brought in.")

    async def _check_has_all(self, result: Result, branch: str, theirs: str | None) -> None:
        git, pushed = self.remote.checkout.git, (await self.store.record.read()).pushed
        if theirs is None or theirs == result.tip:
            return
        if not pushed:
            shared = (await git.run("merge-base", theirs, result.tip, ok=(0, 1))).text
            if not shared or await git.contains(result.base, shared):
                raise UsageError(
                    f"The forge has a branch {branch} that is not this run's. Rename yours:\n"
                    f"  git branch -m {branch} NEW-NAME"
                )
        elif await git.has_commit(pushed) and not await git.contains(theirs, pushed):
            theirs = await self._as_change_to(pushed, theirs)
        if not await git.contains(result.tip, theirs):
            raise DivergedError(branch, theirs)

    async def _as_change_to(self, pushed: str, theirs: str) -> str:
        """For a branch that someone has rewritten. Merging just `theirs` would bring back what they took out."""
        checkout = self.remote.checkout
        date = await checkout.git.text("log", "-1", "--format=%cI", theirs, "--")  # So that it is one commit each time.
        git = checkout.git.with_variables(**await checkout.identity(), GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
        return await commit_tree(git, f"{theirs}^{{tree}}", "Take the branch as it was rewritten\n", theirs, pushed)

    async def _update(self, pull: PullRequest, result: Result) -> PullRequest:
        forge, record = self.connection.forge, await self.store.record.read()
        description = await self._description(result)
        if description not in pull.body.replace("\r\n", "\n"):
            # Read again, so as not to undo an edit that was made during the push.
            await forge.set_body(pull, with_description((await forge.pull(pull.number)).body, description))
        is_draft = not is_finished(await Observer(self.store).run_result())
        # Not for the length of a round: each change tells everyone who follows the pull request.
        if record.state != "running" and record.pull_request and record.pull_request.is_draft != is_draft:
            if pull.is_draft != is_draft:
                await forge.set_draft(pull, is_draft)
                pull = await forge.pull(pull.number)
            await self.amend(lambda known: replace(known, is_draft=is_draft))
        return pull

    async def _description(self, result: Result) -> str:
        observer, tasks = Observer(self.store), (await self.store.board.read()).tasks
        # Gitea closes issues in the order of the text, and refuses one whose blocker is still open.
        stages = depths({task.id: list(task.blocked_by) for task in tasks.values()})
        closed = [
            number
            for task in sorted(tasks.values(), key=lambda task: stages[task.id])
            if (number := issue_of(task)) and task.status == "completed" and task.commit
            if await self.remote.checkout.git.has_commit(task.commit)
            if not await result.branch.has_undone(task.commit, result.tip)
        ]
        return describe(await observer.record(), await observer.run_result(), closed)
