"""Finds files that git takes for changed although nobody has touched them.

That happens when a file was committed before a rule such as `text eol=lf` or `filter=lfs` came to cover it.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from orchestrate.store.files import open_real
from orchestrate.text import MB
from orchestrate.worktrees.git import Change, Git, attribute, unstage

_LARGEST_TEXT = 10 * MB


async def only_converted(git: Git, changed: Sequence[Change]) -> list[Change]:
    """The staged changes whose files are still as a checkout wrote them. Not those whose own rules are changed."""
    edits = [each for each in changed if each.old[:6] == each.new[:6] and each.old.startswith("100")]
    found = await trio.to_thread.run_sync(lambda: [_as_blob(git.cwd, each) for each in edits]) if edits else []
    untouched = []
    for change, (blob, converted_text) in zip(edits, found, strict=True):
        old = change.old.split()[1]
        if blob == old or (converted_text and converted_text == await _checked_out(git, old, change.path)):
            untouched.append(change)
    rules = [each for each in changed if Path(each.path).name == ".gitattributes"]
    return await _under_same_rules(git, untouched, rules) if untouched and rules else untouched


async def _under_same_rules(git: Git, files: Sequence[Change], rules: Sequence[Change]) -> list[Change]:
    paths, same = [each.path for each in files], list(files)
    with TemporaryDirectory() as folder:
        before = git.with_index(Path(folder, "index"))
        await before.run("read-tree", await git.text("write-tree"))
        await unstage(before, rules)
        for name in ("text", "eol", "crlf", "filter", "ident", "working-tree-encoding"):
            old, new = [await attribute(each, name, paths, "--cached") for each in (before, git)]
            same = [each for each in same if old[each.path] == new[each.path]]
    return same


def _as_blob(root: Path, change: Change) -> tuple[str | None, bytes | None]:
    """The id that the file would have with no conversion, and its bytes if its line endings were converted."""
    new = change.new.split()[1]
    with suppress(OSError), open(root / change.path, "rb", opener=open_real) as file:
        size = os.fstat(file.fileno()).st_size
        start = hashlib.new("sha1" if len(new) == 40 else "sha256", b"blob %d\0" % size)
        blob = hashlib.file_digest(file, lambda: start).hexdigest()
        file.seek(0)
        data = file.read() if blob != new and size <= _LARGEST_TEXT else b""
        return blob, data if b"\r\n" in data else None
    return None, None


async def _checked_out(git: Git, blob: str, path: str) -> bytes:
    return (await git.run("cat-file", "--filters", f"--path={path}", blob)).stdout
