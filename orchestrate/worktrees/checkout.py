"""The user's own repository. A run reads it and adds branches to it, and nothing else."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import trio

from orchestrate.errors import UsageError
from orchestrate.worktrees.git import FETCH_ONLY, STAY_OUT_OF_SUBMODULES, Git, GitError, gitlinks

_FIRST_COMMIT = "  git add -A\n  git commit --allow-empty -m 'First commit'"
# A command asks half a dozen times before it starts. An answer stands while the nearest `.git` is the same one.
_FOUND = trio.lowlevel.RunVar[dict[tuple[Path, object], list[Path]]]("checkouts")


class NoHistoryError(UsageError):
    """There is no repository, or no commit in it, so there is nothing to make a worktree of."""


@dataclass(frozen=True)
class Checkout:
    root: Path
    common_dir: Path
    """The git directory that all of the repository's worktrees share."""
    git: Git

    @classmethod
    async def find(cls, directory: Path) -> Self:
        """The checkout that holds `directory`, which may be a subfolder or a linked worktree."""
        _FOUND.set(found := _FOUND.get({}))
        if (key := (directory, _nearest_marker(directory))) not in found:
            found[key] = await _locate(directory)
        root, git_dir, common_dir = found[key]
        return cls(root, common_dir, Git(root, git_dir, root))

    @classmethod
    async def around(cls, directory: Path) -> Self | None:
        """Like `find`, for work that can do without a repository."""
        try:
            return await cls.find(directory)
        except UsageError:
            return None

    @classmethod
    async def of_project(cls, common_dir: Path) -> Self | None:
        """A repository's refs and objects only. The worktree that a run was started in may be long gone."""
        git = Git(common_dir, common_dir)
        return cls(common_dir, common_dir, git) if await git.succeeds("rev-parse", "--git-dir") else None

    async def head(self) -> str:
        if commit := await self.git.resolve("HEAD^{commit}"):
            return commit
        raise NoHistoryError(f"{self.root} has no commit yet, and a run starts from one. Type:\n{_FIRST_COMMIT}")

    async def uncommitted_paths(self) -> list[str]:
        status = await self.git.run(
            "status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal", STAY_OUT_OF_SUBMODULES
        )
        return [entry[3:] for entry in status.fields]

    async def controlling_paths(self) -> list[Path]:
        """The git directory, hooks and included settings: files that decide what the user's next git command runs."""

        async def configured(key: str) -> list[str]:
            return (await self.git.run("config", "-z", "--path", "--get-all", key, ok=(0, 1))).fields

        folders = [self.root / each for each in await configured("core.hooksPath") if each != os.devnull]
        folders += [each.parent for each in folders if each.name == "_"]  # husky's own hooks run those beside them.
        links = [each for each in (self.common_dir / "hooks").glob("*") if each.is_symlink()]
        included = [self.common_dir / each for each in await configured("include.path")]
        submodules = [self.root / path for path in await gitlinks(self.git)]
        pointers = [each / ".git" if (each / ".git").exists() else each for each in submodules]
        return [self.common_dir, *folders, *links, *(each.resolve() for each in included), *pointers]

    async def identity(self) -> dict[str, str]:
        """Variables that sign commits with the user's name, or with ours if they have set none."""
        variables: dict[str, str] = {}
        for role in ("AUTHOR", "COMMITTER"):
            ident = await self.git.run("-c", "user.useConfigOnly=true", "var", f"GIT_{role}_IDENT", ok=(0, 128))
            match = re.match(r"(.+) <(.*)> ", ident.text)
            name, email = match.groups() if match else ("orchestrate", "orchestrate@localhost")
            variables |= {f"GIT_{role}_NAME": name, f"GIT_{role}_EMAIL": email}
        return variables

    async def check_new_branch(self, branch: str) -> None:
        if (
            branch.startswith("-")
            or branch in ("HEAD", "@")
            or not await self.git.succeeds("check-ref-format", _ref(branch))
        ):
            raise UsageError(f"{branch!r} is not a valid branch name. Choose another with --branch.")
        for name in (await self.git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")).splitlines():
            if f"{name}/".startswith(f"{branch}/") or branch.startswith(f"{name}/"):
                raise UsageError(
                    f"The branch {name} already exists, so {branch} cannot be made. Choose another with --branch, "
                    f"or rename it: git branch -m {shlex.quote(name)} NEW-NAME"
                )

    async def current_ref(self) -> str:
        """The full name of the branch that is checked out, or `HEAD` if none is."""
        return (await self.git.run("symbolic-ref", "--quiet", "HEAD", ok=(0, 1))).text or "HEAD"

    async def head_of(self, branch: str) -> str | None:
        return await self.git.resolve(_ref(branch))

    async def has_branch(self, branch: str) -> bool:
        return await self.head_of(branch) is not None

    async def delete_branch(self, branch: str) -> bool:
        """Returns False if the user has it checked out."""
        if await self.git.text("for-each-ref", "--format=%(worktreepath)", _ref(branch)):
            return False
        await self.git.run("update-ref", "-d", _ref(branch))
        return True

    async def keeps(self, commit: str) -> bool:
        """Whether some ref here reaches `commit`, so that git will not prune it."""
        if not await self.git.has_commit(commit):
            return False
        return bool(await self.git.text("for-each-ref", "--count=1", f"--contains={commit}"))

    async def fetch(self, source: Path, commit: str, branch: str | None = None) -> None:
        """Bring in a commit, and fast-forward `branch` to it. git refuses if the branch is checked out anywhere."""
        wanted = f"{commit}:{_ref(branch)}" if branch else commit
        # A shallow clone may have pruned the commit that the run started from.
        await self.git.run(*FETCH_ONLY, "--update-shallow", source, wanted)


async def _locate(directory: Path) -> list[Path]:
    try:
        found = await Git(directory).text(
            "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir"
        )
    except GitError as error:
        if "not a git repository" not in error.stderr:
            raise UsageError(f"git cannot use {directory} as a checkout: {error.stderr}") from error
        raise NoHistoryError(
            f"{directory} is not in a git repository. To make it one, type:\n  git init\n{_FIRST_COMMIT}"
        ) from error
    return [Path(line).resolve() for line in found.split("\n")[-3:]]


def _nearest_marker(directory: Path) -> object:
    """A cache key that changes when the nearest `.git` is made, replaced or removed, or gets a new config file."""
    with suppress(OSError, RuntimeError):
        for folder in (real := directory.resolve(strict=True), *real.parents):
            with suppress(FileNotFoundError):
                status = (folder / ".git").stat()
                return folder, status.st_ino, status.st_ctime_ns
    return None


def _ref(branch: str) -> str:
    return f"refs/heads/{branch}"
