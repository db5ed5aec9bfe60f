"""What git knows, and a damaged store may not: where each worktree started, what it holds, and what has landed."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from orchestrate.config.names import MERGE_QUEUE, is_disposable
from orchestrate.errors import OrchestrateError
from orchestrate.runs.record import RunRecord
from orchestrate.runs.store import RunStore
from orchestrate.store.damage import DamagedError, set_aside, where_kept
from orchestrate.store.files import StoreError, write_atomically
from orchestrate.text import safe_name
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.merge.queue import MergeQueue
from orchestrate.worktrees.repository import Repository
from orchestrate.worktrees.workdir.worktree import Worktree


@dataclass(frozen=True)
class Worktrees:
    store: RunStore
    record: RunRecord
    repository: Repository

    @classmethod
    async def of(cls, store: RunStore, record: RunRecord) -> Self | None:
        exists = record.has_repository and store.repository.exists()
        checkout = await Checkout.of_project(Path(record.project)) if exists else None
        return cls(store, record, await Repository.open(store.repository, checkout)) if checkout else None

    async def repair(self) -> list[str]:
        """A worktree that has forgotten its base would be taken for a half-made one, and cleared. Returns warnings."""
        warnings = []
        for path in self._paths():
            file = self._git_dir(path) / "orchestrate.json"
            if not (damage := self._damage(path, file)):
                continue
            kept = set_aside(file, self.store.folder)
            holds_work = await self._find_base(path, file)
            if not holds_work:
                file.unlink(missing_ok=True)
            if kept or holds_work:
                outcome = "The worktree's edits are kept." if holds_work else "The worktree is made afresh."
                warnings.append(f"{damage} {outcome}{where_kept(kept)}")
        return warnings

    async def rescue(self) -> list[str]:
        """An agent that has forgotten its task starts it afresh, in a clean worktree. Returns warnings."""
        warnings = []
        for path in self._paths():
            worktree = Worktree(self.repository, path, is_agents=True)
            if is_disposable(path.name) or not worktree.exists:
                continue
            await worktree.recover()
            if commit := await worktree.snapshot(f"Unfinished work of {path.name}\n"):
                name = f"orchestrate/{self.store.id}-rescued/{safe_name(path.name)}"
                branch = await self.repository.keep_as_branch(commit, name)
                warnings.append(f"In case {path.name} has to start afresh, its edits so far are on the branch {branch}")
        return warnings

    async def landed(self) -> dict[str, str]:
        async def no_check(_command: str) -> None:
            raise AssertionError("this queue is only asked what has landed")

        if not self.record.base:
            return {}
        worktree = Worktree(self.repository, self.store.worktrees / MERGE_QUEUE)
        return await MergeQueue(self.repository, worktree, self.store.id, self.record.base, no_check).already_landed()

    def _paths(self) -> list[Path]:
        return sorted(path for path in self.store.worktrees.glob("*") if path.is_dir() and not path.is_symlink())

    def _git_dir(self, path: Path) -> Path:
        return self.repository.path / "worktrees" / safe_name(path.name)

    def _damage(self, path: Path, file: Path) -> StoreError | None:
        try:
            if Worktree(self.repository, path).base:
                return None
        except StoreError:
            return DamagedError(file, "it cannot be read")
        if file.exists():
            return DamagedError(file, "it names no base")
        # The index is written when the first checkout is complete.
        return DamagedError(file, "it is missing") if file.with_name("index").exists() else None

    async def _find_base(self, path: Path, file: Path) -> bool:
        """Returns whether the worktree holds edits. The agent may have committed some, so HEAD itself will not do."""
        if is_disposable(path.name):
            return False
        git, tip = self.repository.git, await self.repository.tip()
        try:
            base = await git.text("merge-base", tip, f"worktrees/{file.parent.name}/HEAD")
        except StoreError:
            raise
        except OrchestrateError:
            base = self.record.base or tip
        write_atomically(file, json.dumps({"base": base}).encode())
        return await Worktree(self.repository, path).holds_unlanded_work()
