"""Telling text from binary, and decoding it so that it encodes back to the same bytes."""

import codecs
from dataclasses import dataclass

from orchestrate.text import BYTE_ORDER_MARKS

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
