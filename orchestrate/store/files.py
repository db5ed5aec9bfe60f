"""Writing and deleting files so that a crash, or a link planted by an agent, does no harm. All of it blocks."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrate.errors import OrchestrateError

NEARLY_FULL_BYTES = 1024 * 1024

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT)
_ONLY_TO_PASS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_DISCARDED = ".removed-"
_CHUNK_BYTES = 64 * 1024


class StoreError(OrchestrateError):
    """Stored state cannot be read or written. No model can repair that, and no task is to blame."""


class WriteError(StoreError):
    def __init__(self, path: Path, error: OSError) -> None:
        fixes = dict.fromkeys(_OUT_OF_SPACE, "Free some space on that disk.")
        fixes[errno.EFBIG] = "Raise the limit on the size of a file (ulimit -f)."
        fixes[errno.EMFILE] = "Raise the limit on open files (ulimit -n)."
        fix = fixes.get(error.errno or 0, "Check that disk, and your permission to write there.")
        super().__init__(f"Cannot write {path}: {error.strerror or error}. {fix}")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Around every write of the store's own, so that a failure names the file and stops the work."""
    try:
        yield
    except OSError as error:
        raise WriteError(path, error) from error


@contextmanager
def noticing_full_disk(near: Path) -> Iterator[None]:
    """Around other work. Its failures are its own, but a full disk is everyone's."""
    try:
        yield
    except OSError as error:
        if error.errno in _OUT_OF_SPACE:
            raise WriteError(Path(error.filename or near), error) from error
        raise


def blame_full_disk(folder: Path, complaint: str) -> None:
    """For a program that failed while writing in `folder`. git often says only that it could not write."""
    for number in _OUT_OF_SPACE:
        if os.strerror(number) in complaint:
            raise WriteError(folder, OSError(number, os.strerror(number)))
    if is_nearly_full(folder):
        raise WriteError(folder, OSError(errno.ENOSPC, f"the disk is nearly full ({complaint})"))


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def is_nearly_full(folder: Path) -> bool:
    with suppress(OSError):
        return free_bytes(folder) < NEARLY_FULL_BYTES
    return False


def write_atomically(
    path: Path,
    data: bytes | Iterable[bytes],
    *,
    durable: bool = True,
    mode: int | None = None,
    folder: int | None = None,
) -> None:
    """Replace `path`, so that a reader or a crash sees the old content or the new, never a part.

    A durable write also survives a power cut. Without `mode`, the umask decides it.
    A full disk raises `WriteError`, whoever's file it is. Any other failure is an `OSError` that names `path`.
    With `folder`, from `open_real_folder`, the file goes there even if the path has come to lead elsewhere.
    """
    parent, target = (str(path.parent), str(path)) if folder is None else (".", path.name)
    draft = f"{parent}/.{secrets.token_hex(6)}.tmp"
    at_first = 0o666 if mode is None else 0o600
    try:
        with opened(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder, mode=at_first) as descriptor:
            if mode is not None:
                os.fchmod(descriptor, mode)
            for part in [data] if isinstance(data, bytes) else data:
                write_all(descriptor, part)
            if durable:
                os.fsync(descriptor)
        os.replace(draft, target, src_dir_fd=folder, dst_dir_fd=folder)
        if durable:
            sync_directory(parent, folder)
    except OSError as error:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        with noticing_full_disk(path):
            raise OSError(error.errno, error.strerror, str(path)) from error


def make_private_folder(path: Path) -> None:
    """Unlike with `mkdir`, the parents that have to be made are private too."""
    if not path.is_dir():
        make_private_folder(path.parent)
        with writing(path):
            path.mkdir(mode=0o700, exist_ok=True)


def sync_directory(directory: Path | str, within: int | None = None) -> None:
    """Make a new or renamed entry survive a power cut."""
    with opened(directory, os.O_RDONLY, within) as descriptor:
        os.fsync(descriptor)


@contextmanager
def opened(path: Path | str, flags: int, within: int | None = None, *, mode: int = 0o666) -> Iterator[int]:
    """A bare descriptor. Python's `open` makes three times the system calls, and in a thread each gives up the GIL."""
    descriptor = os.open(path, flags, mode, dir_fd=within)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def write_all(descriptor: int, data: bytes) -> None:
    unwritten = memoryview(data)
    while unwritten:
        unwritten = unwritten[os.write(descriptor, unwritten) :]


def read_from(path: Path, start: int = 0) -> bytes:
    with opened(path, os.O_RDONLY) as descriptor:
        parts = []
        while part := os.pread(descriptor, _CHUNK_BYTES, start):
            parts.append(part)
            start += len(part)
        return b"".join(parts)


@contextmanager
def open_real_folder(path: Path, *, create: bool = False) -> Iterator[int]:
    """A descriptor to use as `dir_fd`. It follows no link, so one that was made since `path` was resolved fails."""
    descriptor = os.open("/", _ONLY_TO_PASS)
    try:
        for depth, name in enumerate(path.parts[1:], 2):
            try:
                if create and not os.access(name, os.F_OK, dir_fd=descriptor):
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=descriptor)
                descriptor, outer = os.open(name, _ONLY_TO_PASS, dir_fd=descriptor), descriptor
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(Path(*path.parts[:depth]))) from None
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def open_real(path: str | Path, flags: int) -> int:
    """An `opener` for a resolved path that an agent can tamper with. It follows no link, and waits for no pipe."""
    with open_real_folder(Path(path).parent) as folder:
        try:
            return os.open(Path(path).name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None


def remove_tree(path: Path, *, within: Path) -> None:
    """Delete `path`, which must really lie in `within`. A link is removed, never followed."""
    if not path.parent.resolve().is_relative_to(within):
        raise StoreError(f"Refusing to delete {path}: a link leads it out of {within}. Remove the link.")
    if path.is_symlink() or path.is_file():
        path.unlink()
    elif path.exists():
        try:
            shutil.rmtree(path)
        except PermissionError:
            _make_folders_writable(path)  # Some package caches are read-only on purpose.
            shutil.rmtree(path)


def discard(*paths: Path, within: Path) -> None:
    """Like `remove_tree`, but each leaves its place in one step, and in this order. A kill leaves none half gone."""
    trash = [within / f"{_DISCARDED}{secrets.token_hex(6)}" for _ in paths]
    for path, aside in zip(paths, trash, strict=True):
        if path.is_dir() and path.resolve() == path:
            path.rename(aside)
        else:
            remove_tree(path, within=within)
    for aside in trash:
        remove_tree(aside, within=within)


def finish_discarding(folder: Path) -> None:
    """Delete what a killed `discard` left. None may be under way."""
    for path in folder.glob(f"{_DISCARDED}*"):
        remove_tree(path, within=folder)


def _make_folders_writable(folder: Path) -> None:
    folder.chmod(stat.S_IRWXU)
    for child in folder.iterdir():
        if child.is_dir() and not child.is_symlink():
            _make_folders_writable(child)


def real_path(path: str | Path) -> Path:
    """Unlike `Path.resolve`, this does not fail on a loop of links."""
    return Path(os.path.realpath(path))


def is_real_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()
