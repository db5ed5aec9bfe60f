"""What an agent's part in a merge is measured against, so that upstream's changes never count as its own."""

from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrate.worktrees.git import Git, changes, commit_tree, merge_trees, unstage


async def merged_base(git: Git, tip: str, upstream: str) -> str:
    """A merge of the two that has upstream's side of each file that conflicts. It holds no markers, and never lands."""
    merge = await merge_trees(git, tip, upstream)
    tree = await with_files_of(git, merge.tree, upstream, merge.conflicts)
    return await commit_tree(git, tree, "Merge, with upstream's side of each conflict\n", tip, upstream)


async def before_work(git: Git, commit: str) -> str:
    """What a commit's author started from: its parent or, for a merge, git's own result, markers and all."""
    first, *others = (await git.text("rev-parse", f"{commit}^@")).split()
    if not others:
        return first
    return await commit_tree(git, (await merge_trees(git, first, others[0])).tree, "Stand-in", first, *others)


async def before_resolution(git: Git, submission: str) -> str:
    """Likewise, for a snapshot on a `merged_base`, or that base itself."""
    merge = await git.text("rev-list", "-1", "--first-parent", "--merges", submission, "--")
    return await before_work(git, merge or submission)


async def with_files_of(git: Git, tree: str, source: str, paths: Collection[str]) -> str:
    """The tree, with these paths as `source` has them."""
    if not paths:
        return tree
    with TemporaryDirectory() as folder:
        git = git.with_index(Path(folder, "index"))
        await git.run("read-tree", tree)
        await unstage(git, [change for change in await changes(git, source, tree) if change.path in paths])
        return await git.text("write-tree")
