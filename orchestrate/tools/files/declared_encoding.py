"""The encoding that a project declares for a file. Use it in a trio worker thread.

Git is not asked for attributes, since that would run it outside the sandbox, in a repository that agents write to.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from orchestrate.tools.contract import ToolError
from orchestrate.tools.files.ignore import read_if_present, repository_root
from orchestrate.tools.files.patterns import anchored, compile_globs

_CODING_LINE = re.compile(
    r"""^[ \t]*(?:#|//|/\*|--|;|%|<\?xml|<!--).*?\b(?:file)?(?:en)?coding[:=][ \t]*["']?([-\w.]+)""", re.MULTILINE
)
_ATTRIBUTES_LINE = re.compile(r'^[ \t]*("[^"\n]+"|[^#\s]\S*)[ \t]+(.*encoding.*)', re.MULTILINE)
_HEAD_CHARACTERS = 1000
_ASCII = bytes(range(128)) + rb"\u0041"


def declared_codec(path: Path, text: str) -> str | None:
    """By the first two lines of its `text`, else `.gitattributes`, else `.editorconfig`."""
    for name in filter(None, _declarations(path, text)):
        with suppress(LookupError, ValueError):
            if _ASCII.decode(name, "surrogateescape") == _ASCII.decode():  # Edits rely on that.
                return codecs.lookup(name).name
    return None


def _declarations(path: Path, text: str) -> Iterator[str]:
    yield from _CODING_LINE.findall("\n".join(text[:_HEAD_CHARACTERS].split("\n")[:2]))
    attributes = _attributes(path)
    yield from (attributes.get(name, "") for name in ("working-tree-encoding", "encoding"))
    yield _charset(path)


def _attributes(path: Path) -> dict[str, str]:
    """The last line of the nearest file wins. One that is unset is empty."""
    root, found = repository_root(path.parent), {}
    for folder in (each for each in reversed(path.parents) if root and each.is_relative_to(root)):
        for pattern, words in _ATTRIBUTES_LINE.findall(read_if_present(folder / ".gitattributes")):
            if _matches(pattern.strip('"').replace("{", r"\{"), path.relative_to(folder)):
                for name, _, value in (word.partition("=") for word in words.split()):
                    found[name.lstrip("-!")] = value
    return found


def _charset(path: Path) -> str:
    """The last section of the nearest file wins."""
    for folder in path.parents:
        section, charset, is_root = None, None, False
        for line in map(str.strip, read_if_present(folder / ".editorconfig").split("\n")):
            key, _, value = (part.strip() for part in line.lower().partition("="))
            if line.startswith("[") and line.endswith("]"):
                section = re.sub(r"(?<![^/])\*\*(?=[^/])", "**/*", line[1:-1])  # As in `lib/**.js`.
            elif section is None:
                is_root |= (key, value) == ("root", "true")
            elif key == "charset" and _matches(section, path.relative_to(folder)):
                charset = value
        if charset or is_root:
            return charset or ""
    return ""


def _matches(pattern: str, path: Path) -> bool:
    with suppress(ToolError):
        return compile_globs([anchored(pattern)]).matches(str(path))
    return False
