"""The patterns in `Read(…)` and `Edit(…)` rules, as absolute globs."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # It is imported late, so that the commands that only look start sooner.
    from wcmatch.glob import WcMatcher

_WILDCARD = re.compile(r"(?<!\\)[*?\[{]")
_INSTALLATIONS = frozenset({".git", "node_modules", ".venv", "venv", "__pycache__"})
_DEPTH_OUTSIDE_PROJECT = 3


@dataclass(frozen=True)
class Anchors:
    """Where each kind of pattern starts."""

    slash: Path
    """For `/x`. It depends on which file the rule is in."""
    start: Path
    """For `./x` and `x`: where the user started."""
    project: Path
    home: Path


def absolute_globs(pattern: str, anchors: Anchors, *, restricts: bool) -> tuple[str, ...]:
    """A pattern that `restricts` is read as widely as it could be meant."""
    bases: tuple[Path, ...]
    here = (anchors.start, anchors.project) if restricts else (anchors.start,)
    starts = {
        "//": (Path("/"),),
        "~/": (anchors.home,),
        "/": (anchors.slash,),
        "./": here,
        "../": (anchors.start.parent,),
    }
    pattern = re.sub(r"^\$(HOME|\{HOME\})/", "~/", pattern)
    pattern = f"{pattern}/" if pattern in ("~", ".", "..") else pattern
    if prefix := next((each for each in starts if pattern.startswith(each)), None):
        bases, rest = starts[prefix], pattern.removeprefix(prefix)
    else:
        bases, rest = here, f"**/{pattern}" if restricts or "/" not in pattern.rstrip("/") else pattern
    if restricts and prefix == "/":  # It is so often meant as an absolute path.
        bases = (*bases, Path("/"))
    globs = [os.path.normpath(f"{escaped(str(base)).rstrip('/')}/{rest}").removesuffix("/**") for base in bases]
    if restricts:
        globs += [unicodedata.normalize(form, each) for each in globs for form in ("NFC", "NFD")]
        globs += map(_through_links, dict.fromkeys(globs))
    return tuple(dict.fromkeys(globs))


def literal(path: Path) -> str:
    """The pattern for just this path, fit for a person to read."""
    return "/" + re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", str(path))


def covers(globs: tuple[str, ...], path: Path, *, restricts: bool) -> bool:
    """A glob covers what it matches and everything below that. Letter case is no way round a restriction."""
    return bool(_compiled(globs, restricts).match(str(path)))


class GlobIndex:
    """Tells which of thousands of groups of globs may cover a path, without compiling or trying each.

    A glob is filed under the rarest three letters in a row that it spells out. Whatever it covers holds them.
    """

    def __init__(self, groups: Sequence[tuple[str, ...]]) -> None:
        spelt = [(position, _spelt_out(each)) for position, globs in enumerate(groups) for each in globs]
        counts = Counter(key for _, keys in spelt for key in keys)
        self._filed: dict[str, list[tuple[int, tuple[str, ...]]]] = defaultdict(list)
        for position, keys in spelt:
            self._filed[min(keys, key=counts.__getitem__, default="")].append((position, keys))

    def positions(self, *paths: Path) -> Sequence[int]:
        # Without regard to case, `re` takes these for ASCII letters.
        text = "\n".join(map(str, paths)).translate(str.maketrans("\u0130\u0131\u017f", "iis"))
        held = {"", *_trigrams(text.lower())} if self._filed else set()
        filed = (each for key in held for each in self._filed.get(key, ()))
        return sorted({position for position, keys in filed if held.issuperset(keys)})


def candidates(globs: Sequence[str], trees: Sequence[Path]) -> Iterator[Path]:
    """What exists that the globs may cover. It blocks.

    Wildcards are followed through all of `trees`, apart from installed packages, but only a few levels elsewhere.
    """
    splits = [_split(each) for each in globs]
    yield from (start for start, rest in splits if not rest and os.path.lexists(start))
    for start in {start for start, rest in splits if rest and not any(map(start.is_relative_to, trees))}:
        yield from _walk(start, _DEPTH_OUTSIDE_PROJECT)
    for tree in trees if any(rest for _, rest in splits) else ():
        yield from _walk(tree, None)


def below(pattern: str, folder: Path) -> list[str]:
    """What an absolute glob covers in a folder, as globs that start there. An empty one stands for all of it."""
    parts = pattern.strip("/").split("/") if pattern.strip("/") else []
    positions = {0}
    for name in folder.parts[1:]:
        reached = set()
        for position in positions:
            while parts[position : position + 1] == ["**"]:
                reached.add(position)
                position += 1
            if position == len(parts):
                reached.add(position)
            elif covers((parts[position],), Path(name), restricts=False):
                reached.add(position + 1)
        positions = reached
    return ["/".join(parts[position:]) for position in sorted(positions)]


def escaped(path: str) -> str:
    from wcmatch import glob

    return glob.escape(path)


@cache
def _compiled(globs: tuple[str, ...], restricts: bool) -> "WcMatcher[str]":
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | (glob.IGNORECASE if restricts else glob.CASE)
    return glob.compile([form for each in globs for form in (each or "/", f"{each}/**")], flags=flags)


@cache
def _spelt_out(pattern: str) -> tuple[str, ...]:
    certain = re.split(r"[\[{]", re.sub(r"\\.", "*", pattern), maxsplit=1)[0]
    return tuple(key for word in re.split(r"[*?/]|[^ -~]", certain) for key in _trigrams(word.lower()))


def _trigrams(text: str) -> Iterator[str]:
    return (text[start : start + 3] for start in range(len(text) - 2))


def _split(pattern: str) -> tuple[Path, str]:
    """The folder that is spelt out, and the part with wildcards."""
    parts = pattern.split("/")
    literal = list(takewhile(lambda part: not _WILDCARD.search(part), parts))
    return Path(re.sub(r"\\(.)", r"\1", "/".join(literal)) or "/"), "/".join(parts[len(literal) :])


def _through_links(pattern: str) -> str:
    start, rest = _split(pattern)
    return f"{escaped(os.path.realpath(start)).rstrip('/')}/{rest}".rstrip("/")


def _walk(top: Path, most_levels: int | None) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(top):
        yield from (Path(folder, name) for name in (*subfolders, *files))
        is_last = most_levels is not None and len(Path(folder).parts) - len(top.parts) + 1 >= most_levels
        is_virtual = folder in ("/proc", "/sys", "/dev")
        subfolders[:] = [] if is_last or is_virtual else [name for name in subfolders if name not in _INSTALLATIONS]
