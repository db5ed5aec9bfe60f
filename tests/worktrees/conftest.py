import subprocess

import pytest

from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.repository import Repository
from orchestrate.worktrees.workdir.worktree import Worktree
from tests.support.repos import commit, write_files


class Bench:
    """A private repository and its worktrees, with no runtime around them."""

    def __init__(self, repo):
        self.repo = repo
        self.folder = repo.parent / "run"
        self.commands = []

    async def start(self, files=None, **options):
        if files:
            commit(self.repo, files)
        self.repository = await Repository.create(self.folder / "repo.git", await Checkout.find(self.repo), **options)
        self.base = await self.repository.tip()
        return await self.worktree("ann")

    async def worktree(self, name):
        worktree = self.reopen(name)
        await worktree.reset(await self.repository.tip())
        return worktree

    def reopen(self, name):
        return Worktree(self.repository, self.folder / "worktrees" / name)

    async def change(self, files=None, command=None):
        """A commit on the tip, as another author would make it."""
        worktree = await self.worktree("other")
        write_files(worktree.path, files or {})
        if command:
            self.shell(worktree, command)
        return await worktree.snapshot("Change")

    async def land(self, files=None, command=None):
        tip = await self.change(files, command)
        await self.repository.advance(await self.repository.tip(), tip)
        return tip

    async def changed(self, worktree):
        snapshot = await worktree.snapshot("Work") or worktree.base
        return set(
            (await self.repository.git.run("diff-tree", "-r", "-z", "--name-only", worktree.base, snapshot)).fields
        )

    def shell(self, worktree, command):
        assert (failure := self._run(worktree, command)) is None, failure

    def runner(self, worktree, fixed_command=None):
        """A check, or with `fixed_command` an installer, that records each of its runs."""

        async def run(command=fixed_command):
            self.commands.append(command)
            return self._run(worktree, command)

        return run

    def _run(self, worktree, command):
        identity = 'git() { command git -c user.name=Agent -c user.email=agent@example.invalid "$@"; }\n'
        done = subprocess.run(["bash", "-ec", identity + command], cwd=worktree.path, capture_output=True, text=True)
        return f"`{command}` failed: {done.stdout}{done.stderr}" if done.returncode else None


@pytest.fixture
def bench(repo):
    return Bench(repo)
