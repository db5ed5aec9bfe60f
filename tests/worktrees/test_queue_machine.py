"""Any history of submissions, conflicts, failed checks and crashes leaves a branch of verified tips. Git is real."""

import subprocess
from contextlib import suppress
from itertools import count

import pytest
import trio
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.merge.queue import Landed, MergeQueue, Submission
from orchestrate.worktrees.repository import Repository
from orchestrate.worktrees.workdir.worktree import Worktree
from tests.support.machines import Machine
from tests.support.repos import git, make_repo

# Two tasks that write `shared` conflict. `poison` fails the check, and so do `oil` and `water` together.
some_work = st.lists(
    st.sampled_from([None, None, "shared", "shared", "poison", "oil", "water"]), min_size=1, max_size=4
)


class KilledError(Exception):
    pass


def passes(files):
    return "poison" not in files and not {"oil", "water"} <= files.keys()


class QueueMachine(Machine):
    def __init__(self):
        super().__init__()
        self.checkout = trio.run(Checkout.find, make_repo(self.folder / "project"))
        self.path = self.folder / "run" / "repo.git"
        self.base = self.tip = trio.run(trio.run(Repository.create, self.path, self.checkout).tip)
        self.numbers = count()
        self.waiting = {}
        self.wrote = {}
        self.landed = {}
        self.verified = []
        self.checks_left = None
        self.queue = self.open()

    def open(self):
        repository = trio.run(Repository.open, self.path, self.checkout)
        worktree = Worktree(repository, self.folder / "run" / "worktrees" / "queue")
        return MergeQueue(repository, worktree, "r1", self.base, self.run_check, verify="check")

    async def run_check(self, _command):
        if self.checks_left == 0:
            raise KilledError
        self.checks_left = self.checks_left and self.checks_left - 1
        files = {path.name: path.read_text().strip() for path in self.queue.worktree.path.glob("[!.]*")}
        self.verified += [files] if passes(files) else []
        return None if passes(files) else "It fails."

    def expected_files(self):
        files = {"README.md": "# Project"}
        for task in self.landed:
            files |= self.wrote[task]
        return files

    def land(self):
        return trio.run(self.queue.land, list(self.waiting.values()))

    @initialize(work=some_work)
    def start(self, work):
        self.submit(work)

    @precondition(lambda self: len(self.waiting) < 4)
    @rule(work=some_work)
    def submit(self, work):
        for extra in work:
            task = f"t{next(self.numbers)}"
            self.wrote[task] = {task: task} | ({extra: task if extra == "shared" else extra} if extra else {})
            self.waiting[task] = Submission(task, self.commit_on_tip(self.wrote[task]), f"Do {task}")

    @precondition(lambda self: self.waiting)
    @rule()
    def land_a_batch(self):
        outcomes = self.land()

        assert outcomes, "the queue made no progress"
        for outcome in outcomes:
            submission = self.waiting.pop(outcome.task_id, None)
            assert submission, "a submission got two verdicts"
            if isinstance(outcome, Landed):
                assert outcome.verified
                self.landed[outcome.task_id] = outcome.commit
        for outcome in outcomes:
            if not isinstance(outcome, Landed):
                wrote = self.wrote[outcome.task_id]
                conflicts = "shared" in wrote and "shared" in self.expected_files()
                assert conflicts or not passes(self.expected_files() | wrote), "good work was sent back"

    @precondition(lambda self: self.waiting)
    @rule(checks=st.sampled_from([0, 1, 2, None]))
    def crash(self, checks):
        """In the middle of a check, or with the tip moved and nobody told. The commits say what is left to do."""
        self.checks_left = checks
        with suppress(KilledError):
            self.land()
        self.checks_left, self.queue = None, self.open()

        for task, commit in reversed(trio.run(self.queue.already_landed).items()):
            if self.waiting.pop(task, None):
                self.landed[task] = commit

    @invariant()
    def the_branch_holds_what_landed_once_each_and_its_tip_was_verified(self):
        log = git(self.path, "log", "--reverse", "--format=%s %H", f"{self.base}..refs/orchestrate/tip").splitlines()
        assert log == [f"Do {task} {commit}" for task, commit in self.landed.items()]
        if log and (tip := log[-1].split()[-1]) != self.tip:
            self.tip = tip
            lines = git(self.path, "grep", "", tip).splitlines()
            assert not [line for line in lines if "<<<<<<<" in line], "conflict markers landed"
            files = dict(line.split(":")[1:] for line in lines)
            assert files == self.expected_files()
            assert files in self.verified, "a tip was never verified"
            assert trio.run(self.queue.already_landed) == self.landed

    def commit_on_tip(self, files):
        """One process per commit, where a worktree would take ten."""
        changes = "".join(f"M 644 inline {name}\ndata {len(text) + 1}\n{text}\n" for name, text in files.items())
        stream = (
            f"commit refs/work\nmark :1\ncommitter T <t@example.invalid> 0 +0000\ndata 0\nfrom {self.tip}\n{changes}"
        )
        command = ["git", "fast-import", "--quiet", "--force"]
        done = subprocess.run(command, cwd=self.path, input=f"{stream}\nget-mark :1\n", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


def check_the_queue():
    QueueMachine.check(examples=5, steps=10)


@pytest.mark.slow
def test_the_queue_keeps_its_invariants():
    check_the_queue()


def test_it_does_not_if_the_checks_see_the_old_tip(monkeypatch):
    async def check_nothing_out(_queue, _commit):
        pass

    monkeypatch.setattr("orchestrate.worktrees.merge.trials.Trials._prepare", check_nothing_out)

    with pytest.raises(AssertionError, match="a tip was never verified"):
        check_the_queue()
