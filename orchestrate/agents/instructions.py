"""Instruction files: CLAUDE.md and its relatives, or else AGENTS.md."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrate.text import MB, read_user_file

_PROJECT_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_FENCE_OR_COMMENT = re.compile(r"(^ {0,3}(`{3,}|~{3,}).*?(?:^ {0,3}\2|\Z))|^ {0,3}<!--.*?-->[ \t]*\n?", re.S | re.M)


@dataclass(frozen=True)
class Instructions:
    source: Path
    text: str
    leads_outside: bool = False
    """It is a link that a cloned repository could point at any private file, so it was not read."""


def find_instructions(
    directory: Path, *, user_home: Path, copy: Path | None = None, may_read: Callable[[Path], bool] = lambda _: True
) -> list[Instructions]:
    """The user's own file, then each folder's from the filesystem's root down to `directory`.

    `copy` is a worktree that stands in for `directory`. Its files win, since tasks may have changed them.
    A link counts only if `may_read` its target, since an agent can make one to a file that it is denied.
    """
    levels = [(folder,) for folder in reversed(directory.parents)] + [(copy, directory) if copy else (directory,)]
    personal = _find((user_home,), ".claude/CLAUDE.md")

    def found(names: Iterable[str]) -> list[Path]:
        return [path for level in levels for name in names if (path := _find(level, name)) and path != personal]

    paths = [*filter(None, [personal]), *(found(_PROJECT_FILES) or found(["AGENTS.md"]))]
    paths = [path for path in paths if path == personal or not path.is_symlink() or may_read(path.resolve())]
    project = (copy or directory, directory)
    outside = [path for path in paths if path != personal and _leads_outside(path, project)]
    texts = {_without_comments(read_user_file(path, max_bytes=MB)): path for path in paths if path not in outside}
    read = [Instructions(path, text) for text, path in texts.items() if text]  # By text, since links repeat it.
    return [*read, *(Instructions(path, "", leads_outside=True) for path in outside)]


def _leads_outside(path: Path, project: Iterable[Path]) -> bool:
    target = path.resolve()
    is_instruction_file = target.name.lower() in ("claude.md", "claude.local.md", "agents.md")
    return not (is_instruction_file or any(target.is_relative_to(folder) for folder in (*project, path.parent)))


def _find(folders: Iterable[Path], name: str) -> Path | None:
    """The file in the first folder that has it, in any letter case."""
    for folder in folders:
        parent, wanted = (folder / name).parent, Path(name).name.lower()
        try:  # A folder above the project can be huge, and making a `Path` of each entry is slow.
            spellings = [parent / each for each in sorted(os.listdir(parent)) if each.lower() == wanted]  # noqa: PTH208
        except OSError:
            continue
        if match := next((each for each in spellings if each.is_file()), None):
            return match
    return None


def _without_comments(text: str) -> str:
    """Drop HTML comments that start a line, except inside fenced code."""
    return _FENCE_OR_COMMENT.sub(lambda match: match[1] or "", text).strip()
