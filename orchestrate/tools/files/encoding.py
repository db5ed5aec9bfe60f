"""Finds a file's encoding, and decodes the file so that it encodes back to the same bytes."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from orchestrate.text import BYTE_ORDER_MARKS, guess_codec
from orchestrate.tools.files.declared_encoding import declared_codec
from orchestrate.tools.files.splice import origins

SAMPLE_BYTES = 256 * 1024
_BINARY_WINDOW = 8000  # As far as git looks for a NUL.
_NAMES = {"cp932": "Shift-JIS", "cp949": "EUC-KR", "cp950": "Big5", "cp866": "CP866", "euc_jp": "EUC-JP"}
_NO_LETTER = re.compile("[\x80-\x9f]")  # What Latin-1 makes of another encoding's bytes.


@dataclass(frozen=True)
class Encoding:
    codec: str = "utf-8"
    mark: bytes = b""
    has_strays: bool = False
    """It is UTF-8, but for a few bytes."""
    is_declared: bool = False

    @property
    def name(self) -> str:
        return _NAMES.get(self.codec) or self.codec.upper().replace("CP", "Windows-")

    @property
    def is_wide(self) -> bool:
        return self.codec.startswith(("utf-16", "utf-32"))

    @property
    def is_legacy(self) -> bool:
        return not self.codec.startswith("utf")

    @property
    def errors(self) -> str:
        """The handler that turns what is not text into lone surrogates, and back."""
        return "surrogatepass" if self.is_wide else "surrogateescape"

    @property
    def remark(self) -> str:
        """A line to end a tool's result with, unless the file is UTF-8."""
        if self.is_declared:
            return f"\n[This file is not UTF-8. It is read and written as {self.name}, as the project declares.]"
        if self.is_legacy:
            return (
                f"\n[This file is not UTF-8. It is read and written as {self.name}, which is a guess. "
                "If its letters make no sense, add only ASCII, or use iconv.]"
            )
        if self.has_strays:
            return "\n[Some bytes of this file are not UTF-8. They show as \ufffd, and edits keep them.]"
        return f"\n[This file is not UTF-8. It is read and written as {self.name}.]" if self.is_wide else ""

    def decode(self, data: bytes) -> str:
        return data.removeprefix(self.mark).decode(self.codec, self.errors)

    def encode(self, text: str, before: bytes) -> bytes:
        """`text` replaces the content `before`. Raises `UnicodeEncodeError` for what would not read back."""
        if not self.is_legacy:
            return self.mark + self._encode(text).removeprefix(self.mark)
        old = self.decode(before)
        for character in set(text) - set(old):
            if self.decode(self._encode(character)) != character:  # EUC-JP would write a backslash for a yen sign.
                raise UnicodeEncodeError(self.codec, character, 0, 1, "it would become another character")
        return self._encode(text) if self._encode(old) == before else b"\n".join(self._lines_as_spelled(text, before))

    def _encode(self, text: str) -> bytes:
        return text.encode(self.codec, self.errors)

    def _lines_as_spelled(self, text: str, before: bytes) -> Iterator[bytes]:
        """Shift-JIS and Big5 have two codes for some characters. Each line keeps those that it had."""
        raw_lines, new_lines = before.split(b"\n"), text.split("\n")
        old_lines = list(map(self.decode, raw_lines))
        for line, origin in zip(new_lines, origins(old_lines, new_lines), strict=True):
            if line == old_lines[origin]:
                yield raw_lines[origin]
            else:
                codes = dict(self._characters(raw_lines[origin]))
                yield b"".join(codes.get(character) or self._encode(character) for character in line)

    def _characters(self, data: bytes) -> Iterator[tuple[str, bytes]]:
        decoder, start = codecs.getincrementaldecoder(self.codec)(self.errors), 0
        for end in range(1, len(data) + 1):
            if character := decoder.decode(data[end - 1 : end]):
                if self.decode(data[start:end]) == character:  # Otherwise a stray byte is involved.
                    yield character, data[start:end]
                start = end


def detect_encoding(file: BinaryIO, path: Path, most_bytes: int) -> Encoding | None:
    """None for a binary. It is judged by the first stretch that is not ASCII, if that lies within `most_bytes`."""
    head = sample = file.read(SAMPLE_BYTES)
    for mark, codec in BYTE_ORDER_MARKS:
        if sample.startswith(mark):
            return Encoding(codec, mark)
    if b"\0" in sample[:_BINARY_WINDOW] or sample.startswith(b"%PDF-"):
        return None
    while sample.isascii():
        if file.tell() >= most_bytes or not (sample := file.read(SAMPLE_BYTES)):
            return Encoding()
    sample += (more := file.read(SAMPLE_BYTES))  # That stretch may begin at the end of a block.
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(sample, len(more) < SAMPLE_BYTES)
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    strays = len(text) - len(text.encode("utf-8", "ignore").decode())
    if 2 * strays <= beyond_ascii:  # A stray byte alone does not make a file legacy.
        return Encoding(has_strays=strays > 0)
    if declared := declared_encoding(path, head.decode("latin-1")):
        with suppress(UnicodeDecodeError):  # A declaration for all files may be wrong for this one.
            if not _NO_LETTER.search(codecs.getincrementaldecoder(declared.codec)().decode(sample)):
                return declared
    return Encoding(guess_codec(sample))


def declared_encoding(path: Path, text: str) -> Encoding | None:
    """None unless it is a legacy one."""
    codec = declared_codec(path, text)
    return Encoding(codec, is_declared=True) if codec and not codec.startswith("utf") else None
