"""The merge queue: the only thing that moves a run's tip, and only to a tree that passed its checks."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from orchestrate.text import listing, well_formed
from orchestrate.worktrees.git import GitError, Merge, merge_trees
from orchestrate.worktrees.repository import Repository
from orchestrate.worktrees.workdir.worktree import Install, Worktree

CONFLICTS = "It conflicts with work that landed first"

Check = Callable[[str], Awaitable[str | None]]
"""Runs a command in the queue's worktree, and says what went wrong, if anything."""


@dataclass(frozen=True)
class Submission:
    task_id: str
    commit: str
    """A snapshot whose parent is a past tip, or a past tip itself if the task changed nothing."""
    message: str
    verify: str | None = None


@dataclass(frozen=True)
class Landed:
    task_id: str
    commit: str | None
    verified: bool


@dataclass(frozen=True)
class Returned:
    task_id: str
    reason: str
    is_conflict: bool = False


Outcome = Landed | Returned


@dataclass(frozen=True)
class _Layer:
    submission: Submission
    top: str
    """The tip, if this layer and those below it land."""
    is_empty: bool


@dataclass(frozen=True)
class _Verdict:
    failure: str | None = None
    tolerated: str | None = None
    """Why the run's own check failed, where it does not gate yet."""


@dataclass
class MergeQueue:
    repository: Repository
    worktree: Worktree
    run_id: str
    base: str
    check: Check
    verify: str | None = None
    install: Install | None = None
    tolerated_failure: str | None = None
    """Why `verify` fails on the tip, while it has never passed. From its first pass it gates every landing."""
    judging: tuple[str, ...] = ()
    """The tasks in the tree that `install` and `check` are being run on."""

    async def land(self, waiting: Sequence[Submission]) -> list[Outcome]:
        """Land as many as pass together, and return the first that does not.

        A submission with no outcome was not judged: offer it again. Cancellation leaves the tip where it was.
        """
        tip = await self.repository.tip()
        layers, conflicts = await self._stack(tip, waiting)
        if not layers:
            return conflicts
        passing, verdict, failure = await self._longest_passing_prefix(layers)
        outcomes = conflicts
        if passing:
            await self.repository.advance(tip, passing[-1].top)
            self.tolerated_failure = verdict.tolerated
            outcomes += [self._landed(layer) for layer in passing]
        if failure:
            outcomes.append(Returned(layers[len(passing)].submission.task_id, failure))
        return outcomes

    async def already_landed(self) -> dict[str, str]:
        """Task ids and their commits. A crash can fall between moving the tip and telling the board."""
        if (tip := await self.repository.tip()) == self.base:
            return {}
        span = f"{self.base}..{tip}"
        log = (await self.repository.git.run("log", "-z", "--format=%H%x00%B", span, "--")).fields
        # Not git's trailer parser: a model's text can make it stop early, at lines of the model's choosing.
        endings = (message.rpartition(self._trailers_start) for message in log[1::2])
        return {
            task.removesuffix("\n"): commit for commit, (_, found, task) in zip(log[::2], endings, strict=True) if found
        }

    def verifies(self, landed: Submission) -> bool:
        """Whether a submission of the latest landing counts as verified."""
        return not self.tolerated_failure if self.verify else bool(landed.verify)

    async def _stack(self, tip: str, waiting: Sequence[Submission]) -> tuple[list[_Layer], list[Outcome]]:
        layers: list[_Layer] = []
        conflicts: list[Outcome] = []
        top, top_tree = tip, await self.repository.tree_of(tip)
        for submission in waiting:
            merge = await self._merge(tip, top, submission.commit)
            if merge.clean:
                is_empty = merge.tree == top_tree
                if not is_empty:
                    top, top_tree = await self.repository.commit(merge.tree, self._message(submission), top), merge.tree
                layers.append(_Layer(submission, top, is_empty))
            elif top == tip:  # Otherwise the other side may yet fail its checks, so this one waits a round.
                reason = f"{CONFLICTS}, in {listing(merge.conflicts)}."
                conflicts.append(Returned(submission.task_id, well_formed(reason), is_conflict=True))
        return layers, conflicts

    async def _merge(self, tip: str, top: str, commit: str) -> Merge:
        if tree := await self.repository.merge_whole_files(top, commit):
            return Merge(tree, conflicts=(), clean=True)
        if self.worktree.base != tip or not self.worktree.exists:
            await self.worktree.reset(tip)  # Its `.gitattributes` say how lines merge.
        return await merge_trees(self.worktree.git, top, commit)

    async def _longest_passing_prefix(self, layers: list[_Layer]) -> tuple[list[_Layer], _Verdict, str | None]:
        """The layers that may land, their verdict, and why the next layer may not."""
        good, bad = 0, len(layers) + 1
        verdict = _Verdict()
        size = len(layers)  # Nearly always the whole stack passes, at the cost of one run.
        while bad - good > 1:
            tried = await self._judge(layers[:size])
            if tried.failure:
                bad = size
            else:
                good, verdict = size, tried
            size = (good + bad) // 2
        if good == len(layers):
            return layers, verdict, None
        rerun = await self._judge(layers[:bad])  # A flaky check should not cost an attempt.
        return (layers[:good], verdict, rerun.failure) if rerun.failure else (layers[:bad], rerun, None)

    async def _judge(self, layers: list[_Layer]) -> _Verdict:
        self.judging = tuple(layer.submission.task_id for layer in layers)
        own_checks = dict.fromkeys(layer.submission.verify for layer in layers if layer.submission.verify)
        if not (self.verify or own_checks or self.install):
            return _Verdict()
        if failure := await self._prepare(layers[-1].top):
            return _Verdict(failure)
        run_failure = await self.check(self.verify) if self.verify else None
        if run_failure and (self.tolerated_failure is None or self.verify in own_checks):
            return _Verdict(run_failure)
        for command in own_checks:
            if command != self.verify and (failure := await self.check(command)):
                return _Verdict(failure)
        return _Verdict(tolerated=run_failure)

    async def _prepare(self, commit: str) -> str | None:
        try:
            await self.worktree.reset(commit)
        except GitError as error:
            await self.worktree.remove()
            return f"It cannot be checked out. {error}"
        if not self.install:
            return None
        if await self.worktree.has_stale_setup():
            # Installers add but rarely remove: a package left from another tree would hide a missing dependency.
            await self.worktree.remove()
            await self.worktree.reset(commit)
        return await self.worktree.set_up(self.install)

    def _landed(self, layer: _Layer) -> Landed:
        return Landed(layer.submission.task_id, None if layer.is_empty else layer.top, self.verifies(layer.submission))

    def _message(self, submission: Submission) -> str:
        return f"{submission.message.strip()}{self._trailers_start}{submission.task_id}\n"

    @property
    def _trailers_start(self) -> str:
        return f"\n\nOrchestrate-Run: {self.run_id}\nOrchestrate-Task: "
