"""Keeps a command from taking a read-only name that no mount can cover: one that is missing, or a link."""

import fcntl
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

# The sticky bit tells our placeholders from the user's own empty folders, also after a crash.
_PLACEHOLDER_MODE = stat.S_ISVTX | 0o755


def reserve(path: Path) -> AbstractContextManager[None]:
    return _restored(path) if path.is_symlink() else _occupied(path)


@contextmanager
def _occupied(path: Path) -> Iterator[None]:
    """An empty folder, which git does not show, stands there for as long as any command needs it.

    Removing it would lift the mount in every sandbox, so each holds a shared lock and the last one out removes it.
    """
    descriptor = _hold_placeholder(path)
    try:
        yield
    finally:
        if descriptor is not None:
            with suppress(OSError):  # Another command holds it, or the user has put something in it.
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.rmdir()
            os.close(descriptor)


def _hold_placeholder(path: Path) -> int | None:
    while True:
        with suppress(FileExistsError):
            path.mkdir(mode=_PLACEHOLDER_MODE)
        try:
            mode = path.lstat().st_mode
            if not (stat.S_ISDIR(mode) and mode & stat.S_ISVTX):
                return None
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if os.fstat(descriptor).st_nlink:
            return descriptor
        os.close(descriptor)


@contextmanager
def _restored(link: Path) -> Iterator[None]:
    """Put the link back afterwards. What replaced it is renamed and not deleted, since it may be the user's."""
    target = link.readlink()
    try:
        yield
    finally:
        if not link.is_symlink() or link.readlink() != target:
            with suppress(FileNotFoundError):
                link.rename(link.with_name(f"{link.name}.refused-{secrets.token_hex(4)}"))
            link.symlink_to(target)
