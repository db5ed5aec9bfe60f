"""The files that a search covers. Use it in a trio worker thread."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import trio

from orchestrate.tools.files import ripgrep
from orchestrate.tools.files.ignore import IgnoreRules


def find_files(
    folder: Path,
    wanted: Callable[[str], bool],
    environment: Mapping[str, str],
    shortlist: Sequence[str] = ripgrep.EVERY_FILE,
) -> list[Path]:
    """Regular files that are not ignored and whose relative path is `wanted`, the last changed first.

    `shortlist` lets ripgrep, if there is one, leave out files that the caller would reject anyway.
    """
    listed = ripgrep.list_files(folder, shortlist, environment)
    dated = []
    for name in filter(wanted, _walk(folder) if listed is None else listed):
        with suppress(OSError):  # Deleted since it was listed.
            dated.append((-os.lstat(f"{folder}/{name}").st_mtime_ns, name))
    return [folder / name for _, name in sorted(dated)]


def _walk(top: Path) -> Iterator[str]:
    pending = [("", IgnoreRules.above(top))]
    while pending:
        trio.from_thread.check_cancelled()
        prefix, inherited = pending.pop()
        rules = inherited.entering(top / prefix)
        with suppress(OSError), os.scandir(top / prefix) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if entry.name == ".git" or rules.ignores(entry.path, is_folder=is_folder):
                    continue
                if is_folder:
                    pending.append((f"{prefix}{entry.name}/", rules))
                elif entry.is_file(follow_symlinks=False):
                    yield prefix + entry.name
