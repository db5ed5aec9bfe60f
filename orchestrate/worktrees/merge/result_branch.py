"""A run's branch in the user's repository. The user's commits to it, rewrites and renames are all respected."""

import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from orchestrate.errors import OrchestrateError
from orchestrate.store.files import write_atomically
from orchestrate.text import listing
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import changes, commit_tree, merge_trees

_PUBLISHED_FILE = "published"
"""In the run's folder: the commit to which the run last moved the branch. Each machine has a branch of its own."""


@dataclass(frozen=True)
class ResultBranch:
    """The commits that its methods are given must be in the user's repository."""

    checkout: Checkout
    name: str
    run_id: str
    base: str
    folder: Path | None
    """The run's folder, if the run was driven from this clone."""
    upstreams: tuple[str, ...] = ()
    """The commits that `sync` was given. They are not the run's work, whatever has become of their branches."""

    async def head(self) -> str | None:
        return await self.checkout.head_of(self.name)

    async def located(self) -> Self:
        """The branch under its present name. `git branch -m` keeps the reflog, and notes the old name in it."""
        if await self.head():
            return self
        note = f"--grep-reflog=Branch: renamed refs/heads/{self.name} to "
        command = ("log", "--walk-reflogs", "--branches", "--fixed-strings", note, "--format=%gD", "--")
        found = await self.checkout.git.text(*command)
        return replace(self, name=found.partition("@{")[0].removeprefix("refs/heads/") or self.name)

    def note_published(self, commit: str) -> None:
        if self.folder and commit != self._published():
            write_atomically(self.folder / _PUBLISHED_FILE, commit.encode(), durable=False)

    async def was_rewound(self, tip: str) -> bool:
        """Whether moving the branch on to `tip` would bring back commits that the user took off it."""
        head = await self.head()
        return (
            head is not None
            and await self.checkout.git.contains(tip, head)
            and head != await self._last_held(head, tip)
        )

    async def is_as_published(self) -> bool:
        return await self.head() == self._published()

    async def result(self, head: str, tip: str) -> str:
        """The branch's `head`, with whatever landed up to `tip` and never reached it."""
        if head == tip or await self._last_held(head, tip) == tip:
            return head
        return await self.joined(head, tip)

    async def joined(self, head: str, tip: str) -> str:
        """The files of `result`, in a commit that descends from both, so that later merges undo neither's work."""
        git = self.checkout.git
        if await git.contains(head, tip):
            return head
        held = await self._last_held(head, tip)
        if held == head:
            return tip
        # With fixed dates, asking again gives the same commit, which a second `apply` then finds merged.
        date = await git.text("log", "-1", "--format=%cI", tip, "--")
        dates = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        git = replace(git, environment=await self.checkout.identity() | dates)
        merge = await merge_trees(git, await commit_tree(git, f"{head}^{{tree}}", "Stand-in", held), tip)
        if not merge.clean:
            has_all = await git.contains(head, held)
            how = f"git merge {tip}" if has_all else f"git cherry-pick {held}..{tip}\n  git merge -s ours {tip}"
            raise OrchestrateError(
                f"Your changes to {self.name} conflict with work that landed later, in {listing(merge.conflicts)}. "
                f"To resolve that by hand, type:\n  git switch {shlex.quote(self.name)}\n  {how}\n  git switch -"
            )
        return await commit_tree(git, merge.tree, f"Merge run {self.run_id} into {self.name}\n", head, tip)

    async def fork_point(self, result: str) -> str:
        """What to compare `result` with: the base, or the newer work that the user has rebased it on or merged in."""
        git, span = self.checkout.git, [result, f"^{self.base}"]
        if self.upstreams:
            merged = set((await git.text("rev-list", *span, "--")).split()).intersection(self.upstreams)
            span += [f"^{commit}" for commit in merged]
        history = (await git.text("rev-list", "--topo-order", "--reverse", "--parents", *span, "--")).splitlines()
        trailer = f"--grep=Orchestrate-Run: {self.run_id}"
        own = set((await git.text("rev-list", "--fixed-strings", trailer, *span, "--")).split())
        if len(own) < len(history):
            own |= await self._on_no_other_branch(result, has_trailers=bool(own))
        below = set()
        for commit, *parents in map(str.split, history):
            if commit in own or own.intersection(parents):
                own.add(commit)
                below.update(parents)
        if len(starts := below - own) < 2:
            return starts.pop() if starts else result if not own else self.base
        start, *others = (await git.text("merge-base", "--independent", *sorted(starts))).split()
        for other in others:  # Such as a snapshot of uncommitted changes, and a branch that was merged in.
            signing = replace(git, environment=await self.checkout.identity())
            start = await commit_tree(signing, (await merge_trees(git, start, other)).tree, "Stand-in", start, other)
        return start

    async def has_undone(self, commit: str, result: str) -> bool:
        """Whether the user has reverted or dropped a landed commit."""
        git, revert = self.checkout.git, f"--grep=This reverts commit {commit}"
        if not await git.has_commit(commit):
            return False
        if await git.text("rev-list", revert, result, f"^{commit}", "--"):
            return True
        changed = {change.path for change in await changes(git, f"{commit}^", commit)}
        return changed.isdisjoint(change.path for change in await changes(git, f"{commit}^", result))

    def _published(self) -> str | None:
        with suppress(FileNotFoundError):
            return (self.folder / _PUBLISHED_FILE).read_text("ascii", "replace") if self.folder else None
        return None

    async def _last_held(self, head: str, tip: str) -> str:
        """The latest of the run's tips that the branch ever held. This tells a reset branch from one that is behind."""
        git = self.checkout.git
        shared = (await git.run("merge-base", head, tip, ok=(0, 1))).text or self.base
        reflog = await git.text("rev-list", "--walk-reflogs", f"refs/heads/{self.name}", "--")
        held = {shared, self._published(), *reflog.split()}
        tips = (await git.text("rev-list", "--first-parent", tip, f"^{self.base}", "--")).split()
        return next((each for each in tips if each in held), shared)

    async def _on_no_other_branch(self, result: str, *, has_trailers: bool) -> set[str]:
        """The commits that only `result` has. Without trailers, branches that have merged `result` do not count."""
        only = () if has_trailers else (f"--no-contains={result}",)
        refs = await self.checkout.git.text("for-each-ref", *only, "--format=%(refname)", "refs/heads", "refs/remotes")
        others = "".join(f"^{ref}\n" for ref in refs.splitlines() if not ref.endswith(f"/{self.name}"))
        stdin = f"{result}\n^{self.base}\n{others}".encode(errors="surrogateescape")
        return set((await self.checkout.git.text("rev-list", "--stdin", stdin=stdin)).split())
