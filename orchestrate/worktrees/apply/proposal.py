"""Working out the merge of a run's result into the user's current branch. No file of theirs is touched."""

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrate.errors import OrchestrateError
from orchestrate.text import listing
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import Git, changes, commit_tree, merge_trees, nul_separated


@dataclass(frozen=True)
class Proposal:
    head: str
    target: str
    """Where the user's branch is to move."""
    to_check: str
    """`target`, with the uncommitted changes that the run started from and may depend on, as they are now."""


async def propose_merge(checkout: Checkout, *, tip: str, branch: str, snapshot: str | None) -> Proposal | None:
    """None if `tip` is already merged. `snapshot` is the run's base, if that was made of uncommitted changes."""
    git = replace(checkout.git, environment=await checkout.identity())
    head = await checkout.head()
    if tip == snapshot or await git.contains(head, tip):
        return None
    # The user already has what the snapshot held, committed or not. Only what came after it is new to them.
    if snapshot and not (
        await git.contains(tip, snapshot)
        and await git.contains(head, f"{snapshot}^")
        and not await git.contains(head, snapshot)
    ):
        snapshot = None
    if not snapshot and await git.contains(tip, head):
        return Proposal(head, tip, tip)
    ours = await commit_tree(git, f"{head}^{{tree}}", "Stand-in", snapshot, head) if snapshot else head
    merge = await merge_trees(git, ours, tip)
    if not merge.clean:
        first = "Commit the changes that the run started from, and apply again. Or, to" if snapshot else "To"
        result = branch if await checkout.head_of(branch) == tip else tip
        raise OrchestrateError(
            f"{branch} conflicts with your branch in {listing(merge.conflicts)}.\n"
            f"{first} resolve it by hand, type: git merge {shlex.quote(result)}"
        )
    target = await commit_tree(git, merge.tree, f"Merge branch '{branch}'\n", head, tip)
    return Proposal(head, target, await _with_uncommitted(git, head, target, snapshot) if snapshot else target)


async def propose_squash(
    checkout: Checkout, *, base: str, tip: str, branch: str, run_id: str, snapshot: str | None
) -> Proposal | None:
    """One commit with the changes from `base` to `tip`. A merge would bring back the history that the user dropped."""
    git = replace(checkout.git, environment=await checkout.identity())
    head, trailer = await checkout.head(), f"Orchestrate-Applied: {run_id} "
    earlier = await git.text("log", "-1", "--fixed-strings", f"--grep={trailer}", "--format=%B", head, "--")
    if (applied := re.search(f"{trailer}([0-9a-f]+)", earlier)) and await git.has_commit(applied[1]):
        base = applied[1]
    # Both sides get `base` as their parent, since the branch may have been rewritten too.
    ours, theirs = [await commit_tree(git, f"{each}^{{tree}}", "Stand-in", base) for each in (head, tip)]
    merge = await merge_trees(git, ours, theirs)
    if not merge.clean:
        raise OrchestrateError(
            f"{branch} conflicts with your branch in {listing(merge.conflicts)}.\n"
            f"To resolve it by hand, type: git cherry-pick --no-commit {theirs}"
        )
    if not await changes(git, head, merge.tree):
        return None
    subjects = await git.text("log", "--reverse", "--no-merges", "--format=- %s", f"{base}..{tip}", "--")
    target = await commit_tree(git, merge.tree, f"Apply branch '{branch}'\n\n{subjects}\n\n{trailer}{tip}\n", head)
    return Proposal(head, target, await _with_uncommitted(git, head, target, snapshot) if snapshot else target)


async def _with_uncommitted(git: Git, head: str, target: str, snapshot: str) -> str:
    applied = {change.path for change in await changes(git, head, target)}
    paths = [
        change.path
        for change in await changes(git, f"{snapshot}^", snapshot)
        if change.path not in applied and not change.is_gitlink and _can_be_staged(git.cwd / change.path)
    ]
    with TemporaryDirectory() as folder:
        git = git.with_index(Path(folder, "index"))
        await git.run("read-tree", target)
        await git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=nul_separated(paths))
        return await commit_tree(git, await git.text("write-tree"), "With uncommitted changes", target)


def _can_be_staged(path: Path) -> bool:
    return path.parent.resolve() == path.parent and (path.is_symlink() or not path.is_dir())
