"""A run as a worker sees it, and the worker's own copy of its repository."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import trio

from orchestrate.config.options import Options
from orchestrate.runs.repository.shared import SharedRepository
from orchestrate.runs.run import Run
from orchestrate.runs.snapshots import Handed, HandedIn
from orchestrate.tasks.task import Task
from orchestrate.text import safe_name
from orchestrate.worktrees.merge.screening import fit_to_push
from orchestrate.worktrees.workdir.worktree import Worktree

KEEP_FILE = "holds-files-that-are-nowhere-else"
"""In a worker's folder for a run, which is otherwise deleted when the run completes."""

_DRIVER_SECONDS = 10.0


@dataclass
class WorkerRun(Run):
    name: str
    own_options: Options
    """The run's, as far as the worker's configuration allows them."""
    own_directory: Path
    """In the worker's clone."""
    withdraw: Callable[[str], None]

    @property
    def options(self) -> Options:
        return self.own_options

    @property
    def directory(self) -> Path:
        return self.own_directory

    @property
    def worker(self) -> str:
        return self.name

    @property
    def has_users_files(self) -> bool:
        return False

    async def hand_over(self, reason: str) -> None:
        self.withdraw(reason)
        await trio.sleep_forever()

    def keep_folder(self) -> None:
        (self.store.folder / KEEP_FILE).touch()

    def locate(self, path: Path) -> str:
        return f"{path} on the worker {self.name}"


class WorkerRepository(SharedRepository):
    """Only the driver has the user's repository, so branches there are left to it."""

    async def keep_task_work(self, worktree: Worktree, task_id: str, commit: str) -> str:
        """If the driver is slow, the work waits for it on the remote."""
        commit, _ = await fit_to_push(worktree, commit)
        handed, handed_in = Handed(task_id, commit), self.store.handed_in
        await self.share(commit, f"kept/{safe_name(task_id)}-{commit[:12]}")
        await handed_in.update(lambda now: HandedIn((*now.waiting, handed)))
        with trio.move_on_after(_DRIVER_SECONDS):
            await handed_in.until(lambda now: handed not in now.waiting)
        return commit

    async def kept_work_of(self, task: Task) -> str | None:
        return task.kept if task.branch and task.kept and not await self.fetch_those_left([task.kept]) else None

    async def keep_agent_work(self, name: str, *, goes_on: bool = False) -> None:
        pass

    async def _record_that_it_exists(self) -> None:
        pass
