"""The local end of a push or a fetch: a repository's objects, without its refs or its settings.

Each transfer runs in a throwaway git directory. So transfers share no lock, a killed one leaves none,
the repository's refs never change, and nothing that an agent has written there has a say in where they go.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from orchestrate.store.files import writing
from orchestrate.worktrees.git import Git, add_settings

ORIGIN = "orchestrate"
"""What a transfer calls the remote. Users have global settings for the name `origin`."""

_MOST_TIPS = 16


class Tips:
    """The most recently added commits, up to a limit. Each stands for its whole history."""

    def __init__(self) -> None:
        self._commits: list[str] = []

    def add(self, *commits: str) -> None:
        latest = [*(each for each in self._commits if each not in commits), *commits]
        self._commits = list(dict.fromkeys(latest[-_MOST_TIPS:]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._commits)


@dataclass(frozen=True)
class ObjectStore:
    common_dir: Path
    object_format: str
    lfs_folders: Sequence[Path]
    """Where Git LFS keeps its files for this repository, then for those that it borrows from."""
    refs: Sequence[str]
    """The commits that its latest refs named when it was opened."""
    whole: Tips
    """Other commits of which nothing is missing here."""

    @classmethod
    async def of(cls, git: Git) -> Self:
        object_format, common_dir = await git.object_format_and_common_dir()
        lfs = common_dir / await git.text("config", "--default", "lfs", "lfs.storage")
        alternates = common_dir / "objects/info/alternates"
        lenders = os.fsdecode(alternates.read_bytes()).splitlines() if alternates.exists() else []
        borrowed = [(common_dir / "objects" / each).parent / "lfs" for each in lenders]
        latest = ("for-each-ref", f"--count={_MOST_TIPS}", "--sort=-committerdate", "--format=%(objectname)")
        # A private repository's branches are copies of the user's, whose commits may have been pruned since.
        refs = await git.text(*latest, "refs/orchestrate") or await git.text(*latest, "refs/heads", "refs/remotes")
        return cls(common_dir, object_format, [lfs, *borrowed], refs.split(), Tips())

    @contextmanager
    def transfer(self, url: str) -> Iterator["Transfer"]:
        with TemporaryDirectory(prefix="orchestrate-git-", ignore_cleanup_errors=True) as temporary:
            folder = Path(temporary) / ".git"
            with writing(folder):
                self._lay_out(folder, url)
            git = Git(folder.parent)  # Given `--git-dir`, git-lfs would take it for that of a remote on this machine.
            receiving = git.with_variables(GIT_OBJECT_DIRECTORY=f"{self.common_dir}/objects")
            yield Transfer(self, folder, git, receiving)

    def _lay_out(self, folder: Path, url: str) -> None:
        (folder / "refs").mkdir(parents=True)
        (folder / "objects/info").mkdir(parents=True)
        (folder / "objects/info/alternates").write_bytes(os.fsencode(self.common_dir / "objects") + b"\n")
        (folder / "HEAD").write_text("ref: refs/heads/none\n")
        if (self.common_dir / "shallow").exists():
            (folder / "shallow").write_bytes((self.common_dir / "shallow").read_bytes())
        settings = {
            "core.repositoryFormatVersion": "1",
            "extensions.objectFormat": self.object_format,
            f"remote.{ORIGIN}.url": url,
            "push.negotiate": "false",
        }
        add_settings(folder / "config", settings)


@dataclass(frozen=True)
class Transfer:
    store: ObjectStore
    git_dir: Path
    git: Git
    """It reads the store's objects. Those that it writes go when the transfer ends."""
    receiving: Git
    """It writes among the store's objects."""

    async def present(self, commits: Iterable[str]) -> list[str]:
        """Those that are here, whole or not. An agent's `git gc` may have taken any that no ref names."""
        found = await self.git.text("cat-file", "--batch-check=%(objectname)", stdin="\n".join(commits).encode())
        return [line for line in found.splitlines() if " " not in line]

    def claim_to_have(self, commits: Iterable[str]) -> None:
        """Write refs for these commits, so that a fetch is sent only what they do not reach."""
        with writing(self.git_dir):
            (self.git_dir / "packed-refs").write_text("".join(f"{each} refs/had/{each}\n" for each in set(commits)))

    async def objects(self, commits: Iterable[str], *flags: str, beyond: Iterable[str]) -> list[str] | None:
        """What `commits` reach and `beyond` do not. None if some is missing, as after a fetch that was killed."""
        revisions = "".join(f"{each}\n" for each in (*commits, *(f"^{each}" for each in beyond)))
        command = ("rev-list", "--objects", "--no-object-names", *flags, "--stdin")
        found = await self.git.run(*command, stdin=revisions.encode(), ok=(0, 128))
        return None if found.status else found.text.split()
