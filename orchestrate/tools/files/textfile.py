"""Opens a text file, refuses a pipe, a device or a binary, and decodes it so that it encodes back to the same bytes."""

import codecs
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
from orchestrate.text import BYTE_ORDER_MARKS, MB
from orchestrate.tools.contract import ToolError

MAX_LOADED_BYTES = 32 * MB
"""No larger file is ever held in memory whole."""
SAMPLE_BYTES = 256 * 1024
_BINARY_WINDOW = 8000  # As far as git looks for a NUL.


@dataclass(frozen=True)
class Encoding:
    codec: str = "utf-8"
    mark: bytes = b""

    @property
    def is_wide(self) -> bool:
        return self.codec.startswith(("utf-16", "utf-32"))

    @property
    def errors(self) -> str:
        """The handler that turns what is not text into lone surrogates, and back."""
        return "surrogatepass" if self.is_wide else "surrogateescape"

    def decode(self, data: bytes) -> str:
        return data.removeprefix(self.mark).decode(self.codec, self.errors)

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.codec, self.errors).removeprefix(self.mark)


def detect_encoding(sample: bytes) -> Encoding | None:
    """The encoding of a file whose first `SAMPLE_BYTES` are `sample`, or None for a binary."""
    for mark, codec in BYTE_ORDER_MARKS:
        if sample.startswith(mark):
            return Encoding(codec, mark)
    if b"\0" in sample[:_BINARY_WINDOW] or sample.startswith(b"%PDF-"):
        return None
    return Encoding("cp1252") if _is_legacy(sample) else Encoding()


def _is_legacy(sample: bytes) -> bool:
    """Whether most of what is not ASCII is not UTF-8 either. A stray byte alone does not make a file legacy."""
    if sample.isascii():
        return False
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(sample, len(sample) < SAMPLE_BYTES)
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    strays = len(text) - len(text.encode("utf-8", "ignore").decode())
    return 2 * strays > beyond_ascii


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
        yield as_text_file(raw, name)


def as_text_file(raw: io.BufferedReader, name: str) -> TextFile:
    raw.seek(0)
    if (encoding := detect_encoding(raw.read(SAMPLE_BYTES))) is None:
        raise NotTextError(f"{name} is a binary file of a kind that this tool cannot handle. Use a shell command.")
    return TextFile(raw, os.fstat(raw.fileno()), encoding)


def _require_regular(status: os.stat_result, name: str) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise NotTextError(f"{name} is a directory. Name a file; Glob lists them.")
    if not stat.S_ISREG(status.st_mode):
        raise NotTextError(f"{name} is a device, pipe or socket, not a regular file.")
