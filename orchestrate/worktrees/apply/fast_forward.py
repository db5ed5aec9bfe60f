"""What `git merge --ff-only` does to a checkout, but whole or not at all, on a full disk and under any signal.

git writes the new files and the new index to a staging folder. `switcher.py` then renames them into place.
"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

import trio

from orchestrate.errors import OrchestrateError
from orchestrate.store.files import blame_full_disk, is_real_folder, noticing_full_disk, opened, write_atomically
from orchestrate.text import listing, well_formed
from orchestrate.worktrees.apply import switcher
from orchestrate.worktrees.apply.switcher import INDEX, NEW, OLD, PLAN, Plan, Stamp, stamp
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import GITLINK_MODE, Change, GitError, changes

_UNFINISHED = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick"}


class HalfAppliedError(OrchestrateError):
    """The checkout could be neither changed nor put back."""


class FastForward:
    def __init__(self, checkout: Checkout) -> None:
        assert checkout.git.git_dir
        self._git, self._root, self._git_dir = checkout.git, checkout.root, checkout.git.git_dir
        self._state = self._git_dir / "orchestrate-apply"
        self._with_new_index = self._git.with_index(self._state / INDEX)
        # A rename cannot leave its file system, and a linked worktree's git directory may be on another.
        is_beside_files = self._git_dir.parent == self._root and not self._git_dir.is_mount()
        self._staging = self._state / "files" if is_beside_files else self._root / ".orchestrate-apply"

    async def recover(self) -> None:
        """Undo or finish an apply that a power cut interrupted, and wait for one that is under way."""
        if self._state.exists():
            async with self._lock() as lock:
                await self._clear_up(lock)

    async def rehearse(self, head: str, target: str) -> None:
        """Raise if uncommitted work is in the way, so that the user need not wait for a check to hear of it."""
        async with self._with_switcher():
            await self._prepare_index(head, target)

    async def run(self, head: str, target: str, reflog_message: str) -> None:
        """Cancellation changes nothing while files are staged. After that, it waits for the outcome."""
        async with self._with_switcher() as process:
            index = stamp(self._git_dir / "index")
            changed, outgoing = await self._prepare_index(head, target)
            await self._stage(head, target)
            folders, incoming = await trio.to_thread.run_sync(self._list_staged, outgoing)
            locks = await self._ref_locks()
            plan = Plan(head, target, reflog_message, locks, index, outgoing, folders, incoming, changed)
            await trio.to_thread.run_sync(write_atomically, self._state / PLAN, json.dumps(asdict(plan)).encode())
            complaint = await _outcome(process, b"go")
        if await self._git.resolve("HEAD") != target:
            blame_full_disk(self._git_dir, complaint)
            raise OrchestrateError(complaint or "The process that changes your files was killed. Apply again.")
        with suppress(OrchestrateError):
            await self._git.run("update-index", "-q", "--refresh")  # A rename changes a time that the index holds.

    @asynccontextmanager
    async def _lock(self) -> AsyncIterator[int]:
        """Locks the git directory itself, so no lock file is left. The switcher inherits the lock and outlives us."""
        with opened(self._git_dir, os.O_RDONLY) as descriptor:
            await trio.to_thread.run_sync(fcntl.flock, descriptor, fcntl.LOCK_EX)
            yield descriptor

    @asynccontextmanager
    async def _with_switcher(self) -> AsyncIterator[subprocess.Popen[bytes]]:
        """Starts the switcher first, so that it removes the staged files however the block or this process ends."""
        async with self._lock() as lock:
            await self._clear_up(lock)
            process = self._start_switcher(lock)
            try:
                with noticing_full_disk(self._root):
                    self._state.mkdir()
                    yield process
            finally:
                with trio.CancelScope(shield=True):
                    if process.returncode is None:
                        await _outcome(process)
                    await self._clear_up(lock)

    async def _clear_up(self, lock: int) -> None:
        if self._state.exists():
            complaint = await _outcome(self._start_switcher(lock))
            if (self._state / PLAN).exists():
                raise HalfAppliedError(
                    f"An apply was cut off, and {self._root} could not be put in order. {complaint}\n"
                    "Mend that, and apply again."
                )

    def _start_switcher(self, lock: int) -> subprocess.Popen[bytes]:
        places = map(str, (self._root, self._state, self._staging))
        return subprocess.Popen(
            [sys.executable, "-I", "-S", switcher.__file__, *places, *self._git.command([])],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=self._git.variables(),
            pass_fds=[lock],
            start_new_session=True,
        )

    async def _prepare_index(self, head: str, target: str) -> tuple[list[str], dict[str, Stamp]]:
        """Copy the index, and make sure that nothing would be lost. Returns the changed paths, and what must go."""
        for name, what in _UNFINISHED.items():
            if (self._git_dir / name).exists():
                raise OrchestrateError(f"You are in the middle of a {what}. Finish it, or type: git {what} --abort")
        git = self._with_new_index
        if (index := self._git_dir / "index").exists():
            await trio.to_thread.run_sync(shutil.copy2, index, self._state / INDEX)
        not_yet_staged = {change.path for change in await changes(git, target)}
        wanted = [change for change in await changes(git, head, target) if change.path in not_yet_staged]
        outgoing = await trio.to_thread.run_sync(self._outgoing, wanted)  # First, so that any later edit shows.
        await git.run("update-index", "-q", "--refresh", ok=(0, 1))
        try:
            await git.run("read-tree", "--dry-run", "-m", "-u", head, target)
        except GitError as error:
            raise OrchestrateError(
                f"Your uncommitted changes are in the way. Commit or stash them, and apply again.\n{error.stderr}"
            ) from error
        return [change.path for change in wanted], outgoing

    def _outgoing(self, wanted: Sequence[Change]) -> dict[str, Stamp]:
        """The tracked files that are replaced or deleted, and then the folders that this empties for a file."""
        files, folders = set(), []
        for change in wanted:
            path = self._root / change.path
            if not stamp(path) or path.parent.resolve() != path.parent:  # Behind a link, it is another file.
                continue
            if not is_real_folder(path):
                files |= {change.path} if change.status != "A" else set()
            elif change.status == "D":
                folders += [change.path] if change.is_gitlink and not any(path.iterdir()) else []
            elif not change.new.startswith(GITLINK_MODE):
                folders.append(change.path)
        in_the_way = {path for folder in folders for path in _files_in(self._root, folder)}
        for change in wanted:
            if change.status != "D":
                in_the_way.update(self._first_file_on(change.path))
        going = set(map(self._identity, files))
        if lost := sorted(path for path in in_the_way if self._identity(path) not in going):
            raise OrchestrateError(
                f"Untracked or ignored files are in the way: {well_formed(listing(lost))}. Move them, and apply again."
            )
        return {path: stamp(self._root / path) for path in (*sorted(files), *folders)}

    def _identity(self, path: str) -> tuple[str, int]:
        """Where letter case is ignored, `a` and `A` are one file, and a rename would be in its own way."""
        return path.casefold(), (self._root / path).lstat().st_ino

    def _first_file_on(self, path: str) -> list[str]:
        """The path itself, or a file or link that stands where one of its folders should be."""
        for each in reversed([Path(path), *Path(path).parents[:-1]]):
            if not is_real_folder(self._root / each):
                return [str(each)] if stamp(self._root / each) else []
        return []

    async def _stage(self, head: str, target: str) -> None:
        """Given an empty work tree, git writes only the files that change, with their filters, modes and line ends."""
        for name in (NEW, OLD):
            (self._staging / name).mkdir(parents=True)
        (self._staging / ".gitignore").write_text("*\n")
        new = self._staging / NEW
        git = replace(self._with_new_index, cwd=new, work_tree=new).with_variables(CHECKOUT_ROOT=str(self._root))
        # A filter may be a script of the project, named by a relative path.
        commands = await self._git.settings(r"^filter\..*\.(smudge|clean|process)$")
        go_back = 'cd "$CHECKOUT_ROOT"; export GIT_WORK_TREE="$CHECKOUT_ROOT"'
        flags = [word for key, command in commands.items() if command for word in ("-c", f"{key}={go_back}; {command}")]
        await git.run(*flags, "read-tree", "-m", "-u", head, target)

    def _list_staged(self, outgoing: dict[str, Stamp]) -> tuple[list[str], dict[str, Stamp]]:
        new = self._staging / NEW
        folders = [os.path.relpath(folder, new) for folder, _, _ in os.walk(new)][1:]
        missing = [
            folder
            for folder in folders
            if not is_real_folder(self._root / folder)
            or any(str(parent) in outgoing for parent in Path(folder).parents)
        ]
        return missing, {path: stamp(new / path) for path in _files_in(new, ".")}

    async def _ref_locks(self) -> list[str]:
        branch = await self._git.text("rev-parse", "--symbolic-full-name", "HEAD")
        paths = ("--git-path", "HEAD", "--git-path", branch)
        found = await self._git.text("rev-parse", "--path-format=absolute", *paths)
        return [f"{path}.lock" for path in found.split("\n")]


async def _outcome(process: subprocess.Popen[bytes], order: bytes = b"") -> str:
    """Wait for the switcher. Returns what went wrong, if it says so."""
    _, complaint = await trio.to_thread.run_sync(process.communicate, order)
    return complaint.decode(errors="replace").strip()


def _files_in(root: Path, folder: str) -> Iterator[str]:
    for path in (root / folder).iterdir():
        relative = str(path.relative_to(root))
        yield from _files_in(root, relative) if is_real_folder(path) else [relative]
