"""Merging a run's result into the user's current branch."""

import shlex
from dataclasses import dataclass, replace

from orchestrate.errors import OrchestrateError
from orchestrate.text import listing
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import GitError, commit_tree, merge_trees


@dataclass(frozen=True)
class Applied:
    commit: str
    changed: bool


async def apply_result(checkout: Checkout, *, base: str, tip: str, branch: str, base_is_snapshot: bool) -> Applied:
    """The merge is worked out away from the files, so that it either succeeds whole or changes nothing."""
    git = replace(checkout.git, environment=await checkout.identity())
    head = await checkout.head()
    if tip == base or await git.contains(head, tip):
        return Applied(head, changed=False)
    # The user already has what the snapshot held, committed or not. Only what came after it is new to them.
    skips_snapshot = base_is_snapshot and await git.contains(head, f"{base}^") and not await git.contains(head, base)
    if not skips_snapshot and await git.contains(tip, head):
        target = tip
    else:
        ours = await commit_tree(git, f"{head}^{{tree}}", "Stand-in", base) if skips_snapshot else head
        merge = await merge_trees(git, ours, tip)
        if not merge.clean:
            first = "Commit the changes that the run started from, and apply again. Or, to" if skips_snapshot else "To"
            result = branch if await git.resolve(f"refs/heads/{branch}") == tip else tip
            raise OrchestrateError(
                f"{branch} conflicts with your branch in {listing(merge.conflicts)}. Nothing was changed.\n"
                f"{first} resolve it by hand, type: git merge {shlex.quote(result)}"
            )
        target = await commit_tree(git, merge.tree, f"Merge branch '{branch}'\n", head, tip)
    try:
        await git.run("merge", "--quiet", "--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore", target)
    except GitError as error:
        raise OrchestrateError(f"Nothing was changed, because git refused:\n{error.stderr}") from error
    return Applied(target, changed=True)
