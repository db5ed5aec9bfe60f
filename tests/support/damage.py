"""Ways to spoil a file, ways to save one that must do no harm, and a disk with no room."""

import resource
from codecs import BOM_UTF8
from contextlib import contextmanager


def _middle_line(replacement):
    def change(data):
        lines = data.split(b"\n")
        lines[(len(lines) - 1) // 2] = replacement
        return b"\n".join(lines)

    return change


DAMAGE = {
    "empty": lambda _: b"",
    "truncated": lambda data: data[: len(data) * 3 // 5],
    "zeroed": lambda data: bytes(len(data)),
    "garbage": _middle_line(b"\xff\xfe}{ nonsense"),
    "wrong shape": lambda data: b'{"unexpected": "%s"}\n' % (b"x" * len(data)),
    "missing": lambda _: None,
}

EDITS = {
    "BOM and CRLF": lambda data: BOM_UTF8 + data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: BOM_UTF8 + b"\n" + data.replace(b"\n", b"\n \n") + b"\t",
    "no last newline": lambda data: data.removesuffix(b"\n"),
}


def alter(path, change):
    """Returns the file's new content, which is None if it is gone."""
    data = change(path.read_bytes())
    path.unlink() if data is None else path.write_bytes(data)
    return data


@contextmanager
def files_limited_to(size):
    """The kernel writes as much as fits and then refuses, as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
