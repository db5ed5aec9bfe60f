"""Work that an agent has put away with git, as in a stash or on another branch. Its files do not show that."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

import trio

from orchestrate.store.files import remove_tree
from orchestrate.text import well_formed
from orchestrate.worktrees.borrowing import set_lenders
from orchestrate.worktrees.git import OBJECT_ID, Change, Git, changes
from orchestrate.worktrees.refs import pack, unpack
from orchestrate.worktrees.workdir.own_git_directory import OwnGitDirectory

FOLDER = "side-work"
"""In the private repository. It holds a bare repository for each time that such work was left."""

_LEFT_DETACHED = re.compile(r"\tcheckout: moving from ([0-9a-f]{40,64}) to ")
_OBJECT_FILE = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.(pack|idx))")


@dataclass(frozen=True)
class SideWork:
    own: OwnGitDirectory
    shared: Git
    """Of the private repository."""

    async def find(self) -> dict[str, str]:
        """The commits by name. git is asked only if the agent has made an object."""
        if not self._objects():
            return {}
        head, refs = self._head(), self._refs()
        stashes = [line.split()[1:2] for line in reversed(self._text("logs/refs/stash").splitlines())]
        found = {f"stash-{number}": "".join(each) for number, each in enumerate(stashes)}
        found |= {name.removeprefix("refs/heads/"): refs[name] for name in refs if name.startswith("refs/heads/")}
        left = set(_LEFT_DETACHED.findall(self._text("logs/HEAD"))).difference(found.values())
        found |= {f"detached-{commit[:8]}": commit for commit in sorted(left)}
        in_files = [each for each in (head, *self._carried()) if OBJECT_ID.fullmatch(each)]
        found = {name: each for name, each in found.items() if OBJECT_ID.fullmatch(each) and each not in in_files}
        if not found:
            return {}
        known = await self.shared.text("cat-file", "--batch-check", stdin="\n".join(set(found.values())).encode())
        made = {line.split()[0] for line in known.splitlines() if line.endswith(" missing")}
        walk = "".join(f"{each}\n" for each in (*made, *(f"^{each}" for each in in_files))).encode()
        apart = await self._git.run("rev-list", "--ignore-missing", "--stdin", stdin=walk, ok=(0, 128))
        lost = made.intersection(apart.text.split()) if apart.status == 0 else made
        return {well_formed(name): commit for name, commit in found.items() if commit in lost}

    async def keep(self) -> Path | None:
        """Copy it to a repository of its own, with a branch for each name. Doing so again changes nothing.

        It is never published: made without the user's filters, it may hold as plain text what they encrypt.
        """
        if not (found := await self.find()):
            return None
        digest = hashlib.sha256("".join(sorted(found.values())).encode()).hexdigest()[:8]
        kept = self.shared.cwd / FOLDER / f"{self.own.path.name}-{digest}.git"
        if not kept.exists():
            await trio.to_thread.run_sync(self._copy, found, kept)
        return kept

    def note_carried(self) -> None:
        """Before HEAD is moved for work that goes on: what the agent has committed there stays in its files."""
        with (self.own.ours / "carried").open("a", encoding="ascii", errors="replace") as file:
            file.write(f"{self._head()}\n")

    def forget_carried(self) -> None:
        (self.own.ours / "carried").unlink(missing_ok=True)

    async def undone_by_checkout(self, base: str, tree: str) -> list[str]:
        """The files in `tree` that have lost changes of `base`, because the agent moved HEAD to older history."""
        if (head := self._head()) == base or not OBJECT_ID.fullmatch(head):
            return []
        fork = (await self._git.run("merge-base", base, head, ok=(0, 1, 128))).text
        if fork in ("", base) or not await self.shared.has_commit(fork):
            return []
        older = set(await changes(self.shared, base, fork))
        return [each.path for each in await changes(self.shared, base, tree) if each in older]

    async def left_out_by_sparse_checkout(self, changed: Sequence[Change]) -> list[Change]:
        """The deletions that are none: the agent has only had git take those files out of sight."""
        if not self.own.read("info/sparse-checkout"):
            return []
        with NamedTemporaryFile() as index:
            await trio.Path(index.name).write_bytes(self.own.read("index"))
            tagged = (await self._git.with_index(Path(index.name)).run("ls-files", "-tz", ok=(0, 128))).fields
        hidden = {each[2:] for each in tagged if each.startswith("S ")}
        return [each for each in changed if each.status == "D" and each.path in hidden]

    @property
    def _git(self) -> Git:
        """It reads the agent's commits, under our settings."""
        objects = json.dumps(str(self.own.path / "objects"), ensure_ascii=False)  # Quoted, in case it has a colon.
        return self.shared.with_variables(GIT_ALTERNATE_OBJECT_DIRECTORIES=objects)

    def _text(self, name: str) -> str:
        return os.fsdecode(self.own.read(name))

    def _head(self) -> str:
        head = self._text("HEAD").strip()
        return self._refs().get(head.removeprefix("ref: "), "") if head.startswith("ref: ") else head

    def _refs(self) -> dict[str, str]:
        packed = {os.fsdecode(name): each.decode() for name, each in unpack(self.own.read("packed-refs")).items()}
        return packed | {name: self._text(name).strip() for name in self.own.files_in("refs")}

    def _carried(self) -> list[str]:
        file = self.own.ours / "carried"
        return file.read_text("ascii").split() if file.exists() else []

    def _objects(self) -> list[str]:
        return list(filter(_OBJECT_FILE.fullmatch, self.own.files_in("objects")))

    def _copy(self, found: dict[str, str], kept: Path) -> None:
        shared, draft = self.shared.cwd, kept.with_suffix(".draft")
        kept.parent.mkdir(exist_ok=True)
        remove_tree(draft, within=shared.resolve())
        object_format = "sha256" if len(next(iter(found.values()))) == 64 else "sha1"
        files = {
            "HEAD": b"ref: refs/heads/none\n",
            "config": f"[core]\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = {object_format}\n".encode(),
            "packed-refs": pack({f"refs/heads/{name}".encode(): commit.encode() for name, commit in found.items()}),
            **({"shallow": (shared / "shallow").read_bytes()} if (shared / "shallow").exists() else {}),
        }
        for name in (*files, *self._objects()):
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(files.get(name) or self.own.read(name))
        for name in ("refs", "objects/info"):
            (draft / name).mkdir()
        set_lenders(draft / "objects", [shared / "objects"])
        draft.rename(kept)
