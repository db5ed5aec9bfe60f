"""The user's tags, branches and remote-tracking branches, as a run's repositories get them.

They are written as one `packed-refs` file, which is quick for any number of them and needs none of their objects.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import msgspec

from orchestrate.store.files import remove_tree, write_atomically
from orchestrate.worktrees.git import Git

NAMESPACES = ("refs/heads", "refs/remotes", "refs/tags")
"""The run's own refs are in none of these."""

_PACKED = re.compile(rb"^([0-9a-f]{40,64}) (refs/\S+)$", re.MULTILINE)
# The names reach a worker through the database, and become paths there.
_REMOTE_HEAD = re.compile(r"refs/remotes/(\w[\w.-]*/)+HEAD")


class Refs(msgspec.Struct, frozen=True):
    packed: bytes = b""
    """Lines of an object id and a name."""
    remote_heads: dict[str, str] = {}
    """The default branch of each remote."""
    tag_objects: bytes = b""
    """A pack of the annotated tags, for a repository that cannot read the user's objects."""

    @classmethod
    async def of(cls, git: Git) -> Self:
        listed = (await git.run("for-each-ref", "--format=%(objectname) %(refname) %(symref)", *NAMESPACES)).stdout
        entries = [line.split() for line in listed.splitlines()]
        links = {os.fsdecode(each[1]): each[2].decode(errors="replace") for each in entries if len(each) == 3}
        heads = {name: target for name, target in links.items() if _REMOTE_HEAD.fullmatch(name)}
        return cls(b"".join(b"%s %s\n" % (each[0], each[1]) for each in entries), heads)

    async def within_history_of(self, git: Git, start: str) -> "Refs":
        """For other machines, which get no commit of the user's that `start` does not reach.

        A branch stands where it forks from that history, and a tag outside it is left out.
        """
        refs = unpack(self.packed)
        history = (await git.run("rev-list", "--topo-order", start, "--")).stdout.split()
        age = {commit: number for number, commit in enumerate(history)}
        forks = {commit: commit for commit in history}
        branches = {commit for name, commit in refs.items() if not name.startswith(b"refs/tags/")}
        walk = ("rev-list", "--topo-order", "--reverse", "--parents", "--ignore-missing", "--stdin")
        beyond = (await git.run(*walk, stdin=_lines([*branches, f"^{start}".encode()]))).stdout
        for commit, *parents in map(bytes.split, beyond.splitlines()):
            if shared := [forks[each] for each in parents if each in forks]:
                forks[commit] = min(shared, key=age.__getitem__)
        tags = {refs[name] for name in refs if name.startswith(b"refs/tags/")} - age.keys()
        peeling = _lines(b"%s^{} %s" % (each, each) for each in tags)
        peeled = (await git.run("cat-file", "--batch-check=%(objectname) %(rest)", stdin=peeling)).stdout
        annotated = {tag for commit, tag in map(bytes.split, peeled.splitlines()) if commit in age}
        kept = {
            name: target if name.startswith(b"refs/tags/") else forks[target]
            for name, target in refs.items()
            if (target in age or target in annotated if name.startswith(b"refs/tags/") else target in forks)
        }
        # With `--revs`, a tag of a tag brings the inner one too.
        wanted = _lines([*annotated, f"^{start}".encode()])
        objects = (await git.run("pack-objects", "--quiet", "--revs", "--stdout", stdin=wanted)).stdout
        return Refs(pack(kept), self.remote_heads, objects if annotated else b"")

    def write_to(self, git_dir: Path) -> None:
        """They replace those that it had. It blocks."""
        file, prefixes = git_dir / "packed-refs", tuple(f"{each}/".encode() for each in NAMESPACES)
        old = unpack(file.read_bytes()) if file.exists() else {}
        ours = {name: target for name, target in old.items() if not name.startswith(prefixes)}
        theirs = {name: target for name, target in unpack(self.packed).items() if name.startswith(prefixes)}
        write_atomically(file, pack(ours | theirs))
        remove_tree(git_dir / "refs/remotes", within=git_dir.resolve())
        for name in filter(_REMOTE_HEAD.fullmatch, self.remote_heads):
            (git_dir / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(git_dir / name, f"ref: {self.remote_heads[name]}\n".encode(), durable=False)


def unpack(packed: bytes) -> dict[bytes, bytes]:
    """The object id of each ref in a `packed-refs` file."""
    return {name: target for target, name in _PACKED.findall(packed)}


def pack(refs: dict[bytes, bytes]) -> bytes:
    return b"# pack-refs with: sorted \n" + _lines(b"%s %s" % (refs[name], name) for name in sorted(refs))


def _lines(lines: Iterable[bytes]) -> bytes:
    return b"".join(each + b"\n" for each in lines)
