"""Ignore files, with git's syntax and ripgrep's order of precedence.

wcmatch translates the patterns. pathspec cannot bound its time, so one line with many stars would hang a search.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from orchestrate.tools.contract import ToolError
from orchestrate.tools.files.patterns import Pattern, anchored, compile_globs

_RGIGNORE, _IGNORE, _GITIGNORE, _EXCLUDE = range(4)  # Strongest first.
_TRAILING_SPACE = re.compile(r"(?<!\\)\s+$")


@dataclass(frozen=True)
class _Rule:
    """A run of lines of one kind in one ignore file."""

    rank: int
    base: str
    pattern: Pattern
    ignores: bool
    folders_only: bool


@dataclass(frozen=True)
class IgnoreRules:
    """The rules in force in one folder. The first that matches decides."""

    in_repository: bool
    rules: tuple[_Rule, ...] = ()

    @classmethod
    def above(cls, folder: Path) -> "IgnoreRules":
        """Outside a repository nothing marks where the project begins, so parents have no say."""
        inherited = cls(in_repository=repository_root(folder) is not None)
        for parent in reversed(folder.parents) if inherited.in_repository else ():
            inherited = inherited.entering(parent)
        return inherited

    def entering(self, folder: Path) -> "IgnoreRules":
        files = {_RGIGNORE: folder / ".rgignore", _IGNORE: folder / ".ignore", _GITIGNORE: folder / ".gitignore"}
        inherited = self.rules
        if _is_repository(folder):
            files[_EXCLUDE] = _exclude_file(folder)
            if self.in_repository:
                inherited = tuple(rule for rule in inherited if rule.rank < _GITIGNORE)
        own = [rule for rank, file in files.items() for rule in _parse(file, rank, folder)]
        return IgnoreRules(self.in_repository, tuple(sorted([*own, *inherited], key=lambda rule: rule.rank)))

    def ignores(self, path: str, *, is_folder: bool) -> bool:
        path = _bytewise(path)
        for rule in self.rules:
            if (is_folder or not rule.folders_only) and rule.pattern.matches(path.removeprefix(rule.base)):
                return rule.ignores
        return False


def repository_root(folder: Path) -> Path | None:
    return next(filter(_is_repository, (folder, *folder.parents)), None)


def has_excludes_behind_relative_link(root: Path) -> bool:
    """True of submodules and some worktrees. ripgrep does not find such excludes."""
    link = _git_link(root)
    return bool(link) and not Path(link).is_absolute() and bool(_rule_lines(_exclude_file(root)))


def _is_repository(folder: Path) -> bool:
    return os.path.exists(folder / ".git")  # noqa: PTH110 - Path.exists raises where it may not look.


def _git_link(root: Path) -> str:
    return read_if_present(root / ".git").removeprefix("gitdir:").strip()


def _exclude_file(root: Path) -> Path:
    git_folder = root / (_git_link(root) or ".git")
    return git_folder / read_if_present(git_folder / "commondir").strip() / "info" / "exclude"


def read_if_present(file: Path) -> str:
    with suppress(OSError):
        if file.is_file():
            return file.read_text("utf-8-sig", "surrogateescape")
    return ""


def _bytewise(text: str) -> str:
    """One character for each byte, because that is what `?` matches in an ignore file."""
    return text.encode(errors="surrogateescape").decode("latin-1")


def _rule_lines(file: Path) -> list[str]:
    lines = (_TRAILING_SPACE.sub("", line) for line in read_if_present(file).split("\n"))
    return [line for line in lines if line.strip("!/") and not line.startswith("#")]


def _parse(file: Path, rank: int, folder: Path) -> list[_Rule]:
    """The file's rules, last first."""
    rules = []
    base = _bytewise(f"{folder}/".replace("//", "/"))
    for negated, run in groupby(reversed(_rule_lines(file)), key=lambda line: line.startswith("!")):
        lines = [_bytewise(line.removeprefix("!")) for line in run]
        for folders_only in (False, True):
            globs = [anchored(line.removesuffix("/")) for line in lines if line.endswith("/") == folders_only]
            rules += [_Rule(rank, base, pattern, not negated, folders_only) for pattern in _compile(globs)]
    return rules


def _compile(globs: list[str]) -> list[Pattern]:
    """As few patterns as will hold `globs`, without the lines that are not valid."""
    try:
        return [compile_globs(globs)] if globs else []
    except ToolError:
        half = len(globs) // 2
        return _compile(globs[:half]) + _compile(globs[half:]) if half else []
