"""Submodules in a worktree: filled from the user's local objects, never from the network, and read-only."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrate.store.files import remove_tree
from orchestrate.text import safe_name
from orchestrate.worktrees.borrowing import init_borrowing
from orchestrate.worktrees.git import STAY_OUT_OF_SUBMODULES, Git, add_settings, gitlinks
from orchestrate.worktrees.repository import Repository
from orchestrate.worktrees.workdir.leftovers import ignore_rules


@dataclass(frozen=True)
class Submodules:
    parent: Git
    """The worktree, or the submodule, that holds them."""
    source: Path
    """The same folder in the user's checkout."""
    git_dirs: Path
    repository: Repository
    """The run's repository, which keeps the objects of all submodules for every worktree."""

    async def fill(self, *, only_lost: bool = False) -> list[Path]:
        """Check out each at its recorded commit. Returns those that the user has no objects for; they stay empty."""
        missing = []
        for path, commit in await self._recorded():
            if only_lost and (self.parent.cwd / path / ".git").exists():
                continue
            lender = Git(self.source / path)
            if not (lender.cwd / ".git").exists() or not await self._can_be_had(commit, lender):
                missing.append(lender.cwd)
                continue
            inner = self._inside(path)
            git_dir = self._git_dir(path)
            if not git_dir.exists():
                lent = await init_borrowing(git_dir, lender, self.repository.objects)
                add_settings(git_dir / "config", {"core.bare": "false"})
                await self.repository.keep_from_submodule(Git(git_dir, git_dir), commit, lender, lent)
            remove_tree(inner.parent.cwd / ".git", within=self.parent.cwd)
            (inner.parent.cwd / ".git").write_bytes(b"gitdir: " + os.fsencode(git_dir) + b"\n")
            await inner.parent.run("checkout", "--quiet", "--force", "--detach", commit)
            await inner.parent.run("clean", "-ffdq")
            missing += await inner.fill()
        return missing

    async def changed(self) -> list[str]:
        """The submodules whose files differ from their commit. No commit of the parent would hold such edits."""
        changed = []
        for path, commit in await self._recorded():
            folder, inner = self.parent.cwd / path, self._inside(path)
            if self._git_dir(path).exists():
                changed += [f"{path}/{nested}" for nested in await inner.changed()]
                differs = await _is_dirty(inner.parent)
            elif (folder / ".git").exists():  # Set-up has fetched it.
                differs = await self._differs_from(folder, commit)
            else:
                differs = folder.is_dir() and any(folder.iterdir())
            if differs:
                changed.append(path)
        return changed

    async def ignore_untracked(self) -> None:
        """What set-up has built inside a submodule is not a change to it."""
        for path, _ in await self._recorded():
            if self._git_dir(path).exists():
                inner = self._inside(path)
                built = await inner.parent.run("ls-files", "-z", "--others", "--directory", "--exclude-standard")
                with (self._git_dir(path) / "info/exclude").open("ab") as rules:
                    rules.write(ignore_rules(built.fields))
                await inner.ignore_untracked()

    async def _can_be_had(self, commit: str, lender: Git) -> bool:
        return await lender.succeeds("cat-file", "-e", commit) or await self.repository.git.has_commit(commit)

    async def _recorded(self) -> list[tuple[str, str]]:
        if not (self.parent.cwd / ".gitmodules").is_file():
            return []
        return list((await gitlinks(self.parent)).items())

    async def _differs_from(self, folder: Path, commit: str) -> bool:
        """Takes only objects from the folder's own repository, whose config may be an agent's and name a program."""
        where = ("rev-parse", "--path-format=absolute", "--git-path", "objects")
        objects = (await Git(folder, folder / ".git").run(*where, ok=(0, 128))).text
        with TemporaryDirectory() as temporary:
            variables = {"GIT_INDEX_FILE": f"{temporary}/index", "GIT_OBJECT_DIRECTORY": objects}
            git = replace(self.parent, cwd=folder, work_tree=folder, environment=variables)
            if not objects or not await git.succeeds("read-tree", commit):
                return True
            return bool(await git.text("ls-files", "--modified", "--others", "--exclude-standard"))

    def _inside(self, path: str) -> "Submodules":
        folder, git_dir = self.parent.cwd / path, self._git_dir(path)
        return Submodules(Git(folder, git_dir, folder), self.source / path, git_dir / "borrowed", self.repository)

    def _git_dir(self, path: str) -> Path:
        return self.git_dirs / safe_name(path)


async def _is_dirty(git: Git) -> bool:
    return bool(await git.text("status", "--porcelain", "--untracked-files=normal", STAY_OUT_OF_SUBMODULES))
