"""Finds the files that a command would delete or overwrite, as far as its arguments show."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import pairwise
from pathlib import Path

from orchestrate.policy.commands import Analysis
from orchestrate.store.files import real_path

_DESTROY_ALL_OPERANDS = frozenset({"rm", "unlink", "shred", "truncate", "tee"})
_DESTROY_LAST_OPERAND = frozenset({"cp", "mv", "ln", "install", "rsync"})
_EDIT_IN_PLACE = frozenset({"sed", "perl"})


@dataclass(frozen=True)
class Targets:
    paths: frozenset[Path] = frozenset()
    """They exist. A folder stands for all that is in it."""
    names: frozenset[str] = frozenset()
    """Patterns for the names of files, in any folder."""
    moved: frozenset[Path] = frozenset()
    """They come to no harm, but only a copy can put them back."""

    def among(self, uncopied: Sequence[Path]) -> list[Path]:
        return [
            each
            for each in uncopied
            if not self.paths.isdisjoint((each, *each.parents))
            or (each.name != ".git" and any(fnmatch(each.name, pattern) for pattern in self.names))
        ]


def targets_of(analysis: Analysis) -> Targets:
    """It looks at the disk, so it blocks."""
    commands = [spelling.split() for part in analysis.parts if not part.read_only for spelling in part.spellings]
    destroyed = _named(analysis, (word for command in commands for word in _destroyed_by(command)))
    moved = _named(analysis, (word for command in commands if command[:1] == ["mv"] for word in command[1:-1]))
    removed = (*analysis.wipes, *(path for path in destroyed if not os.path.isdir(path)))  # noqa: PTH112 - it never raises.
    paths = [*(real_path(path) for path in analysis.writes), *map(_located, removed)]
    names = (pattern for command in commands for pattern in _patterns_deleted_by(command))
    return Targets(frozenset(filter(os.path.lexists, paths)), frozenset(names), frozenset(map(_located, moved)))


def _named(analysis: Analysis, words: Iterable[str]) -> list[Path]:
    """The analysis locates every word of a command, but does not say which program got it. Names can hold spaces."""
    endings = {Path(word).name for word in words}
    return [path for path in analysis.mentions if path.name.rpartition(" ")[2] in endings]


def _destroyed_by(command: list[str]) -> list[str]:
    program, *arguments = command or [""]
    if program in _DESTROY_ALL_OPERANDS or (program in _EDIT_IN_PLACE and _has_flag(arguments, "i", "--in-place")):
        return arguments
    if program in _DESTROY_LAST_OPERAND:
        return arguments[-1:]
    return [each.removeprefix("of=") for each in arguments if program == "dd" and each.startswith("of=")]


def _patterns_deleted_by(command: list[str]) -> Iterator[str]:
    if command[:2] == ["git", "clean"] and not _has_flag(command, "n", "--dry-run"):
        yield "*"
    if command[:1] == ["find"] and not {"-delete", "rm"}.isdisjoint(command):
        yield from (value for test, value in pairwise(command) if test in ("-name", "-iname"))
        if "-size" in command and "-name" not in command:
            yield "*"


def _has_flag(words: list[str], letter: str, long: str) -> bool:
    return any(word.startswith(long) or (word[:1] == "-" and word[:2] != "--" and letter in word) for word in words)


def _located(path: Path) -> Path:
    """Removing a link leaves what it leads to."""
    return Path(os.path.normpath(real_path(path.parent) / path.name))
