"""Remembers a worktree's files as its agent last left them, and restores any that something else has removed.

They are kept in a git index of their own, which a checkout replaces and each command of the agent's updates. What a
file tool has written since is kept as a plain copy, which needs no git process.
"""

import os
import shutil
import stat
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import trio

from orchestrate.concurrency import in_background
from orchestrate.store.files import WriteError, open_real, open_real_folder, remove_tree, write_atomically
from orchestrate.store.locks import Mutex
from orchestrate.text import MB
from orchestrate.worktrees.git import Change, Git, GitError, changes, nul_separated
from orchestrate.worktrees.workdir.own_git_directory import POINTER_FILE

INDEX_FILE = "known.index"

_LARGEST_COPY = 10 * MB
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0


class KnownFiles:
    """Every method does nothing while there is no index: before the first checkout, and during each."""

    def __init__(self, root: Path, git_dir: Path, git: Callable[[], Git], index_lock: Mutex, busy: Mutex) -> None:
        """Whatever changes the files on the agent's behalf holds a share of `busy`."""
        self.root, self.git_dir = root, git_dir
        self._worktree_git = git
        self._index_lock, self._busy = index_lock, busy
        self._index = git_dir / INDEX_FILE
        self._written = git_dir / "written"
        self._restored = git_dir / "restored"

    @property
    def are_kept(self) -> bool:
        return self._index.exists()

    @property
    def restored(self) -> list[str]:
        """The files that were put back, until `forget_restored`. Another process may have done that."""
        try:
            return os.fsdecode(self._restored.read_bytes()).split("\0")[:-1]
        except FileNotFoundError:
            return []

    def forget_restored(self) -> None:
        self._restored.unlink(missing_ok=True)

    async def forget(self) -> None:
        if self.are_kept:
            async with self._index_lock.held():
                self._index.unlink(missing_ok=True)
                remove_tree(self._written, within=self.git_dir)

    def start_from(self, index: Path) -> None:
        """Take the files of a git index as the known ones. It blocks."""
        draft = self._index.with_suffix(".draft")
        Path(shutil.copy2(index, draft)).replace(self._index)

    async def start_from_commit(self, commit: str) -> None:
        await self._git.run("read-tree", commit)

    async def others(self) -> list[Path]:
        """The files and nested repositories that are not known, ignored ones too."""
        listed = (await self._git.run("ls-files", "-z", "--others")).fields if self._is_usable else []
        written = self._written_names()
        return [self.root / name for name in listed if name not in written]

    async def changes_from(self, commit: str) -> list[Change]:
        """As of the latest `record`. It looks at no file, so it is quick in a worktree of any size."""
        return await changes(self._git, commit) if self._is_usable else []

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        """Files removed inside the block count as deleted on purpose. After a kill, only the latest are restored."""
        with ExitStack() as stack:
            async with self._index_lock.held():
                stack.enter_context(self._busy.shared())
            try:
                async with in_background(self._record_now_and_then):
                    yield
            finally:
                with trio.CancelScope(shield=True):
                    await self.record()

    async def record(self) -> None:
        """Make the files that are there now the known ones."""
        async with self._index_lock.held():
            if not self._is_usable:
                return
            if not self._is_linked:  # More than single files has gone, so nothing that is missing counts as deleted.
                await self._restore()
            with suppress(GitError):  # The older state stands, which errs towards keeping files.
                listed = await self._git.run("ls-files", "-z", "--modified", "--others", "--exclude-standard")
                await self._update(set(listed.fields))
                remove_tree(self._written, within=self.git_dir)

    async def record_written(self, paths: Iterable[Path]) -> None:
        """Like `record` for just these files, at a cost that does not grow with the worktree."""
        names = [str(path.relative_to(self.root)) for path in paths if path.is_relative_to(self.root)]
        async with self._index_lock.held():
            if self._is_usable:
                with suppress(OSError):  # The write itself has succeeded.
                    await trio.to_thread.run_sync(self._copy, names, self.root, self._written)

    async def restore(self) -> None:
        """Put back what is missing, unless the agent may be deleting it just now."""
        async with self._index_lock.held():
            await self.restore_under_lock()

    async def restore_under_lock(self) -> None:
        if self._is_usable and not self._busy.is_shared():
            await self._restore()

    def link(self) -> None:
        """Write the `.git` file by which the agent's own git commands find their repository. It blocks."""
        self.root.mkdir(parents=True, exist_ok=True)
        remove_tree(self.root / ".git", within=self.root)
        chosen, ours = self.git_dir / POINTER_FILE, b"gitdir: " + os.fsencode(self.git_dir) + b"\n"
        (self.root / ".git").write_bytes(chosen.read_bytes() if chosen.exists() else ours)

    @property
    def _is_usable(self) -> bool:
        return self.are_kept and self.root.resolve() == self.root

    @property
    def _is_linked(self) -> bool:
        return os.path.lexists(self.root / ".git")

    @property
    def _git(self) -> Git:
        return self._worktree_git().with_index(self._index)

    async def _restore(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        written = {name for name in self._written_names() if not os.path.lexists(self.root / name)}
        absent = sorted(written.union((await self._git.run("ls-files", "-z", "--deleted")).fields))
        replaced = {name for name in absent if self._lies_under_file(name)}  # By a command that was cut off.
        await self._update(replaced)
        if missing := [name for name in absent if name not in replaced]:
            write_atomically(self._restored, nul_separated(dict.fromkeys([*self.restored, *missing])))
            await trio.to_thread.run_sync(self._copy, written - replaced, self._written, self.root)
            staged = nul_separated([name for name in missing if name not in written])
            await self._git.run("checkout-index", "--index", "-z", "--stdin", stdin=staged)
        if not self._is_linked:
            self.link()

    def _written_names(self) -> set[str]:
        return {str(path.relative_to(self._written)) for path in self._written.rglob("*") if path.is_file()}

    def _copy(self, names: Iterable[str], source: Path, target: Path) -> None:
        """Copies each file atomically. No link is followed, since it could lead to what a sandbox hides."""
        for name in names:
            with open(source / name, "rb", opener=open_real) as file:
                if stat.S_ISREG((status := os.fstat(file.fileno())).st_mode) and status.st_size <= _LARGEST_COPY:
                    with open_real_folder((path := target / name).parent, create=True) as folder:
                        mode = stat.S_IMODE(status.st_mode)
                        write_atomically(path, file.read(), durable=False, mode=mode, folder=folder)

    def _lies_under_file(self, name: str) -> bool:
        folders = (self.root / each for each in Path(name).parents)
        return any(each.is_symlink() or each.is_file() for each in folders)

    async def _record_now_and_then(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            await trio.sleep(pause)
            started = trio.current_time()
            with suppress(WriteError):  # The command may have filled the disk, which is seen to when it ends.
                await self.record()
            # In a large worktree, looking must stay a small share of the time.
            pause = max(min(2 * pause, _LONGEST_PAUSE), 20 * (trio.current_time() - started))

    async def _update(self, paths: Collection[str]) -> None:
        gone, present = await trio.to_thread.run_sync(self._sort, paths) if paths else ([], [])
        for flags, chosen in ((["--force-remove"], gone), (["--add", "--replace"], present)):
            if chosen:
                await self._git.run("update-index", *flags, "-z", "--stdin", stdin=nul_separated(chosen))

    def _sort(self, paths: Iterable[str]) -> tuple[list[str], list[str]]:
        """The paths to remove from the index, and those to add. Nested repositories and huge files are in neither."""
        gone, present = [], []
        for name in paths:
            try:
                status = (path := self.root / name).lstat()
            except OSError:
                gone.append(name)
                continue
            if stat.S_ISDIR(status.st_mode):
                gone += [] if os.path.lexists(path / ".git") else [name]
            elif path.parent.resolve() != path.parent:
                gone.append(name)
            elif status.st_size <= _LARGEST_COPY:
                present.append(name)
        return gone, present
