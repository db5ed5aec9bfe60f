"""Runs the checks on one tree for the merge queue, and remembers what came of it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from orchestrate.worktrees.git import GitError
from orchestrate.worktrees.workdir.worktree import Install, Worktree

Check = Callable[[str], Awaitable[str | None]]
"""Runs a command in the queue's worktree, and says what went wrong, if anything."""


@dataclass(frozen=True)
class Result:
    failure: str | None = None
    tolerated: str | None = None
    """Why the run's own check failed, where it does not gate yet."""


@dataclass
class Trials:
    worktree: Worktree
    check: Check
    install: Install | None
    _results: dict[tuple[str, tuple[str, ...], str | None], list[Result]] = field(default_factory=dict)

    async def result(
        self,
        commit: str,
        commands: Sequence[str],
        *,
        tries: int,
        optional: str | None = None,
        set_up_as: str | None = None,
    ) -> Result:
        """A tree that has passed is never tried again, and one that fails only so often.

        The command `optional` may fail. With `set_up_as`, the dependencies are that commit's.
        """
        tree = await self.worktree.repository.tree_of(commit)
        results = self._results.setdefault((tree, tuple(commands), optional), [])
        while not results or (results[-1].failure and len(results) < tries):
            results.append(await self._try(commit, commands, optional, set_up_as))
        return results[-1]

    def forget_failures(self) -> None:
        """An author may submit the same files again, once whatever made them fail has been mended elsewhere."""
        self._results = {key: results for key, results in self._results.items() if results and results[-1] == Result()}

    async def _try(self, commit: str, commands: Sequence[str], optional: str | None, set_up_as: str | None) -> Result:
        if failure := await self._prepare(set_up_as or commit):
            return Result(failure)
        if set_up_as:
            await self.worktree.reset(commit)
        tolerated = None
        for command in commands:
            failure = await self.check(command)
            if failure and command != optional:
                return Result(failure)
            tolerated = tolerated or failure
        return Result(tolerated=tolerated)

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
