"""The merge queue: it moves a run's tip while the run goes on, and only to a tree that passed its checks."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from orchestrate.text import listing, well_formed
from orchestrate.worktrees.git import Merge, commit_tree, merge_trees
from orchestrate.worktrees.merge.check_files import changes_to_check, may_weaken
from orchestrate.worktrees.merge.old_check import OldCheck
from orchestrate.worktrees.merge.trials import Check, Trials
from orchestrate.worktrees.merge.upstream import merged_base
from orchestrate.worktrees.repository import Repository
from orchestrate.worktrees.workdir.worktree import Install, Worktree

CONFLICTS = "It conflicts with work that landed first"
_ROUND = "\nOrchestrate-Round: "


@dataclass(frozen=True)
class Submission:
    task_id: str
    commit: str
    """A snapshot whose parent is a past tip, or a past tip itself if the task changed nothing."""
    message: str
    verify: str | None = None
    may_change_check: bool = False
    """It has been back to its author for that already, so it lands even if the old check fails."""
    upstream: str | None = None
    """It lands as a merge with this commit. `commit` is then this one itself, or an agent's work on the merge."""
    round: int = 1
    """Rises when a task that has landed is opened again."""

    @property
    def is_judged_alone(self) -> bool:
        """What it may do to the check must cover nobody else."""
        return self.may_change_check or bool(self.upstream)


@dataclass(frozen=True)
class OldCheckFailure:
    """The checks pass, but not as they stood before. So the submission changes what is required."""

    files: tuple[str, ...]
    output: str


@dataclass(frozen=True)
class Landed:
    task_id: str
    commit: str | None
    verified: bool
    old_check: OldCheckFailure | None = None


@dataclass(frozen=True)
class Returned:
    task_id: str
    reason: str
    is_conflict: bool = False
    old_check: OldCheckFailure | None = None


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
    old_check: OldCheckFailure | None = None


class Ticks(Protocol):
    """Keeps a checklist in step with what lands."""

    @property
    def path(self) -> str: ...

    async def add(self, task_id: str, merge: Merge, top: str, commit: str) -> Merge: ...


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
    ticks: Ticks | None = None
    judging: tuple[str, ...] = ()
    """The tasks in the tree that `install` and `check` are being run on."""
    is_running_old_check: bool = False
    fork_point: Callable[[str], Awaitable[str]] | None = None
    """Gives the base with all the upstream work that a tip holds."""

    def __post_init__(self) -> None:
        self._trials = Trials(self.worktree, lambda command: self.check(command), self.install)
        self._last_known_change: str | None = None
        """The tip at which the check was last seen to require something else. None stands for the run's start."""

    async def land(self, waiting: Sequence[Submission]) -> list[Outcome]:
        """Land as many as pass together, and return the first that does not.

        A submission with no outcome was not judged: offer it again. Cancellation leaves the tip where it was.
        """
        tip = await self.repository.tip()
        layers, conflicts = await self._stack(tip, waiting)
        if not layers:
            return conflicts
        passing, verdict, failing = await self._longest_passing_prefix(layers)
        outcomes = conflicts
        if passing:
            await self.repository.advance(tip, passing[-1].top)
            if verdict.old_check or passing[0].submission.upstream or self.tolerated_failure:
                self._last_known_change = passing[-1].top
            self.tolerated_failure = verdict.tolerated
            outcomes += [self._landed(layer, verdict) for layer in passing]
        # The old check is the tip's. If the tip has just moved, the next round shows whether that one fails too.
        if failing.failure and not (failing.old_check and passing):
            culprit = layers[len(passing)].submission.task_id
            outcomes.append(Returned(culprit, failing.failure, old_check=failing.old_check))
            self._trials.forget_failures()
        return outcomes

    async def check_ahead(self, waiting: Sequence[Submission]) -> None:
        """Run the checks that `land` would. It need not run them again, unless the tip moves in between."""
        if self.verify or any(each.verify for each in waiting):
            layers, _ = await self._stack(await self.repository.tip(), waiting)
            await self._longest_passing_prefix(layers)

    async def already_landed(self, waiting: Sequence[Submission] = ()) -> dict[str, str]:
        """Task ids and their commits. A crash can fall between moving the tip and telling the board.

        Of a task that is `waiting`, only the present round counts.
        """
        if (tip := await self.repository.tip()) == self.base:
            return {}
        span = f"{self.base}..{tip}"
        log = (await self.repository.git.run("log", "-z", "--format=%H%x00%B", span, "--")).fields
        # Not git's trailer parser: a model's text can make it stop early, at lines of the model's choosing.
        endings = (message.rpartition(self._trailers_start) for message in log[1::2])
        rounds, landed = {each.task_id: str(each.round) for each in waiting}, {}
        for commit, (_, found, ending) in zip(log[::2], endings, strict=True):
            task, _, number = ending.removesuffix("\n").partition(_ROUND)
            if found and (number or "1") == rounds.get(task, "1"):
                landed[task] = commit
        return landed

    def verifies(self, landed: Submission) -> bool:
        """Whether a submission of the latest landing counts as verified."""
        return not self.tolerated_failure if self.verify else bool(landed.verify)

    async def _stack(self, tip: str, waiting: Sequence[Submission]) -> tuple[list[_Layer], list[Outcome]]:
        layers: list[_Layer] = []
        conflicts: list[Outcome] = []
        top, top_tree = tip, await self.repository.tree_of(tip)
        for submission in waiting:
            if layers and (submission.is_judged_alone or layers[0].submission.is_judged_alone):
                continue
            git, upstream = self.repository.git, submission.upstream
            if upstream and not await git.contains(
                submission.commit, upstream
            ):  # The merge would undo upstream's work.
                conflicts.append(Returned(submission.task_id, "Your worktree had lost the commits to be merged."))
                continue
            merge = await self._merge(tip, top, submission.commit)
            if self.ticks:
                merge = await self.ticks.add(submission.task_id, merge, top, submission.commit)
            if merge.clean:
                is_empty = merge.tree == top_tree
                if upstream and not await git.contains(top, upstream):
                    top, is_empty = await commit_tree(git, merge.tree, self._message(submission), top, upstream), False
                elif not is_empty:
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

    async def _longest_passing_prefix(self, layers: list[_Layer]) -> tuple[list[_Layer], _Verdict, _Verdict]:
        """The layers that may land, their verdict, and the verdict on them with the next layer."""
        good, bad = 0, len(layers) + 1
        verdict = _Verdict()
        size = len(layers)  # Nearly always the whole stack passes, at the cost of one run.
        while bad - good > 1:
            tried = await self._judge(layers[:size], tries=1)
            if tried.failure:
                bad = size
            else:
                good, verdict = size, tried
            size = (good + bad) // 2
        if good == len(layers):
            return layers, verdict, _Verdict()
        rerun = await self._judge(layers[:bad], tries=2)  # A flaky check should not cost an attempt.
        return (layers[:good], verdict, rerun) if rerun.failure else (layers[:bad], rerun, _Verdict())

    async def _judge(self, layers: list[_Layer], *, tries: int) -> _Verdict:
        self.judging, self.is_running_old_check = tuple(layer.submission.task_id for layer in layers), False
        own = list(dict.fromkeys(layer.submission.verify for layer in layers if layer.submission.verify))
        commands = list(dict.fromkeys(filter(None, [self.verify, *own])))
        if not (commands or self.install):
            return _Verdict()
        optional = self.verify if self.tolerated_failure and self.verify not in own else None
        result = await self._trials.result(layers[-1].top, commands, tries=tries, optional=optional)
        first = layers[0].submission
        if result.failure or result.tolerated or not commands or first.commit == first.upstream:
            return _Verdict(result.failure, result.tolerated)
        is_allowed = first.may_change_check
        tries = 2 if is_allowed else tries
        old_check = await self._try_old_check(await self._before(first), layers[-1].top, own, tries=tries)
        if not (old_check or first.upstream):
            old_check = await self._try_earlier_check(layers[-1].top, tries=tries)
        return _Verdict(old_check.output if old_check and not is_allowed else None, old_check=old_check)

    async def _before(self, first: Submission) -> str:
        """The commit that has the old check. What upstream has done to the check is the user's word."""
        old = await self.repository.tip()
        if self.verify and self.tolerated_failure:  # Work has landed unchecked, and may have changed the check.
            old = await self._start_of(old)
        return await merged_base(self.repository.git, old, first.upstream) if first.upstream else old

    async def _start_of(self, tip: str) -> str:
        return await self.fork_point(tip) if self.fork_point else self.base

    async def _try_earlier_check(self, top: str, *, tries: int) -> OldCheckFailure | None:
        """A task that weakens the check and breaks nothing lands. It must not cover for a later one that does."""
        if not self.verify or self.tolerated_failure:
            return None
        git, tip = self.repository.git, await self.repository.tip()
        earlier = self._last_known_change or await self._start_of(tip)
        landed = await changes_to_check(git, earlier, tip, self.verify, [])
        if not any([await may_weaken(git, change) for change in landed.altering]):
            return None
        failure = await self._try_old_check(earlier, top, [], tries=tries)
        if failure and await self._try_old_check(earlier, tip, [], tries=1):  # It fails without this work too.
            self._last_known_change = tip
            return None
        return failure

    async def _try_old_check(self, old: str, top: str, own: Sequence[str], *, tries: int) -> OldCheckFailure | None:
        checklist = self.ticks.path if self.ticks else None
        if self.verify and self.tolerated_failure:
            old_check = await OldCheck.between(self.repository, old, top, None, [self.verify, *own], checklist)
        else:
            old_check = await OldCheck.between(self.repository, old, top, self.verify, own, checklist)
        if not old_check:
            return None
        commands = list(
            dict.fromkeys(filter(None, [self.verify, *[each for each in own if await old_check.had(each)]]))
        )
        if not commands:
            return None
        self.is_running_old_check = True
        set_up_as = top if old_check.puts_back_dependencies else None
        result = partial(self._trials.result, commands=commands, tries=tries, set_up_as=set_up_as)
        failure = (await result(await old_check.commit())).failure
        # It may have failed only for want of the new tests: with too little coverage, or with no test at all.
        if failure and (self.tolerated_failure or commands != [self.verify] or "coverage" in failure.lower()):
            failure = (await result(await old_check.commit_with_new_tests())).failure and failure
        return OldCheckFailure(old_check.files, failure) if failure else None

    def _landed(self, layer: _Layer, verdict: _Verdict) -> Landed:
        commit = None if layer.is_empty else layer.top
        return Landed(layer.submission.task_id, commit, self.verifies(layer.submission), verdict.old_check)

    def _message(self, submission: Submission) -> str:
        later_round = f"{_ROUND}{submission.round}" if submission.round > 1 else ""
        return f"{submission.message.strip()}{self._trailers_start}{submission.task_id}{later_round}\n"

    @property
    def _trailers_start(self) -> str:
        return f"\n\nOrchestrate-Run: {self.run_id}\nOrchestrate-Task: "
