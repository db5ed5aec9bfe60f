"""The repository that commands in a worktree use: the same HEAD, index and refs as ours, and borrowed objects.

So they can stage, commit and stash with no right to write to the repository that all worktrees share. The runtime takes
a worktree's files as they are. It never runs git in this directory, and follows no link in it.
"""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrate.store.files import open_real, open_real_folder, remove_tree, write_atomically
from orchestrate.worktrees.borrowing import lenders_of
from orchestrate.worktrees.drivers import holds_password
from orchestrate.worktrees.git import config_text
from orchestrate.worktrees.refs import pack, unpack

FOLDER = "own"
"""In the private repository. It holds one for each worktree."""
POINTER_FILE = "pointer"
"""In our git directory of a worktree: what the worktree's `.git` file holds, if it does not lead there."""
HALF_DONE = (
    *("index.lock", "HEAD.lock", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG", "BISECT_START"),
    *("rebase-merge", "rebase-apply", "sequencer"),
)
"""What git commands can leave in a git directory, to the cost of the next ones."""

_HAS_MOUNTS = sys.platform == "linux"
_FILTER_COMMAND = re.compile(rb'\[(filter|diff) "(?!lfs").*"\]\n\t(clean|smudge|process|textconv) = .*\n')
_MERGE_COMMAND = re.compile(rb"(?<=\n\tdriver = ).*")
_CONTROLLING = ("config", "config.worktree", "commondir", "hooks", "info")
_SETTINGS = dict.fromkeys(("commit.gpgSign", "tag.gpgSign", "maintenance.auto", "core.fsmonitor"), "false")


@dataclass(frozen=True)
class OwnGitDirectory:
    ours: Path
    """The git directory that the runtime uses for the same worktree."""

    @property
    def path(self) -> Path:
        return self._shared / FOLDER / self.ours.name

    @property
    def stand_in(self) -> Path:
        """The sandbox shows this in place of `.git`. Hooks, and all else outside it, never see what commands wrote."""
        return self.ours / "own-pointer"

    @property
    def controlling(self) -> list[Path]:
        """Where nothing can stand in for `.git`, git outside the sandbox obeys these too, so they are read-only."""
        return [] if _HAS_MOUNTS else [self.path / name for name in _CONTROLLING]

    @property
    def _shared(self) -> Path:
        return self.ours.parents[1]

    def remove(self) -> None:
        remove_tree(self.path, within=self._shared.resolve())

    def choose_pointer(self, *, is_sandboxed: bool) -> None:
        pointer = b"gitdir: " + os.fsencode(self.path) + b"\n"
        write_atomically(self.stand_in, pointer, durable=False)
        if is_sandboxed and _HAS_MOUNTS:
            (self.ours / POINTER_FILE).unlink(missing_ok=True)
        else:
            write_atomically(self.ours / POINTER_FILE, pointer, durable=False)

    def refresh(self, settings: Mapping[str, str], *, with_filters: bool) -> None:
        """Give it the shared settings, with these on top, and the user's refs. What commands have made stays."""
        shared = self._shared
        self.path.mkdir(parents=True, exist_ok=True)
        config = (shared / "config").read_bytes()
        if not with_filters:  # One may hold a password.
            config = _FILTER_COMMAND.sub(b"", config)
            config = _MERGE_COMMAND.sub(lambda it: b"false" if holds_password(os.fsdecode(it[0])) else it[0], config)
        self._write("config", config + config_text({**_SETTINGS, "gc.auto": "0", **settings}))
        lenders = [shared / "objects", *lenders_of(shared / "objects")]  # Git LFS does not follow a chain.
        self._write("objects/info/alternates", b"".join(os.fsencode(each) + b"\n" for each in lenders))
        remote_heads = (str(each.relative_to(shared)) for each in shared.glob("refs/remotes/**/HEAD"))
        for name in ("shallow", "info/exclude", "info/attributes", *remote_heads):
            self._copy(shared, name)
        self._copy(self.ours, "config.worktree")
        users = (shared / "packed-refs").read_bytes() if (shared / "packed-refs").exists() else b""
        packed = self.read("packed-refs")
        self._write("packed-refs", pack(unpack(packed) | unpack(users)) if packed not in (b"", users) else users)
        self._make_folder("refs")
        if self.controlling:  # Only what exists can be made read-only.
            self._make_folder("hooks")
            self._write("commondir", b".\n")

    def follow(self, head: str) -> None:
        """Take our HEAD and index, and forget any git command that is half done."""
        for name in HALF_DONE:
            remove_tree(self.path / name, within=self.path.resolve())
        self._copy(self.ours, "ORIG_HEAD")
        if (index := self.ours / "index").exists():
            # With its time stamp, by which git knows which files it cannot trust to be unchanged.
            draft = shutil.copy2(index, self.ours / "own-index")
            remove_tree(self.path / "index", within=self.path.resolve())
            Path(draft).replace(self.path / "index")
        self._write("HEAD", f"{head}\n".encode())

    def read(self, name: str) -> bytes:
        """Empty unless it is a plain file."""
        with suppress(OSError), open(self.path.resolve() / name, "rb", opener=open_real) as file:
            return file.read() or b""
        return b""

    def files_in(self, name: str) -> list[str]:
        walk = os.walk(self.path / name) if not (self.path / name).is_symlink() else iter(())
        return [os.path.relpath(f"{folder}/{file}", self.path) for folder, _, files in walk for file in files]

    def _copy(self, source: Path, name: str) -> None:
        if (source / name).exists():
            self._write(name, (source / name).read_bytes())
        elif "/" not in name:
            remove_tree(self.path / name, within=self.path.resolve())

    def _make_folder(self, name: str) -> Path:
        folder = self.path.resolve()
        for part in Path(name).parts:
            if (folder := folder / part).is_symlink() or folder.is_file():
                folder.unlink()
        with open_real_folder(folder, create=True):
            return folder

    def _write(self, name: str, data: bytes) -> None:
        path = self._make_folder(str(Path(name).parent)) / Path(name).name
        if path.is_dir():
            remove_tree(path, within=self.path.resolve())
        with open_real_folder(path.parent) as folder:
            write_atomically(path, data, durable=False, folder=folder)
