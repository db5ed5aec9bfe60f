"""Finding a run's result, wherever its commits are, for `diff`, `apply` and `report`."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import msgspec

from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.runs.location import clone_around, is_driven_from
from orchestrate.runs.record import RunRecord, commits_are_gone
from orchestrate.runs.store import RunStore
from orchestrate.tasks.syncs import upstream_commits
from orchestrate.text import well_formed
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import Git, GitError
from orchestrate.worktrees.merge.result_branch import ResultBranch
from orchestrate.worktrees.repository import Repository


class ChangedFile(msgspec.Struct, frozen=True):
    path: str
    added: int | None
    """None for a binary file."""
    removed: int | None


@dataclass(frozen=True)
class Result:
    branch: ResultBranch
    base: str
    tip: str
    private: Git | None = None
    """The run's own repository, if only that has the commits."""

    @property
    def _git(self) -> Git:
        return self.private or self.branch.checkout.git

    async def patch(self, *, stat: bool = False, to_read: bool = False) -> bytes:
        """One `to_read` goes through the user's diff tools, as for encrypted files, so `git apply` cannot take it."""
        form = "--stat" if stat else "--patch" if to_read else "--binary"
        if to_read and not (stat or self.private):
            checkout = self.branch.checkout
            here = await Checkout.around(Path.cwd())  # A tool's script may be named from the top of the files.
            git = (here if here and here.common_dir == checkout.common_dir else checkout).git
            with suppress(GitError):
                return (await git.run("diff-tree", "-r", "-M", "-p", "--textconv", self.base, self.tip)).stdout
        return (await self._git.run("diff-tree", "-r", "-M", form, self.base, self.tip)).stdout

    async def files(self) -> list[ChangedFile]:
        output = await self._git.run("diff-tree", "-r", "-z", "--numstat", self.base, self.tip)
        return [
            ChangedFile(well_formed(path), *(int(count) if count.isdigit() else None for count in counts))
            for *counts, path in (entry.split("\t", 2) for entry in output.fields)
        ]


@dataclass(frozen=True)
class Delivery:
    record: RunRecord
    tip: str
    branch: ResultBranch
    git: Git
    """Where the commits can be read."""
    repository: Repository | None
    """None once the run has been cleaned."""
    is_fetched: bool = False
    """`git` is that of another clone than the run's own."""

    @classmethod
    async def of(cls, store: RunStore, directory: Path) -> Self:
        """If the run is another machine's, its commits are fetched into the clone that holds `directory`."""
        record = await store.record.read()
        if not (record.base and record.tip and record.branch):
            raise UsageError(f"Run {store.id} has no branch. Only `orchestrate run`, without --dry-run, makes one.")
        branch = partial(ResultBranch, name=record.branch, run_id=store.id, base=record.base, folder=store.folder)
        branch = partial(branch, upstreams=upstream_commits(await store.board.read()))
        clone = await clone_around(directory, record) if record.driven_from else None
        is_here = is_driven_from(store.folder, record)
        if not is_here or (clone and record.options.remote and str(clone.common_dir) != record.project):
            clone = await _with_commits(store, record, clone, record.base, record.tip)
            return cls(record, record.tip, branch(clone, folder=None), clone.git, None, is_fetched=True)
        checkout = await Checkout.of_project(Path(record.project))
        if checkout is None:
            raise OrchestrateError(f"The repository of run {store.id}, {record.project}, has been moved or deleted.")
        if store.repository.exists():
            repository = await Repository.open(store.repository, checkout)
            tip = record.tip if record.options.remote else await repository.tip()
            if await repository.git.has_commit(tip):
                return cls(record, tip, branch(checkout), repository.git, repository)
        if record.options.remote:
            await _with_commits(store, record, checkout, record.base, record.tip)
        elif not await checkout.git.has_commit(record.tip):
            head = await (await branch(checkout).located()).head()  # The user may have rewritten them.
            if not (head and await checkout.git.has_commit(record.base)):
                raise OrchestrateError(commits_are_gone(store.id))
            return cls(record, head, branch(checkout), checkout.git, None)
        return cls(record, record.tip, branch(checkout), checkout.git, None)

    async def publish_tip(self) -> None:
        """Make sure that the user's repository has the tip. The branch lags behind if it was checked out."""
        if self.repository and not await self.branch.checkout.git.has_commit(self.tip):
            await self.repository.publish(self.tip, None)

    async def result(self) -> Result:
        """`tip` is what the run landed. This is what the user has made of it on the branch."""
        await self.publish_tip()
        branch = await self.branch.located()
        head = await branch.head()
        tip = await branch.result(head, self.tip) if head else self.tip
        return Result(branch, await branch.fork_point(tip), tip)


async def _with_commits(store: RunStore, record: RunRecord, clone: Checkout | None, *commits: str) -> Checkout:
    if clone is None:
        raise UsageError(f"The changes of run {store.id} can be read only in a clone of its repository. Go to one.")
    if record.options.remote:
        from orchestrate.worktrees.remote.remote import Remote  # Late, so that other runs' commands start sooner.

        await Remote(record.options.remote, store.id, store.patience).fetch(clone.git, *commits)
    elif not all([await clone.git.has_commit(commit) for commit in commits]):
        assert record.driven_from
        raise UsageError(
            f"Run {store.id} was started without --remote, so its commits are on {record.driven_from.host} only, "
            f"in {record.directory}. Fetch its branch, {record.branch}, from there."
        )
    return clone
