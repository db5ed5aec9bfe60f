"""Text from users, files and models, made safe to store, show and use as a name."""

import codecs
import difflib
import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import resources
from pathlib import Path

from orchestrate.errors import UsageError

MB = 1024 * 1024

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# Where the detector's name is a superset, the file's other readers may know only the usual set.
_LEGACY_CODECS = {"gb18030": "gbk", "big5hkscs": "cp950", "euc_jis_2004": "euc_jp"} | {
    codec: codec
    for codec in [
        "cp932",
        "cp949",
        "cp874",
        "cp866",
        "koi8-r",
        "iso8859-2",
        "iso8859-5",
        "cp1250",
        "cp1251",
        "cp1252",
        "cp1253",
        "cp1254",
        "cp1255",
        "cp1256",
    ]
}
_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)|\x1b\(B")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]*(\.(?!lock$)[A-Za-z0-9_-]+)*")
AGENT_NAME = re.compile(r"\A(?!\.+$)[A-Za-z0-9._-]{1,64}\Z")


def read_user_file(path: Path, *, max_bytes: int) -> str:
    """Read a file as editors save it: any byte order mark, any line ending, UTF-8 or a legacy encoding."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > max_bytes:
        raise UsageError(f"{path} is larger than the limit of {max_bytes // MB} MB. Split it or shorten it.")
    return decode_user_text(data, str(path))


def decode_user_text(data: bytes, source: str) -> str:
    try:
        text = decode_text(data)
    except UnicodeDecodeError as error:
        raise UsageError(f"{source} is not readable text (byte {error.start}). Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_text(data: bytes, declared: Iterable[str] = (), errors: str = "strict") -> str:
    """By the byte order mark, else a declared codec, else UTF-8, else the likeliest legacy encoding."""
    for mark, codec in BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data[len(mark) :].decode(codec, errors)
    for codec in declared:
        with suppress(LookupError, ValueError):  # Not a codec for text, such as zlib.
            return data.decode(codec, errors)
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode(guess_codec(data), errors)


def guess_codec(data: bytes) -> str:
    """For text that is not UTF-8. Only words beyond ASCII are judged, or the code around them would decide."""
    import chardet  # Few files need it.

    words = b" ".join(word for word in data.split() if not word.isascii())
    found = chardet.detect(words, include_encodings=_LEGACY_CODECS, compat_names=False)
    codec = _LEGACY_CODECS.get(found["encoding"] or "", "cp1252")
    # The commonest is given up only for evidence. A pair of curly quotes scores less than this.
    is_evident = found["confidence"] >= 0.003 and words.decode(codec, "replace") != words.decode("cp1252", "replace")
    return codec if is_evident else "cp1252"


@cache
def packaged_text(package: str | None, name: str) -> str:
    """A prompt or tool description that is kept as a file beside its code."""
    return resources.files(package or "orchestrate").joinpath(name).read_text("utf-8").strip()


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON cannot carry and the model API refuses."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Spell out control characters, so that the text cannot drive a terminal."""
    text = well_formed(text).replace("\r\n", "\n")
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def without_colours(output: str) -> str:
    """A program's output, less the codes with which it colours text, moves the cursor and makes links."""
    return _TERMINAL_CODES.sub("", output)


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Iterable[str], most: int = 10) -> str:
    names = list(items)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with its leading space, that suggests the nearest known word; or nothing."""
    by_lower_case = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""


def safe_name(text: str) -> str:
    """A file or git ref name for any text. Plain names stay as they are; the rest get a hash to keep them apart."""
    if len(text) <= 64 and _PLAIN_NAME.fullmatch(text):
        return text
    stem = re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:40] or "x"
    return f"{stem}-{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:12]}"


def check_agent_name(name: str) -> str:
    if not AGENT_NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot name an agent. Use up to 64 letters, digits, '.', '_' or '-', not only dots."
        )
    return name


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def check_regular(path: Path) -> Path:
    """Raises `UsageError` unless it is a readable file. Opening a pipe would wait for ever."""
    if not (os.access(path, os.R_OK) and path.is_file()):
        raise UsageError(f"{path} is not a readable file. Repair or remove it.")
    return path
