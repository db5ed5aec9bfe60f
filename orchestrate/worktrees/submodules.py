"""Submodules in a worktree: filled from the user's local objects, never from the network, and read-only."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestrate.text import safe_name
from orchestrate.worktrees.git import Git
from orchestrate.worktrees.repository import init_borrowing

GITLINK_MODE = "160000"


@dataclass(frozen=True)
class Submodules:
    parent: Git
    """The worktree, or the submodule, that holds them."""
    source: Path
    """The same folder in the user's checkout."""
    git_dirs: Path

    async def fill(self) -> list[Path]:
        """Check out each at its recorded commit. Returns those that the user has no objects for; they stay empty."""
        missing = []
        for path, commit in await self._recorded():
            lender = Git(self.source / path)
            if not (lender.cwd / ".git").exists() or not await lender.resolve(f"{commit}^{{commit}}"):
                missing.append(lender.cwd)
                continue
            inner = self._inside(path)
            git_dir = self._git_dir(path)
            if not git_dir.exists():
                await init_borrowing(git_dir, lender)
                await inner.parent.run("config", "core.bare", "false")
            (inner.parent.cwd / ".git").write_bytes(b"gitdir: " + os.fsencode(git_dir) + b"\n")
            await inner.parent.run("checkout", "--quiet", "--force", "--detach", commit)
            await inner.parent.run("clean", "-ffdq")
            missing += await inner.fill()
        return missing

    async def changed(self) -> list[str]:
        """Those whose files differ from their commit. No commit of the parent would hold such edits."""
        changed = []
        for path, _ in await self._recorded():
            if self._git_dir(path).exists():
                differs = bool(
                    await self._inside(path).parent.text("status", "--porcelain", "--untracked-files=normal")
                )
            else:
                differs = any(_entries(self.parent.cwd / path))
            if differs:
                changed.append(path)
        return changed

    async def _recorded(self) -> list[tuple[str, str]]:
        if not (self.parent.cwd / ".gitmodules").is_file():
            return []
        entries = (entry.split("\t", 1) for entry in (await self.parent.run("ls-files", "-sz")).fields)
        return [(path, facts.split()[1]) for facts, path in entries if facts.startswith(GITLINK_MODE)]

    def _inside(self, path: str) -> "Submodules":
        folder = self.parent.cwd / path
        return Submodules(Git(folder, self._git_dir(path), folder), self.source / path, self._git_dir(path) / "modules")

    def _git_dir(self, path: str) -> Path:
        return self.git_dirs / safe_name(path)


def _entries(folder: Path) -> Iterator[Path]:
    return folder.iterdir() if folder.is_dir() else iter(())
