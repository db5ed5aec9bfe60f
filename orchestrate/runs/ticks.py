"""Ticks a task's box in the commit that lands it. The merge queue does that as it stacks, so no tasks conflict."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from orchestrate.errors import UsageError
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.tasks.backlogs.ticking import ChecklistFile
from orchestrate.text import well_formed
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import Git, Merge, nul_separated
from orchestrate.worktrees.repository import Repository


async def tracked_path(file: Path, directory: Path) -> str | None:
    """From the top of the checkout around `directory`, if git tracks the file there."""
    checkout, file = await Checkout.around(directory), file.resolve()
    if not (checkout and file.is_relative_to(checkout.root)):
        return None
    path = file.relative_to(checkout.root).as_posix()
    return path if path == well_formed(path) and await checkout.git.resolve(f":0:{path}") else None


@dataclass(frozen=True)
class Ticks:
    store: RunStore
    repository: Repository
    path: str

    @classmethod
    def of(cls, run: Run, repository: Repository) -> Self | None:
        path = run.record.checklist
        return cls(run.store, repository, path) if path and not run.options.no_tick else None

    async def add(self, task_id: str, merge: Merge, top: str, commit: str) -> Merge:
        """`merge` is of the task's `commit` with `top`."""
        git = self.repository.git
        merge = await merge_past_ticks(self.path, git, merge, top, commit)
        task = (await self.store.board.read()).tasks.get(task_id)
        if not (merge.clean and task and task.checkbox):
            return merge
        with suppress(UsageError):  # It has been edited into something that is past the limits.
            if (file := await _read(git, merge.tree, self.path)) and file.tick(task.checkbox):
                return await _with_content(git, merge.tree, self.path, bytes(file))
        await self.store.warn_once(f"Task {task_id} is not in {self.path} on the run's branch, so no box is ticked.")
        return merge


async def merge_past_ticks(path: str, git: Git, merge: Merge, ours: str, theirs: str) -> Merge:
    """To git, a tick conflicts with any change to the next line. So all three versions get both sides' marks first."""
    if merge.conflicts != (path,):
        return merge
    fork = await git.text("merge-base", ours, theirs)
    left, base, right = [await _read(git, each, path) for each in (ours, fork, theirs)]
    if not (left and base and right):
        return merge
    marks = dict((left.marks().items() | right.marks().items()) - base.marks().items())
    for file in (left, base, right):
        file.set_marks(marks)
    if bytes(left) == bytes(base) == bytes(right):  # git would take UTF-16 for binary.
        return await _with_content(git, merge.tree, path, bytes(left))
    with TemporaryDirectory() as folder:
        copies = [Path(folder, name) for name in ("left", "base", "right")]
        for copy, file in zip(copies, (left, base, right), strict=True):
            copy.write_bytes(bytes(file))
        is_clean = await git.succeeds("merge-file", "--quiet", *copies)
        return await _with_content(git, merge.tree, path, copies[0].read_bytes()) if is_clean else merge


async def _read(git: Git, revision: str, path: str) -> ChecklistFile | None:
    data = (await git.run("cat-file", "blob", f"{revision}:{path}", ok=(0, 128))).stdout
    return ChecklistFile(data) if data else None


async def _with_content(git: Git, tree: str, path: str, data: bytes) -> Merge:
    with TemporaryDirectory() as folder:
        git = git.with_index(Path(folder, "index"))
        mode = (await git.text("--literal-pathspecs", "ls-tree", "--full-tree", tree, "--", path)).split()[0]
        blob = await git.text("hash-object", "-w", "--stdin", stdin=data)
        await git.run("read-tree", tree)
        await git.run("update-index", "-z", "--index-info", stdin=nul_separated([f"{mode} {blob}\t{path}"]))
        return Merge(await git.text("write-tree"), conflicts=(), clean=True)
