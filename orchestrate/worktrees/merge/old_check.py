"""Builds the tree on which the old check runs: a submission's code, with the check's files as they were before."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Self

from orchestrate.text import well_formed
from orchestrate.worktrees.git import Change, unstage
from orchestrate.worktrees.merge.check_files import (
    CheckChanges,
    changes_to_check,
    content_of,
    stands_alone,
    with_new_package_fields,
)
from orchestrate.worktrees.repository import Repository
from orchestrate.worktrees.workdir.manifests import is_manifest

_WORD = re.compile(r"(?<![\w-])\w[\w-]{2,}")
_WORDS_OF_RUNNERS = re.compile(r"python[\d]*|pytest|unittest|discover|node|npm|npx|pnpm|yarn|make|run|tests?|venv|bin")


@dataclass(frozen=True)
class OldCheck:
    repository: Repository
    old: str
    new: str
    changes: CheckChanges

    @classmethod
    async def between(
        cls,
        repository: Repository,
        old: str,
        new: str,
        verify: str | None,
        own: Sequence[str],
        checklist: str | None = None,
    ) -> Self | None:
        """None if the check is as it was, but for new tests. The run's `checklist` is no part of it."""
        found = await changes_to_check(repository.git, old, new, verify, own)
        found = CheckChanges([each for each in found.altering if each.path != checklist], found.new_tests)
        return cls(repository, old, new, found) if found.altering else None

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(well_formed(change.path) for change in self.changes.altering)

    @property
    def puts_back_dependencies(self) -> bool:
        return any(is_manifest(change.path) for change in self.changes.altering)

    async def commit(self) -> str:
        """New tests are left out, since they may need a fixture that the old check lacks."""
        return await self._put_back([*self.changes.altering, *self.changes.new_tests])

    async def commit_with_new_tests(self) -> str:
        """A changed test file is there twice, under two names."""
        git = self.repository.git
        tests = [each for each in self.changes.altering if await stands_alone(git, each)]
        added = [each for each in tests if each.status == "A"]
        copies = [replace(each, path=_second_name(each.path), old=each.new) for each in tests if each.status == "M"]
        return await self._put_back([*(each for each in self.changes.altering if each not in added), *copies])

    async def had(self, command: str) -> bool:
        """Whether a task's own check existed before. Not if it names a test or a target that the task brings."""
        git, changed = self.repository.git, (*self.changes.altering, *self.changes.new_tests)
        now = "\n".join([f"{each.path}\n{await content_of(git, each.new)}" for each in changed])
        words = {word for word in _WORD.findall(command) if word in now and not _WORDS_OF_RUNNERS.fullmatch(word)}
        paths = (await git.run("ls-tree", "-r", "-z", "--name-only", self.old)).text if words else ""
        for word in words:
            if word not in paths and not await git.succeeds("grep", "--quiet", "-F", "-e", word, self.old):
                return False
        return True

    async def _put_back(self, unwanted: Sequence[Change]) -> str:
        git = self.repository.git.with_index(self.repository.path / "old-check.index")
        await git.run("read-tree", self.new)
        await unstage(git, [await with_new_package_fields(git, each) for each in unwanted])
        return await self.repository.commit(await git.text("write-tree"), "The old check\n", self.new)


def _second_name(path: str) -> str:
    """Test runners go by how a name begins, or else by how it ends."""
    file = PurePosixPath(path)
    return str(
        file.with_stem(f"{file.stem}_new") if file.name.startswith("test") else file.with_name(f"new_{file.name}")
    )
