"""The git remote through which a run's machines share code. docs/guides/machines.md has the whole picture.

Every method takes the `Git` of a run's private repository or of a checkout, and changes none of its refs or settings.
An outage is waited out. A refusal is a `StoreError`. Cancellation ends git at once, and all of it is safe to repeat.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrate.errors import UsageError
from orchestrate.store.files import StoreError
from orchestrate.store.outages import OutageError, OutageRetry
from orchestrate.text import safe_name
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import Git, commit_tree
from orchestrate.worktrees.remote import lfs
from orchestrate.worktrees.remote.fetch import GoneError, check_commits, clone, fetch
from orchestrate.worktrees.remote.transfer import ORIGIN, ObjectStore, Tips, Transfer
from orchestrate.worktrees.remote.transport import PING, RefusedError, Transport, mentions
from orchestrate.worktrees.remote.url import resolve_remote

__all__ = ["START", "GoneError", "RefusedError", "Remote", "resolve_remote"]

START = "start"
"""The branch that `check` leaves. While it is there, no push has to send the history again."""

_PROBE = "probe"
_DELETED_AT_ONCE = 200
_PUSH = ("push", "--porcelain", "--progress", "--no-follow-tags", "--no-signed", "--recurse-submodules=no", ORIGIN)
_PROBER = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "orchestrate"), ("EMAIL", "orchestrate@localhost"))
}


class Remote:
    def __init__(self, url: str, run_id: str, patience: OutageRetry) -> None:
        self.url = url
        self.prefix = f"orchestrate/{safe_name(run_id)}-shared"
        self._transport = Transport(url, patience)
        self._object_stores: dict[Path, ObjectStore] = {}
        self._pushed = Tips()
        """The remote has the LFS files of these, and of `_start`."""
        self._start: list[str] = []
        self._takes_atomic = True

    async def check(self, git: Git, *, commit: str) -> None:
        """Push `commit` as `START`, and try all else that a run does. Raises `UsageError`, even for an outage."""
        transport, probe = Transport(self.url, OutageRetry(seconds=0)), self._ref(_PROBE)
        with (await self._object_store(git)).transfer(self.url) as transfer:
            author = replace(transfer.git, environment={**_PROBER, **git.environment})
            child = await commit_tree(author, f"{commit}^{{tree}}", "Check that branches can be replaced", commit)
            try:
                await transport.run(transfer.git, *PING)
                await lfs.upload(transport, transfer, commit, beyond=())
                # Unless it asks, git sends all history to a remote whose branches have moved on from ours.
                asking = ("-c", "push.negotiate=true")
                await transport.run(transfer.git, *asking, *_PUSH, f"+{commit}:{self._ref(START)}", f"+{child}:{probe}")
                await transport.run(transfer.git, *_PUSH, f"+{commit}:{probe}")
                await transport.run(transfer.git, *_PUSH, f":{probe}")
            except OutageError as error:
                raise UsageError(f"{error} Check the address, and that the repository exists.") from error
            except RefusedError as error:
                with suppress(StoreError):
                    await transport.run(transfer.git, *_PUSH, f":{self._ref(START)}", f":{probe}")
                raise UsageError(str(error)) from error
        self._start = [commit]

    async def push(self, git: Git, commit: str, name: str, *, dropping: Iterable[str] = ()) -> None:
        """Set the run's branch `name` to `commit`, whatever it was, and delete any in `dropping` that exist."""
        check_commits(commit)
        store = await self._object_store(git)
        deletions = [f":{self._ref(each)}" for each in dict.fromkeys(dropping) if each != name]
        with store.transfer(self.url) as transfer:
            await lfs.upload(self._transport, transfer, commit, beyond=[*self._start, *self._pushed])
            await self._replace(transfer, f"+{commit}:{self._ref(name)}", deletions)
        self._pushed.add(commit)
        store.whole.add(commit)

    async def fetch(self, git: Git, *commits: str) -> None:
        """The remote is not asked for what is here. Raises `GoneError` for a commit that is in neither place."""
        check_commits(*commits)
        await fetch(self._transport, await self._object_store(git), commits, self._ref("*"))

    async def branches(self, git: Git) -> list[str]:
        """The names of the run's branches on the remote."""
        with (await self._object_store(git)).transfer(self.url) as transfer:
            listed = await self._transport.run(transfer.git, "ls-remote", "--heads", ORIGIN, self._ref("*"))
        return [ref.removeprefix(self._ref("")) for ref in listed.split() if ref.startswith(self._ref(""))]

    async def delete(self, git: Git, names: Sequence[str]) -> None:
        with (await self._object_store(git)).transfer(self.url) as transfer:
            for start in range(0, len(names), _DELETED_AT_ONCE):
                await self._push(transfer, *(f":{self._ref(name)}" for name in names[start : start + _DELETED_AT_ONCE]))

    async def clone(self, folder: Path, commit: str, *, cache: Path | None = None) -> Checkout:
        """Make `folder` a checkout, detached at `commit`. Clones that share a `cache` fetch each object once.

        By default those in one parent folder do. A cache can be deleted whenever no clone is being made.
        """
        check_commits(commit)
        caches = cache or folder.parent / ".cache"
        checkout = await clone(self._transport, folder, commit, branches=self._ref("*"), caches=caches)
        self._start = [commit]
        return checkout

    async def _replace(self, transfer: Transfer, update: str, deletions: list[str]) -> None:
        """Push one branch and delete others. The deletions never go first: those branches hold the only copy."""
        if deletions and self._takes_atomic:
            try:
                await self._push(transfer, "--atomic", update, *deletions)
                return
            except RefusedError as error:
                if not mentions(error.said, "does not support --atomic"):
                    raise
                self._takes_atomic = False
        await self._push(transfer, update)
        if deletions:
            await self._push(transfer, *deletions)

    async def _push(self, transfer: Transfer, *arguments: str) -> None:
        await self._transport.run(transfer.git, *_PUSH, *arguments)

    async def _object_store(self, git: Git) -> ObjectStore:
        if (place := git.git_dir or git.cwd) not in self._object_stores:
            store = await ObjectStore.of(git)
            self._object_stores[place] = self._object_stores.setdefault(store.common_dir, store)  # Worktrees share one.
        return self._object_stores[place]

    def _ref(self, name: str) -> str:
        return f"refs/heads/{self.prefix}/{name}"
