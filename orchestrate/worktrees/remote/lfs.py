"""Git LFS files, to a remote and from it. A push or a fetch carries only their pointers.

git-lfs would look through a whole tree, or all history, each time. Here it is started only for files that have to move.
"""

import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from orchestrate.worktrees.git import add_settings
from orchestrate.worktrees.remote.transfer import ORIGIN, Transfer
from orchestrate.worktrees.remote.transport import RefusedError, Transport, mentions

SMALL_BLOBS = ("--filter=blob:limit=1024", "--filter=object:type=blob")
"""For `rev-list`: all that could be a pointer."""

_POINTER = re.compile(
    rb"^(\w+) blob \d+\nversion https://git-lfs\.github\.com/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n",
    re.MULTILINE,
)
_NEVER_UPLOADED = ("does not exist", "missing object", "object not found")
_AT_ONCE = 500
_SETTINGS = {"lfs.locksverify": "false", "lfs.transfer.maxretries": "1", "lfs.fetchinclude": "", "lfs.fetchexclude": ""}


async def upload(transport: Transport, transfer: Transfer, commit: str, *, beyond: Iterable[str]) -> None:
    """A file that was never downloaded to this machine stays a pointer for everyone."""
    folders = [each for each in transfer.store.lfs_folders if (each / "objects").is_dir()]
    if not folders:
        return
    blobs = await transfer.objects([commit], *SMALL_BLOBS, "--ignore-missing", "--missing=allow-any", beyond=beyond)
    unsent = set(await _pointers(transfer, blobs or ()))
    for folder in folders:
        files = sorted(each for each in unsent if _is_in(folder, each))
        unsent.difference_update(files)
        for start in range(0, len(files), _AT_ONCE):
            await _run_lfs(transport, transfer, folder, "push", "--object-id", ORIGIN, *files[start : start + _AT_ONCE])


async def download(transport: Transport, transfer: Transfer, blobs: Sequence[str], commits: Sequence[str]) -> None:
    """The files that any of these blobs of `commits` point to, if the remote has them."""
    if not shutil.which("git-lfs"):  # Checking out a repository that needs it says so.
        return
    folders, pointers = transfer.store.lfs_folders, await _pointers(transfer, blobs)
    wanted = [blob for file, blob in pointers.items() if not any(_is_in(each, file) for each in folders)]
    uses_lfs = ("grep", "--quiet", "--fixed-strings", "filter=lfs", *commits, "--", ":(glob)**/.gitattributes")
    if not wanted or not await transfer.git.succeeds(*uses_lfs):
        return
    tree = await transfer.git.text("mktree", stdin="".join(f"100644 blob {each}\t{each}\n" for each in wanted).encode())
    try:
        await _run_lfs(transport, transfer, folders[0], "fetch", ORIGIN, tree)
    except RefusedError as error:
        if not mentions(error.said, *_NEVER_UPLOADED):
            raise


async def _pointers(transfer: Transfer, blobs: Sequence[str]) -> dict[str, str]:
    """The id of each file that is pointed to, and of its pointer."""
    if not blobs:
        return {}
    contents = await transfer.git.run("cat-file", "--batch", "--buffer", stdin="\n".join(blobs).encode())
    asked = set(blobs)  # A file may quote such output.
    return {file.decode(): blob.decode() for blob, file in _POINTER.findall(contents.stdout) if blob.decode() in asked}


def _is_in(folder: Path, file: str) -> bool:
    return (folder / "objects" / file[:2] / file[2:4] / file).exists()


async def _run_lfs(transport: Transport, transfer: Transfer, folder: Path, *arguments: str) -> None:
    # Not with `-c`, which would also move the storage of a remote on this machine.
    add_settings(transfer.git_dir / "config", {**_SETTINGS, "lfs.storage": str(folder)})
    await transport.run(transfer.git, "lfs", *arguments)
