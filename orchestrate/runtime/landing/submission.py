"""The one way onto a run's branch, for a teammate's task and a subagent's work alike.

A submission passes the gates (`findings_in`), is put on the board (`enqueue`), and gets its verdict from the merge
queue (`verdict_on`), which runs in the driver and checks the merged tree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrate.runs.assignment import Work
from orchestrate.runtime.landing.commit_message import split_reply
from orchestrate.runtime.landing.gates import GATES
from orchestrate.runtime.landing.gates.gate import Gate, Submission
from orchestrate.tasks import claims
from orchestrate.tasks.board import Board
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import HELD, Task
from orchestrate.worktrees.git import GitError
from orchestrate.worktrees.merge.screening import screen
from orchestrate.worktrees.workdir.worktree import Worktree


@dataclass
class WorktreeChanges:
    worktree: Worktree
    subject: str
    _commits: list[str | None] = field(default_factory=list)

    @property
    def root(self) -> Path:
        return self.worktree.path

    async def exist(self) -> bool:
        return await self.worktree.holds_unlanded_work(even_if_safe=True)

    async def commit(self) -> str | None:
        if not self._commits:
            self._commits.append(await self.worktree.snapshot(self.subject))
        return self._commits[0]

    async def paths(self) -> list[str]:
        commit = await self.commit()
        return [change.path for change in await self.worktree.changes_in(commit)] if commit else []

    async def screen(self) -> list[str]:
        return await screen(self.worktree, await self.commit())


@dataclass(frozen=True)
class SavedChanges:
    """They were screened as they were saved, while there still was a worktree."""

    work: Work
    root: Path

    async def exist(self) -> bool:
        return True

    async def commit(self) -> str:
        return self.work.commit

    async def paths(self) -> Sequence[str]:
        return self.work.files

    async def screen(self) -> Sequence[str]:
        return self.work.problems


async def findings_in(submission: Submission) -> list[str]:
    """Why it may not join the merge queue. Empty if it passes every gate."""
    findings: list[str] = []
    passed: set[Gate] = set()
    for gate in GATES:
        if not passed.issuperset(gate.needs):
            continue
        try:
            found = await gate.findings(submission)
        except GitError as error:
            return [*findings, f"Your worktree could not be committed. {error}"]
        findings += found
        passed |= set() if found else {gate}
    return list(dict.fromkeys(findings))


async def enqueue(board: Board, task: Task, author: str, commit: str, result: str) -> Task:
    """If nobody holds the task, it is claimed for `author` in the same write."""
    result, message = split_reply(result)
    if task.status in HELD:
        (task,) = await board.commit(claims.submit, task, commit, result or None, message)
    else:
        (task,) = await board.commit(claims.submit_for, task.id, author, commit, result or None, message)
    return task


async def verdict_on(board: Board, task: Task) -> Task:
    """The task once it has landed or come back."""
    return await board.until(lambda state: now if (now := state.get(task.id)).status != "landing" else None)


def merge_tasks(state: BoardState, name: str | None = None) -> list[Task]:
    """The tasks that stand for subagents' work, for one author or for all."""
    prefix = f"merge/{name}/" if name else "merge/"
    return [task for task in state.tasks.values() if (task.origin or "").startswith(prefix)]
