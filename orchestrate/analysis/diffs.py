"""What each task changed, read from git and cut to a size that a page can hold."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from orchestrate.analysis.delivery import Delivery
from orchestrate.tasks.task import Task
from orchestrate.worktrees.git import Git

_MOST_FILES = 100
_COMMITS_AT_ONCE = 50
_PATCH_CHARACTERS = 60_000
_OBJECT_ID = "[0-9a-f]{40}|[0-9a-f]{64}"
_DIFF = (
    *("-c", "core.bigFileThreshold=8m"),  # A larger file counts as binary, and so stays out of memory.
    *("diff-tree", "--stdin", "--always", "-r", "-M", "--patch", "--no-prefix", "--no-ext-diff", "--no-textconv"),
)


@dataclass(frozen=True)
class FileDiff:
    path: str
    note: str
    """Such as "new", or where it was renamed from."""
    added: int
    removed: int
    hunks: str
    is_cut: bool = False


@dataclass(frozen=True)
class Diff:
    files: list[FileDiff]
    """The first of them."""
    file_count: int
    added: int
    removed: int
    command: str
    """What shows all of it, in the user's repository."""
    commit: str | None
    """None for work that has not landed."""

    @property
    def is_cut(self) -> bool:
        return self.file_count > len(self.files) or any(file.is_cut for file in self.files)


async def task_diffs(delivery: Delivery, tasks: Sequence[Task], limit: int) -> dict[str, list[Diff]]:
    """Each commit that a task landed, and what is kept on its branch. Lost commits are left out.

    A diff has about `limit` characters.
    """
    commits = [commit for task in tasks for commit in task.commits if re.fullmatch(_OBJECT_ID, commit)]
    present = await _present(delivery.git, commits)
    revisions = {task.id: [commit for commit in task.commits if commit in present] for task in tasks}
    for task in tasks:
        if task.branch and not task.commit and (pair := await _unlanded(delivery, task.branch)):
            revisions[task.id].append(pair)
    diffs = await _read(delivery.git, list(dict.fromkeys(chain(*revisions.values()))), limit)
    return {task: [diffs[revision] for revision in own] for task, own in revisions.items()}


async def patch_for_model(git: Git, old: str, new: str) -> str:
    """The longest files are cut first, so that a lock file does not crowd out the code."""
    options = ("-c", "core.bigFileThreshold=8m", "diff", "--no-color", "--no-ext-diff", "-M")
    patch = (await git.run(*options, old, new, "--")).stdout.decode(errors="replace")
    sections = re.split(r"(?m)^(?=diff --git )", patch)
    share = max(_fair_share(list(map(len, sections)), _PATCH_CHARACTERS), 200)
    cut = "".join(each if len(each) <= share else f"{each[:share]}\n[… the rest of this file]\n" for each in sections)
    return cut if len(cut) <= 2 * _PATCH_CHARACTERS else f"{cut[: 2 * _PATCH_CHARACTERS]}\n[… more files]"


async def _present(git: Git, commits: Sequence[str]) -> set[str]:
    answer = await git.text("cat-file", "--batch-check=%(objectname)", stdin=_lines(commits))
    return set(answer.split("\n"))


async def _unlanded(delivery: Delivery, branch: str) -> str | None:
    """The branch's commit and, after a space, the one to compare it with."""
    users_git = delivery.repository.checkout.git if delivery.repository else delivery.git
    if not (commit := await users_git.resolve(f"refs/heads/{branch}")):
        return None
    base = (await delivery.git.run("merge-base", commit, delivery.tip, ok=(0, 1, 128))).text
    return f"{commit} {base}" if base else None


async def _read(git: Git, revisions: Sequence[str], limit: int) -> Mapping[str, Diff]:
    diffs = {}
    for first in range(0, len(revisions), _COMMITS_AT_ONCE):
        batch = revisions[first : first + _COMMITS_AT_ONCE]
        text = (await git.run(*_DIFF, stdin=_lines(batch))).stdout.decode(errors="replace")
        patches = re.split(rf"(?m)^(?:{_OBJECT_ID})\n", text)[1:]  # No line of a patch is a bare id.
        for revision, patch in zip(batch, patches, strict=True):
            commit, _, base = revision.partition(" ")
            command = f"git diff {base[:12]} {commit[:12]}" if base else f"git show {commit[:12]}"
            diffs[revision] = _parsed(patch, limit, command, None if base else commit)
    return diffs


def _lines(words: Sequence[str]) -> bytes:
    return "".join(f"{word}\n" for word in words).encode()


def _parsed(patch: str, limit: int, command: str, commit: str | None) -> Diff:
    sections = re.split(r"(?m)^diff --git ", patch)[1:]
    shown = min(len(sections), _MOST_FILES, max(1, limit // 400))
    share = _fair_share([len(section) for section in sections[:shown]], limit)
    files = [_file(section, share) for section in sections]
    added, removed = sum(file.added for file in files), sum(file.removed for file in files)
    return Diff(files[:shown], len(files), added, removed, command, commit)


def _fair_share(sizes: Sequence[int], limit: int) -> int:
    """The most that one file may have, so that a lock file does not crowd out the small ones after it."""
    for index, size in enumerate(sorted(sizes)):
        if size > (share := limit // (len(sizes) - index)):
            return share
        limit -= size
    return max(sizes, default=0)


def _file(section: str, limit: int) -> FileDiff:
    header, found, rest = section.partition("\n@@")
    hunks = f"@@{rest}".removesuffix("\n") if found else ""
    names = header.partition("\n")[0]
    path, notes = names[: len(names) // 2], []  # The name stands twice, unless it changed.
    if renamed := re.search(r"(?m)^rename from (.*)\nrename to (.*)$", header):
        path, notes = renamed[2], [f"was {renamed[1]}"]
    signs = {"new file": "new", "deleted file": "deleted", "new mode": "mode changed", "Binary": "binary or very large"}
    notes += [note for sign, note in signs.items() if f"\n{sign} " in header]
    kept = hunks if len(hunks) <= limit else hunks[:limit].rpartition("\n")[0]
    return FileDiff(path, ", ".join(notes), hunks.count("\n+"), hunks.count("\n-"), kept, is_cut=kept != hunks)
