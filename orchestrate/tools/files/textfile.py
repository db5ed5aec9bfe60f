"""Opens a text file, and refuses a pipe, a device or a binary."""

import hashlib
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from orchestrate.store.files import open_real
from orchestrate.text import MB
from orchestrate.tools.contract import ToolError
from orchestrate.tools.files.encoding import Encoding, detect_encoding

MAX_LOADED_BYTES = 32 * MB
"""No larger file is ever held in memory whole."""


class NotTextError(ToolError):
    """The path leads to something other than a text file."""


@dataclass(frozen=True)
class TextFile:
    raw: io.BufferedReader
    status: os.stat_result
    encoding: Encoding

    @property
    def is_huge(self) -> bool:
        return self.status.st_size > MAX_LOADED_BYTES

    def digest(self) -> str:
        """Changes with the content. A huge file is judged by size and time, so that one page of it stays cheap."""
        if self.is_huge:
            return f"{self.status.st_size}:{self.status.st_mtime_ns}"
        self.raw.seek(0)
        return hashlib.file_digest(self.raw, "sha256").hexdigest()

    def as_text(self) -> TextIO:
        """The content with LF for every line ending. Closing it closes the file."""
        self.raw.seek(len(self.encoding.mark))
        errors = "replace" if self.encoding.is_wide else self.encoding.errors
        return io.TextIOWrapper(self.raw, self.encoding.codec, errors)


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@contextmanager
def open_regular_file(path: Path, name: str) -> Iterator[io.BufferedReader]:
    """`path` has no link in it. `name` is what errors call the file."""
    _require_regular(path.stat(), name)  # Even opening a device can have effects.
    with open(path, "rb", opener=open_real) as raw:
        _require_regular(os.fstat(raw.fileno()), name)
        yield raw


@contextmanager
def open_text_file(path: Path, name: str) -> Iterator[TextFile]:
    with open_regular_file(path, name) as raw:
        yield as_text_file(raw, path, name)


def as_text_file(raw: io.BufferedReader, path: Path, name: str) -> TextFile:
    raw.seek(0)
    if (encoding := detect_encoding(raw, path, MAX_LOADED_BYTES)) is None:
        raise NotTextError(f"{name} is a binary file of a kind that this tool cannot handle. Use a shell command.")
    return TextFile(raw, os.fstat(raw.fileno()), encoding)


def _require_regular(status: os.stat_result, name: str) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise NotTextError(f"{name} is a directory. Name a file; Glob lists them.")
    if not stat.S_ISREG(status.st_mode):
        raise NotTextError(f"{name} is a device, pipe or socket, not a regular file.")
