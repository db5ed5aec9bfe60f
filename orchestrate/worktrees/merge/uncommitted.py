"""The user's files as they are: a commit of them for agents to start from, and merging work back into them."""

from dataclasses import dataclass, replace

import trio

from orchestrate.store.locks import Mutex
from orchestrate.text import well_formed
from orchestrate.worktrees.borrowing import copy_objects, set_lenders
from orchestrate.worktrees.git import Git, Merge, changes, merge_into_files, nul_separated, stage_all, unstage
from orchestrate.worktrees.merge.screening import unfit_contents, unfit_files
from orchestrate.worktrees.repository import Repository

_FILE_SYSTEM_SETTINGS = r"^core\.(filemode|symlinks|ignorecase)$"


@dataclass(frozen=True)
class Snapshot:
    commit: str
    """The user's HEAD, or a commit on top of it."""
    left_out: tuple[str, ...] = ()
    """Files that screening kept out. The commit has HEAD's version of each, if there is one."""


class UsersFiles:
    """Reads and merges into the user's files, without changing the user's index or HEAD.

    The files are staged among objects that the private repository cannot see. Only what passes screening joins it.
    """

    def __init__(self, repository: Repository) -> None:
        self._repository, self._checkout = repository, repository.checkout
        self._lock = Mutex(repository.path / "orchestrate-checkout.lock")
        self._unscreened = repository.path / "checkout-objects"
        self._snapshots: dict[tuple[str, str], Snapshot] = {}

    async def snapshot(self) -> Snapshot:
        async with self._lock.held():
            head = await self._checkout.head()
            await self._repository.keep(head)
            git, tree = await self._stage(head)
            if tree == await self._repository.tree_of(head):
                return Snapshot(head)
            if (head, tree) not in self._snapshots:
                self._snapshots[head, tree] = await self._screened(git, head, tree)
            return self._snapshots[head, tree]

    async def merge_into_files(self, base: str, theirs: str, *, only_if_clean: bool) -> Merge:
        """What a snapshot left out counts as the user's own change since `base`, and so is kept."""
        async with self._lock.held():
            git, tree = await self._stage(await self._checkout.head())
            return await merge_into_files(git, tree, base, theirs, only_if_clean=only_if_clean)

    async def _screened(self, git: Git, head: str, tree: str) -> Snapshot:
        changed = [each for each in await changes(git, head, tree) if not each.is_gitlink]  # A pointer holds nothing.
        git = git.with_index(self._repository.path / "screened.index")
        await git.run("read-tree", tree)
        await unstage(git, by_name := await unfit_files(git, changed, self._repository.drivers))
        await unstage(git, by_content := await unfit_contents(git, changed, head, await git.text("write-tree")))
        tree, left_out = await git.text("write-tree"), tuple(well_formed(each.path) for each in by_name + by_content)
        if tree == (heads_tree := await self._repository.tree_of(head)):
            return Snapshot(head, left_out)
        await copy_objects(git, tree, [heads_tree], self._repository.objects)
        return Snapshot(await self._repository.commit(tree, "Snapshot of uncommitted changes", head), left_out)

    async def _stage(self, head: str) -> tuple[Git, str]:
        """Stages the user's files in an index of our own, which is kept so that only changed files are read again."""
        index, root = self._repository.path / f"checkout-{head}.index", self._checkout.root
        (self._unscreened / "info").mkdir(parents=True, exist_ok=True)
        set_lenders(self._unscreened, [self._repository.objects])
        git = replace(self._repository.git, cwd=root, work_tree=root)
        git = git.with_index(index).with_variables(GIT_OBJECT_DIRECTORY=str(self._unscreened))
        if not index.exists():
            # Their entries include what they force-added. Files outside a sparse checkout are not deletions.
            entries = (await self._checkout.git.run("ls-files", "-sz")).stdout
            tagged = (await self._checkout.git.run("ls-files", "-tz")).fields
            sparse = [each[2:] for each in tagged if each.startswith("S ")]
            with trio.CancelScope(shield=True):
                await git.run("update-index", "-z", "--index-info", stdin=entries)
                await git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=nul_separated(sparse))
        # Their file system may have no links or executable bits, where ours has.
        quirks = await self._checkout.git.settings(_FILE_SYSTEM_SETTINGS)
        await stage_all(git, *(f"{key}={value}" for key, value in quirks.items()))
        return git, await git.text("write-tree")
