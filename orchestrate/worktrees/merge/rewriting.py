"""Works out a branch without some of its commits. It only adds objects: no ref moves, and no file is touched."""

from collections.abc import Awaitable, Callable, Collection, Sequence

from orchestrate.errors import OrchestrateError
from orchestrate.text import listing
from orchestrate.worktrees.git import Git, Merge, commit_tree, merge_trees
from orchestrate.worktrees.merge.upstream import with_files_of

Mend = Callable[[Git, Merge, str, str], Awaitable[Merge]]
"""Gets a merge and its two commits, and resolves the conflicts that it can."""


class InTheWayError(OrchestrateError):
    """A commit that should stay builds on the lines of one that should go."""

    def __init__(self, commit: str | None, paths: Sequence[str]) -> None:
        super().__init__(f"Later work changes the same lines, in {listing(paths)}.")
        self.commit = commit
        self.paths = paths


async def rebuild(
    git: Git, chain: Sequence[str], unwanted: Collection[str], mend: Mend | None = None
) -> tuple[str, dict[str, str]]:
    """The new tip, and the new id of each commit that was made again. `chain` has the first parents, oldest first."""
    first = next(index for index, commit in enumerate(chain) if commit in unwanted)
    top, rewritten = await git.text("rev-parse", f"{chain[first]}^"), {}
    for commit in chain[first:]:
        if commit in unwanted:
            continue
        facts = await git.run("log", "-1", "-z", "--format=%P%x00%an%x00%ae%x00%aI%x00%B", commit, "--")
        parents, name, email, date, message = facts.fields
        merged = parents.split()[1:]
        picked = await pick(git, top, f"{commit}^", commit, mend)
        tree = picked.tree if picked.clean else await _merge_again(git, top, merged, picked, unwanted)
        if not tree:
            raise InTheWayError(commit, picked.conflicts)
        author = git.with_variables(GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email, GIT_AUTHOR_DATE=date)
        top = rewritten[commit] = await commit_tree(author, tree, message, top, *merged)
    return top, rewritten


async def tree_without(
    git: Git, tip: str, chain: Sequence[str], unwanted: Sequence[str], mend: Mend | None = None
) -> str:
    """The files of `tip` with these commits undone. They come oldest first."""
    if set(unwanted) <= set(chain):  # This way copes with a merge that resolved a conflict with one of them.
        return f"{(await rebuild(git, chain, unwanted, mend))[0]}^{{tree}}"
    for commit in reversed(unwanted):
        if not (undone := await pick(git, tip, commit, f"{commit}^", mend)).clean:
            raise InTheWayError(None, undone.conflicts)
        tip = await commit_tree(git, undone.tree, "Stand-in", tip)
    return f"{tip}^{{tree}}"


async def pick(git: Git, onto: str, old: str, new: str, mend: Mend | None = None) -> Merge:
    """Apply the change from `old` to `new`. Git 2.38 cannot be told a merge's base, hence the stand-ins."""
    ours, theirs = [await commit_tree(git, f"{each}^{{tree}}", "Stand-in", old) for each in (onto, new)]
    merge = await merge_trees(git, ours, theirs)
    return await mend(git, merge, ours, theirs) if mend else merge


async def last_landed(git: Git, work: str, run_id: str) -> str | None:
    """The run's latest commit that `work` was built on."""
    trailer = f"--grep=^Orchestrate-Run: {run_id}$"
    return await git.text("rev-list", "-1", "--first-parent", trailer, work, "--") or None


async def _merge_again(
    git: Git, top: str, merged: Sequence[str], picked: Merge, unwanted: Collection[str]
) -> str | None:
    """Where a merge resolved a conflict with work that is now gone, git may need no help any more."""
    if len(merged) != 1 or any([await git.contains(merged[0], commit) for commit in unwanted]):
        return None
    again = await merge_trees(git, top, merged[0])
    if again.clean:
        return again.tree
    if set(again.conflicts) & set(picked.conflicts):
        return None
    return await with_files_of(git, picked.tree, again.tree, picked.conflicts)
