"""The program that swaps staged files into a checkout and moves its branch, or else leaves both as they were.

It runs in a session of its own, so whatever ends `apply` does not end it. It waits for its stdin to close, carries out
the plan if it was told to, and removes the staging folder. Moving the branch decides the outcome: if the program is
itself cut off, its next run undoes the work before that point, and finishes the work after it.

It imports only the standard library, so that it is ready at once.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PLAN, INDEX = "plan.json", "index"
"""In the state folder, which is in the git directory."""
NEW, OLD = "new", "old"
"""In the staging folder, which is on the file system of the checkout."""

Stamp = list[int] | None


def stamp(path: Path) -> Stamp:
    """It changes when the file is written, and not when it is renamed. None if there is no such file."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return [status.st_mode, status.st_size, status.st_mtime_ns]


@dataclass(frozen=True)
class Plan:
    """Paths are relative to the checkout's root."""

    head: str
    target: str
    reflog_message: str
    ref_locks: list[str]
    """What git creates while it moves the branch."""
    index: Stamp
    outgoing: dict[str, Stamp]
    folders: list[str]
    """To be made, parents first."""
    incoming: dict[str, Stamp]
    changed: list[str]


class RefusedError(Exception):
    pass


class Switch:
    def __init__(self, plan: Plan, root: Path, state: Path, staging: Path, git: list[str]) -> None:
        self.plan, self.root, self.state, self.staging, self.git = plan, root, state, staging, git
        self._index = state.parent / "index"
        self._started = state / "started"
        """While this exists, the index's lock is ours."""
        self._moving_branch = state / "moving-branch"
        """While this exists, the branch's locks are ours."""

    def run(self) -> None:
        self._lock_index()
        self._swap_files()
        self._moving_branch.touch()
        try:
            self._git("update-ref", "-m", self.plan.reflog_message, "HEAD", self.plan.target, self.plan.head)
        finally:
            self._moving_branch.unlink()

    def settle(self) -> None:
        """Undo or finish `run`. After a power cut the user may have worked on, and nothing of theirs is touched."""
        if self._moving_branch.exists():
            for lock in self.plan.ref_locks:
                Path(lock).unlink(missing_ok=True)
        if self._started.exists():
            head, index = self._git("rev-parse", "HEAD"), self.state / INDEX
            if head == self.plan.head:
                self._undo()
            elif head == self.plan.target and index.exists() and stamp(self._index) == self.plan.index:
                index.replace(self._index)
            self._index.with_suffix(".lock").unlink(missing_ok=True)
            if head == self.plan.target:
                self._finish()
        (self.state / PLAN).unlink()

    def _lock_index(self) -> None:
        _sync([*(self.staging / NEW / path for path in self.plan.incoming), self.state / INDEX])
        self._started.touch()
        try:
            self._index.with_suffix(".lock").touch(exist_ok=False)
        except FileExistsError as error:
            self._started.unlink()
            raise RefusedError(f"{error.filename} exists. Let the other git command end, or remove it.") from error
        _sync([self.state, self.state.parent])

    def _swap_files(self) -> None:
        plan, root = self.plan, self.root
        expected = {self._index: plan.index} | {root / path: each for path, each in plan.outgoing.items()}
        if edited := next((path for path, each in expected.items() if stamp(path) != each), None):
            raise RefusedError(f"{edited} has just been changed by something else. Apply again.")
        for number, path in enumerate(plan.outgoing):
            (root / path).rename(self.staging / OLD / str(number))
        for path in plan.folders:
            (root / path).mkdir(exist_ok=True)
        for path in plan.incoming:
            if stamp(root / path):
                raise RefusedError(f"{root / path} has just been made by something else. Apply again.")
            (self.staging / NEW / path).rename(root / path)
        _sync({(root / path).parent for path in (*plan.outgoing, *plan.folders, *plan.incoming)})

    def _undo(self) -> None:
        plan, root = self.plan, self.root
        for path, staged in plan.incoming.items():
            if not stamp(self.staging / NEW / path) and stamp(root / path) == staged:
                (root / path).unlink()
        for path in reversed(plan.folders):
            with suppress(OSError):
                (root / path).rmdir()
        for number, path in reversed(list(enumerate(plan.outgoing))):
            if stamp(old := self.staging / OLD / str(number)) and not stamp(root / path):
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                old.rename(root / path)

    def _finish(self) -> None:
        if (self.state / INDEX).exists():  # The user's index is newer than the copy that ours was made from.
            paths = b"\0".join(map(os.fsencode, self.plan.changed))
            self._git("--literal-pathspecs", "reset", "-q", "--pathspec-from-file=-", "--pathspec-file-nul", text=paths)
        emptied = {str(folder) for path in self.plan.outgoing for folder in Path(path).parents[:-1]}
        for folder in sorted(emptied.difference(self.plan.changed), reverse=True):  # A new submodule's folder stays.
            with suppress(OSError):
                (self.root / folder).rmdir()
        shutil.rmtree(self.staging / OLD, ignore_errors=True)  # Makes room.
        with suppress(RefusedError):
            self._git("update-ref", "ORIG_HEAD", self.plan.head)

    def _git(self, *arguments: str, text: bytes = b"") -> str:
        # It inherits our other descriptors, so whoever waits for them to close waits for it too.
        done = subprocess.run([*self.git, *arguments], input=text, capture_output=True, close_fds=False, check=False)
        if done.returncode:
            raise RefusedError(done.stderr.decode(errors="replace").strip() or f"git {arguments[0]} was killed.")
        return done.stdout.decode().strip()


def _sync(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.exists() and not path.is_symlink():
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _remove(folder: Path) -> None:
    """If `apply` was killed while staging, its git is still writing here, until it finds its folder gone."""
    for _ in range(100):
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.01)


def main(root: str, state: str, staging: str, *git: str) -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):  # A shutdown sends these to every process.
        signal.signal(number, signal.SIG_IGN)
    os.set_inheritable(os.dup(sys.stderr.fileno()), True)
    is_wanted, plan = bool(sys.stdin.read()), Path(state, PLAN)
    try:
        if plan.exists():
            switch = Switch(Plan(**json.loads(plan.read_bytes())), Path(root), Path(state), Path(staging), list(git))
            try:
                if is_wanted:
                    switch.run()
            finally:
                switch.settle()
    except (OSError, RefusedError) as error:
        sys.exit(str(error))
    finally:
        if not plan.exists():  # Otherwise the next run needs them.
            _remove(Path(staging))
            _remove(Path(state))


if __name__ == "__main__":
    main(*sys.argv[1:])
