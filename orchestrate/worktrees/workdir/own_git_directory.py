"""Lets a program commit in a worktree without any right to write to the repository that all worktrees share."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrate.store.files import remove_tree, write_atomically
from orchestrate.worktrees.git import add_settings
from orchestrate.worktrees.workdir.worktree import Worktree


@contextmanager
def own_git_directory(worktree: Worktree, own: Path) -> Iterator[None]:
    """Points the worktree's `.git` at `own`: a repository with the same HEAD and index, and borrowed objects.

    The runtime takes a worktree's files as they are, so it never reads what is committed there.
    """
    git_dir = worktree.git.git_dir
    assert git_dir
    if not own.exists():
        _copy(git_dir, own)
    _point(worktree.path, own)
    try:
        yield
    finally:
        if (worktree.path / ".git").exists():  # If not, the worktree was emptied, and is restored by that sign.
            _point(worktree.path, git_dir)


def _copy(git_dir: Path, own: Path) -> None:
    shared, draft = git_dir.parents[1], own.with_name(f"{own.name}.draft")
    remove_tree(draft, within=own.parent)
    for name in ("objects/info", "refs", "info"):
        (draft / name).mkdir(parents=True)
    sources = dict.fromkeys(("config", "shallow", "info/exclude", "info/attributes"), shared)
    sources |= dict.fromkeys(("HEAD", "ORIG_HEAD", "index", "config.worktree"), git_dir)
    for name, folder in sources.items():
        if (folder / name).exists():
            shutil.copy2(folder / name, draft / name)
    (draft / "objects/info/alternates").write_bytes(os.fsencode(shared / "objects") + b"\n")
    add_settings(draft / "config", {"gc.auto": "0"})
    draft.rename(own)


def _point(worktree: Path, git_dir: Path) -> None:
    if (worktree / ".git").is_dir():
        remove_tree(worktree / ".git", within=worktree)
    write_atomically(worktree / ".git", b"gitdir: " + os.fsencode(git_dir) + b"\n", durable=False)
