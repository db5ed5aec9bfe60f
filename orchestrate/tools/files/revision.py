"""Changes a file only if it is as the model last read it, and keeps its mode, encoding and line endings."""

import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

from orchestrate.store.files import open_real, open_real_folder, opened, write_atomically
from orchestrate.text import MB, one_line
from orchestrate.tools.contract import Call, ToolError
from orchestrate.tools.diffs import Diff, diff_of
from orchestrate.tools.files.encoding import Encoding, declared_encoding
from orchestrate.tools.files.paths import label, locate, require_existing
from orchestrate.tools.files.textfile import MAX_LOADED_BYTES, digest_of, open_text_file
from orchestrate.tools.workspace import SeenFile, Workspace

_LOCK_ATTEMPTS = 500
_LOCK_PAUSE_SECONDS = 0.01


def revise(path: Path, call: Call, change: Callable[[str], str], part: str = "") -> Encoding | None:
    """Replace the text of `path` with `change(text)`, and return its encoding, or None if it is new. It blocks.

    If only a `part` of the text is replaced, it is enough that a command has shown that.
    """
    workspace = call.workspace
    if workspace.shell:  # Start-up files run outside the sandbox, and may read this file.
        trio.from_thread.run(workspace.shell.capture)
    with open_real_folder(path.parent, create=True) as folder, _one_writer_in(folder):
        before, encoding = _load(path, label(path, workspace)) if path.exists() else (None, Encoding())
        is_known = before is None or _check_seen(path, before, part, workspace)
        with _explaining_encoding(label(path, workspace), encoding):
            old = encoding.decode(before) if before else ""
        new = change(old)
        if (before or b"").isascii() and not new.isascii():  # No bytes have settled the encoding yet.
            encoding = declared_encoding(path, new) or encoding
        with _explaining_encoding(label(path, workspace), encoding):
            data = encoding.encode(new, before or b"")
        if before is not None:
            overwrite(path, data, folder)
        else:
            write_atomically(path, data, folder=folder)
    workspace.note_seen({path: SeenFile(digest_of(data), is_partly_known=not is_known)})
    call.show_change(old, new)
    return None if before is None else encoding


async def edit_existing(path: Path, call: Call, edit: Callable[[str], tuple[str, str]], part: str = "") -> str:
    """`revise` a file that must exist. `edit` returns the new text and a description, which is passed on."""
    description = ""

    def change(text: str) -> str:
        nonlocal description
        changed, description = edit(text)
        return changed

    def in_thread() -> Encoding | None:
        require_existing(path, call.workspace)
        return revise(path, call, change, part)

    encoding = await trio.to_thread.run_sync(in_thread)
    return description + (encoding.remark if encoding else "")


def foresee(file_path: str, workspace: Workspace, change: Callable[[str], str], given: tuple[str, str]) -> Diff:
    """What `revise` would do. Where that cannot be known, it says why and shows the `given` old and new text."""
    try:
        path = locate(file_path, workspace)
        if not path.exists():
            return diff_of("", change(""))
        if not workspace.may_list(path):
            raise ToolError("A rule restricts reading it.")
        content, encoding = _load(path, name := label(path, workspace))
        with _explaining_encoding(name, encoding):
            text = encoding.decode(content)
        return diff_of(text, change(text))
    except (ToolError, OSError) as error:
        why = f"… Only the call's own text is shown, not the file's. {one_line(str(error), 300)}"
        sides = zip("-+", given, strict=True)
        return Diff(
            [why, *(sign + line for sign, text in sides if text for line in text.removesuffix("\n").split("\n"))]
        )


def _load(path: Path, name: str) -> tuple[bytes, Encoding]:
    with open_text_file(path, name) as file:
        if file.is_huge:
            raise ToolError(f"{name} is over the limit of {MAX_LOADED_BYTES // MB} MB. Change it with a shell command.")
        file.raw.seek(0)
        return file.raw.read(), file.encoding


def _check_seen(path: Path, content: bytes, part: str, workspace: Workspace) -> bool:
    """Raises unless the model knows what it replaces. Returns whether it knows the rest of the file too."""
    name, seen = label(path, workspace), workspace.seen.get(path)
    is_current = seen is not None and seen.digest == digest_of(content)
    is_known = is_current and not (seen and seen.is_partly_known)
    if not (is_known or (part and (is_current or workspace.commands_showed(part, path)))):
        if seen and not is_current:
            raise ToolError(f"{name} has changed since you last saw it. Read it again, then redo your change.")
        raise ToolError(f"{name} exists and you have not read it. Read it first.")
    if not os.access(path, os.W_OK):  # A rename would get around the permission.
        raise ToolError(f"{name} is read-only.")
    return is_known


@contextmanager
def _explaining_encoding(name: str, encoding: Encoding) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise ToolError(f"{name} is damaged {encoding.codec}. Repair it with a shell command.") from error
    except UnicodeEncodeError as error:
        raise ToolError(
            f"{name} seems to be in {encoding.name}, which cannot hold {error.object[error.start]!r}. "
            "Nothing was written. Write that character as an escape, leave it out, or convert the file to UTF-8 first."
        ) from error


def overwrite(path: Path, data: bytes | Iterable[bytes], folder: int) -> None:
    before = os.lstat(path.name, dir_fd=folder)
    if before.st_nlink > 1:  # A rename would part the file from its other names.
        with open(path, "r+b", opener=open_real) as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            file.truncate()
        return
    mode = stat.S_IMODE(before.st_mode)
    write_atomically(path, data, mode=mode, folder=folder)
    after = os.lstat(path.name, dir_fd=folder)
    if (after.st_uid, after.st_gid) != (before.st_uid, before.st_gid):
        with suppress(OSError), open(path, "rb", opener=open_real) as written:
            os.fchown(written.fileno(), before.st_uid, before.st_gid)
            os.fchmod(written.fileno(), mode)  # A new owner clears the set-id bits.


@contextmanager
def _one_writer_in(folder: int) -> Iterator[None]:
    """Keep two agents from both passing the check for changes. The folder is locked because the file is replaced."""
    with opened(".", os.O_RDONLY, folder) as descriptor:
        with suppress(OSError):  # Some network file systems have no such locks.
            _lock(descriptor)
        yield


def _lock(descriptor: int) -> None:
    for _ in range(_LOCK_ATTEMPTS):
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        trio.from_thread.check_cancelled()
        time.sleep(_LOCK_PAUSE_SECONDS)
    raise ToolError("Another program keeps this file's folder locked. Try again later.")
